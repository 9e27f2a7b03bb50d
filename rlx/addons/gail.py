"""Generative adversarial imitation learning (GAIL; Ho and Ermon 2016).

A discriminator learns to tell the agent's steps from demonstrated ones, and gives the reward.
"""

import math
from typing import Annotated, Literal

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rlx.addons.inputs import MinibatchQueue, NormalizedObs, flattened
from rlx.compiler.steps import step
from rlx.core.addon import AddonContext, RewardModel
from rlx.core.batch import Transitions
from rlx.core.schedule import Probability, Rate
from rlx.core.spec import Columns
from rlx.nn.actions import encoded
from rlx.nn.networks import Network
from rlx.utils.settings import AnyCase, Count, Fraction, Settings

# From the logit of D, the chance that a step is the expert's.
_REWARDS = {
    "logit": lambda logit: logit,
    "positive": lambda logit: -logsigmoid(-logit),  # -log(1 - D) rewards surviving,
    "negative": logsigmoid,  # and log D rewards ending.
}


class GAILConfig(Settings):
    weight: Probability
    """The weight of the imitation reward. The env's reward has 1 minus this."""
    reward: Annotated[Literal["logit", "positive", "negative"], AnyCase]
    """`logit` is log D - log(1 - D), `positive` is -log(1 - D), and `negative` is log D."""
    max_accuracy: Fraction
    """The discriminator D skips a batch on which it is more accurate than this."""
    lr: Rate
    """The discriminator's learning rate."""
    batch_size: Count
    """The agent's steps in each discriminator batch, beside as many demonstrated ones."""
    hidden: tuple[Count, ...]
    """The discriminator's hidden layers."""


class GAIL(RewardModel):
    Config = GAILConfig
    needs_demos = True
    transient = ("bounds",)

    config: GAILConfig

    def __init__(self, config: GAILConfig, context: AddonContext) -> None:
        super().__init__(config, context)
        action = context.spec.action
        self.inputs, self.lessons = NormalizedObs(context.spec), MinibatchQueue(config.batch_size)
        size = self.inputs.features.size + action.encoded_size
        self.discriminator = Network(context.make_model(config.hidden), size, 1)
        self.optimizer = self.adam("gail", self.discriminator.parameters(), config.lr)
        self.weight = self.rates.add("gail_weight", config.weight)
        columns, unbounded = range(action.encoded_size), action.unbounded_columns
        self.bounds = torch.tensor([math.inf if c in unbounded else 1.0 for c in columns])

    def observe(self, chunk: Columns) -> None:
        """Train the discriminator on each new step once, beside as many demonstrated ones."""
        assert self.context.demos is not None
        for batch in self.lessons.add(flattened(chunk, [*self.inputs.names, "action"])):
            expert = self.context.demos.sample(self.config.batch_size)
            raw = torch.stack([self.inputs.flatten(batch, "obs"), self.inputs.features(expert.obs)])
            action = torch.stack([torch.tensor(batch["action"], device=self.device), expert.action])
            if self.to_numpy(self.gail_accuracy(raw, action)) <= self.config.max_accuracy:
                self.learn_gail(raw, action)

    def logits(self, raw: Tensor, action: Tensor) -> Tensor:
        # The env saw a sampled action clipped, and no demonstration lies beyond the bounds.
        action = encoded(action, self.context.spec.action).clamp(-self.bounds, self.bounds)
        return self.discriminator(torch.cat([self.inputs(raw), action], -1)).squeeze(-1)

    @step
    @torch.no_grad()
    def gail_accuracy(self, raw: Tensor, action: Tensor) -> Tensor:
        """The accuracy on the policy's steps and the expert's, which are stacked: [2, batch]."""
        self.inputs.moments.update(raw.flatten(0, 1))
        own, expert = self.logits(raw, action)
        accuracy = torch.stack([own < 0, expert > 0]).float().mean()
        self.metrics.add("gail/accuracy", accuracy)
        return accuracy

    @step
    def learn_gail(self, raw: Tensor, action: Tensor) -> None:
        own, expert = self.logits(raw, action)
        loss = -(logsigmoid(-own) + logsigmoid(expert)).mean()
        self.optimizer.minimize(loss)
        self.metrics.add("loss/gail", loss)

    @step
    @torch.no_grad()
    def reward(self, steps: Transitions) -> Tensor:
        logit = self.logits(self.inputs.features(steps.obs), steps.action)
        imitation = _REWARDS[self.config.reward](logit)
        self.metrics.add("gail/reward", imitation)
        return self.weight * imitation + (1 - self.weight) * steps.reward
