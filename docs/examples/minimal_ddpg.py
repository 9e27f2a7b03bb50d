"""DDPG (Lillicrap et al. 2016): an off-policy algorithm, written outside the package."""

import torch
from torch import Tensor

from rlx.agents import Agent, Batch, EnvSpec, Model, Obs, OffPolicyConfig, Rate, step
from rlx.nn import Critics, Policy, Target


class TanhPolicy(Policy):
    def forward(self, obs: Obs) -> Tensor:
        """Actions in [-1, 1]: [batch, dimensions]. rlx scales them to the env's bounds."""
        return self.network(self.features(obs)).tanh()


class DDPGConfig(OffPolicyConfig):
    tau: float
    noise_std: Rate  # A number or a schedule.


class DDPG(Agent):
    Config = DDPGConfig
    actions = ("bounded",)
    compilable = True

    def __init__(self, config: DDPGConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.policy = TanhPolicy(spec, model, spec.action.size)
        self.critic = Critics(model, self.policy.features.size, spec.action.size, count=1)
        self.target_policy, self.target_critic = Target(self.policy), Target(self.critic)
        self.actor_optimizer = self.optimizer("actor", self.policy.parameters())
        self.critic_optimizer = self.optimizer("critic", self.critic.parameters())
        self.noise_std = self.rates.add("noise_std", config.noise_std)

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, None]:
        action = self.policy(obs)
        return (action + self.noise_std * torch.randn_like(action)).clamp(-1, 1), None

    def update(self, batch: Batch) -> None:
        self.updates += 1
        self.learn(batch)

    @step
    def learn(self, batch: Batch) -> None:
        features = self.policy.features(batch.obs)
        with torch.no_grad():
            next_features = self.policy.features(batch.next_obs)
            next_q = self.target_critic(next_features, self.target_policy(batch.next_obs))
            y = batch.reward + batch.discount * next_q  # The discount is 0 at a termination.
        q = self.critic(features, batch.action)
        self.descend("critic", self.critic_optimizer, (q - y).square().mean())

        actor_loss = -self.critic(features, self.policy(batch.obs)).mean()
        self.descend("actor", self.actor_optimizer, actor_loss)

        self.target_policy.follow(self.config.tau)
        self.target_critic.follow(self.config.tau)
        self.metrics.add("q", q)
