"""Soft actor-critic for discrete actions: Christodoulou 2019, arXiv:1910.07207.

The policy is a softmax and each critic has one output for each action, so SAC's expectations over
actions are exact sums.
"""

import math
from typing import ClassVar

import torch
from torch import Tensor

from rlx.agents.off_policy import ActorCriticConfig, make_optimizers
from rlx.compiler.steps import step, without_copy
from rlx.core.agent import Agent, Model
from rlx.core.batch import Batch, Obs
from rlx.core.spec import EnvSpec
from rlx.nn import Network, Target
from rlx.nn.distributions import Categoricals, select
from rlx.nn.networks import Ensemble
from rlx.nn.policies import SoftmaxPolicy
from rlx.nn.temperature import Temperature, TemperatureConfig
from rlx.utils.settings import Fraction, Positive, Tau


class DiscreteSACConfig(ActorCriticConfig, TemperatureConfig):
    tau: Tau
    """The Polyak coefficient of the target critics."""
    reward_scale: Positive
    """Multiplies the reward in the TD target."""
    entropy_ratio: Fraction
    """The target entropy, as a share of the highest possible entropy."""

    def has_reward_units(self) -> bool:
        return super().has_reward_units() or not self.learn_alpha or self.reward_scale != 1


class DiscreteSAC(Agent):
    Config = DiscreteSACConfig
    actions = ("discrete",)
    compilable = reports_errors = obeys_masks = shares_trunk = True
    supports_privileged_critic = True
    starting_values: ClassVar = {"alpha": "temperature.log_alpha"}

    config: DiscreteSACConfig
    policy: SoftmaxPolicy

    def __init__(self, config: DiscreteSACConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.policy = SoftmaxPolicy(spec, model)
        inputs, actions = self.policy.features.size, len(self.policy.combinations)
        self.critic = Ensemble(
            Network(model.for_critic(), inputs, actions) for _ in range(config.critics)
        )
        self.target = Target(self.critic)
        self.policy.features.make_target()
        optimizers = make_optimizers(self, config, self.policy, self.critic)
        self.actor_optimizer, self.critic_optimizer = optimizers
        self.temperature = Temperature(self, config)

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, None]:
        policy = self.policy
        index = Categoricals(policy.log_probs(policy.features(obs), policy.allowed(obs))).sample()
        return policy.combinations[index.long()], None

    def update(self, batch: Batch) -> Tensor:
        self.updates += 1
        return without_copy(self.learn)(batch)

    @step
    def learn(self, batch: Batch) -> Tensor:
        features = self.policy.features(batch.obs)
        all_q = self.critic(features)  # [critics, batch, actions]
        td_error = self.update_critic(all_q, batch)
        self.update_actor_and_alpha(features.detach(), all_q.detach().amin(0), batch.obs)
        self.target.follow(self.config.tau)
        self.policy.features.update_target(self.config.tau)
        return td_error

    def soft_value(self, log_probs: Tensor, q: Tensor) -> Tensor:
        """V(s), the sum over a of pi(a|s) * (Q(s, a) - alpha * log pi(a|s)): [batch]."""
        return (log_probs.exp() * (q - self.temperature.alpha() * log_probs)).sum(-1)

    @torch.no_grad()
    def td_target(self, batch: Batch) -> Tensor:
        """y = reward_scale * r + discount * V(s'), with min Q' in place of Q: [batch]."""
        features, target_features = self.policy.features.online_and_target(batch.next_obs)
        log_probs = self.policy.log_probs(features, self.policy.allowed(batch.next_obs))
        next_value = self.soft_value(log_probs, self.target(target_features).amin(0))
        return self.config.reward_scale * batch.reward + batch.discount * next_value

    def update_critic(self, all_q: Tensor, batch: Batch) -> Tensor:
        """Minimise (Q(s, a) - y)^2. Returns |TD error|: [batch]."""
        q = select(all_q, self.policy.index_of(batch.action))
        y = self.td_target(batch.one_step or batch)
        loss = (batch.weight * (q - y).square()).mean()
        if batch.one_step is not None:
            n_step_loss = (batch.weight * (q - self.td_target(batch)).square()).mean()
            loss = loss + self.config.n_step_weight * n_step_loss
        self.descend("critic", self.critic_optimizer, loss)
        self.metrics.add("q", q)
        return (q.detach() - y).abs().mean(0)

    def update_actor_and_alpha(self, features: Tensor, q: Tensor, obs: Obs) -> None:
        """Maximise V(s), with `q` from before the critics' step. Then adjust alpha as SAC does."""
        allowed = self.policy.allowed(obs)
        log_probs = self.policy.log_probs(features, allowed)
        self.descend("actor", self.actor_optimizer, -self.soft_value(log_probs, q).mean())
        entropy = -(log_probs.exp() * log_probs).sum(-1).detach()
        highest = math.log(q.shape[-1]) if allowed is None else allowed.sum(-1).log().mean()
        self.temperature.update(self, entropy, self.config.entropy_ratio * highest)

    def q_values(self, obs: Obs, action: Tensor | None = None) -> Tensor:
        return self.policy.at(self.critic(self.policy.features(obs)), action)

    def log_prob(self, obs: Obs, action: Tensor) -> Tensor:
        return self.policy.log_prob(obs, action)

    def value_unit(self) -> float:
        return 1 / self.config.reward_scale

    def critic_values(self, features: Tensor, action: Tensor) -> Tensor:
        """For `algo=distill_q`: [batch, critics * actions]."""
        return self.critic(features).transpose(0, 1).flatten(1)

    def unused_settings(self) -> list[str]:
        return super().unused_settings() + ([] if self.config.learn_alpha else ["entropy_ratio"])
