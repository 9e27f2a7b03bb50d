"""Proximal policy optimisation with the clipped objective (Schulman et al. 2017)."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from rlx.core.agent import Agent, Model, OnPolicyConfig
from rlx.core.batch import Obs, Rollout
from rlx.core.errors import UsageError
from rlx.core.schedule import Rate
from rlx.core.settings import Count, Fraction, Positive
from rlx.core.spec import EnvSpec
from rlx.core.steps import step
from rlx.nn import Network
from rlx.nn.normalizers import RunningMoments
from rlx.nn.policies import ProductPolicy
from rlx.nn.recurrent import NO_LAYERS, Core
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
    sequence_length: Count
    actor_lr: Rate | None
    critic_lr: Rate | None
    actor_max_grad_norm: Positive | None
    critic_max_grad_norm: Positive | None


class Samples(NamedTuple):
    """A rollout as the policy that played it saw it.

    Each is [time * env, ...], or with a recurrent model [sequence length, sequences, ...].
    """

    state: Tensor
    mask: Tensor | None
    first: Tensor | None
    carry: Tensor | None
    action: Tensor
    log_prob: Tensor
    value: Tensor
    advantage: Tensor


class PPO(Agent):
    Config = PPOConfig
    actions = ("bounded", "unbounded", "discrete")
    compilable = True
    obeys_masks = True
    takes_core = True
    starting_values: ClassVar = {"initial_std": "policy.log_std"}

    config: PPOConfig
    policy: ProductPolicy
    transient = ("length", "minibatches")

    def __init__(self, config: PPOConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.length = min(config.sequence_length, config.rollout_steps) if model.core else 1
        if config.rollout_steps % self.length:
            raise UsageError(
                f"A recurrent model needs algo.rollout_steps, {config.rollout_steps}, to be a "
                f"multiple of algo.sequence_length, {self.length}."
            )
        sequences = config.rollout_steps // self.length * spec.num_envs
        self.minibatches = min(config.minibatches(spec.num_envs), sequences)
        if config.normalize_advantage and sequences // self.minibatches * self.length < 2:
            raise UsageError(
                "A minibatch of one has no advantages to normalise. Raise algo.batch_size or "
                "algo.rollout_steps, or set algo.normalize_advantage=false."
            )
        self.policy = ProductPolicy(spec, model, config.initial_std)
        features = self.policy.features
        self.critic_core = Core(model, features) if model.core else None
        cores = [core for core in (self.policy.core, self.critic_core) if core is not None]
        layers, width = (NO_LAYERS, cores[0].width) if cores else (model, features.size)
        self.critic = Network(layers, width, 1)
        if config.orthogonal_init:
            for core in cores:
                core.initialize_orthogonally()
            self.policy.network.initialize_orthogonally(head_gain=0.01)
            self.critic.initialize_orthogonally(head_gain=1.0)
        self.actor_optimizer = self.optimizer(
            "actor", self.policy.parameters(), config.actor_lr, config.actor_max_grad_norm
        )
        critic_weights = [w for part in (*cores[1:], self.critic) for w in part.parameters()]
        self.critic_optimizer = self.optimizer(
            "critic", critic_weights, config.critic_lr, config.critic_max_grad_norm
        )
        if config.normalize_reward:
            self.return_moments = RunningMoments()
            self.return_so_far = torch.zeros(spec.num_envs)
        self.clip = self.rates.add("clip", config.clip)
        self.entropy_coef = self.rates.add("entropy_coef", config.entropy_coef)

    def idle_settings(self) -> list[str]:
        idle = super().idle_settings() + ([] if self.spec.action.continuous else ["initial_std"])
        return idle + ([] if self.policy.state_size else ["sequence_length"])

    def initial_carry(self, num_envs: int) -> Tensor | None:
        """The actor's state, then the critic's."""
        size = 2 * self.policy.state_size
        return torch.zeros(num_envs, size, device=self.device) if size else None

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        features = self.policy.features
        inputs, _, carry = self.recall(features(obs), carry)
        return self.policy.distribution(inputs, features.mask(obs)).sample(), carry

    def recall(self, state: Tensor, carry: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        """The actor's input, the critic's, and the carry after this step."""
        if carry is None or self.policy.core is None or self.critic_core is None:
            return state, state, None
        actor, actor_carry = self.policy.core(state, carry.chunk(2, -1)[0])
        critic, critic_carry = self.critic_core(state, carry.chunk(2, -1)[1])
        return actor, critic, torch.cat([actor_carry, critic_carry], -1)

    def update(self, rollout: Rollout) -> None:
        config, samples = self.config, self.assess(rollout)
        for _ in range(config.epochs):
            order = torch.randperm(samples.value.shape[-1], device=self.device)
            for rows in order.tensor_split(self.minibatches):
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
        state, mask = features(rollout.obs), features.mask(rollout.obs)
        actor_input, critic_input, carry = self.recall(state, rollout.carry)
        value = self.critic(critic_input).squeeze(-1)
        next_value = self.critic(self.recall(features(rollout.next_obs), carry)[1]).squeeze(-1)
        ends = rollout.terminated, rollout.truncated
        advantage = gae(reward, value, next_value, *ends, config.gamma, config.gae_lambda)
        log_prob = self.policy.distribution(actor_input, mask).log_prob(rollout.action)

        unexplained = advantage.var(correction=0) / ((value + advantage).var(correction=0) + 1e-8)
        self.metrics.add("explained_variance", 1 - unexplained)
        self.metrics.add("value", value)
        first = None if carry is None else rollout.first
        fields = state, mask, first, rollout.carry, rollout.action, log_prob, value, advantage
        return Samples._make(None if field is None else self.cut(field) for field in fields)

    def cut(self, field: Tensor) -> Tensor:
        """[time, env, ...] to the layout of `Samples`."""
        if self.critic_core is None:
            return field.flatten(0, 1)
        return field.unflatten(0, (-1, self.length)).transpose(0, 1).flatten(1, 2)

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
        index = rows if samples.carry is None else (slice(None), rows)
        batch = Samples._make(None if field is None else field[index] for field in samples)
        actor_input = critic_input = batch.state
        if batch.carry is not None and self.policy.core and self.critic_core:
            actor_carry, critic_carry = batch.carry[0].chunk(2, -1)
            actor_input = self.policy.core.unroll(batch.state, actor_carry, batch.first)
            critic_input = self.critic_core.unroll(batch.state, critic_carry, batch.first)
        self.train_critic(critic_input, batch)
        return self.train_actor(actor_input, batch)

    def train_critic(self, inputs: Tensor, batch: Samples) -> None:
        target = batch.value + batch.advantage
        value = self.critic(inputs).squeeze(-1)
        error = (value - target).square()
        if (limit := self.config.value_clip) is not None:
            near = batch.value + (value - batch.value).clamp(-limit, limit)
            error = torch.maximum(error, (near - target).square())
        self.descend("critic", self.critic_optimizer, error.mean())

    def train_actor(self, inputs: Tensor, batch: Samples) -> Tensor:
        advantage = batch.advantage
        if self.config.normalize_advantage:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        distribution = self.policy.distribution(inputs, batch.mask)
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
