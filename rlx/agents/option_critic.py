"""The option-critic (Bacon et al. 2017), with a deliberation cost (Harb et al. 2018)."""

from typing import Annotated, ClassVar, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from rlx.compiler.steps import step
from rlx.core.agent import Agent, Model
from rlx.core.agent_config import OnPolicyConfig
from rlx.core.batch import Obs, Rollout
from rlx.core.optim_config import SeparateOptimizersConfig
from rlx.core.schedule import Rate
from rlx.core.spec import EnvSpec
from rlx.nn import Network
from rlx.nn.distributions import Categoricals
from rlx.nn.normalizers import RewardNormalizer
from rlx.nn.options import OptionPolicy
from rlx.nn.product import StdConfig
from rlx.ops.means import standardized
from rlx.ops.returns import gae
from rlx.ops.surrogates import clipped_surrogate
from rlx.utils.settings import AnyCase, Count, Fraction


class OptionCriticConfig(OnPolicyConfig, StdConfig, SeparateOptimizersConfig):
    options: Annotated[Count, Field(ge=2)]
    """The number of options."""
    deliberation_cost: Rate
    """The cost of ending an option, in the critic's units. A larger one gives longer options."""
    cost_in_reward: bool = False
    """Whether the critic's values pay the deliberation cost too, as in Harb et al."""
    choice_lr: Rate | None = None
    """The learning rate of the policy over options. If this or `termination_lr` is set, each of
    the two has its own network, and `null` is the actor's rate.
    """
    termination_lr: Rate | None = None
    """The learning rate of the options' terminations."""
    inner: Annotated[Literal["ppo", "a2c"], AnyCase]
    """How the options' policies learn: by PPO's epochs, or by one A2C step on each rollout."""
    clip: Rate
    """The probability ratio is clipped to 1 plus or minus this."""
    gae_lambda: Fraction
    """The lambda of generalised advantage estimation."""
    entropy_coef: Rate
    """The weight of the entropy bonus for each option's policy."""
    option_entropy_coef: Rate
    """The weight of the entropy bonus for the policy over options."""
    normalize_advantage: bool
    """Whether advantages are standardised within each minibatch."""
    normalize_reward: bool
    """Whether rewards are divided by the running standard deviation of the discounted return."""

    def minibatches(self, num_envs: int) -> int:
        return super().minibatches(num_envs) if self.inner == "ppo" else 1

    def passes(self) -> int:
        return self.epochs if self.inner == "ppo" else 1


class Samples(NamedTuple):
    """A rollout, with what the networks made of it before any update. Each is [time * env, ...]."""

    state: Tensor
    mask: Tensor | None
    option: Tensor  # One-hot.
    previous: Tensor  # The option that led here; zeros at the start of an episode.
    action: Tensor
    log_prob: Tensor
    advantage: Tensor  # Of the action, within its option.
    target: Tensor  # For Q(s, option).
    option_advantage: Tensor  # Q(s, o) - V(s), for every o.


