"""REINFORCE (Williams 1992) for discrete actions, written outside the package."""

import torch
from torch import Tensor

from rlx.agents import Agent, EnvSpec, Model, Obs, OnPolicyConfig, Rate, Rollout, step
from rlx.nn import Policy


class CategoricalPolicy(Policy):
    def logits(self, obs: Obs) -> Tensor:
        return self.network(self.features(obs))

    def forward(self, obs: Obs) -> Tensor:
        """The best action, as a float index: [batch, 1]."""
        return self.logits(obs).argmax(-1, keepdim=True).float()


class ReinforceConfig(OnPolicyConfig):
    entropy_coef: Rate  # A number or a schedule.


class Reinforce(Agent):
    Config = ReinforceConfig
    actions = ("discrete",)
    compilable = True

    def __init__(self, config: ReinforceConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        (options,) = spec.action.choices
        self.policy = CategoricalPolicy(spec, model, options)
        self.actor_optimizer = self.optimizer("actor", self.policy.parameters())
        self.entropy_coef = self.rates.add("entropy_coef", config.entropy_coef)

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, None]:
        logits = self.policy.logits(obs)
        gumbel = -(-torch.rand_like(logits).log()).log()
        return (logits + gumbel).argmax(-1, keepdim=True).float(), None

    def update(self, rollout: Rollout) -> None:
        returns = rollout.reward.clone()  # [time, env]
        discount = self.config.gamma * ~(rollout.terminated | rollout.truncated)
        for time in reversed(range(len(returns) - 1)):
            returns[time] += discount[time] * returns[time + 1]
        self.learn(rollout, returns)
        self.updates += 1

    @step
    def learn(self, rollout: Rollout, returns: Tensor) -> None:
        log_probs = self.policy.logits(rollout.obs).log_softmax(-1)
        taken = rollout.action == torch.arange(log_probs.shape[-1], device=self.device)
        advantage = (returns - returns.mean()) / (returns.std() + 1e-8)
        gain = ((log_probs * taken).sum(-1) * advantage).mean()
        entropy = -(log_probs.exp() * log_probs).sum(-1).mean()
        self.descend("actor", self.actor_optimizer, -gain - self.entropy_coef * entropy)
        self.metrics.add("entropy", entropy)
