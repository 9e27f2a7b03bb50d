"""TD7: Fujimoto et al. 2023, "For SALE", arXiv:2306.02451. It adds four things to TD3:

1. Embeddings zs = f(s) and zsa = g(zs, a), which the actor and the critics take as further inputs.
   They have three versions: `policy.embedder` is trained; `policy.settled`, the paper's fixed
   encoder, is its copy from the last target update; `target_embedder` is the copy before that.
2. Loss-adjusted prioritised replay (LAP): a Huber loss, and priorities that have a minimum.
3. The next value is clipped to the range of the earlier TD targets.
4. Policy checkpoints, which `assessment.py` implements.
"""

from dataclasses import replace
from typing import Annotated

import torch
from torch import Tensor
from torch.nn.functional import huber_loss, mse_loss

from rlx.agents.assessment import AssessmentConfig, WorstEpisode
from rlx.agents.off_policy import (
    ActionNoiseConfig,
    add_exploration_noise,
    initial_noise,
    make_optimizers,
)
from rlx.compiler.steps import step
from rlx.core.agent import Agent, Model
from rlx.core.batch import Batch, Obs
from rlx.core.data_spec import DataSpec
from rlx.core.schedule import Rate
from rlx.core.spec import EnvSpec
from rlx.nn import Target
from rlx.nn.embeddings import EmbeddedPolicy, EmbeddingCritics
from rlx.nn.mlp import Activation
from rlx.nn.normalizers import ValueRange
from rlx.utils.settings import AnyCase, Count, Positive


class TD7Config(ActionNoiseConfig, AssessmentConfig):
    actor_every: Count
    """Critic updates for each update of the actor."""
    target_every: Count
    """Updates between two copies of the networks to their targets."""
    huber_delta: Positive
    """The error at which the critics' loss turns linear. It is also the lowest priority."""
    embedding_size: Count
    """The width of the state embedding and of the state-action embedding."""
    embedding_lr: Rate | None
    """The embedder's learning rate. `null` is `lr`."""
    critic_activation: Annotated[Activation, AnyCase] | None
    """The activation of the critics and the embedder. `null` is `model.activation`."""

    def data_spec(self, num_envs: int) -> DataSpec:
        defers = self.assessment_episodes > 0
        return replace(super().data_spec(num_envs), defers_updates=defers, needs_next_state=True)


