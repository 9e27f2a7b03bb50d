"""Curriculum learning through distilled discriminators (Siripurapu et al. 2020).

DIAYN runs first. Narrower discriminators are then fitted to its buffer. A new agent gets its reward
from each of them in order, frozen: the narrowest first, and the original last.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from rlx.addons.diayn import DIAYN, DIAYNConfig
from rlx.compiler.steps import step
from rlx.core.addon import AddonContext
from rlx.core.agent import Agent
from rlx.core.batch import Obs, Transitions
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import TransitionSampler
from rlx.core.schedule import Rate
from rlx.core.spec import Columns
from rlx.utils.errors import say
from rlx.utils.settings import Count, Real


class CLADConfig(DIAYNConfig):
    discover: Annotated[Real, Field(gt=0, lt=1)]
    """The share of the run that is plain DIAYN."""
    widths: Annotated[tuple[Count, ...], Field(min_length=1)]
    """The hidden width of each narrower discriminator."""
    fit_steps: Count
    """Gradient steps in which the narrower discriminators are fitted."""
    fit_lr: Rate
    """The learning rate of the narrower discriminators."""


class CLAD(DIAYN):
    Config = CLADConfig
    needs_saved_buffer = True

    config: CLADConfig

    def __init__(self, config: CLADConfig, context: AddonContext) -> None:
        super().__init__(config, context)
        layouts = [(width,) * max(1, len(config.hidden)) for width in sorted(config.widths)]
        self.narrow = nn.ModuleList(map(self.make_discriminator, layouts))
        self.narrow_optimizer = self.adam("narrow", self.narrow.parameters(), config.fit_lr)
        self.has_learned, self.fitted = False, 0
        # 0 during DIAYN. After it, the number of the discriminator that gives the reward, from 1.
        self.stage = 0
        budget, warmup = context.clock.budget, context.data_spec.warmup
        if min(config.discover, 1 - config.discover) * budget <= warmup:
            say(
                f"CLAD will not get through its phases: each of its two agents needs more than "
                f"algo.learning_starts, {warmup:,} steps. Raise steps."
            )

    @classmethod
    def why_unsupported(cls, agent: type[Agent], data_spec: DataSpec) -> str | None:
        found = super().why_unsupported(agent, data_spec)
        return found or (None if data_spec.is_off_policy else "keeps no buffer to fit to")

    def needs_fitting(self) -> bool:
        clock, config = self.context.clock, self.config
        is_time = self.has_learned and clock.step >= config.discover * clock.budget
        return self.fitted < config.fit_steps and (self.fitted > 0 or is_time)

    def wants_restart(self) -> bool:
        if self.fitted < self.config.fit_steps:
            return False
        clock, is_new, stages = self.context.clock, not self.stage, len(self.narrow) + 1
        start = (clock.step if is_new else clock.origin) + self.context.data_spec.warmup
        passed = stages * max(0, clock.step - start) // max(1, clock.budget - start)
        self.stage = max(self.stage, 1 + passed)  # Extending the run never lowers it.
        return is_new

    def observe(self, chunk: Columns, is_learning: bool = True) -> None:
        super().observe(chunk, not self.stage)
        self.metrics.add("skills/stage", torch.tensor(self.stage, device=self.device))

    def learn(self, sampler: TransitionSampler, updates: int) -> None:
        if not self.stage:
            super().learn(sampler, updates)
            self.has_learned = True

    def fit_step(self, sampler: TransitionSampler) -> None:
        self.learn_narrow(sampler.sample(self.config.batch_size).next_obs)
        self.fitted += 1

    @step
    def learn_narrow(self, obs: Obs) -> None:
        """Fit them to the true skills, not to the original discriminator's predictions."""
        loss = -torch.stack([self.log_q(one, obs).mean() for one in self.narrow]).sum()
        self.narrow_optimizer.minimize(loss)
        self.metrics.add("loss/narrow", loss / len(self.narrow))

    def reward(self, steps: Transitions) -> Tensor:
        return self.stage_reward(
            steps.next_obs, self.stage if self.stage <= len(self.narrow) else 0
        )

    @step
    def stage_reward(self, obs: Obs, stage: int) -> Tensor:
        return self.skill_reward(self.narrow[stage - 1] if stage else self.discriminator, obs)
