"""What A2C and both forms of PPO share: everything but the actor's objective and the epochs."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import torch
from pydantic import model_validator
from torch import Tensor

from rlx.compiler.steps import step
from rlx.core.agent import Agent, Model, RolloutConfig
from rlx.core.batch import Obs, Rollout
from rlx.core.schedule import Rate
from rlx.core.spec import EnvSpec
from rlx.nn.actor_critic import ValueCritic, heads, step_cores, unroll_cores
from rlx.nn.distributions import Distribution
from rlx.nn.hybrid import ActionHead, is_hybrid
from rlx.nn.normalizers import RewardNormalizer
from rlx.nn.policies import ProductPolicy
from rlx.nn.product import StdConfig
from rlx.ops.returns import gae, standardized
from rlx.utils.errors import UsageError
from rlx.utils.settings import Count, Fraction, Positive


class PolicyGradientConfig(RolloutConfig, StdConfig):
    action_head: ActionHead
    gae_lambda: Fraction
    entropy_coef: Rate
    value_clip: Positive | None
    normalize_advantage: bool
    normalize_reward: bool
    orthogonal_init: bool
    sequence_length: Count
    intrinsic_gamma: Fraction
    share_layers: bool
    value_coef: Positive
    actor_lr: Rate | None
    critic_lr: Rate | None
    actor_max_grad_norm: Positive | None
    critic_max_grad_norm: Positive | None

    @model_validator(mode="after")
    def _check_trunk(self) -> Self:
        if self.share_layers:
            rates = "actor_lr", "critic_lr", "actor_max_grad_norm", "critic_max_grad_norm"
            self.refuse_set("share_layers=true", *rates)
        return self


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
    parameters: Tensor | None  # Of the whole distribution.
    value: Tensor  # One for the task's reward, and with an add-on one for its bonus.
    target: Tensor
    advantage: Tensor


class PolicyGradient(Agent):
    actions = ("bounded", "unbounded", "discrete")
    obeys_masks = True
    supports_recurrence = True
    shares_trunk = True
    has_intrinsic_value = True
    starting_values: ClassVar = {"initial_std": "spread"}
    family = "policy gradient"
    output_keys = ("std_form", "std_range", "action_head")
    transient = ("length", "minibatches")
    keeps_distribution: ClassVar[bool] = False  # Whether `objective` needs `Samples.parameters`.

    config: Any
    policy: ProductPolicy

    def __init__(self, config: PolicyGradientConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.length = min(config.sequence_length, config.rollout_steps) if model.core else 1
        if config.rollout_steps % self.length:
            raise UsageError(
                f"A recurrent model needs algo.rollout_steps, {config.rollout_steps}, to be a "
                f"multiple of algo.sequence_length, {self.length}."
            )
        sequences = config.rollout_steps // self.length * spec.num_envs
        self.minibatches = min(config.minibatches(spec.num_envs), sequences)
        if config.normalize_advantage:
            config.require_two_rows(sequences // self.minibatches * self.length)
        self.policy = ProductPolicy(spec, model, config, config.action_head)
        self.critic = ValueCritic(self.policy, model, 1 + spec.has_bonus, config.share_layers)
        if config.orthogonal_init:
            self.policy.initialize_orthogonally()
            self.critic.initialize_orthogonally()
        actor = self.policy.own_parameters()
        critic = [*self.critic.parameters(), *self.policy.features.trained_parameters()]
        if config.share_layers:
            self.shared_optimizer = self.optimizer("shared", actor + critic)
        else:
            self.actor_optimizer = self.optimizer(
                "actor", actor, config.actor_lr, config.actor_max_grad_norm
            )
            self.critic_optimizer = self.optimizer(
                "critic", critic, config.critic_lr, config.critic_max_grad_norm
            )
        if config.normalize_reward:
            self.reward_scale = RewardNormalizer(spec.num_envs, config.gamma)
        self.entropy_coef = self.rates.add("entropy_coef", config.entropy_coef)

    @abstractmethod
    def objective(self, pi: Distribution, batch: Samples) -> tuple[Tensor, Tensor | None]:
        """What the actor maximises besides entropy, and a value for `learn` to return."""

    def unused_settings(self) -> list[str]:
        idle = super().unused_settings() + self.config.unused_std_keys(self.spec.action)
        idle += [] if is_hybrid(self.spec.action) else ["action_head"]
        idle += [] if self.policy.state_size else ["sequence_length"]
        idle += [] if self.spec.has_bonus else ["intrinsic_gamma"]
        return idle + ([] if self.config.share_layers else ["value_coef"])

    def initial_carry(self, num_envs: int) -> Tensor | None:
        """The actor's state, then the critic's if it has its own."""
        size = self.policy.state_size + self.critic.state_size
        return torch.zeros(num_envs, size, device=self.device) if size else None

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        features = self.policy.features
        (inputs, _), carry = step_cores(self.policy, self.critic, features(obs), carry)
        return self.policy.distribution(inputs, features.mask(obs)).sample(), carry

    @step
    @torch.no_grad()
    def assess(self, rollout: Rollout) -> Samples:
        """Values, advantages and action probabilities, before any weight has moved."""
        policy, critic, features = self.policy, self.critic, self.policy.features
        state, mask = features.preprocess(rollout.obs), features.mask(rollout.obs)
        inputs, carry = step_cores(policy, critic, features.apply_trunk(state), rollout.carry)
        pi, value = heads(policy, critic, inputs, mask)
        next_inputs, _ = step_cores(policy, critic, features(rollout.next_obs), carry)
        advantages = self.advantages(rollout, value, critic.value(policy, next_inputs))
        target = value + advantages

        spreads = advantages[..., 0].var(correction=0), target[..., 0].var(correction=0)
        self.metrics.add("explained_variance", 1 - spreads[0] / (spreads[1] + 1e-8))
        for name, own in zip(("value", "intrinsic_value"), value.unbind(-1), strict=False):
            self.metrics.add(name, own)
        first = None if carry is None else rollout.first
        played = pi.log_prob(rollout.action), pi.flat() if self.keeps_distribution else None
        given = state, mask, first, rollout.carry, rollout.action
        fields = *given, *played, value, target, advantages.sum(-1)
        return Samples._make(None if field is None else self.cut(field) for field in fields)

    def advantages(self, rollout: Rollout, value: Tensor, next_value: Tensor) -> Tensor:
        """For each of the critic's outputs: [time, env, outputs]."""
        config, reward, trace = self.config, rollout.reward, self.config.gae_lambda
        if config.normalize_reward:
            reward = self.reward_scale(reward, rollout.first)
        ends = rollout.terminated, rollout.truncated
        found = [gae(reward, value[..., 0], next_value[..., 0], *ends, config.gamma, trace)]
        if rollout.bonus is not None:
            # Its return runs on across episodes, or the bonus would pay for not reaching a goal.
            following, never = torch.cat([value[1:], next_value[-1:]]), torch.zeros_like(ends[0])
            values, gamma = (value[..., 1], following[..., 1]), config.intrinsic_gamma
            found.append(gae(rollout.bonus, *values, never, never, gamma, trace))
        return torch.stack(found, -1)

    def cut(self, field: Tensor) -> Tensor:
        """[time, env, ...] to the layout of `Samples`."""
        if not self.policy.state_size:
            return field.flatten(0, 1)
        return field.unflatten(0, (-1, self.length)).transpose(0, 1).flatten(1, 2)

    def shuffled(self, samples: Samples) -> tuple[Tensor, ...]:
        """The rows of each minibatch of one epoch."""
        order = torch.randperm(samples.advantage.shape[-1], device=self.device)
        return order.tensor_split(self.minibatches)

    def current(self, batch: Samples) -> tuple[Distribution, Tensor]:
        """The policy and the values as they are now."""
        state = self.policy.features.apply_trunk(batch.state)
        inputs = unroll_cores(self.policy, self.critic, state, batch.carry, batch.first)
        return heads(self.policy, self.critic, inputs, batch.mask)

    @step
    def learn(self, samples: Samples, rows: Tensor | None) -> Tensor | None:
        """One gradient step, on a minibatch or on everything."""
        config, batch = self.config, samples
        if rows is not None:
            index = rows if samples.carry is None else (slice(None), rows)
            batch = Samples._make(None if field is None else field[index] for field in samples)
        if config.normalize_advantage:
            batch = batch._replace(advantage=standardized(batch.advantage))
        pi, value = self.current(batch)
        (gain, result), entropy = self.objective(pi, batch), pi.entropy().mean()
        actor_loss, critic_loss = -gain - self.entropy_coef * entropy, self.value_loss(value, batch)
        self.metrics.add("entropy", entropy)
        if config.share_layers:
            self.metrics.add("loss/actor", actor_loss)
            self.metrics.add("loss/critic", critic_loss)
            total = actor_loss + config.value_coef * critic_loss
            self.descend("shared", self.shared_optimizer, total)
        else:
            self.descend("critic", self.critic_optimizer, critic_loss)
            self.descend("actor", self.actor_optimizer, actor_loss)
        return result

    def value_loss(self, value: Tensor, batch: Samples) -> Tensor:
        error = (value - batch.target).square()
        if (limit := self.config.value_clip) is not None:
            near = batch.value + (value - batch.value).clamp(-limit, limit)
            error = torch.maximum(error, (near - batch.target).square())
        return error.sum(-1).mean()
