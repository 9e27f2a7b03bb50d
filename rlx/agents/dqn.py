"""Deep Q-learning (Mnih et al. 2015). Its extensions are switches, and they all combine."""

from typing import ClassVar

import torch
from torch import Tensor

from rlx.agents import q_learning
from rlx.agents.demos import MarginConfig, margin_loss
from rlx.agents.q_learning import QConfig, Successor
from rlx.compiler.steps import step, without_copy
from rlx.core.agent import Agent, Model
from rlx.core.batch import Batch, Obs
from rlx.core.spec import EnvSpec
from rlx.nn import Target
from rlx.nn.policies import GreedyPolicy
from rlx.nn.q_heads import bellman


class DQNConfig(QConfig, MarginConfig):
    pass


class DQN(Agent):
    Config = DQNConfig
    actions = ("discrete",)
    compilable = True
    reports_errors = True
    obeys_masks = True
    shares_trunk = True
    starting_values: ClassVar = {"noise_sigma": "_sigma"}
    output_keys = ("head", "support")

    config: DQNConfig
    policy: GreedyPolicy

    def __init__(self, config: DQNConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.policy = config.make_policy(spec, model)
        self.target = Target(self.policy.network)
        self.critic_optimizer = self.optimizer("critic", self.policy.trained_parameters())
        self.policy.features.make_target()
        self.epsilon = self.rates.add("epsilon", config.epsilon)
        if config.margin_coef:
            self.margin_coef = self.rates.add("margin_coef", config.margin_coef)
        self.has_warned = False

    def unused_settings(self) -> list[str]:
        return (
            super().unused_settings()
            + self.config.idle()
            + ([] if self.config.margin_coef else ["margin"])
        )

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, None]:
        state, allowed = self.policy.features(obs), self.policy.allowed(obs)
        epsilon = self.config.own_epsilon(self.epsilon, self.rank)
        return q_learning.epsilon_greedy(self.policy, state, allowed, epsilon), None

    def update(self, batch: Batch) -> Tensor:
        self.updates += 1
        errors = without_copy(self.learn)(batch)
        if self.updates % self.config.target_every == 0:
            self.target.follow(self.config.tau)
            self.policy.features.update_target(self.config.tau)
        if not self.has_warned:
            self.has_warned = q_learning.warn_of_overflow(self.policy, self.updates)
        return errors

    @step
    def learn(self, batch: Batch) -> Tensor:
        loss, errors, q = self.losses(batch)
        self.descend("critic", self.critic_optimizer, (batch.weight * loss).mean())
        self.metrics.add("q", q)
        return errors

    @torch.no_grad()
    def initial_td_errors(self, batch: Batch) -> Tensor:
        return self.losses(batch)[1]

    def losses(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's loss, its error for priorities, and its Q value."""
        policy, config = self.policy, self.config
        followed = [(coef, view, self.following(view)) for coef, view in config.horizons(batch)]
        estimate = q_learning.estimate(policy, policy.features(batch.obs), batch.action)
        losses, errors = [], []
        for coef, view, following in followed:
            loss, error = estimate.td_loss(following, bellman(view.reward, view.discount))
            losses.append(coef * loss)
            errors.append(error)
        if config.margin_coef and batch.is_demo is not None:
            q, shown = policy.head.mean(estimate.every), policy.index_of(batch.action)
            shortfall = batch.is_demo * margin_loss(
                q, shown, policy.allowed(batch.obs), config.margin
            )
            self.metrics.add("loss/margin", shortfall)
            losses.append(self.margin_coef * shortfall)
        return sum(losses[1:], losses[0]), errors[0], estimate.q()

    @torch.no_grad()
    def following(self, batch: Batch) -> Tensor:
        policy, obs = self.policy, batch.next_obs
        if self.config.double:
            online, lagged = policy.features.online_and_target(obs)
        else:
            online = lagged = policy.features.target_features(obs)
        successor = Successor(online, lagged, policy.allowed(obs))
        return q_learning.best_following(policy, self.target, successor, self.config.double)

    def critic_values(self, state: Tensor, action: Tensor) -> Tensor:
        fractions = self.policy.head.fractions(state, "exploit")
        return self.policy.network(state, fractions, False).flatten(1)
