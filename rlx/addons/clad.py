"""Curriculum learning through distilled discriminators (Siripurapu et al. 2020).

DIAYN runs first. Narrower discriminators are then fitted to its buffer. A new agent gets its reward
from each of them in order, frozen: the narrowest first, and the original last.

With `teacher=`, a finished DIAYN run takes the place of the first part.
"""

from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from rlx.addons.diayn import DIAYN, DIAYNConfig
from rlx.compiler.steps import step
from rlx.core.addon import AddonContext, AddonTeacher
from rlx.core.agent import Agent
from rlx.core.batch import Obs, Transitions
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import TransitionSampler
from rlx.core.schedule import Rate
from rlx.core.spec import Columns
from rlx.utils.errors import UsageError, say
from rlx.utils.settings import Count, Real


class CLADConfig(DIAYNConfig):
    discover: Annotated[Real, Field(gt=0, lt=1)]
    """The share of the run that is plain DIAYN."""
    widths: tuple[Count, ...]
    """The hidden width of each narrower discriminator. With none, the original alone is used."""
    switch_at: tuple[Annotated[Real, Field(gt=0, lt=1)], ...] | None = None
    """The shares of the new agent's steps at which the next one takes over. `null` is even."""
    fit_steps: Count
    """Gradient steps in which the narrower discriminators are fitted."""
    fit_lr: Rate
    """The learning rate of the narrower discriminators."""

    @model_validator(mode="after")
    def _check_switches(self) -> Self:
        points = self.switch_at
        if points is not None and (
            len(points) != len(self.widths) or [*points] != sorted({*points})
        ):
            raise ValueError("switch_at should rise, and have one share for each of widths")
        return self


class CLAD(DIAYN):
    Config = CLADConfig
    takes_teacher = True

    config: CLADConfig

    def __init__(self, config: CLADConfig, context: AddonContext) -> None:
        super().__init__(config, context)
        layouts = [(width,) * max(1, len(config.hidden)) for width in sorted(config.widths)]
        self.narrow = nn.ModuleList(map(self.make_discriminator, layouts))
        self.narrow_optimizer = self.scheduled_optimizer(
            "narrow", self.narrow.parameters(), config.fit_lr
        )
        # There is nothing to fit without narrower discriminators.
        self.has_learned, self.fitted = False, 0 if config.widths else config.fit_steps
        # 0 during DIAYN. After it, the number of the discriminator that gives the reward, from 1.
        self.stage = 0
        budget, warmup = context.clock.budget, context.data_spec.warmup
        if context.teacher:
            self.load_discriminator(context.teacher)
        elif min(config.discover, 1 - config.discover) * budget <= warmup:
            say(
                f"CLAD will not get through its phases: each of its two agents needs more than "
                f"algo.learning_starts, {warmup:,} steps. Raise steps."
            )

    def load_discriminator(self, teacher: AddonTeacher) -> None:
        """From a run that has skills, and so an add-on of DIAYN's kind."""
        ((settings, state),) = (own for own in teacher.addons if "sees" in own[0])
        for key in ("hidden", "sees"):
            if getattr(self.config, key) != (
                None if settings[key] is None else tuple(settings[key])
            ):
                value = str(settings[key]).replace(" ", "").replace("None", "null")
                raise UsageError(f"The teacher's discriminator needs addon.clad.{key}={value}.")
        try:
            self.inputs.load_state_dict(state["inputs"])
            self.discriminator.load_state_dict(state["discriminator"])
        except RuntimeError:
            raise UsageError("The teacher's discriminator has another model.vision.") from None

    @property
    def needs_saved_buffer(self) -> bool:
        return self.context.teacher is None

    @classmethod
    def why_unsupported(cls, agent: type[Agent], data_spec: DataSpec) -> str | None:
        found = super().why_unsupported(agent, data_spec)
        return found or (None if data_spec.is_off_policy else "keeps no buffer to fit to")

    def has_discovered(self) -> bool:
        clock, share = self.context.clock, self.config.discover
        is_time = self.has_learned and clock.step >= share * clock.budget
        return is_time or self.context.teacher is not None

    def needs_fitting(self) -> bool:
        return self.fitted < self.config.fit_steps and (self.fitted > 0 or self.has_discovered())

    def wants_restart(self) -> bool:
        config, clock, is_new = self.config, self.context.clock, not self.stage
        if self.fitted < config.fit_steps or (
            is_new and not (config.widths or self.has_discovered())
        ):
            return False
        start = (clock.step if is_new else clock.origin) + self.context.data_spec.warmup
        done, length = max(0, clock.step - start), max(1, clock.budget - start)
        if config.switch_at is None:
            passed = (len(self.narrow) + 1) * done // length
        else:
            passed = sum(done >= share * length for share in config.switch_at)
        self.stage = max(self.stage, 1 + passed)  # Extending the run never lowers it.
        return is_new and self.context.teacher is None

    def observe(self, chunk: Columns, is_learning: bool = True) -> None:
        super().observe(chunk, not self.stage)
        self.metrics.add("skills/stage", torch.tensor(self.stage, device=self.device))

    def learn(self, sampler: TransitionSampler, updates: int) -> None:
        if not self.stage:
            super().learn(sampler, updates)
            self.has_learned = True

    def fit_step(self, sampler: TransitionSampler) -> None:
        sampler = self.context.teacher.steps if self.context.teacher else sampler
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
