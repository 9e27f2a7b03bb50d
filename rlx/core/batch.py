"""What an agent learns from."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

# A dict for nested spaces, keyed by path: `arm/position`. So is a flat one to which rlx adds a
# leaf, such as an action mask; its own key is the empty string.
Obs = Tensor | dict[str, Tensor]


class Batch(NamedTuple):
    """Transitions from replay, each [batch, ...]. With n-step returns, the steps are folded."""

    obs: Obs
    action: Tensor
    reward: Tensor
    next_obs: Obs
    discount: Tensor  # 0 at termination, else gamma to the power of the steps folded.
    weight: Tensor  # Each row's importance weight: 1, unless replay has priorities.
    is_demo: Tensor | None = None  # If replay holds demonstrations.
    one_step: "Batch | None" = None  # The same rows with no steps folded, if the demand asks.


class Transitions(NamedTuple):
    """Single steps, for add-ons and offline agents."""

    obs: Obs
    action: Tensor
    reward: Tensor
    next_obs: Obs
    label: Tensor | None = None  # What a student has made of its teacher's answer to the step.


class Rollout(NamedTuple):
    """Consecutive steps of every env, each [time, env, ...]."""

    obs: Obs
    action: Tensor
    reward: Tensor
    next_obs: Obs  # At an episode's end, its last observation.
    terminated: Tensor
    truncated: Tensor
    first: Tensor
    carry: Tensor | None = None  # A recurrent agent's state before each step.
    next_carry: Tensor | None = (
        None  # The carry after each step, for an agent that `records_next_carry`.
    )
    bonus: Tensor | None = (
        None  # For an agent that `has_intrinsic_value`; others find it in `reward`.
    )


class Sequences(NamedTuple):
    """Stretches of single episodes from replay. Each is [length, batch, ...], unless it says."""

    obs: Obs  # The burn-in's, then one for each learned step, then n more to bootstrap from.
    carry: Tensor  # The agent's state before the burn-in, as it was at the time: [batch, size].
    is_burn_in: Tensor  # [burn-in, batch]; false where padding fills a short one, at its front.
    action: Tensor
    reward: Tensor  # With n steps folded, as is the discount.
    discount: Tensor
    ahead: Tensor  # The observation to bootstrap from, counted from the first learned step's.
    inside: Tensor  # False for the padding after a short sequence.
    weight: Tensor  # [batch]


def obs_from(columns: Mapping[str, Tensor], field: str = "obs") -> Obs:
    """Pick the observation called `field` out of columns named as `EnvSpec.columns` does."""
    prefix = f"{field}/"
    nested = {k.removeprefix(prefix): v for k, v in columns.items() if k.startswith(prefix)}
    if field not in columns:
        return nested
    return {"": columns[field]} | nested if nested else columns[field]
