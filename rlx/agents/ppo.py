"""Proximal policy optimisation with the clipped objective (Schulman et al. 2017)."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from rlx.core.agent import Agent, Model, OnPolicyConfig
from rlx.core.batch import Obs, Rollout
from rlx.core.errors import UsageError
from rlx.core.schedule import Rate
from rlx.core.settings import Fraction, Positive
from rlx.core.spec import EnvSpec
from rlx.core.steps import step
from rlx.nn import Network
from rlx.nn.normalizers import RunningMoments
from rlx.nn.policies import ProductPolicy
from rlx.ops.returns import gae, running_return


class PPOConfig(OnPolicyConfig):
    clip: Rate
    gae_lambda: Fraction
    entropy_coef: Rate
    value_clip: Positive | None
    target_kl: Positive | None
    normalize_advantage: bool
    normalize_reward: bool
    orthogonal_init: bool
    initial_std: Positive
    actor_lr: Rate | None
    critic_lr: Rate | None
    actor_max_grad_norm: Positive | None
    critic_max_grad_norm: Positive | None


class Samples(NamedTuple):
    """A rollout as the policy that played it saw it, each [time * env, ...]."""

    state: Tensor
    action: Tensor
    log_prob: Tensor
    value: Tensor
    advantage: Tensor


class PPO(Agent):
    Config = PPOConfig
    actions = ("bounded", "unbounded", "discrete")
    compilable = True
    starting_values: ClassVar = {"initial_std": "policy.log_std"}

    config: PPOConfig
    policy: ProductPolicy

    def __init__(self, config: PPOConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        smallest = config.rollout_steps * spec.num_envs // config.minibatches(spec.num_envs)
        if config.normalize_advantage and smallest < 2:
            raise UsageError(
                "A minibatch of one has no advantages to normalise. Raise algo.batch_size or "
                "algo.rollout_steps, or set algo.normalize_advantage=false."
            )
        self.policy = ProductPolicy(spec, model, config.initial_std)
        self.critic = Network(model, self.policy.features.size, 1)
        if config.orthogonal_init:
            self.policy.network.initialize_orthogonally(head_gain=0.01)
            self.critic.initialize_orthogonally(head_gain=1.0)
        self.actor_optimizer = self.optimizer(
            "actor", self.policy.parameters(), config.actor_lr, config.actor_max_grad_norm
        )
        self.critic_optimizer = self.optimizer(
            "critic", self.critic.parameters(), config.critic_lr, config.critic_max_grad_norm
        )
        if config.normalize_reward:
            self.return_moments = RunningMoments()
            self.return_so_far = torch.zeros(spec.num_envs)
        self.clip = self.rates.add("clip", config.clip)
        self.entropy_coef = self.rates.add("entropy_coef", config.entropy_coef)

    def idle_settings(self) -> list[str]:
        return super().idle_settings() + ([] if self.spec.action.continuous else ["initial_std"])

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, None]:
        return self.policy.distribution(self.policy.features(obs)).sample(), None

    def update(self, rollout: Rollout) -> None:
        config, samples = self.config, self.assess(rollout)
        for _ in range(config.epochs):
            order = torch.randperm(len(samples.state), device=self.device)
            for rows in order.tensor_split(config.minibatches(self.spec.num_envs)):
                kl = self.learn(samples, rows)
                self.updates += 1
                if config.target_kl is not None and kl > 1.5 * config.target_kl:
                    return

    @step
    @torch.no_grad()
    def assess(self, rollout: Rollout) -> Samples:
        """Values, advantages and action probabilities, before any weight has moved."""
        config, features = self.config, self.policy.features
        reward = self.scaled_reward(rollout) if config.normalize_reward else rollout.reward
        state = features(rollout.obs)
        value = self.critic(state).squeeze(-1)
        next_value = self.critic(features(rollout.next_obs)).squeeze(-1)
        ends = rollout.terminated, rollout.truncated
        advantage = gae(reward, value, next_value, *ends, config.gamma, config.gae_lambda)
        log_prob = self.policy.distribution(state).log_prob(rollout.action)

        unexplained = advantage.var(correction=0) / ((value + advantage).var(correction=0) + 1e-8)
        self.metrics.add("explained_variance", 1 - unexplained)
        self.metrics.add("value", value)
        fields = state, rollout.action, log_prob, value, advantage
        return Samples(*(field.flatten(0, 1) for field in fields))

    def scaled_reward(self, rollout: Rollout) -> Tensor:
        """Rewards in units of the discounted return's running spread."""
        gamma = self.config.gamma
        returns = running_return(rollout.reward, rollout.first, self.return_so_far, gamma)
        self.return_so_far.copy_(returns[-1])
        self.return_moments.update(returns.flatten())
        return (rollout.reward / self.return_moments.std()).clamp(-10, 10)

    @step
    def learn(self, samples: Samples, rows: Tensor) -> Tensor:
        """One gradient step on a minibatch. Returns KL(old, new), estimated before the step."""
        batch = Samples(*(field[rows] for field in samples))
        self.train_critic(batch)
        return self.train_actor(batch)

    def train_critic(self, batch: Samples) -> None:
        target = batch.value + batch.advantage
        value = self.critic(batch.state).squeeze(-1)
        error = (value - target).square()
        if (limit := self.config.value_clip) is not None:
            near = batch.value + (value - batch.value).clamp(-limit, limit)
            error = torch.maximum(error, (near - target).square())
        self.descend("critic", self.critic_optimizer, error.mean())

    def train_actor(self, batch: Samples) -> Tensor:
        advantage = batch.advantage
        if self.config.normalize_advantage:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        distribution = self.policy.distribution(batch.state)
        log_ratio = distribution.log_prob(batch.action) - batch.log_prob
        ratio, entropy = log_ratio.exp(), distribution.entropy().mean()
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
        gain = torch.minimum(ratio * advantage, clipped * advantage).mean()
        self.descend("actor", self.actor_optimizer, -gain - self.entropy_coef * entropy)

        kl = (ratio - 1 - log_ratio).mean().detach()
        self.metrics.add("kl", kl)
        self.metrics.add("entropy", entropy)
        self.metrics.add("clip_fraction", ratio != clipped)
        return kl
