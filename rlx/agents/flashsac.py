"""FlashSAC: arXiv:2604.04539.

FlashSAC is SAC with large residual networks, which four things keep stable:

1. Batch normalisation, with (s, a) and (s', a') in one forward pass, as in CrossQ.
2. Each unit's incoming weights keep the length 1.
3. The critics predict a categorical distribution of returns, with a cross-entropy loss.
4. Rewards are scaled so that the returns fit its support: `buffer.normalize_reward=true`.

It explores by holding the Gaussian's noise for a random number of steps.
"""

from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from rlx.agents import sac_options
from rlx.agents.dqn_options import warn_if_narrow
from rlx.agents.sac import SAC, SACConfig
from rlx.agents.variants import plus_extra, refuse_override
from rlx.compiler.steps import step
from rlx.core.agent import Model
from rlx.core.batch import Batch, Obs
from rlx.core.spec import EnvSpec
from rlx.nn.batch_norm import batch_statistics
from rlx.nn.distributions import select_row
from rlx.nn.held_noise import held_noise
from rlx.nn.networks import CategoricalCritics, initialize_orthogonally
from rlx.nn.squashed import TanhGaussian
from rlx.nn.unit_weights import rescale_weights
from rlx.ops.distributional import mass_outside, project
from rlx.utils.settings import Count, NonNegative, Real


class FlashSACConfig(SACConfig):
    atoms: Annotated[Count, Field(ge=2)]
    """The number of return values in the critics' support."""
    support: tuple[Real, Real]
    """The lowest and highest return. `buffer.normalize_reward=true` aims at [-5, 5]."""
    unit_weights: bool
    """Whether each unit's incoming weights are rescaled to the length 1 after every step."""
    noise_steps: Count
    """The most steps for which the exploration noise is held."""
    noise_exponent: NonNegative
    """The noise is held for k steps with a probability that falls as k to the minus this."""
    target_critics: None = None
    """Always `null`: the TD target is the distribution of the critic with the lowest mean."""
    components: Literal[1]
    """Always 1."""
    gsde: Literal[False] = False
    """Always false: it holds its noise in its own way."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.refuse_set("FlashSAC", "n_step_coef")
        if self.actor_priority:
            raise ValueError("actor_priority does not work with FlashSAC")
        if self.support[0] >= self.support[1]:
            raise ValueError("support should be [low, high]")
        return self

    def new_critics(self, model: Model, features: int, action_size: int) -> CategoricalCritics:
        support = torch.linspace(*self.support, self.atoms)
        return CategoricalCritics(model, features, action_size, self.critics, support)


class FlashSAC(SAC):
    Config = FlashSACConfig
    actions = ("bounded",)
    compilable = supports_batch_norm = True
    output_keys: ClassVar = ("log_std_form", "log_std_range", "support")

    config: FlashSACConfig
    critic: CategoricalCritics

    def __init__(self, config: FlashSACConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        refuse_override(self, SAC, "td_target", instead="target_distribution")
        # A running mean of the target's mass that the support was too narrow for.
        self.overflow, self.has_warned = torch.zeros(()), False

    def make_targets(self) -> None:
        """They copy the critics, so the weights are initialised and constrained first."""
        for network in (self.policy.network, self.critic):
            initialize_orthogonally(network, gain=1.0)
            self.constrain(network)
        super().make_targets()

    def constrain(self, network: torch.nn.Module) -> None:
        if self.config.unit_weights:
            rescale_weights(network)

    def initial_carry(self, num_envs: int) -> Tensor:
        return torch.zeros(num_envs, self.spec.action.size + 1, device=self.device)

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor]:
        """Sample from pi, with unit noise that each env holds for k steps."""
        assert carry is not None
        lengths = torch.arange(1, self.config.noise_steps + 1, device=carry.device)
        odds = lengths.float().pow(-self.config.noise_exponent).cumsum(0)
        draws = torch.rand(len(carry), 1, device=carry.device)
        noise, carry = held_noise(carry, 1 + (odds[:-1] <= draws * odds[-1]).sum(-1, keepdim=True))
        normal = self.policy.distribution(self.policy.features(obs), obs).normal
        return (normal.mean + normal.log_std.exp() * noise).tanh(), carry

    def update(self, batch: Batch) -> Tensor:
        errors = super().update(batch)
        if not self.has_warned:
            self.has_warned = warn_if_narrow(self.critic.support, self.overflow, self.updates)
        return errors

    @step
    def learn(self, batch: Batch, actor_is_due: bool, target_is_due: bool) -> Tensor:
        """The actor comes first. Returns each row's cross-entropy, for prioritised replay."""
        policy, features = self.policy, self.policy.features(batch.obs)
        with torch.no_grad():
            next_features, target_features = policy.features.online_and_target(batch.next_obs)
        if actor_is_due:
            # s' only counts toward the actor's statistics.
            outputs = policy.network(torch.cat([features.detach(), next_features]))
            pi = TanhGaussian(self.config.gaussian(outputs[: len(features)]))
            with batch_statistics(self.critic, False):
                entropy = self.update_actor(features.detach(), batch, pi)
            self.constrain(policy.network)
            target = sac_options.target_entropy(self.config, self.spec.action, policy, batch.obs)
            self.temperature.update(self, entropy, target, has_log=False)

        with torch.no_grad(), batch_statistics(policy, False):
            sample = policy.distribution(next_features, batch.next_obs).sample_with_log_prob()
        actions = torch.cat([batch.action, sample.action])
        with torch.no_grad(), batch_statistics(self.target, True):
            logits = self.target.copy.outputs(torch.cat([features, target_features]), actions)
            wanted = self.target_distribution(logits.chunk(2, 1)[1], sample.log_prob, batch)
        logits = self.critic.outputs(torch.cat([features, next_features]), actions).chunk(2, 1)[0]
        cross_entropy = -(wanted * logits.log_softmax(-1)).sum(-1)  # [critics, batch]
        q = self.critic.mean(logits)
        loss = (batch.weight * cross_entropy).mean()
        loss = plus_extra(self, "critic", loss, self.extra_critic_loss(batch, q))
        self.descend("critic", self.critic_optimizer, loss)
        self.constrain(self.critic)
        self.metrics.add("q", q)

        if target_is_due:
            self.update_targets()
        return cross_entropy.detach().mean(0)

    def target_distribution(self, next_logits: Tensor, log_prob: Tensor, batch: Batch) -> Tensor:
        """Of r + discount * (z - alpha * log pi(a'|s')), on the support: [batch, atoms].

        In each row, z follows the target critic with the lower mean at (s', a').
        """
        support, lowest = self.critic.support, self.critic.mean(next_logits).argmin(0)
        probs = select_row(next_logits.transpose(0, 1), lowest).softmax(-1)
        next_value = support + self.entropy_bonus(log_prob)[:, None]
        reward = self.config.reward_scale * batch.reward
        returns = reward[:, None] + batch.discount[:, None] * next_value
        self.overflow.lerp_(mass_outside(returns, probs, support), 0.01)
        return project(returns, probs, support)

    def critic_values(self, features: Tensor, action: Tensor) -> Tensor:
        return self.critic.outputs(features, action).transpose(0, 1).flatten(1)
