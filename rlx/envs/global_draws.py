"""Seeds `np.random`, `random` and torch's generator for the envs that draw from them.

Seeding and restoring them for a call takes longer than most envs' steps. So rlx watches an env's
first calls, and goes on seeding only if those draw something.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rlx.utils.randomness import Stream, derive_seed, has_drawn_since, isolated_rngs

WATCHED_CALLS = 200


@dataclass
class Finding:
    """What the copies of an env in one process know together."""

    draws: bool = False


class GlobalDraws:
    """For one env. Unless it `watches`, it relies on the copies that share its `finding`."""

    def __init__(self, finding: Finding | None = None, watches: bool = True) -> None:
        self._finding, self._watches = finding or Finding(), watches
        self._calls_left, self._draws = WATCHED_CALLS, False
        self.is_active = True  # Otherwise the env may be called directly.

    def call(self, function: Callable[[], Any], episode_seed: int, step: int) -> Any:
        if not self.is_active:
            return function()
        self._draws |= self._finding.draws
        if self._draws or self._watches:
            seed = derive_seed(episode_seed, Stream.ENV_GLOBALS, step)
            with isolated_rngs(seed):
                result = function()
                self._finding.draws = self._draws = self._draws or has_drawn_since(seed)
        else:
            result = function()
        self.load_state([0 if self._draws else self._calls_left - 1, self._draws])
        return result

    def state(self) -> list[Any]:
        return [self._calls_left, self._draws]

    def load_state(self, state: list[Any]) -> None:
        self._calls_left, self._draws = state
        self.is_active = self._calls_left > 0 or self._draws
