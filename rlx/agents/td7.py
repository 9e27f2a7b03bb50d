"""TD7 (Fujimoto et al. 2023): TD3 with learned embeddings, clipped targets and assessed policies.

Its loss-adjusted priorities are the errors that it returns, with its recipe's buffer.
"""

from dataclasses import replace
from typing import Annotated

import torch
from torch import Tensor
from torch.nn.functional import huber_loss, mse_loss

from rlx.agents.assessment import AssessmentConfig, WorstEpisode
from rlx.agents.deterministic import DeterministicAgent, DeterministicConfig
from rlx.compiler.steps import step
from rlx.core.agent import Model
from rlx.core.batch import Batch, Obs
from rlx.core.protocols import ReplayDemand
from rlx.core.schedule import Rate
from rlx.core.spec import EnvSpec
from rlx.nn import Target
from rlx.nn.embeddings import EmbeddedPolicy, EmbeddingCritics
from rlx.nn.networks import Activation
from rlx.nn.normalizers import ValueRange
from rlx.utils.settings import AnyCase, Count, Positive


class TD7Config(DeterministicConfig, AssessmentConfig):
    target_every: Count
    huber_delta: Positive
    embedding_size: Count
    embedding_lr: Rate | None
    critic_activation: Annotated[Activation, AnyCase] | None

    def demand(self, num_envs: int) -> ReplayDemand:
        return replace(super().demand(num_envs), is_assessed=self.assessment_episodes > 0)


class TD7(DeterministicAgent):
    Config = TD7Config
    compilable = True
    shares_trunk = False
    output_keys = ("critic_activation",)

    config: TD7Config
    policy: EmbeddedPolicy
    assessment: WorstEpisode | None

    def __init__(self, config: TD7Config, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        size, smooth = config.embedding_size, model
        if config.critic_activation and model.variant:
            smooth = model.variant(activation=config.critic_activation)
        self.policy = policy = EmbeddedPolicy(
            spec, model, smooth, size, config.assessment_episodes > 0
        )
        inputs = policy.features.size + spec.action.size
        self.critic = EmbeddingCritics(smooth, inputs, size, config.critics)
        self.target_actor, self.target_critic = Target(policy.network), Target(self.critic)
        self.target_embedder = Target(policy.settled.copy)
        self.make_optimizers(self.critic)
        self.embedding_optimizer = self.optimizer(
            "embedding", policy.embedder.parameters(), config.embedding_lr
        )
        self.value_range = ValueRange()
        if policy.best is not None:
            self.assessment = WorstEpisode(config, spec.num_envs, policy.best.follow)

    def unused_settings(self) -> list[str]:
        idle = [] if self.assessment else ["assessment_starts", "assessment_slack"]
        return super().unused_settings() + idle

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return self.explore(self.policy.current_action(obs), carry)

    def act_in_evaluation(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return self.explore(self.policy(obs), carry)

    def update(self, batch: Batch) -> Tensor:
        self.updates += 1
        errors = self.learn(batch, self.updates % self.config.actor_every == 0)
        if self.updates % self.config.target_every == 0:
            # The targets' embedder stays one period behind, as the targets have learned with it.
            lagging = self.target_actor, self.target_critic, self.target_embedder
            for target in (*lagging, self.policy.settled):
                target.follow()
            self.value_range.update_limits()
        if self.policy.best and self.assessment and not self.assessment.has_kept():
            self.policy.best.follow()  # In pretraining.
        return errors

    @step
    def learn(self, batch: Batch, actor_is_due: bool) -> Tensor:
        policy, state = self.policy, self.policy.features(batch.obs)
        self.train_embedder(state, batch)
        embedding = policy.settled(state)
        errors = self.regress(self.q(state, embedding, batch.action), self.backup, batch)
        if actor_is_due:
            q = self.q(state, embedding, policy.network(state, embedding).tanh())
            self.descend("actor", self.actor_optimizer, -q.mean())
        return errors

    def train_embedder(self, state: Tensor, batch: Batch) -> None:
        embedder = self.policy.embedder
        with torch.no_grad():
            following = embedder(self.policy.features(batch.next_obs))
        loss = mse_loss(embedder.predict(embedder(state), batch.action), following)
        self.descend("embedding", self.embedding_optimizer, loss)

    def q(self, state: Tensor, embedding: Tensor, action: Tensor) -> Tensor:
        predicted = self.policy.settled.copy.predict(embedding, action)
        return self.critic(state, action, embedding, predicted)

    def backup(self, batch: Batch) -> Tensor:
        """The next value is kept within the range of earlier targets."""
        state = self.policy.features(batch.next_obs)
        embedding = self.target_embedder(state)
        action = self.smoothed(self.target_actor(state, embedding).tanh())
        predicted = self.target_embedder.copy.predict(embedding, action)
        value = self.target_critic(state, action, embedding, predicted).amin(0)
        target = batch.reward + batch.discount * self.value_range(value)
        self.value_range.observe(target)
        return target

    def td_loss(self, q: Tensor, target: Tensor) -> Tensor:
        return huber_loss(q, target.expand_as(q), reduction="none", delta=self.config.huber_delta)

    def td_error(self, q: Tensor, target: Tensor) -> Tensor:
        """Where the loss is squared, rows are drawn alike; where it is linear, by their error."""
        return (q - target).abs().amax(0).clamp(min=self.config.huber_delta)
