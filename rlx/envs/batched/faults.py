"""Checks values that may be on a GPU or in compiled code, where no `if` can look at them."""

import torch
from torch import Tensor

from rlx.utils.errors import RlxError, UsageError


class Faults:
    """With `is_deferred`, a fault sets a flag, and the next `check` raises it."""

    def __init__(self, name: str, is_deferred: bool) -> None:
        self._name, self._is_deferred = name, is_deferred
        self._flags: dict[tuple[type[RlxError], str], Tensor] = {}

    def require(self, is_right: Tensor, problem: str, kind: type[RlxError] = UsageError) -> None:
        """`is_right` is [env, ...]."""
        if self._is_deferred:
            if (kind, problem) not in self._flags:
                self._flags[kind, problem] = torch.ones(
                    (), dtype=torch.bool, device=is_right.device
                )
            self._flags[kind, problem].logical_and_(is_right.all())
        elif not is_right.all():
            row = int((~is_right).nonzero()[0, 0])
            raise kind(f"In env {row} of {self._name}: {problem}")

    def check(self) -> None:
        for (kind, problem), is_right in self._flags.items():
            if not (is_right.is_meta or is_right):
                raise kind(f"In {self._name}: {problem}")
