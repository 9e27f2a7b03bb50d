"""`Addon`, the base class of the parts that learn beside an agent, such as RND or GAIL."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from rlx.core.agent import Agent, Model
from rlx.core.batch import Transitions
from rlx.core.data_spec import DataSpec
from rlx.core.meters import Metrics, Rates
from rlx.core.optim import Optimizer, make_optimizer
from rlx.core.optim_config import OptimizerConfig
from rlx.core.protocols import Clock, TransitionSampler
from rlx.core.schedule import Schedule
from rlx.core.spec import Array, Columns, EnvSpec
from rlx.core.state import Stateful
from rlx.utils.settings import Settings


class AddonConfig(Settings):
    optimizer: OptimizerConfig = OptimizerConfig()
    """As `algo.optimizer`."""


@dataclass(frozen=True)
class AddonTeacher:
    """The finished run that `teacher=` names."""

    addons: Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]]  # Each one's settings and state.
    steps: TransitionSampler  # Its buffer.


@dataclass(frozen=True)
class AddonContext:
    """What an add-on may know of its run."""

    spec: EnvSpec
    data_spec: DataSpec
    clock: Clock
    policy: nn.Module
    make_model: Callable[[Sequence[int]], Model]  # Makes separate image trunks, then ReLU layers.
    demos: TransitionSampler | None
    teacher: AddonTeacher | None = None


class Addon(Stateful, ABC):
    """Its `@step` methods are compiled, and checkpoints hold all its attributes."""

    Config: ClassVar[type[AddonConfig]]
    needs_whole_episodes: ClassVar[bool] = False
    needs_demos: ClassVar[bool] = False
    needs_skills: ClassVar[bool] = False
    takes_teacher: ClassVar[bool] = False

    def __init__(self, config: AddonConfig, context: AddonContext) -> None:
        self.config, self.context, self.device = config, context, torch.get_default_device()
        self.metrics, self.rates = Metrics(self.device), Rates(self.device)

    @property
    def samples_buffer(self) -> bool:
        """Whether `learn` is to be called."""
        return False

    @property
    def needs_saved_buffer(self) -> bool:
        return False

    @classmethod
    def why_unsupported(cls, agent: type[Agent], data_spec: DataSpec) -> str | None:
        """Why this algorithm cannot have the add-on, or None. The text follows `algo=NAME`."""
        return "learns from whole returns" if data_spec.has_population else None

    def observe(self, chunk: Columns) -> None:
        """Called with each new chunk, in order, before the buffer gets it."""

    def learn(self, sampler: TransitionSampler, updates: int) -> None:
        """Called after the agent has taken `updates` gradient steps."""

    def needs_fitting(self) -> bool:
        """Whether the next iteration is to call `fit_step`, and not collect."""
        return False

    def fit_step(self, sampler: TransitionSampler) -> None:
        """Take one gradient step while the agent waits."""

    def wants_restart(self) -> bool:
        """Asked before each iteration. True resets the agent, the buffer and the schedules."""
        return False

    def make_optimizer(
        self, weights: Iterable[Tensor], lr: Tensor, max_grad_norm: float | None = None
    ) -> Optimizer:
        return make_optimizer(weights, self.config.optimizer, lr, max_grad_norm)

    def scheduled_optimizer(self, name: str, weights: Iterable[Tensor], lr: Schedule) -> Optimizer:
        return self.make_optimizer(weights, self.rates.add(f"{name}_lr", lr))

    @staticmethod
    def to_numpy(tensor: Tensor) -> Array:
        return np.zeros(tensor.shape, np.float32) if tensor.is_meta else tensor.numpy(force=True)


class _ChangesReward(Addon):
    @classmethod
    def why_unsupported(cls, agent: type[Agent], data_spec: DataSpec) -> str | None:
        if not data_spec.uses_reward:
            return "learns from no reward"
        if not data_spec.steps_envs:
            return "steps no env"
        return super().why_unsupported(agent, data_spec)


class Bonus(_ChangesReward):
    """Adds an exploration bonus to each step's reward. It is computed once, at collection."""

    @abstractmethod
    def bonus(self, chunk: Columns) -> Array:
        """Learn from `chunk`, and return the bonus of each step: [time, env]."""


class RewardModel(_ChangesReward):
    """Replaces the env's reward. It is computed again for each batch."""

    @classmethod
    def why_unsupported(cls, agent: type[Agent], data_spec: DataSpec) -> str | None:
        if reason := super().why_unsupported(agent, data_spec):
            return reason
        if not data_spec.can_recompute_rewards:
            return "replays sequences with their stored rewards"
        if data_spec.defers_updates:
            return "assesses policies by the task's reward unless algo.assessment_episodes=0"
        return None

    @abstractmethod
    def reward(self, steps: Transitions) -> Tensor:
        """The new rewards, in the shape of `steps.reward`, which holds the env's."""
