"""Gives a network only some keys of a Dict observation, as a privileged critic needs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from rlx.core.spec import EnvSpec
from rlx.utils.errors import UsageError, nearest


class Selecting(nn.Module):
    """`layers` get the input without the `dropped` columns. Any action after those stays."""

    def __init__(
        self, in_features: int, dropped: Sequence[range], layers: Callable[[int], nn.Module]
    ) -> None:
        super().__init__()
        edges = [0, *(edge for span in dropped for edge in (span.start, span.stop)), in_features]
        self._kept = [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]
        self.layers = layers(in_features - sum(map(len, dropped)))

    def forward(self, inputs: Tensor) -> Tensor:
        parts = [inputs[:, start:stop] for start, stop in self._kept]
        return self.layers(parts[0] if len(parts) == 1 else torch.cat(parts, -1))


def with_keys(spec: EnvSpec, keys: Collection[str] | None, setting: str) -> EnvSpec:
    """`spec` with only those keys of the env's observation, and the arrays that rlx adds."""
    if keys is None:
        return spec
    known = list(dict.fromkeys(leaf.top_key for leaf in spec.obs if not leaf.is_added))
    if known == [""]:
        raise UsageError(f"{setting} picks keys of a Dict observation, and this env's is not one.")
    if not keys:
        raise UsageError(f"{setting} needs at least one key. `null` is all of them.")
    for key in (key for key in keys if key not in known):
        hint = nearest(key, known) or f" It has {', '.join(known)}."
        raise UsageError(f"{setting}: the observation has no key '{key}'.{hint}")
    return replace(spec, obs=tuple(x for x in spec.obs if x.is_added or x.top_key in keys))
