"""The settings of the replay buffer, and the runs that they do not fit."""

from typing import Annotated, Any, Literal, Self

from pydantic import PlainValidator, model_validator

from rlx.core.data_spec import DataSpec
from rlx.core.protocols import BufferContext
from rlx.core.schedule import Probability
from rlx.core.spec import LAST_STEP
from rlx.utils.errors import UsageError
from rlx.utils.settings import AnyCase, Count, Fraction, NonNegative, Settings


def flag_or(*words: str) -> PlainValidator:
    def check(value: Any) -> Any:
        if not isinstance(value, bool) and str(value).lower() not in words:
            raise ValueError(
                f"should be {', '.join(['true', 'false', *words[:-1]])} or {words[-1]}"
            )
        return value if isinstance(value, bool) else str(value).lower()

    return PlainValidator(check)


class ReplayConfig(Settings):
    capacity: Count
    """Transitions over all envs. The oldest are overwritten."""
    n_step: Count
    """The number of rewards that are summed before the TD target bootstraps."""
    normalize_reward: Annotated[bool | str, flag_or("auto", "range")] = False
    """`true` divides rewards by the returns' running size, and `range` by their range in `demos`.
    `auto` is `true`, unless rewards are replaced or another setting is in their units.
    """
    alpha: Fraction | None = None
    """With priorities: their exponent. 0 samples uniformly."""
    beta: Probability | None = None
    """With priorities: the exponent of the importance weights."""
    strategy: Annotated[Literal["future", "final", "episode"], AnyCase] | None = None
    """With HER: where in the episode a new goal comes from."""
    relabel: Fraction | None = None
    """With HER: the share of sampled transitions that get a new goal."""
    other_rewards: Annotated[Literal["auto", "keep", "drop"], AnyCase] | None = None
    """With HER: whether to keep what a step paid beyond `compute_reward`. `auto` does, and checks.
    """
    demo_goals: Fraction | None = None
    """With HER: the share of the new goals that are the last achieved goal of a demonstration."""
    demo_bonus: NonNegative | None = None
    """With priorities: added to the priority of each demonstration."""
    refresh_every: Count | None = None
    """Updates after which the priority of new transitions is reset to the highest one stored."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.alpha is None) != (self.beta is None):
            raise ValueError("alpha and beta go together; buffer=prioritized sets both")
        if self.alpha is None:
            self.refuse_set("uniform replay", "refresh_every")
        if (self.strategy is None) != (self.relabel is None):
            raise ValueError("strategy and relabel go together; buffer=her sets both")
        if self.strategy is None:
            self.refuse_set("replay without HER", "other_rewards", "demo_goals")
        return self


def check_fit(config: ReplayConfig, data_spec: DataSpec, context: BufferContext) -> None:
    spec = context.spec
    least, reason = spec.num_envs, "a step of every env"
    if data_spec.sequences:
        least, reason = spec.num_envs * data_spec.sequences.length, "a sequence of every env"
    if config.capacity < least:
        raise UsageError(f"buffer.capacity must be at least {least}, to hold {reason}.")
    if context.shift and data_spec.sequences:
        raise UsageError("Sequences are not shifted. Set model.vision.shift=0.")
    if data_spec.holdout:
        raise UsageError("Replay holds nothing out. Choose buffer=dataset, or set algo.holdout=0.")
    if context.reward_unit and (config.strategy or context.reward_model):
        raise UsageError(
            "buffer.normalize_reward measures the rewards that the env gave, and "
            f"{'buffer=her' if config.strategy else 'an add-on'} replaces those. Set it to false."
        )
    if config.strategy is None:
        return
    if config.demo_goals and context.offline_data is None:
        raise UsageError("buffer.demo_goals needs demos=PATH.")
    if data_spec.needs_next_action:
        raise UsageError("buffer=her changes goals, and the next action was taken for the old one.")
    if context.reward_model:
        raise UsageError("buffer=her recomputes the task's reward, and an add-on replaces that.")
    if data_spec.sequences or spec.leaf(LAST_STEP):
        reason = "sequences" if data_spec.sequences else "env.observe_last_step"
        raise UsageError(
            f"buffer=her cannot combine with {reason}: what the agent remembers depends on the "
            "goal that it had."
        )
    if any(leaf.key.endswith("_goal") for leaf in spec.images):
        raise UsageError(
            "buffer=her cannot relabel goals that are images. Set env.images.achieved_goal=none "
            "and env.images.desired_goal=none to keep them as the env gives them."
        )