class OptionCritic(Agent):
    Config = OptionCriticConfig
    actions = ("bounded", "unbounded", "discrete")
    compilable = True
    obeys_masks = True
    records_next_carry = True  # The carry is the running option, and then the one before it.
    starting_values: ClassVar = {"initial_std": "spread"}
    output_keys = ("std_form", "std_range")

    config: OptionCriticConfig
    policy: OptionPolicy

    def __init__(self, config: OptionCriticConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        if config.normalize_advantage:
            size = config.rollout_steps * spec.num_envs
            config.require_two_rows(size // config.minibatches(spec.num_envs))
        is_split = bool(config.choice_lr or config.termination_lr)
        self.policy = policy = OptionPolicy(spec, model, config, config.options, is_split)
        self.critic = Network(model.for_critic(), self.policy.features.size, config.options)
        self.policy.network.initialize_orthogonally(head_gain=0.01)
        self.critic.initialize_orthogonally(head_gain=1.0)
        clip = config.actor_max_grad_norm
        actor_weights = [*policy.network.parameters(), *policy.product.parameters()]
        self.actor_optimizer = self.optimizer("actor", actor_weights, config.actor_lr, clip)
        if policy.choice and policy.termination:
            policy.choice.initialize_orthogonally(head_gain=0.01)
            policy.termination.initialize_orthogonally(head_gain=0.01)
            self.choice_optimizer = self.optimizer(
                "choice", policy.choice.parameters(), config.choice_lr or config.actor_lr, clip
            )
            rate = config.termination_lr or config.actor_lr
            self.termination_optimizer = self.optimizer(
                "termination", policy.termination.parameters(), rate, clip
            )
        self.critic_optimizer = self.optimizer(
            "critic", self.critic.parameters(), config.critic_lr, config.critic_max_grad_norm
        )
        if config.normalize_reward:
            self.reward_scale = RewardNormalizer(spec.num_envs, config.gamma)
        self.clip = self.rates.add("clip", config.clip)
        self.cost = self.rates.add("deliberation_cost", config.deliberation_cost)
        self.entropy_coef = self.rates.add("entropy_coef", config.entropy_coef)
        self.option_entropy_coef = self.rates.add("option_entropy_coef", config.option_entropy_coef)

    def unused_settings(self) -> list[str]:
        unused = super().unused_settings() + self.config.unused_std_keys(self.spec.action)
        return unused + ([] if self.config.inner == "ppo" else ["clip", "epochs", "batch_size"])

    def initial_carry(self, num_envs: int) -> Tensor:
        return torch.zeros(num_envs, 2 * self.config.options, device=self.device)

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor]:
        assert carry is not None
        policy, running = self.policy, carry[:, : self.config.options]
        options = policy.options(policy.features(obs))
        choice, coin = Categoricals(options.log_probs).sample(), torch.rand_like(running[:, :1])
        option = policy.switch(options, running, choice, coin)
        action = policy.distribution(options, option, policy.features.mask(obs)).sample()
        return action, torch.cat([option, running], -1)

    def update(self, rollout: Rollout) -> None:
        samples = self.compute_advantages(rollout)
        for _ in range(self.config.passes()):
            order = torch.randperm(len(samples.state), device=self.device)
            for rows in order.tensor_split(self.config.minibatches(self.spec.num_envs)):
                self.learn(samples, rows)
                self.updates += 1

    @step
    @torch.no_grad()
    def compute_advantages(self, rollout: Rollout) -> Samples:
        assert rollout.next_carry is not None
        config = self.config
        policy = self.policy
        option, previous = rollout.next_carry.chunk(2, -1)
        state, next_state = policy.features(rollout.obs), policy.features(rollout.next_obs)
        now, then = policy.options(state), policy.options(next_state)
        all_q, next_q = self.critic(state), self.critic(next_state)
        value, next_value = (
            (options.log_probs.exp() * q).sum(-1, keepdim=True)
            for options, q in ((now, all_q), (then, next_q))
        )
        # The value on arrival in s', where the option either continues or terminates.
        if_ended = next_value - self.cost if config.cost_in_reward else next_value
        arrival = (option * torch.lerp(next_q, if_ended, then.termination)).sum(-1)
        q, reward = (option * all_q).sum(-1), rollout.reward
        if config.normalize_reward:
            reward = self.reward_scale(reward, rollout.first)
        ends = rollout.terminated, rollout.truncated
        advantage = gae(reward, q, arrival, *ends, config.gamma, config.gae_lambda)
        mask = policy.features.mask(rollout.obs)
        log_prob = policy.distribution(now, option, mask).log_prob(rollout.action)

        self.metrics.add("q", q)
        self.metrics.add("termination", (option * then.termination).sum(-1))
        self.metrics.add(
            "option_length", q.numel() / (1 - option * previous).amin(-1).sum().clamp(1)
        )
        given = state, mask, option, previous, rollout.action
        fields = *given, log_prob, advantage, q + advantage, all_q - value
        return Samples._make(None if field is None else field.flatten(0, 1) for field in fields)

    @step
    def learn(self, samples: Samples, rows: Tensor) -> None:
        batch = Samples._make(None if field is None else field[rows] for field in samples)
        q = (batch.option * self.critic(batch.state)).sum(-1)
        self.descend("critic", self.critic_optimizer, (q - batch.target).square().mean())

        options, advantage = self.policy.options(batch.state), batch.advantage
        advantage = standardized(advantage) if self.config.normalize_advantage else advantage
        pi = self.policy.distribution(options, batch.option, batch.mask)
        # With a2c there is one step, at a ratio of 1, where this has the plain policy gradient.
        gain = clipped_surrogate(
            (pi.log_prob(batch.action) - batch.log_prob).exp(), advantage, self.clip
        )
        entropy, choosing = pi.entropy(), options.log_probs.exp()
        option_entropy = -(choosing * options.log_probs).sum(-1)
        actor_loss = -(gain + self.entropy_coef * entropy).mean()
        choice_gain = (choosing * batch.option_advantage).sum(-1)
        choice_loss = -(choice_gain + self.option_entropy_coef * option_entropy).mean()
        regret = options.termination * (batch.option_advantage + self.cost)
        termination_loss = (batch.previous * regret).sum(-1).mean()
        if self.policy.choice:
            self.descend("choice", self.choice_optimizer, choice_loss)
            self.descend("termination", self.termination_optimizer, termination_loss)
        else:
            actor_loss = actor_loss + choice_loss + termination_loss
        self.descend("actor", self.actor_optimizer, actor_loss)
        self.metrics.add("entropy", entropy)
        self.metrics.add("option_entropy", option_entropy)

    def state_value(self, obs: Obs) -> Tensor:
        """Q(s, option), averaged by the policy over options."""
        features = self.policy.features(obs)
        return (self.policy.options(features).log_probs.exp() * self.critic(features)).sum(-1)

    def value_unit(self) -> float:
        return self.reward_scale.moments.std().item() if self.config.normalize_reward else 1.0
