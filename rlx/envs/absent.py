"""What an offline run has in place of envs, if its spaces come from its data."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from rlx.envs.adapter import SpaceAdapter
from rlx.utils.errors import UsageError


class NoEnvs:
    """Implements the part of `VecEnv` that a run needs if it neither steps nor evaluates."""

    has_reset_steps = False

    def __init__(self, adapter: SpaceAdapter, num_envs: int, clips_reward: bool) -> None:
        self.adapter, self.spec, self._clips_reward = adapter, adapter.spec(num_envs), clips_reward

    def reward_limit(self) -> float:
        return 1.0 if self._clips_reward else math.inf

    def goals(self) -> NoReturn:
        raise UsageError("buffer=her needs the env's compute_reward. Name the env with env=NAME.")

    def persistent_state(self) -> dict[str, Any]:
        return {}

    def load_persistent_state(self, state: Mapping[str, Any]) -> None:
        """There is no wrapper to take it."""

    def unsaved_state(self) -> list[dict[str, int]]:
        return []

    def compare_unsaved_state(self, saved: Sequence[Mapping[str, int]]) -> None:
        """There is none."""

    def has_mask_outside_info(self) -> bool:
        return False
