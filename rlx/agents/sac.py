"""Soft actor-critic (SAC): Haarnoja et al. 2018, arXiv:1812.05905.

SAC maximises the return plus alpha times the policy's entropy. It trains an actor pi, several
critics Q, and the temperature alpha. Each critic has a target network Q', which trails it.

REDQ, DroQ and RLPD are other settings of this class. `sac_bc` and `sacfd` add demonstrations. The
entropy settings and the optional regularisers are in `sac_options.py`.

Two things come from the base class, `Agent`. A method marked `@step` is traced and compiled.
`descend` takes one gradient step on a loss, for the weights of the given optimiser alone.
"""

from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor

from rlx.agents import sac_options
from rlx.agents.demos import CloningConfig, filtered_cloning_loss, priority
from rlx.agents.off_policy import make_optimizers
from rlx.agents.variants import as_target, expected, plus_extra
from rlx.compiler.steps import step, without_copy
from rlx.core.agent import ActionKind, Agent, Model
from rlx.core.batch import Batch, Obs
from rlx.core.spec import EnvSpec
from rlx.nn import Target
from rlx.nn.actions import encoded
from rlx.nn.held_noise import GSDEConfig
from rlx.nn.soft_policy import GSDESoftPolicy, SoftPolicy
from rlx.nn.squashed import Squashed
from rlx.nn.temperature import Temperature
from rlx.ops.ensembles import min_over_critics
from rlx.utils.settings import AnyCase, Count, Tau


class SACConfig(sac_options.SACOptions, CloningConfig, GSDEConfig):
    tau: Tau
    """The Polyak coefficient: the share of the way that a target network moves to its source."""
    actor_every: Count
    """Critic updates for each update of the actor and alpha."""
    target_every: Count
    """Critic updates for each move of the target networks."""
    target_critics: Count | None
    """The TD target takes the minimum of this many critics, drawn at random. `null` is all."""
    actor_value: Annotated[Literal["min", "mean"], AnyCase]
    """Whether the actor maximises the minimum or the mean of the critics."""
    backup_entropy: bool = True
    """Whether the TD target has the entropy bonus. RLPD leaves it out where rewards are sparse."""

    @model_validator(mode="after")
    def _check_subset(self) -> Self:
        if (self.target_critics or 0) > self.critics:
            raise ValueError(f"target_critics should be at most critics, which is {self.critics}")
        if self.gsde and self.components > 1:
            raise ValueError("gsde needs a single Gaussian; set algo.components=1")
        return self


