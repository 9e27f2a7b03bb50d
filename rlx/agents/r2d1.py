"""Recurrent Q-learning from replayed sequences: R2D2 (Kapturowski et al. 2019) on one machine."""

from dataclasses import replace
from typing import ClassVar, Self

import torch
from pydantic import model_validator
from torch import Tensor

from rlx.agents.dqn import QLearningConfig, best_action_outputs, epsilon_greedy
from rlx.agents.dqn_options import warn_of_overflow
from rlx.agents.sequences import SequenceConfig, ahead, replayed
from rlx.compiler.steps import step
from rlx.core.agent import Agent, Model
from rlx.core.batch import Obs, Sequences
from rlx.core.data_spec import DataSpec
from rlx.core.spec import EnvSpec
from rlx.nn import Target
from rlx.nn.distributions import select_row
from rlx.nn.policies import GreedyPolicy
from rlx.nn.q_heads import bellman
from rlx.ops.returns import rescale, unrescale
from rlx.utils.errors import UsageError
from rlx.utils.settings import Positive


class R2D1Config(QLearningConfig, SequenceConfig):
    rescale: bool
    """Whether the network learns values that are squashed by R2D2's invertible function."""
    n_step_coef: Positive | None = None
    """If set, there is a 1-step loss, plus this times the n-step loss."""

    def data_spec(self, num_envs: int) -> DataSpec:
        return replace(super().data_spec(num_envs), needs_one_step=self.n_step_coef is not None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rescale and self.head != "scalar":
            raise ValueError(
                f"rescale cannot combine with head={self.head}, whose mean would no longer be "
                "the expected return; set algo.rescale=false"
            )
        return self


class R2D1(Agent):
    Config = R2D1Config
    actions = ("discrete",)
    compilable = True
    reports_errors = True
    obeys_masks = True
    supports_recurrence = True
    starting_values: ClassVar = {"noise_sigma": "_sigma"}
    output_keys = ("head", "support", "rescale")

    config: R2D1Config
    policy: GreedyPolicy

    def __init__(self, config: R2D1Config, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.policy = config.make_policy(spec, model)
        if self.policy.core is None:
            raise UsageError("r2d1 needs model=gru or model=lstm. Without memory, use algo=dqn.")
        self.target_core, self.target = Target(self.policy.core), Target(self.policy.network)
        self.critic_optimizer = self.optimizer("critic", self.policy.parameters())
        self.epsilon = self.rates.add("epsilon", config.epsilon)
        self.has_warned = False

    def unused_settings(self) -> list[str]:
        return super().unused_settings() + self.config.unused_head_keys()

    def initial_carry(self, num_envs: int) -> Tensor:
        return torch.zeros(num_envs, self.policy.state_size, device=self.device)

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        (state, carry), allowed = self.policy.step_core(obs, carry), self.policy.allowed(obs)
        epsilon = self.config.actor_epsilon(self.epsilon, self.rank)
        return epsilon_greedy(self.policy, state, allowed, epsilon), carry

    def update(self, batch: Sequences) -> Tensor:
        self.updates += 1
        priorities = self.learn(batch)
        if self.updates % self.config.target_every == 0:
            self.target_core.follow(self.config.tau)
            self.target.follow(self.config.tau)
        if not self.has_warned:
            self.has_warned = warn_of_overflow(self.policy, self.updates)
        return priorities

    @step
    def learn(self, batch: Sequences) -> Tensor:
        """Returns each sequence's priority: a mix of its largest and its mean error."""
        policy, config, inside = self.policy, self.config, batch.inside
        features, allowed = policy.features(batch.obs), policy.allowed(batch.obs)
        states = replayed(policy.core, features, batch.carry, batch)
        with torch.no_grad():
            target_states = replayed(self.target_core.copy, features, batch.carry, batch)
        y = self.sequence_target(batch.one_step or batch, states, target_states, allowed)

        learned, action = states[: len(inside)].flatten(0, 1), batch.action.flatten(0, 1)
        fractions = policy.head.fractions(learned, "learn")
        outputs = select_row(policy.network(learned, fractions, True), policy.index_of(action))
        loss, errors = policy.head.loss(outputs, fractions, y)
        if config.n_step_coef:
            y = self.sequence_target(batch, states, target_states, allowed)
            loss = loss + config.n_step_coef * policy.head.loss(outputs, fractions, y)[0]
        if config.q_penalty:
            loss = loss + config.q_penalty * policy.head.mean(outputs).square()
        results = loss, errors.detach(), policy.head.mean(outputs).detach()
        loss, errors, q = (inside * result.view_as(inside) for result in results)
        self.descend("critic", self.critic_optimizer, (batch.weight * loss).sum() / inside.sum())
        self.metrics.add("q", (unrescale(q) if config.rescale else q).sum() / inside.sum())
        return config.priorities(errors, batch)

    @torch.no_grad()
    def sequence_target(
        self, batch: Sequences, states: Tensor, target_states: Tensor, allowed: Tensor | None
    ) -> Tensor:
        """y = r + discount * Q'(s', a*), or with `rescale` h(r + discount * h^-1(Q'))."""
        policy, config = self.policy, self.config
        online, target = (
            ahead(states, batch) if config.double else None,
            ahead(target_states, batch),
        )
        next_allowed = None if allowed is None else ahead(allowed[config.burn_in :], batch)
        next_outputs = best_action_outputs(policy, self.target, target, online, next_allowed)
        backup = bellman(batch.reward.flatten(), batch.discount.flatten())
        scaled = (lambda value: rescale(backup(unrescale(value)))) if config.rescale else backup
        return policy.head.target(next_outputs, scaled)

    def q_values(
        self, obs: Obs, action: Tensor | None = None, carry: Tensor | None = None
    ) -> Tensor:
        q = self.policy.q_values(self.policy.step_core(obs, carry)[0], "exploit")
        return self.policy.at(unrescale(q) if self.config.rescale else q, action)
