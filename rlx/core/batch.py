"""The batches that an agent learns from."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

# A tensor, or for a nested space a dict with keys such as `arm/position`. If rlx adds an array,
# such as an action mask, to a flat observation, that becomes a dict too, with the original under
# the empty key.
Obs = Tensor | dict[str, Tensor]


class Batch(NamedTuple):
    """Transitions from replay, each [batch, ...].

    With n-step returns, `reward` is the discounted sum of n rewards, and `next_obs` is n steps on.
    """

    obs: Obs
    action: Tensor
    reward: Tensor
    next_obs: Obs
    discount: Tensor  # gamma ^ n, or 0 if the episode terminated.
    weight: Tensor  # Each row's importance weight: 1, unless replay has priorities.
    is_demo: Tensor | None = None  # If replay holds demonstrations.
    one_step: "Batch | None" = None  # The same rows with n = 1, if the `DataSpec` asks for them.
    # If the `DataSpec` asks: the action that was taken at `next_obs`, and whether the data has one.
    next_action: Tensor | None = None
    has_next_action: Tensor | None = None


class Transitions(NamedTuple):
    """Single steps, for add-ons and offline agents."""

    obs: Obs
    action: Tensor
    reward: Tensor
    next_obs: Obs
    label: Tensor | None = None  # The teacher's outputs, as `Student.label` gave them.
    terminated: Tensor | None = None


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
    next_carry: Tensor | None = None  # After each step, for an agent that `records_next_carry`.
    # Only for an agent that `has_intrinsic_value`. Otherwise it is in `reward`.
    bonus: Tensor | None = None
    is_active: Tensor | None = None  # With several agents: false where a row's is not in the env.


class Sequences(NamedTuple):
    """Sequences from replay, each within one episode. Most fields are [length, batch, ...]."""

    obs: Obs  # Those of the burn-in, then one for each step with a loss, then n to bootstrap from.
    carry: Tensor  # The stored recurrent state at the start of the burn-in: [batch, size].
    is_burn_in: Tensor  # [burn-in, batch]; false where padding fills a short one, at its front.
    action: Tensor
    reward: Tensor  # The n-step return, with `discount` to match.
    discount: Tensor
    ahead: Tensor  # The index of the observation to bootstrap from, counted after the burn-in.
    inside: Tensor  # False for the padding after a short sequence.
    weight: Tensor  # [batch]
    one_step: "Sequences | None" = None  # The same with n = 1, if the `DataSpec` asks for it.


def obs_from(columns: Mapping[str, Tensor], field: str = "obs") -> Obs:
    """Pick the observation called `field` out of columns named as `EnvSpec.columns` does."""
    prefix = f"{field}/"
    nested = {k.removeprefix(prefix): v for k, v in columns.items() if k.startswith(prefix)}
    if field not in columns:
        return nested
    return {"": columns[field]} | nested if nested else columns[field]