class SAC(Agent):
    Config: ClassVar[type[SACConfig]] = SACConfig
    actions: ClassVar[tuple[ActionKind, ...]] = ("bounded", "hybrid")
    # It supports compilation, prioritised replay, action masks, and one CNN for all networks.
    compilable = reports_errors = obeys_masks = shares_trunk = True
    supports_privileged_critic = True
    # For `init_from`: the keys that set a weight's first value, or change what outputs mean.
    starting_values: ClassVar = {"alpha": "temperature.log_alpha", "gsde_std": "log_sigma"}
    output_keys: ClassVar[tuple[str, ...]] = ("action_head", "log_std_form")

    config: SACConfig
    policy: SoftPolicy

    def __init__(self, config: SACConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        config.require_reachable_entropy(spec.action)
        # `policy.features(obs)` gives the vector that both the actor and the critics take as s.
        self.policy = (GSDESoftPolicy if config.gsde else SoftPolicy)(spec, model, config)
        self.critic = sac_options.make_critics(config, spec, model, self.policy)
        optimizers = make_optimizers(self, config, self.policy, self.critic)
        self.actor_optimizer, self.critic_optimizer = optimizers
        if config.bc_coef:  # `rates.add` gives a tensor that follows a schedule.
            self.bc_coef = self.rates.add("bc_coef", config.bc_coef)
        self.temperature = Temperature(self, config)  # Its `alpha()` has no gradient.
        self.make_targets()

    def make_targets(self) -> None:
        self.target = Target(self.critic)
        self.policy.features.make_target()  # With images, the shared CNN has a target too.

    def initial_carry(self, num_envs: int) -> Tensor | None:
        """Only gSDE keeps anything between actions: its noise."""
        policy = self.policy
        return policy.noise.initial_carry(num_envs) if isinstance(policy, GSDESoftPolicy) else None

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Explore by sampling from pi, a Gaussian that is squashed by tanh.

        `distribution` takes `obs` too, for its action mask.
        """
        if isinstance(self.policy, GSDESoftPolicy) and carry is not None:
            return self.policy.explore(obs, carry)
        return self.policy.distribution(self.policy.features(obs), obs).sample(), None

    def update(self, batch: Batch) -> Tensor:
        """Updates are counted here, because a compiled method cannot change a Python number."""
        self.updates += 1
        actor_is_due = self.updates % self.config.actor_every == 0
        target_is_due = self.updates % self.config.target_every == 0
        # The caller uses the errors at once, so they need not be copied out of compiled code.
        td_error = without_copy(self.learn)(batch, actor_is_due, target_is_due)
        self.after_update()
        return td_error

    @step
    def learn(self, batch: Batch, actor_is_due: bool, target_is_due: bool) -> Tensor:
        """One update, compiled as a whole. Returns |TD error| for prioritised replay: [batch]."""
        features = self.policy.features(batch.obs)
        td_error = priority(self, self.update_critic(features, batch), features, batch)
        if actor_is_due:
            # Detached, so that only the critics' loss trains a shared CNN.
            entropy = self.update_actor(features.detach(), batch)
            self.update_alpha(entropy, batch.obs)
        if target_is_due:
            self.update_targets()
        return td_error

    @torch.no_grad()
    def td_target(self, batch: Batch) -> Tensor:
        """y = r + discount * (min Q'(s', a') - alpha * log pi(a'|s')), with a' ~ pi(s'): [batch].

        r is scaled by `reward_scale`. `batch.discount` is gamma (gamma^n with n-step returns), or 0
        where the episode terminated.
        """
        features, target_features = self.policy.features.online_and_target(batch.next_obs)
        sample = self.policy.distribution(features, batch.next_obs).sample_with_log_prob()
        next_q = self.target(target_features, sample.action)  # [critics, batch]
        next_q = min_over_critics(next_q, self.config.target_critics)
        next_value = next_q + self.entropy_bonus(sample.log_prob)
        return self.config.reward_scale * batch.reward + batch.discount * next_value

    def entropy_bonus(self, log_prob: Tensor) -> Tensor:
        """-alpha * log pi(a'|s'), for the TD target."""
        return -self.temperature.alpha() * log_prob * self.config.backup_entropy

    def update_critic(self, features: Tensor, batch: Batch) -> Tensor:
        """Minimise (Q(s, a) - y)^2, averaged over the critics and the batch.

        `batch.weight` is 1, or the importance weight of prioritised replay.
        """
        action = encoded(batch.action, self.spec.action)  # Discrete choices become one-hot.
        q = self.critic(features, action)  # [critics, batch]
        # `one_step` is usually None. SACfD's n-step batch has it: the same rows, with n = 1.
        y = as_target(self.td_target(batch.one_step or batch), like=batch.reward)
        loss = (batch.weight * (q - y).square()).mean()
        if batch.one_step is not None:
            n_step_loss = (batch.weight * (q - self.td_target(batch).detach()).square()).mean()
            loss = loss + self.config.n_step_weight * n_step_loss
        loss = plus_extra(self, "critic", loss, self.extra_critic_loss(batch, q))
        self.descend("critic", self.critic_optimizer, loss)
        self.metrics.add("q", q)
        return (q.detach() - y).abs().mean(0)

    def update_actor(self, features: Tensor, batch: Batch, pi: Squashed | None = None) -> Tensor:
        """Minimise alpha * log pi(a|s) - min Q(s, a), with a ~ pi(s). Returns -log pi: [batch].

        REDQ, DroQ and TQC take the mean of the critics in place of the minimum.
        """
        config = self.config

        def q_of(action: Tensor) -> Tensor:
            q = self.critic(features, action)
            return q.amin(0) if config.actor_value == "min" else q.mean(0)

        pi = pi or self.policy.distribution(features, batch.obs)
        sample = pi.rsample()  # Reparameterised, so the gradient flows through the action.
        q = q_of(sample.action)
        loss = self.temperature.alpha() * sample.log_prob - q
        # With the default settings, the lines from here to `descend` only take the mean.
        loss = sac_options.add_action_prior(loss, sample.action, config, self.spec.action)
        loss = sample.expectation(loss)  # For a mixture: from [components, batch] to [batch].
        if config.bc_coef:  # Imitate the demonstrated actions that have a higher Q value.
            cloning = sample.expectation(filtered_cloning_loss(self, sample.action, q, q_of, batch))
            self.metrics.add("loss/bc", cloning)
            loss = loss + self.bc_coef * cloning
        loss = sac_options.add_output_penalty(loss.mean(), pi, config)
        extra = expected(lambda action: self.extra_actor_loss(batch, action), sample)
        loss = plus_extra(self, "actor", loss, extra)
        self.descend("actor", self.actor_optimizer, loss)
        return -sample.expectation(sample.log_prob).detach()

    def update_alpha(self, entropy: Tensor, obs: Obs) -> None:
        """Minimise log(alpha) * (entropy - target), so alpha rises while the entropy is too low.

        With continuous actions, the default target is minus the number of dimensions.
        """
        target = sac_options.target_entropy(self.config, self.spec.action, self.policy, obs)
        self.temperature.update(self, entropy, target)

    def update_targets(self) -> None:
        self.target.follow(self.config.tau)  # Q' <- (1 - tau) Q' + tau Q
        self.policy.features.update_target(self.config.tau)

    # A variant overrides these, or `td_target`. The manual's "Changing an algorithm" has examples.

    def extra_critic_loss(self, batch: Batch, q: Tensor) -> Tensor | None:
        """Its mean is added to the critics' loss. `q` is Q(s, a): [critics, batch]."""
        return None

    def extra_actor_loss(self, batch: Batch, action: Tensor) -> Tensor | None:
        """Its mean is added to the actor's loss. `action` is the actor's own, with its gradient."""
        return None

    def after_update(self) -> None:
        """Called after each update. It is never compiled."""

    def q_values(self, obs: Obs, action: Tensor | None = None) -> Tensor:
        """[critics, batch]."""
        assert action is not None
        return self.critic(self.policy.features(obs), encoded(action, self.spec.action))

    def log_prob(self, obs: Obs, action: Tensor) -> Tensor:
        return self.policy.distribution(self.policy.features(obs), obs).log_prob(action)

    def value_unit(self) -> float:
        return 1 / self.config.reward_scale

    def critic_values(self, features: Tensor, action: Tensor) -> Tensor:
        """For `algo=distill_q`: [batch, critics]."""
        return self.critic(features, encoded(action, self.spec.action)).T

    def unused_settings(self) -> list[str]:
        unused = self.config.unused_hybrid_keys(self.spec.action) + self.config.unused_demo_keys()
        unused += ["log_std_range", "log_std_form"] if self.config.gsde else []
        return super().unused_settings() + unused + self.config.unused_gsde_keys()
