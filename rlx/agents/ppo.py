"""Proximal policy optimisation (PPO): Schulman et al. 2017, arXiv:1707.06347.

PPO trains a policy pi and a state-value critic V. After each rollout it computes the advantages
once, and then takes several epochs of minibatch gradient steps. Clipping the probability ratio
keeps pi near pi_old, the policy that collected the rollout.

With several agents, each is a row of the rollout, and this is IPPO. With `env.global_state` it is
MAPPO (Yu et al. 2022, arXiv:2103.01955). `batch.mean` leaves out agents that are not in the env.
"""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from rlx.agents import on_policy
from rlx.agents.on_policy import Minibatches, PolicyGradientConfig, Samples
from rlx.agents.variants import as_target, plus_extra
from rlx.compiler.steps import step, without_copy
from rlx.core.agent import Agent, Model
from rlx.core.agent_config import OnPolicyConfig
from rlx.core.batch import Obs, Rollout
from rlx.core.schedule import Rate
from rlx.core.spec import EnvSpec
from rlx.nn.actor_critic import ValueCritic, policy_and_value, step_cores, unroll_cores
from rlx.nn.distributions import Distribution
from rlx.nn.normalizers import RewardNormalizer
from rlx.nn.policies import GSDEPolicy, ProductPolicy
from rlx.ops.means import standardized
from rlx.ops.returns import gae
from rlx.utils.settings import Positive


class PPOConfig(PolicyGradientConfig, OnPolicyConfig):
    clip: Rate
    """The probability ratio is clipped to 1 plus or minus this."""
    target_kl: Positive | None
    """Ends a rollout's updates after a minibatch whose KL is above 1.5 times this."""


