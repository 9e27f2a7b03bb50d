"""The settings that algorithms share, and the `DataSpec` that follows from each kind."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator

from rlx.core.data_spec import DataSpec
from rlx.core.optim_config import OptimizerConfig
from rlx.core.schedule import Rate
from rlx.utils.errors import UsageError
from rlx.utils.settings import Count, Fraction, Positive, Settings, Whole


class AgentConfig(Settings, ABC):
    @abstractmethod
    def data_spec(self, num_envs: int) -> DataSpec:
        """What data the agent learns from, in a run with this many envs."""

    def has_reward_units(self) -> bool:
        """Whether a setting is in the units of the env's reward, so that these must stay."""
        return False


class GradientConfig(AgentConfig):
    lr: Rate
    """The learning rate."""
    max_grad_norm: Positive | None
    """Clips each optimiser's gradient norm. `null` does not."""
    optimizer: OptimizerConfig
    """The optimiser. `algo.optimizer=adamw` is short for `algo.optimizer.name=adamw`."""
    optimizers: dict[str, dict[str, Any] | str] = Field(default={})
    """Changes to `optimizer` for one, by its name in `grad_norm/`: `algo.optimizers.actor.eps`."""

    @model_validator(mode="after")
    def _check_optimizers(self) -> Self:
        for name in self.optimizers:
            try:
                self.optimizer_for(name)
            except ValidationError as error:
                fault = error.errors()[0]
                key = ".".join(map(str, ["optimizers", name, *fault["loc"]]))
                raise ValueError(f"{key}: {fault['msg'].removeprefix('Value error, ')}") from None
        return self

    def optimizer_for(self, name: str) -> OptimizerConfig:
        return self.optimizer.with_changes(self.optimizers.get(name, {}))


class OffPolicyConfig(GradientConfig):
    gamma: Fraction
    """The discount factor."""
    batch_size: Count
    """Transitions in each gradient step."""
    learning_starts: Whole
    """Env steps before updates begin. Their actions are random, unless the policy is pretrained."""
    update_every: Count
    """There are `gradient_steps` updates for every this many env steps, over all envs."""
    gradient_steps: Count
    """Updates for every `update_every` env steps."""

    def data_spec(self, num_envs: int) -> DataSpec:
        return DataSpec(
            source="envs",
            batch_kind="transitions",
            batch_size=self.batch_size,
            chunk_steps=max(1, self.update_every // num_envs),
            warmup=self.learning_starts,
            gradient_steps=self.gradient_steps,
            update_every=self.update_every,
            gamma=self.gamma,
        )


class OfflineConfig(GradientConfig):
    batch_size: Count
    """Transitions in each gradient step."""
    holdout: Annotated[Fraction, Field(lt=1)]
    """The share of the episodes that is kept for validation."""

    def data_spec(self, num_envs: int) -> DataSpec:
        return DataSpec(
            source="dataset",
            batch_kind="examples",
            batch_size=self.batch_size,
            needs_demos=True,
            holdout=self.holdout,
        )


class StudentConfig(OfflineConfig):
    def data_spec(self, num_envs: int) -> DataSpec:
        return replace(super().data_spec(num_envs), needs_teacher=True)


class RolloutConfig(GradientConfig):
    """For one gradient step on each whole rollout."""

    gamma: Fraction
    """The discount factor."""
    rollout_steps: Count
    """Steps of each env in a rollout."""

    def minibatches(self, num_envs: int) -> int:
        return 1

    def passes(self) -> int:
        return 1

    def data_spec(self, num_envs: int) -> DataSpec:
        size, parts = self.rollout_steps * num_envs, self.minibatches(num_envs)
        return DataSpec(
            source="envs",
            batch_kind="rollout",
            batch_size=size // parts,
            chunk_steps=self.rollout_steps,
            gradient_steps=self.passes() * parts,
            update_every=size,
            gamma=self.gamma,
        )

    @staticmethod
    def require_two_rows(smallest_batch: int) -> None:
        if smallest_batch < 2:
            raise UsageError(
                "A minibatch of one has no advantages to normalise. Raise algo.batch_size or "
                "algo.rollout_steps, or set algo.normalize_advantage=false."
            )


class OnPolicyConfig(RolloutConfig):
    batch_size: Count
    """The largest minibatch. A rollout is cut into minibatches of nearly equal size."""
    epochs: Count
    """Passes over each rollout."""

    def minibatches(self, num_envs: int) -> int:
        """How many parts a rollout is cut into, none larger than `batch_size`."""
        return -(-self.rollout_steps * num_envs // self.batch_size)

    def passes(self) -> int:
        return self.epochs


class MinibatchCountConfig(RolloutConfig):
    """For many envs, where the number of minibatches is set and their size follows."""

    epochs: Count
    """Passes over each rollout."""
    num_minibatches: Count
    """The parts that each pass cuts a rollout into."""

    def minibatches(self, num_envs: int) -> int:
        return min(self.num_minibatches, self.rollout_steps * num_envs)

    def passes(self) -> int:
        return self.epochs
