"""Deep Q-learning (Mnih et al. 2015). Its extensions are switches, and they all combine."""

from typing import ClassVar

import torch
from torch import Tensor

from rlx.agents import q_learning
from rlx.agents.q_learning import QConfig, Successor
from rlx.core.agent import Agent, Model
from rlx.core.batch import Batch, Obs
from rlx.core.spec import EnvSpec
from rlx.core.steps import step
from rlx.nn import Target
from rlx.nn.policies import GreedyPolicy
from rlx.nn.q_heads import bellman


class DQN(Agent):
    Config = QConfig
    actions = ("discrete",)
    compilable = True
    reports_errors = True
    rates_rows = True
    obeys_masks = True
    starting_values: ClassVar = {"noise_sigma": "_sigma"}
    output_keys = ("head", "support")

    config: QConfig
    policy: GreedyPolicy

    def __init__(self, config: QConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.policy = config.make_policy(spec, model)
        self.target = Target(self.policy.network)
        self.critic_optimizer = self.optimizer("critic", self.policy.parameters())
        self.epsilon = self.rates.add("epsilon", config.epsilon)
        self.has_warned = False

    def idle_settings(self) -> list[str]:
        return super().idle_settings() + self.config.idle()

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, None]:
        state, allowed = self.policy.features(obs), self.policy.allowed(obs)
        epsilon = self.config.own_epsilon(self.epsilon, self.rank)
        return q_learning.epsilon_greedy(self.policy, state, allowed, epsilon), None

    def update(self, batch: Batch) -> Tensor:
        self.updates += 1
        errors = self.learn(batch)
        if self.updates % self.config.target_every == 0:
            self.target.follow(self.config.tau)
        if not self.has_warned:
            self.has_warned = q_learning.warn_of_overflow(self.policy.head, self.updates)
        return errors

    @step
    def learn(self, batch: Batch) -> Tensor:
        loss, errors, q = self.td_loss(batch)
        self.descend("critic", self.critic_optimizer, (batch.weight * loss).mean())
        self.metrics.add("q", q)
        return errors

    @torch.no_grad()
    def errors(self, batch: Batch) -> Tensor:
        return self.td_loss(batch)[1]

    def td_loss(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        policy, next_state = self.policy, self.policy.features(batch.next_obs)
        successor = Successor(next_state, next_state, policy.allowed(batch.next_obs))
        following = q_learning.best_following(policy, self.target, successor, self.config.double)
        state, backup = policy.features(batch.obs), bellman(batch.reward, batch.discount)
        return q_learning.td_loss(policy, state, batch.action, following, backup)