class PPO(Agent):
    Config: ClassVar[type[PolicyGradientConfig]] = PPOConfig
    actions = ("bounded", "unbounded", "discrete")
    compilable = obeys_masks = shares_trunk = supports_recurrence = has_intrinsic_value = True
    supports_privileged_critic = supports_teams = True
    family = "policy gradient"
    starting_values: ClassVar = {"initial_std": "spread", "gsde_std": "log_sigma"}
    output_keys = ("std_form", "std_range", "action_head")
    transient = ("minibatches",)
    needs_pi_parameters: ClassVar[bool] = False  # Whether `Samples` is to have them.

    config: PPOConfig
    policy: ProductPolicy

    def __init__(self, config: PPOConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.minibatches = Minibatches(config, spec, model)
        if config.gsde:
            self.policy = GSDEPolicy(spec, model, config)
        else:
            self.policy = ProductPolicy(spec, model, config, config.action_head)
        self.critic = ValueCritic(self.policy, model, 1 + spec.has_bonus, config.share_layers)
        if config.orthogonal_init:
            self.policy.initialize_orthogonally()
            self.critic.initialize_orthogonally()
        actor_weights = self.policy.own_parameters()
        critic_weights = [*self.critic.parameters(), *self.policy.features.trained_parameters()]
        if config.share_layers:
            self.shared_optimizer = self.optimizer("shared", actor_weights + critic_weights)
        else:
            self.actor_optimizer = self.optimizer(
                "actor", actor_weights, config.actor_lr, config.actor_max_grad_norm
            )
            self.critic_optimizer = self.optimizer(
                "critic", critic_weights, config.critic_lr, config.critic_max_grad_norm
            )
        if config.normalize_reward:
            self.reward_scale = RewardNormalizer(spec.num_envs, config.gamma)
        self.entropy_coef = self.rates.add("entropy_coef", config.entropy_coef)
        self.init_policy_loss()

    def init_policy_loss(self) -> None:
        """A variant with another `policy_loss` makes its own coefficients here."""
        self.clip = self.rates.add("clip", self.config.clip)

    def initial_carry(self, num_envs: int) -> Tensor | None:
        """With a recurrent model: the actor's state, and then the critic's. Or gSDE's noise."""
        if isinstance(self.policy, GSDEPolicy):
            return self.policy.noise.initial_carry(num_envs)
        size = self.policy.state_size + self.critic.state_size
        return torch.zeros(num_envs, size, device=self.device) if size else None

    def stored_carry_sizes(self) -> dict[str, int]:
        return {} if self.config.gsde else super().stored_carry_sizes()

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Sample from pi. Without a recurrent model, `step_cores` passes the features through."""
        if isinstance(self.policy, GSDEPolicy) and carry is not None:
            return self.policy.explore(obs, carry)
        features = self.policy.features
        (inputs, _), carry = step_cores(self.policy, self.critic, features(obs), carry)
        return self.policy.distribution(inputs, features.mask(obs)).sample(), carry

    def update(self, rollout: Rollout) -> None:
        config, samples = self.config, self.compute_advantages(rollout)
        for _ in range(config.epochs):
            for rows in self.minibatches.shuffled_rows(samples):
                kl = without_copy(self.learn)(samples, rows)
                self.updates += 1
                self.after_update()
                if config.target_kl and kl is not None and kl > 1.5 * config.target_kl:
                    return

    @step
    @torch.no_grad()
    def compute_advantages(self, rollout: Rollout) -> Samples:
        """The advantages A, the critic's targets V(s) + A, and log pi_old(a|s)."""
        config, policy, critic = self.config, self.policy, self.critic
        obs, mask = policy.features.preprocess(rollout.obs), policy.features.mask(rollout.obs)
        inputs, carry = step_cores(policy, critic, policy.features.apply_trunk(obs), rollout.carry)
        pi, value = policy_and_value(policy, critic, inputs, mask)  # value: [time, env, outputs]
        next_inputs, _ = step_cores(policy, critic, policy.features(rollout.next_obs), carry)
        next_value = critic.value(policy, next_inputs)

        if config.normalize_reward:
            reward = self.reward_scale(rollout.reward, rollout.first, rollout.is_active)
            rollout = rollout._replace(reward=reward)
        values = value[..., 0], next_value[..., 0]
        advantages = [as_target(self.advantage(rollout, *values), like=rollout.reward)]
        if rollout.bonus is not None:
            values = value[..., 1], next_value[..., 1]
            advantages.append(on_policy.bonus_advantage(config, rollout, *values))
        advantage = torch.stack(advantages, -1)
        value_target = value + advantage
        on_policy.log_values(self.metrics, value, advantage, rollout.is_active)

        first = None if carry is None else rollout.first
        old_pi = pi.log_prob(rollout.action), pi.flat() if self.needs_pi_parameters else None
        estimates = value, value_target, advantage.sum(-1)
        fields = obs, mask, first, rollout.carry, rollout.action, *old_pi, *estimates
        arrange = self.minibatches.arrange
        return Samples._make(x if x is None else arrange(x) for x in (*fields, rollout.is_active))

    def advantage(self, rollout: Rollout, value: Tensor, next_value: Tensor) -> Tensor:
        """Generalised advantage estimation (Schulman et al. 2016). All are [time, env].

        A_t = delta_t + gamma * lambda * A_{t+1}, with delta_t = r + gamma * V(s') - V(s).
        """
        config, ends = self.config, (rollout.terminated, rollout.truncated)
        return gae(rollout.reward, value, next_value, *ends, config.gamma, config.gae_lambda)

    @step
    def learn(self, samples: Samples, rows: Tensor | None) -> Tensor | None:
        """One gradient step on `rows`, or on all samples. Returns the KL from `policy_loss`."""
        config, batch = self.config, samples if rows is None else samples.select(rows)
        if config.normalize_advantage:
            batch = batch._replace(advantage=standardized(batch.advantage, batch.is_active))
        pi, value = self.evaluate(batch)
        policy_loss, kl = self.policy_loss(pi, batch)
        entropy = batch.mean(pi.entropy())
        actor_loss = policy_loss - self.entropy_coef * entropy
        extra = batch.mean_of_extra(self.extra_actor_loss(batch, pi))
        actor_loss = plus_extra(self, "actor", actor_loss, extra)
        extra = batch.mean_of_extra(self.extra_critic_loss(batch, value))
        critic_loss = plus_extra(self, "critic", self.value_loss(value, batch), extra)
        self.metrics.add("entropy", entropy)
        if config.share_layers:
            self.metrics.add("loss/actor", actor_loss)
            self.metrics.add("loss/critic", critic_loss)
            loss = actor_loss + config.value_coef * critic_loss
            self.descend("shared", self.shared_optimizer, loss)
        else:
            self.descend("critic", self.critic_optimizer, critic_loss)
            self.descend("actor", self.actor_optimizer, actor_loss)
        return kl

    def evaluate(self, batch: Samples) -> tuple[Distribution, Tensor]:
        """pi(.|s) and V(s), with the current weights."""
        features = self.policy.features.apply_trunk(batch.obs)
        inputs = unroll_cores(self.policy, self.critic, features, batch.carry, batch.first)
        return policy_and_value(self.policy, self.critic, inputs, batch.mask)

    def policy_loss(self, pi: Distribution, batch: Samples) -> tuple[Tensor, Tensor | None]:
        """-min(ratio * A, clip(ratio, 1 - clip, 1 + clip) * A), with ratio = pi / pi_old.

        Also returns an estimate of KL(pi_old, pi).
        """
        log_ratio = pi.log_prob(batch.action) - batch.log_prob
        ratio = log_ratio.exp()
        kl = batch.mean(ratio - 1 - log_ratio).detach()
        self.metrics.add("kl", kl)
        self.metrics.add("clip_fraction", batch.mean(((ratio - 1).abs() > self.clip).float()))
        unclipped = ratio * batch.advantage
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip) * batch.advantage
        return -batch.mean(torch.minimum(unclipped, clipped)), kl

    def value_loss(self, value: Tensor, batch: Samples) -> Tensor:
        """(V(s) - target)^2. With `value_clip`, the larger of that and the same for a clipped V."""

        def error(value: Tensor) -> Tensor:
            if (delta := self.config.value_huber_delta) is None:
                return (value - batch.value_target).square()
            return 2 * huber_loss(value, batch.value_target, reduction="none", delta=delta)

        loss = error(value)
        if (limit := self.config.value_clip) is not None:
            clipped = batch.value + (value - batch.value).clamp(-limit, limit)
            loss = torch.maximum(loss, error(clipped))
        return batch.mean(loss.sum(-1))

    # A variant overrides these, or `advantage`. The manual's "Changing an algorithm" has examples.

    def extra_actor_loss(self, batch: Samples, pi: Distribution) -> Tensor | None:
        """Its mean is added to the actor's loss."""
        return None

    def extra_critic_loss(self, batch: Samples, value: Tensor) -> Tensor | None:
        """Its mean is added to the critic's loss. `value` has the shape of `batch.value_target`."""
        return None

    def after_update(self) -> None:
        """Called after each gradient step. It is never compiled."""

    def state_value(self, obs: Obs, carry: Tensor | None = None) -> Tensor:
        inputs, _ = step_cores(self.policy, self.critic, self.policy.features(obs), carry)
        return self.critic.value(self.policy, inputs)[..., 0]

    def log_prob(self, obs: Obs, action: Tensor, carry: Tensor | None = None) -> Tensor:
        features = self.policy.features
        (inputs, _), _ = step_cores(self.policy, self.critic, features(obs), carry)
        return self.policy.distribution(inputs, features.mask(obs)).log_prob(action)

    def value_unit(self) -> float:
        return self.reward_scale.moments.std().item() if self.config.normalize_reward else 1.0

    def unused_settings(self) -> list[str]:
        unused = self.config.unused_keys(self.spec, self.policy.core is not None)
        return super().unused_settings() + unused