class TD7(Agent):
    Config = TD7Config
    actions = ("bounded",)
    compilable = reports_errors = True
    supports_privileged_critic = True
    output_keys = ("critic_activation",)

    config: TD7Config
    policy: EmbeddedPolicy
    assessment: WorstEpisode | None

    def __init__(self, config: TD7Config, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.noise_std = self.rates.add("noise_std", config.exploration_std())
        self.target_noise = self.rates.add("target_noise", config.target_noise)
        size, critic_model = config.embedding_size, model
        if config.critic_activation and model.variant:
            critic_model = model.variant(activation=config.critic_activation)
        has_checkpoints = config.assessment_episodes > 0
        self.policy = policy = EmbeddedPolicy(spec, model, critic_model, size, has_checkpoints)
        inputs = policy.features.size + spec.action.size
        self.critic = EmbeddingCritics(critic_model, inputs, size, config.critics)
        self.target_actor, self.target_critic = Target(policy.network), Target(self.critic)
        self.target_embedder = Target(policy.settled.copy)
        optimizers = make_optimizers(self, config, policy, self.critic)
        self.actor_optimizer, self.critic_optimizer = optimizers
        self.embedding_optimizer = self.optimizer(
            "embedding", policy.embedder.parameters(), config.embedding_lr
        )
        self.value_range = ValueRange()
        if policy.best is not None:
            self.assessment = WorstEpisode(config, spec.num_envs, policy.best.follow)

    def initial_carry(self, num_envs: int) -> Tensor | None:
        return initial_noise(self, self.config, num_envs)

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Training explores around the current actor."""
        action = self.policy.current_action(obs)
        return add_exploration_noise(action, self.noise_std, carry, self.config)

    def act_in_evaluation(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Evaluation uses the policy checkpoint."""
        return add_exploration_noise(self.policy(obs), self.noise_std, carry, self.config)

    def update(self, batch: Batch) -> Tensor:
        self.updates += 1
        priorities = self.learn(batch, self.updates % self.config.actor_every == 0)
        if self.updates % self.config.target_every == 0:
            self.target_actor.follow()
            self.target_critic.follow()
            self.target_embedder.follow()  # It gets the embedder that those two have learned with.
            self.policy.settled.follow()
            self.value_range.update_limits()
        if self.policy.best and self.assessment and not self.assessment.has_kept():
            self.policy.best.follow()  # Pretraining has no assessments to set the checkpoint.
        return priorities

    @step
    def learn(self, batch: Batch, actor_is_due: bool) -> Tensor:
        """One update, compiled as a whole. Returns the priorities: [batch]."""
        features = self.policy.features(batch.obs)
        self.update_embedder(features, batch)
        zs = self.policy.settled(features)
        priorities = self.update_critic(features, zs, batch)
        if actor_is_due:
            self.update_actor(features, zs)
        return priorities

    def update_embedder(self, features: Tensor, batch: Batch) -> None:
        """Minimise (g(f(s), a) - f(s'))^2, with no gradient through f(s').

        s' is the very next state, also with n-step returns.
        """
        embedder = self.policy.embedder
        with torch.no_grad():
            next_zs = embedder(self.policy.features((batch.one_step or batch).next_obs))
        loss = mse_loss(embedder.predict(embedder(features), batch.action), next_zs)
        self.descend("embedding", self.embedding_optimizer, loss)

    def embedded_q(self, features: Tensor, zs: Tensor, action: Tensor) -> Tensor:
        """Q(s, a, zs, zsa): [critics, batch]."""
        return self.critic(features, action, zs, self.policy.settled.copy.predict(zs, action))

    @torch.no_grad()
    def td_target(self, batch: Batch) -> Tensor:
        """y = r + discount * clip(min Q'(s', a', zs', zsa')), with a' as in TD3: [batch]."""
        features = self.policy.features(batch.next_obs)
        zs = self.target_embedder(features)
        action, limit = self.target_actor(features, zs).tanh(), self.config.target_noise_clip
        noise = (self.target_noise * torch.randn_like(action)).clamp(-limit, limit)
        action = (action + noise).clamp(-1, 1)
        zsa = self.target_embedder.copy.predict(zs, action)
        next_q = self.target_critic(features, action, zs, zsa).amin(0)
        y = batch.reward + batch.discount * self.value_range(next_q)
        self.value_range.observe(y)
        return y

    def update_critic(self, features: Tensor, zs: Tensor, batch: Batch) -> Tensor:
        """Minimise Huber(Q - y). Returns max(|Q - y|, huber_delta), over the critics: [batch]."""
        q, delta = self.embedded_q(features, zs, batch.action), self.config.huber_delta

        def loss_against(y: Tensor) -> Tensor:
            losses = huber_loss(q, y.expand_as(q), reduction="none", delta=delta)
            return (batch.weight * losses).mean()

        has_two_losses = self.config.n_step_coef is not None
        y = self.td_target((batch.one_step or batch) if has_two_losses else batch)
        loss = loss_against(y)
        if has_two_losses:
            loss = loss + self.config.n_step_weight * loss_against(self.td_target(batch))
        self.descend("critic", self.critic_optimizer, loss)
        self.metrics.add("q", q)
        return (q.detach() - y).abs().amax(0).clamp(min=delta)

    def update_actor(self, features: Tensor, zs: Tensor) -> None:
        """Maximise the mean over the critics of Q(s, pi(s, zs))."""
        q = self.embedded_q(features, zs, self.policy.network(features, zs).tanh())
        self.descend("actor", self.actor_optimizer, -q.mean())

    def q_values(self, obs: Obs, action: Tensor | None = None) -> Tensor:
        assert action is not None
        features = self.policy.features(obs)
        return self.embedded_q(features, self.policy.settled(features), action)

    def unused_settings(self) -> list[str]:
        unused = [] if self.assessment else ["assessment_starts", "assessment_slack"]
        return super().unused_settings() + self.config.unused_noise_keys() + unused
