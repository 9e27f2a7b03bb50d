"""What an add-on is to the rest of rlx."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from rlx.core.agent import Agent, Model
from rlx.core.batch import Transitions
from rlx.core.data_spec import DataSpec
from rlx.core.meters import Metrics, Rates
from rlx.core.optim import Optimizer, OptimizerConfig
from rlx.core.protocols import Clock, TransitionSampler
from rlx.core.schedule import Schedule
from rlx.core.spec import Array, Columns, EnvSpec
from rlx.core.state import Stateful
from rlx.utils.settings import Settings


@dataclass(frozen=True)
class AddonContext:
    """What an add-on may know of its run."""

    spec: EnvSpec
    data_spec: DataSpec
    clock: Clock
    policy: nn.Module
    make_model: Callable[[Sequence[int]], Model]  # Image trunks of its own, then ReLU layers.
    demos: TransitionSampler | None


class Addon(Stateful, ABC):
    """Learns beside the agent. Its steps are compiled, and all its attributes are saved."""

    Config: ClassVar[type[Settings]]
    needs_whole_episodes: ClassVar[bool] = False
    needs_demos: ClassVar[bool] = False
    needs_saved_buffer: ClassVar[bool] = False
    needs_skills: ClassVar[bool] = False
    samples_buffer: ClassVar[bool] = False  # Whether `learn` is to be called.

    def __init__(self, config: Settings, context: AddonContext) -> None:
        self.config, self.context, self.device = config, context, torch.get_default_device()
        self.metrics, self.rates = Metrics(self.device), Rates(self.device)

    @classmethod
    def why_unsupported(cls, agent: type[Agent], data_spec: DataSpec) -> str | None:
        """What keeps this algorithm from taking the add-on, if anything does."""
        return "learns from whole returns" if data_spec.has_population else None

    def observe(self, chunk: Columns) -> None:
        """See all new experience once, in order, before the buffer does."""

    def learn(self, sampler: TransitionSampler, updates: int) -> None:
        """Follow the agent's latest `updates` gradient steps."""

    def needs_fitting(self) -> bool:
        """Whether the run is to pause, and give its next turn to `fit_step`."""
        return False

    def fit_step(self, sampler: TransitionSampler) -> None:
        """Take one gradient step while the run is paused."""

    def wants_restart(self) -> bool:
        """Asked before each turn. Yes gives the run a fresh agent, buffer and schedules."""
        return False

    def adam(self, name: str, weights: Iterable[Tensor], lr: Schedule) -> Optimizer:
        return Optimizer(weights, OptimizerConfig(), self.rates.add(f"{name}_lr", lr))

    @staticmethod
    def to_numpy(tensor: Tensor) -> Array:
        return np.zeros(tensor.shape, np.float32) if tensor.is_meta else tensor.numpy(force=True)


class _ChangesReward(Addon):
    @classmethod
    def why_unsupported(cls, agent: type[Agent], data_spec: DataSpec) -> str | None:
        if not data_spec.uses_reward:
            return "learns from no reward"
        return super().why_unsupported(agent, data_spec)


class Bonus(_ChangesReward):
    """Adds to the reward of each step, once, when it is collected."""

    @abstractmethod
    def bonus(self, chunk: Columns) -> Array:
        """Learn from `chunk`, and give what to add to each step's reward: [time, env]."""


class RewardModel(_ChangesReward):
    """Replaces the reward, anew each time that a step is learned from."""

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
        """In the shape of `steps.reward`, which is the task's."""
