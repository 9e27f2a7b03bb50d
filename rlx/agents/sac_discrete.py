"""Soft actor-critic for discrete actions (Christodoulou 2019): sums take the place of samples."""

import math
from typing import ClassVar

import torch
from torch import Tensor

from rlx.agents.critics import regress
from rlx.core.agent import Agent, Model, OffPolicyConfig
from rlx.core.batch import Batch, Obs
from rlx.core.schedule import Rate
from rlx.core.settings import Count, Fraction, Positive, Tau
from rlx.core.spec import EnvSpec
from rlx.core.steps import step
from rlx.nn import Network, Target
from rlx.nn.distributions import Categoricals, select
from rlx.nn.networks import Ensemble
from rlx.nn.policies import SoftmaxPolicy
from rlx.nn.temperature import Temperature, TemperatureConfig


class DiscreteSACConfig(OffPolicyConfig, TemperatureConfig):
    critics: Count
    tau: Tau
    reward_scale: Positive
    entropy_ratio: Fraction
    actor_lr: Rate | None
    critic_lr: Rate | None
    actor_max_grad_norm: Positive | None
    critic_max_grad_norm: Positive | None


class DiscreteSAC(Agent):
    Config = DiscreteSACConfig
    actions = ("discrete",)
    compilable = True
    reports_errors = True
    obeys_masks = True
    starting_values: ClassVar = {"alpha": "temperature.log_alpha"}

    config: DiscreteSACConfig
    policy: SoftmaxPolicy

    def __init__(self, config: DiscreteSACConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.policy = SoftmaxPolicy(spec, model)
        features, count = self.policy.features.size, len(self.policy.combinations)
        self.critic = Ensemble(Network(model, features, count) for _ in range(config.critics))
        self.target = Target(self.critic)
        self.actor_optimizer = self.optimizer(
            "actor", self.policy.parameters(), config.actor_lr, config.actor_max_grad_norm
        )
        self.critic_optimizer = self.optimizer(
            "critic", self.critic.parameters(), config.critic_lr, config.critic_max_grad_norm
        )
        self.temperature = Temperature(self, config)

    def idle_settings(self) -> list[str]:
        return super().idle_settings() + ([] if self.config.learn_alpha else ["entropy_ratio"])

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, None]:
        policy = self.policy
        index = Categoricals(policy.log_probs(policy.features(obs), policy.allowed(obs))).sample()
        return policy.combinations[index.long()], None

    def update(self, batch: Batch) -> Tensor:
        self.updates += 1
        return self.learn(batch)

    @step
    def learn(self, batch: Batch) -> Tensor:
        policy, alpha = self.policy, self.temperature.alpha()
        with torch.no_grad():
            next_state = policy.features(batch.next_obs)
            log_probs = policy.log_probs(next_state, policy.allowed(batch.next_obs))
            value = _soft_value(log_probs, self.target(next_state).amin(0), alpha)
            target = self.config.reward_scale * batch.reward + batch.discount * value
        state = policy.features(batch.obs)
        every_q = self.critic(state)  # [critics, batch, actions]
        q = select(every_q, policy.index_of(batch.action))
        errors = regress(self, self.critic_optimizer, q, target, batch)

        allowed = policy.allowed(batch.obs)
        log_probs = policy.log_probs(state, allowed)
        gain = _soft_value(log_probs, every_q.detach().amin(0), alpha)
        self.descend("actor", self.actor_optimizer, -gain.mean())
        entropy = -(log_probs.exp() * log_probs).sum(-1).detach()
        most = math.log(log_probs.shape[-1]) if allowed is None else allowed.sum(-1).log().mean()
        self.temperature.follow(self, entropy, self.config.entropy_ratio * most)
        self.target.follow(self.config.tau)
        return errors


def _soft_value(log_probs: Tensor, q: Tensor, alpha: Tensor) -> Tensor:
    return (log_probs.exp() * (q - alpha * log_probs)).sum(-1)
