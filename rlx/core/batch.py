"""What an agent learns from."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

Obs = Tensor | dict[str, Tensor]  # A dict for nested spaces, keyed by path: `arm/position`.


class Batch(NamedTuple):
    """Transitions from replay, each [batch, ...]. With n-step returns, the steps are folded."""

    obs: Obs
    action: Tensor
    reward: Tensor
    next_obs: Obs
    discount: Tensor  # 0 at termination, else gamma to the power of the steps folded.
    weight: Tensor  # Each row's importance weight: 1, unless replay has priorities.


class Rollout(NamedTuple):
    """Consecutive steps of every env, each [time, env, ...]."""

    obs: Obs
    action: Tensor
    reward: Tensor
    next_obs: Obs  # At an episode's end, its last observation.
    terminated: Tensor
    truncated: Tensor
    first: Tensor


def obs_from(columns: Mapping[str, Tensor], field: str = "obs") -> Obs:
    """Pick the observation called `field` out of columns named as `EnvSpec.columns` does."""
    if field in columns:
        return columns[field]
    prefix = f"{field}/"
    return {k.removeprefix(prefix): v for k, v in columns.items() if k.startswith(prefix)}
