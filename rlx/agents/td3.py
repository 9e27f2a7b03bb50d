"""Twin delayed DDPG (TD3): Fujimoto et al. 2018, arXiv:1802.09477.

TD3 trains a deterministic actor pi and critics Q, each with a target network, pi' and Q'. It adds
three things to DDPG (Lillicrap et al. 2016, arXiv:1509.02971):

1. The TD target takes the minimum of two critics.
2. The actor and the target networks are updated less often than the critics.
3. The next action in the TD target has noise, which smooths Q over similar actions.

`algo=ddpg` is this class with all three turned off.
"""

from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from rlx.agents.demos import CloningConfig, filtered_cloning_loss, priority
from rlx.agents.off_policy import (
    ActionNoiseConfig,
    add_exploration_noise,
    initial_noise,
    make_optimizers,
)
from rlx.agents.variants import as_target, plus_extra
from rlx.compiler.steps import step, without_copy
from rlx.core.agent import Agent, Model
from rlx.core.batch import Batch, Obs
from rlx.core.spec import EnvSpec
from rlx.nn import Critics, Target
from rlx.nn.policies import DeterministicPolicy
from rlx.utils.settings import Count, Tau


class TD3Config(ActionNoiseConfig, CloningConfig):
    tau: Tau
    """The Polyak coefficient: the share of the way that a target network moves to its source."""
    actor_every: Count
    """Critic updates for each update of the actor and the target networks."""


class TD3(Agent):
    Config: ClassVar[type[TD3Config]] = TD3Config
    actions = ("bounded",)
    compilable = reports_errors = shares_trunk = True
    supports_privileged_critic = True

    config: TD3Config
    policy: DeterministicPolicy

    def __init__(self, config: TD3Config, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.noise_std = self.rates.add("noise_std", config.exploration_std())
        self.target_noise = self.rates.add("target_noise", config.target_noise)
        # `policy.features(obs)` gives the vector that both the actor and the critics take as s.
        self.policy = DeterministicPolicy(spec, model)
        sizes = self.policy.features.size, spec.action.size
        self.critic = Critics(config.critic_model(model), *sizes, config.critics)
        self.make_targets()
        optimizers = make_optimizers(self, config, self.policy, self.critic)
        self.actor_optimizer, self.critic_optimizer = optimizers
        if config.bc_coef:
            self.bc_coef = self.rates.add("bc_coef", config.bc_coef)

    def make_targets(self) -> None:
        self.target_actor = Target(self.policy.network)
        self.target_critic = Target(self.critic)
        self.policy.features.make_target()  # With images, a shared CNN has a target too.

    def initial_carry(self, num_envs: int) -> Tensor | None:
        return initial_noise(self, self.config, num_envs)

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Explore with pi(s) plus noise."""
        return add_exploration_noise(self.policy(obs), self.noise_std, carry, self.config)

    def update(self, batch: Batch) -> Tensor:
        """Updates are counted here, because a compiled method cannot change a Python number."""
        self.updates += 1
        # The caller uses the errors at once, so they need not be copied out of compiled code.
        td_error = without_copy(self.learn)(batch, self.updates % self.config.actor_every == 0)
        self.after_update()
        return td_error

    @step
    def learn(self, batch: Batch, actor_is_due: bool) -> Tensor:
        """One update, compiled as a whole. Returns |TD error| for prioritised replay: [batch]."""
        features = self.policy.features(batch.obs)
        td_error = priority(self, self.update_critic(features, batch), features, batch)
        if actor_is_due:
            # Detached, so that only the critics' loss trains a shared CNN.
            self.update_actor(features.detach(), batch)
            self.update_targets()
        return td_error

    @torch.no_grad()
    def td_target(self, batch: Batch) -> Tensor:
        """y = r + discount * min Q'(s', pi'(s') + noise), with clipped Gaussian noise: [batch].

        `batch.discount` is gamma (gamma^n with n-step returns), or 0 where the episode terminated.
        """
        features = self.policy.features.target_features(batch.next_obs)
        action = self.smoothed(self.target_actor(features).tanh())
        next_q = self.target_critic(features, action)  # [critics, batch]
        return batch.reward + batch.discount * next_q.amin(0)

    def smoothed(self, action: Tensor) -> Tensor:
        limit = self.config.target_noise_clip
        noise = (self.target_noise * torch.randn_like(action)).clamp(-limit, limit)
        return (action + noise).clamp(-1, 1)

    def update_critic(self, features: Tensor, batch: Batch) -> Tensor:
        """Minimise (Q(s, a) - y)^2, averaged over the critics and the batch.

        `batch.weight` is 1, or the importance weight of prioritised replay.
        """
        q = self.critic(features, batch.action)  # [critics, batch]
        # `one_step` is usually None. DDPGfD's n-step batch has it: the same rows, with n = 1.
        y = as_target(self.td_target(batch.one_step or batch), like=batch.reward)
        loss = (batch.weight * (q - y).square()).mean()
        if batch.one_step is not None:
            n_step_loss = (batch.weight * (q - self.td_target(batch).detach()).square()).mean()
            loss = loss + self.config.n_step_weight * n_step_loss
        loss = plus_extra(self, "critic", loss, self.extra_critic_loss(batch, q))
        self.descend("critic", self.critic_optimizer, loss)
        self.metrics.add("q", q)
        return (q.detach() - y).abs().mean(0)

    def update_actor(self, features: Tensor, batch: Batch) -> None:
        """Maximise Q(s, pi(s)), by the first critic alone."""
        q_of = partial(self.critic.first, features)
        action = self.policy.network(features).tanh()
        q = q_of(action)
        loss = -q
        if self.config.bc_coef:
            cloning = filtered_cloning_loss(self, action, q, q_of, batch)
            self.metrics.add("loss/bc", cloning)
            loss = loss + self.bc_coef * cloning
        loss = plus_extra(self, "actor", loss.mean(), self.extra_actor_loss(batch, action))
        self.descend("actor", self.actor_optimizer, loss)

    def update_targets(self) -> None:
        self.target_actor.follow(self.config.tau)  # pi' <- (1 - tau) pi' + tau pi
        self.target_critic.follow(self.config.tau)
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
        return self.critic(self.policy.features(obs), action)

    def critic_values(self, features: Tensor, action: Tensor) -> Tensor:
        """For `algo=distill_q`: [batch, critics]."""
        return self.critic(features, action).T

    def unused_settings(self) -> list[str]:
        unused = self.config.unused_noise_keys() + self.config.unused_demo_keys()
        return super().unused_settings() + unused
