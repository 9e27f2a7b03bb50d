"""A user's algorithm, written against format 1's release with public names alone."""

import torch

from rlx.agents import Agent, OffPolicyConfig, Rate, step
from rlx.nn import Critics, Policy, Target


class OwnConfig(OffPolicyConfig):
    noise: Rate


class Actor(Policy):
    def forward(self, obs):
        return self.network(self.features(obs)).tanh()


class Own(Agent):
    Config = OwnConfig
    actions = ("bounded",)
    compilable = reports_errors = True
    transient = ("unsaved",)

    def __init__(self, config, spec, model):
        super().__init__(config, spec, model)
        self.policy = Actor(spec, model, spec.action.size)
        self.critic = Critics(model, self.policy.features.size, spec.action.size, 2)
        self.target = Target(self.critic)
        self.actor_optimizer = self.optimizer("actor", self.policy.parameters())
        self.critic_optimizer = self.optimizer("critic", self.critic.parameters())
        self.noise = self.rates.add("noise", config.noise)
        self.unsaved = object()

    def initial_carry(self, num_envs):
        return torch.zeros(num_envs, self.spec.action.size)

    @step
    def act(self, obs, carry):
        carry = 0.5 * carry + self.noise * torch.randn_like(carry)
        return (self.policy(obs) + carry).clamp(-1, 1), carry

    def update(self, batch):
        self.updates += 1
        self.sizes = {"last batch": len(batch.reward)}  # Plain data may appear after __init__.
        return self.learn(batch)

    @step
    def learn(self, batch):
        features = self.policy.features(batch.obs)
        with torch.no_grad():
            next_q = self.target(self.policy.features(batch.next_obs), self.policy(batch.next_obs))
        error = self.critic(features, batch.action) - batch.reward - batch.discount * next_q.amin(0)
        self.descend("critic", self.critic_optimizer, (batch.weight * error.square()).mean())
        q = self.critic(features, self.policy(batch.obs))
        self.descend("actor", self.actor_optimizer, -q.mean())
        self.metrics.add("q", q)
        self.target.follow(0.05)
        return error.detach().abs().mean(0)
