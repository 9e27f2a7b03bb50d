"""Generative adversarial imitation learning (GAIL; Ho and Ermon 2016).

A discriminator learns to tell the agent's steps from demonstrated ones, and gives the reward.

With `absorbing` (Kostrikov et al. 2019), a termination leads to a state that the agent never
leaves, and the discriminator rates that state too. Without, it is worth 0, and so a negative reward
pays the agent to end its episode, and a positive one to go on, whatever the expert did.
"""

import math
from typing import Annotated, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rlx.addons.inputs import MinibatchQueue, NormalizedObs, flattened
from rlx.compiler.steps import step
from rlx.core.addon import AddonConfig, AddonContext, RewardModel
from rlx.core.batch import Transitions
from rlx.core.protocols import TransitionSampler
from rlx.core.schedule import Probability, Rate
from rlx.core.spec import Columns
from rlx.nn.actions import encoded
from rlx.nn.networks import Network
from rlx.utils.errors import UsageError
from rlx.utils.settings import AnyCase, Count, Fraction

# From the logit of D, the chance that a step is the expert's.
_REWARDS = {
    "logit": lambda logit: logit,
    "positive": lambda logit: -logsigmoid(-logit),  # -log(1 - D) rewards surviving,
    "negative": logsigmoid,  # and log D rewards ending.
}


class GAILConfig(AddonConfig):
    weight: Probability
    """The weight of the imitation reward. The env's reward has 1 minus this."""
    reward: Annotated[Literal["logit", "positive", "negative"], AnyCase]
    """`logit` is log D - log(1 - D), `positive` is -log(1 - D), and `negative` is log D."""
    max_accuracy: Fraction
    """The discriminator D skips a batch on which it is more accurate than this."""
    accuracy_of: Annotated[Literal["both", "worse"], AnyCase] = "both"
    """`worse` compares the lower of two accuracies: on the agent's steps, and on the expert's."""
    trains: Annotated[Literal["each_step", "each_update"], AnyCase] = "each_step"
    """Whether D learns from each new step once, or from a batch for each update of the agent."""
    absorbing: bool = False
    """Whether the reward of a termination is learned too."""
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
        if config.absorbing and context.data_spec.gamma == 1:
            raise UsageError(
                "With algo.gamma=1, GAIL's absorbing state has no finite value. Lower that, or "
                "set addon.gail.absorbing=false."
            )
        action = context.spec.action
        self.inputs, self.lessons = NormalizedObs(context.spec), MinibatchQueue(config.batch_size)
        size = self.inputs.features.size + action.encoded_size + config.absorbing
        self.discriminator = Network(context.make_model(config.hidden), size, 1)
        self.optimizer = self.scheduled_optimizer(
            "gail", self.discriminator.parameters(), config.lr
        )
        self.weight = self.rates.add("gail_weight", config.weight)
        columns, unbounded = range(action.encoded_size), action.unbounded_columns
        self.bounds = torch.tensor([math.inf if c in unbounded else 1.0 for c in columns])

    @property
    def samples_buffer(self) -> bool:
        return self.config.trains == "each_update"

    def observe(self, chunk: Columns) -> None:
        if self.samples_buffer:
            return
        names = [*self.inputs.names, "action", *["terminated"] * self.config.absorbing]
        for batch in self.lessons.add(flattened(chunk, names)):
            action = torch.tensor(batch["action"], device=self.device)
            ended = batch.get("terminated", np.zeros(len(action), bool))
            raw = self.inputs.flatten(batch, "obs")
            self.learn_from(raw, action, torch.tensor(ended, device=self.device))

    def learn(self, sampler: TransitionSampler, updates: int) -> None:
        for _ in range(updates):
            own = sampler.sample(self.config.batch_size)
            self.learn_from(self.inputs.features(own.obs), own.action, own.terminated)

    def learn_from(self, raw: Tensor, action: Tensor, terminated: Tensor | None) -> None:
        """Train the discriminator on these steps of the agent, beside as many demonstrated ones."""
        assert self.context.demos is not None
        expert = self.context.demos.sample(self.config.batch_size)
        assert terminated is not None and expert.terminated is not None
        raw = torch.stack([raw, self.inputs.features(expert.obs)])
        action = torch.stack([action, expert.action])
        if self.to_numpy(self.gail_accuracy(raw, action)) <= self.config.max_accuracy:
            self.learn_gail(raw, action, torch.stack([terminated, expert.terminated]))

    def logits(self, raw: Tensor, action: Tensor) -> Tensor:
        # The env saw a sampled action clipped, and no demonstration lies beyond the bounds.
        action = encoded(action, self.context.spec.action).clamp(-self.bounds, self.bounds)
        flag = [torch.zeros_like(action[..., :1])] * self.config.absorbing
        return self.discriminator(torch.cat([self.inputs(raw), action, *flag], -1)).squeeze(-1)

    def absorbing_logit(self) -> Tensor:
        """Its observation and action are zeros, and a last input is 1 only there."""
        size = self.inputs.features.size + len(self.bounds)
        zeros, flag = torch.zeros(1, size, device=self.device), torch.ones(1, 1, device=self.device)
        return self.discriminator(torch.cat([zeros, flag], -1)).squeeze()

    @step
    @torch.no_grad()
    def gail_accuracy(self, raw: Tensor, action: Tensor) -> Tensor:
        """The accuracy on the policy's steps and the expert's, which are stacked: [2, batch]."""
        self.inputs.moments.update(raw.flatten(0, 1))
        own, expert = self.logits(raw, action)
        accuracies = torch.stack([own < 0, expert > 0]).float().mean(1)
        self.metrics.add("gail/accuracy", accuracies)
        return accuracies.amin() if self.config.accuracy_of == "worse" else accuracies.mean()

    @step
    def learn_gail(self, raw: Tensor, action: Tensor, terminated: Tensor) -> None:
        own, expert = self.logits(raw, action)
        loss = -(logsigmoid(-own) + logsigmoid(expert)).mean()
        if self.config.absorbing:  # Each termination adds one step in that state.
            (own, expert), logit = terminated.float().mean(1), self.absorbing_logit()
            loss = loss - own * logsigmoid(-logit) - expert * logsigmoid(logit)
        self.optimizer.minimize(loss)
        self.metrics.add("loss/gail", loss)

    @step
    @torch.no_grad()
    def reward(self, steps: Transitions) -> Tensor:
        """A step that terminates also gets the discounted rewards of the absorbing state."""
        reward_of, gamma = _REWARDS[self.config.reward], self.context.data_spec.gamma
        imitation = reward_of(self.logits(self.inputs.features(steps.obs), steps.action))
        self.metrics.add("gail/reward", imitation)
        if self.config.absorbing and steps.terminated is not None:
            absorbed = reward_of(self.absorbing_logit())
            self.metrics.add("gail/absorbing_reward", absorbed)
            imitation = imitation + steps.terminated * absorbed * gamma / (1 - gamma)
        return self.weight * imitation + (1 - self.weight) * steps.reward
