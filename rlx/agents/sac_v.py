"""The first soft actor-critic: Haarnoja et al. 2018, arXiv:1801.01290.

Beside the actor pi and the critics Q, it trains a state-value network V. Only V has a target, V'.
"""

from typing import Annotated, ClassVar, Literal

import torch
from torch import Tensor

from rlx.agents import sac_options
from rlx.agents.demos import ActorPriorityConfig, priority
from rlx.agents.off_policy import make_optimizers
from rlx.compiler.steps import step, without_copy
from rlx.core.agent import Agent, Model
from rlx.core.batch import Batch, Obs
from rlx.core.spec import EnvSpec
from rlx.nn import Network, Target
from rlx.nn.actions import encoded
from rlx.nn.soft_policy import SoftPolicy
from rlx.nn.temperature import Temperature
from rlx.utils.settings import AnyCase, Count, Tau


class SACVConfig(sac_options.SACOptions, ActorPriorityConfig):
    tau: Tau
    """The Polyak coefficient of the target value network."""
    actor_every: Count
    """Critic updates for each update of the actor and alpha."""
    target_every: Count
    """Critic updates for each move of the target value network."""
    gradient: Annotated[Literal["reparameterized", "score"], AnyCase]
    """How the actor's gradient is estimated: through the action, or by the score function."""


class SACV(Agent):
    Config = SACVConfig
    actions = ("bounded", "hybrid")
    compilable = reports_errors = obeys_masks = shares_trunk = True
    supports_privileged_critic = True
    starting_values: ClassVar = {"alpha": "temperature.log_alpha"}
    output_keys = ("action_head",)

    config: SACVConfig
    policy: SoftPolicy

    def __init__(self, config: SACVConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        config.require_reachable_entropy(spec.action)
        self.policy = SoftPolicy(spec, model, config)
        self.critic = sac_options.make_critics(config, spec, model, self.policy)
        optimizers = make_optimizers(self, config, self.policy, self.critic)
        self.actor_optimizer, self.critic_optimizer = optimizers
        self.temperature = Temperature(self, config)
        self.value = Network(model.for_critic(), self.policy.features.size, 1)
        self.target = Target(self.value)
        self.policy.features.make_target()
        self.value_optimizer = self.optimizer(
            "value", self.value.parameters(), config.critic_lr, config.critic_max_grad_norm
        )

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, None]:
        return self.policy.distribution(self.policy.features(obs), obs).sample(), None

    def update(self, batch: Batch) -> Tensor:
        self.updates += 1
        actor_is_due = self.updates % self.config.actor_every == 0
        target_is_due = self.updates % self.config.target_every == 0
        return without_copy(self.learn)(batch, actor_is_due, target_is_due)

    @step
    def learn(self, batch: Batch, actor_is_due: bool, target_is_due: bool) -> Tensor:
        features = self.policy.features(batch.obs)
        td_error = priority(self, self.update_critic(features, batch), features, batch)
        self.update_value_and_actor(features.detach(), batch, actor_is_due)
        if target_is_due:
            self.target.follow(self.config.tau)
            self.policy.features.update_target(self.config.tau)
        return td_error

    @torch.no_grad()
    def td_target(self, batch: Batch) -> Tensor:
        """y = reward_scale * r + discount * V'(s'): [batch]."""
        next_value = self.target(self.policy.features.target_features(batch.next_obs)).squeeze(-1)
        return self.config.reward_scale * batch.reward + batch.discount * next_value

    def update_critic(self, features: Tensor, batch: Batch) -> Tensor:
        """Minimise (Q(s, a) - y)^2. Returns |TD error|: [batch]."""
        q = self.critic(features, encoded(batch.action, self.spec.action))
        y = self.td_target(batch.one_step or batch)
        loss = (batch.weight * (q - y).square()).mean()
        if batch.one_step is not None:
            n_step_loss = (batch.weight * (q - self.td_target(batch)).square()).mean()
            loss = loss + self.config.n_step_weight * n_step_loss
        self.descend("critic", self.critic_optimizer, loss)
        self.metrics.add("q", q)
        return (q.detach() - y).abs().mean(0)

    def update_value_and_actor(self, features: Tensor, batch: Batch, actor_is_due: bool) -> None:
        """With a ~ pi(s), the cost is alpha * log pi(a|s) - min Q(s, a) - log prior(a).

        V(s) regresses on minus the cost. The actor minimises the cost; with the score function, V
        is its baseline.
        """
        config, is_score = self.config, self.config.gradient == "score"
        pi, value = self.policy.distribution(features, batch.obs), self.value(features).squeeze(-1)
        sample = pi.sample_detached() if is_score else pi.rsample()
        entropy_cost = self.temperature.alpha() * sample.log_prob
        cost = entropy_cost - self.critic(features, sample.action).amin(0)
        cost = sac_options.add_action_prior(cost, sample.action, config, self.spec.action)
        error = value + sample.expectation(cost).detach()
        self.descend("value", self.value_optimizer, (batch.weight * error.square()).mean())
        self.metrics.add("value", value)
        if not actor_is_due:
            return
        loss = sample.log_prob * (cost + value).detach() if is_score else sample.expectation(cost)
        loss = sac_options.add_output_penalty(loss.mean(), pi, config)
        self.descend("actor", self.actor_optimizer, loss)
        target = sac_options.target_entropy(config, self.spec.action, self.policy, batch.obs)
        self.temperature.update(self, -sample.expectation(sample.log_prob).detach(), target)

    def q_values(self, obs: Obs, action: Tensor | None = None) -> Tensor:
        assert action is not None
        return self.critic(self.policy.features(obs), encoded(action, self.spec.action))

    def state_value(self, obs: Obs) -> Tensor:
        return self.value(self.policy.features(obs)).squeeze(-1)

    def log_prob(self, obs: Obs, action: Tensor) -> Tensor:
        return self.policy.distribution(self.policy.features(obs), obs).log_prob(action)

    def value_unit(self) -> float:
        return 1 / self.config.reward_scale

    def critic_values(self, features: Tensor, action: Tensor) -> Tensor:
        """For `algo=distill_q`: each critic's Q, and then V."""
        q = self.critic(features, encoded(action, self.spec.action))
        return torch.cat([q.T, self.value(features)], -1)

    def unused_settings(self) -> list[str]:
        return super().unused_settings() + self.config.unused_hybrid_keys(self.spec.action)
