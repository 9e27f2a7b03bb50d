"""Diversity is all you need (Eysenbach et al. 2018): skills that can be told apart by state."""

import math
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from rlx.addons.inputs import NormalizedObs, flattened
from rlx.compiler.steps import step
from rlx.core.addon import AddonConfig, AddonContext, RewardModel
from rlx.core.batch import Obs, Transitions
from rlx.core.protocols import TransitionSampler
from rlx.core.schedule import Rate
from rlx.core.spec import SKILL, Columns
from rlx.nn.distributions import select
from rlx.nn.networks import Network
from rlx.utils.errors import UsageError
from rlx.utils.settings import Count, Real, Whole


class DIAYNConfig(AddonConfig):
    lr: Rate
    """The discriminator's learning rate."""
    batch_size: Count
    """Observations in each gradient step of the discriminator."""
    hidden: tuple[Count, ...]
    """The discriminator's hidden layers."""
    sees: tuple[Whole, ...] | None
    """The positions in the flattened observation that the discriminator sees. `null` is all."""
    floor: Annotated[Real, Field(lt=0)] | None
    """The lowest value of log q in the reward. `null` has no limit."""


class DIAYN(RewardModel):
    """The reward is log q(z | s') - log p(z). The discriminator q never sees the skill z."""

    Config: ClassVar[type[AddonConfig]] = DIAYNConfig
    needs_skills = True
    transient = ("skills",)

    config: DIAYNConfig

    def __init__(self, config: DIAYNConfig, context: AddonContext) -> None:
        super().__init__(config, context)
        leaf = context.spec.leaf(SKILL)
        assert leaf is not None
        self.inputs, (self.skills,) = NormalizedObs(context.spec), leaf.choices
        sees, size = config.sees, self.inputs.features.size
        if sees is not None and (context.spec.images or not sees or max(sees) >= size):
            raise UsageError(
                f"sees must list positions below {size}, in an observation with no image."
            )
        self.discriminator = self.make_discriminator(config.hidden)
        self.optimizer = self.scheduled_optimizer(
            "skills", self.discriminator.parameters(), config.lr
        )

    @property
    def samples_buffer(self) -> bool:
        return True

    def make_discriminator(self, hidden: tuple[int, ...]) -> Network:
        size = len(self.config.sees or range(self.inputs.features.size))
        return Network(self.context.make_model(hidden), size, self.skills)

    def logits(self, discriminator: nn.Module, raw: Tensor) -> Tensor:
        state = self.inputs(raw)
        if self.config.sees:
            state = torch.stack([state[..., position] for position in self.config.sees], -1)
        return discriminator(state)

    def log_q(self, discriminator: nn.Module, obs: Obs) -> Tensor:
        """log q(z | s), for the skill z that `obs` was reached with."""
        assert isinstance(obs, dict)
        logits = self.logits(discriminator, self.inputs.features(obs))
        return select(logits.log_softmax(-1), obs[SKILL.partition("/")[2]])

    def observe(self, chunk: Columns, is_learning: bool = True) -> None:
        rows = flattened(chunk, [SKILL, *(f"next_{name}" for name in self.inputs.names)])
        skill = torch.tensor(rows[SKILL], device=self.device)
        self.log_accuracy(self.inputs.flatten(rows, "next_obs"), skill, is_learning)

    @step
    @torch.no_grad()
    def log_accuracy(self, raw: Tensor, skill: Tensor, is_learning: bool) -> None:
        """Log the accuracy on new steps, which the discriminator has not learned from."""
        self.metrics.add(
            "skills/accuracy", self.logits(self.discriminator, raw).argmax(-1) == skill
        )
        if is_learning:
            self.inputs.moments.update(raw)

    def learn(self, sampler: TransitionSampler, updates: int) -> None:
        for _ in range(updates):
            self.learn_skills(sampler.sample(self.config.batch_size).next_obs)

    @step
    def learn_skills(self, obs: Obs) -> None:
        loss = -self.log_q(self.discriminator, obs).mean()
        self.optimizer.minimize(loss)
        self.metrics.add("loss/skills", loss)

    @step
    def reward(self, steps: Transitions) -> Tensor:
        return self.skill_reward(self.discriminator, steps.next_obs)

    @torch.no_grad()
    def skill_reward(self, discriminator: nn.Module, obs: Obs) -> Tensor:
        log_q, floor = self.log_q(discriminator, obs), self.config.floor
        reward = (log_q if floor is None else log_q.clamp(min=floor)) + math.log(self.skills)
        self.metrics.add("skills/reward", reward)
        return reward
