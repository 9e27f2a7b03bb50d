"""For HER: the part of a reward that `compute_reward` does not give, such as a collision penalty.

It is kept under any goal. That is right only if it does not depend on the goal, which cannot be
proved from the data. So the first transitions are searched for signs that it does.
"""

import numpy as np

from rlx.core.protocols import Goals
from rlx.core.spec import Array

_RELATIVE, _ABSOLUTE = 1e-3, 1e-4  # Rounding, since goals are stored in float32.
_OTHER_GOALS = 4  # Tried for a reward that differs.
_MOST_DISAGREEMENTS = 0.02  # As a share of the transitions.


def split(
    goals: Goals, reward: Array, achieved: Array, desired: Array, pool: Array
) -> tuple[Array, int]:
    """Each reward's other part, and the number of rewards that fit another goal instead.

    Such a reward has no other part. There the env has judged the goal differently: goals are stored
    in float32, and a curriculum may have just moved the tolerance. `pool` has goals to try.
    """
    computed = goals.reward(achieved, desired)
    differs = ~np.isclose(computed, reward, _RELATIVE, _ABSOLUTE)
    others = np.where(differs, reward - computed, 0).astype(np.float32)
    if not differs.any():
        return others, 0
    achieved, picks = achieved[differs], np.linspace(0, len(pool) - 1, _OTHER_GOALS).astype(int)
    trials = [achieved, *(np.broadcast_to(goal, achieved.shape) for goal in pool[picks])]
    fits = np.any([goals.reward(achieved, goal) == reward[differs] for goal in trials], axis=0)
    others[np.flatnonzero(differs)[fits]] = 0
    return others, int(fits.sum())


def why_tied_to_goal(
    reward: Array, others: Array, at_goal: Array, distances: Array, disagreements: int
) -> str | None:
    """A sign that `others` depend on the goal, if there is one.

    `at_goal` has the rewards for some reached goals. `distances` is [transition, 2]: to the goal,
    before and after the step.
    """
    if disagreements > max(10, _MOST_DISAGREEMENTS * len(reward)):
        return "they are those of other goals"
    computed, differs = reward.astype(np.float64) - others, others != 0
    if differs.sum() < 5:
        return None
    # A difference within `split`'s tolerance has stayed in `computed`.
    margin = 2 * (_ABSOLUTE + _RELATIVE * abs(computed).max())
    is_constant, varies = np.ptp(computed) <= margin, others.std() > margin
    if is_constant and np.allclose(at_goal, computed[0], 0, margin):
        return "it is the same whether or not the goal is reached"
    if is_constant and not varies and differs.mean() > 0.9:
        return "the difference may be a factor as well as a constant"
    ours, rest = computed[differs], computed[~differs]
    # A bonus on arrival, or a scaled sparse reward.
    if len(rest) and (ours.min() > rest.max() + margin or ours.max() < rest.min() - margin):
        return "the difference follows the goal"
    # A scaled dense reward, or a reward for progress.
    inputs = np.column_stack([computed, distances, np.ones(len(others))])
    errors = others - inputs @ np.linalg.lstsq(inputs, others)[0]
    return (
        "the difference follows the goal" if varies and errors.var() < 0.3 * others.var() else None
    )
