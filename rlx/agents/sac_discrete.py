"""Soft actor-critic for discrete actions (Christodoulou 2019): sums take the place of samples."""

import math
from typing import ClassVar

from torch import Tensor

from rlx.agents.critics import ActorCritic, ActorCriticConfig
from rlx.compiler.steps import step, without_copy
from rlx.core.agent import Model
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
    reward_scale: Positive
    entropy_ratio: Fraction


class DiscreteSAC(ActorCritic):
    Config = DiscreteSACConfig
    actions = ("discrete",)
    compilable = True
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
        self.make_optimizers(self.critic)
        self.temperature = Temperature(self, config)

    def unused_settings(self) -> list[str]:
        return super().unused_settings() + ([] if self.config.learn_alpha else ["entropy_ratio"])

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
        policy, alpha = self.policy, self.temperature.alpha()
        state = policy.features(batch.obs)
        every_q = self.critic(state)  # [critics, batch, actions]
        q = select(every_q, policy.index_of(batch.action))
        errors = self.regress(q, self.backup, batch)

        allowed = policy.allowed(batch.obs)
        log_probs = policy.log_probs(state.detach(), allowed)
        gain = _soft_value(log_probs, every_q.detach().amin(0), alpha)
        self.descend("actor", self.actor_optimizer, -gain.mean())
        entropy = -(log_probs.exp() * log_probs).sum(-1).detach()
        most = math.log(log_probs.shape[-1]) if allowed is None else allowed.sum(-1).log().mean()
        self.temperature.update(self, entropy, self.config.entropy_ratio * most)
        self.target.follow(self.config.tau)
        policy.features.update_target(self.config.tau)
        return errors

    def backup(self, batch: Batch) -> Tensor:
        policy = self.policy
        next_state, lagged = policy.features.online_and_target(batch.next_obs)
        log_probs = policy.log_probs(next_state, policy.allowed(batch.next_obs))
        value = _soft_value(log_probs, self.target(lagged).amin(0), self.temperature.alpha())
        return self.config.reward_scale * batch.reward + batch.discount * value

    def critic_values(self, state: Tensor, action: Tensor) -> Tensor:
        return self.critic(state).transpose(0, 1).flatten(1)


def _soft_value(log_probs: Tensor, q: Tensor, alpha: Tensor) -> Tensor:
    return (log_probs.exp() * (q - alpha * log_probs)).sum(-1)
