"""Parallelised Q-network (PQN): Gallici et al. 2025, arXiv:2407.04811.

PQN is Q-learning with no replay and no target network. Many envs give it varied data, and LayerNorm
keeps it stable. After each rollout it computes lambda-returns once, and then regresses Q on them
for several epochs.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rlx.agents.dqn import epsilon_greedy
from rlx.compiler.steps import step
from rlx.core.agent import Agent, Model
from rlx.core.agent_config import MinibatchCountConfig
from rlx.core.batch import Obs, Rollout
from rlx.core.schedule import Probability
from rlx.core.spec import EnvSpec
from rlx.nn.distributions import masked, select
from rlx.nn.normalizers import RewardNormalizer
from rlx.nn.policies import GreedyPolicy
from rlx.nn.q_heads import ScalarHead
from rlx.nn.q_networks import QLayout
from rlx.ops.returns import lambda_return
from rlx.utils.settings import Fraction


class PQNConfig(MinibatchCountConfig):
    epsilon: Probability
    """The probability of a random action."""
    q_lambda: Fraction
    """The lambda of the returns. 0 is one-step Q-learning."""
    normalize_reward: bool
    """Whether rewards are divided by the running standard deviation of the discounted return."""


class Examples(NamedTuple):
    """A rollout's steps, [time * env, ...]."""

    features: Tensor
    action: Tensor  # As an index of the network's outputs.
    target: Tensor


class PQN(Agent):
    Config = PQNConfig
    actions = ("discrete",)
    compilable = obeys_masks = True

    config: PQNConfig
    policy: GreedyPolicy

    def __init__(self, config: PQNConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.policy = GreedyPolicy(spec, model, ScalarHead(math.inf), QLayout())
        self.critic_optimizer = self.optimizer("critic", self.policy.parameters())
        self.epsilon = self.rates.add("epsilon", config.epsilon)
        if config.normalize_reward:
            self.reward_scale = RewardNormalizer(spec.num_envs, config.gamma)

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, None]:
        features, allowed = self.policy.features(obs), self.policy.allowed(obs)
        return epsilon_greedy(self.policy, features, allowed, self.epsilon), None

    def update(self, rollout: Rollout) -> None:
        examples = self.compute_targets(rollout)
        for _ in range(self.config.epochs):
            order = torch.randperm(len(examples.target), device=self.device)
            for rows in order.tensor_split(self.config.minibatches(self.spec.num_envs)):
                self.learn(examples, rows)
                self.updates += 1

    @step
    @torch.no_grad()
    def compute_targets(self, rollout: Rollout) -> Examples:
        """G = r + gamma * ((1 - lambda) * max Q(s', a) + lambda * G'), with Q as it was in acting.

        An exploring action does not cut the trace (Peng and Williams 1996). A time limit does.
        """
        config, policy, reward = self.config, self.policy, rollout.reward
        next_q = policy.q_values(policy.features(rollout.next_obs).flatten(0, 1), "exploit")
        next_q = next_q.unflatten(0, reward.shape)
        next_value = masked(next_q, policy.allowed(rollout.next_obs), -math.inf).amax(-1)
        if config.normalize_reward:
            reward = self.reward_scale(reward, rollout.first)
        ends = rollout.terminated, rollout.truncated
        target = lambda_return(reward, next_value, *ends, config.gamma, config.q_lambda)
        fields = policy.features(rollout.obs), policy.index_of(rollout.action), target
        return Examples._make(field.flatten(0, 1) for field in fields)

    @step
    def learn(self, examples: Examples, rows: Tensor) -> None:
        """Minimise (Q(s, a) - G)^2 / 2 on these rows."""
        features, action, target = (field[rows] for field in examples)
        q = select(self.policy.q_values(features, "learn"), action)
        self.descend("critic", self.critic_optimizer, 0.5 * (q - target).square().mean())
        self.metrics.add("q", q)

    def q_values(self, obs: Obs, action: Tensor | None = None) -> Tensor:
        """[batch], or without `action` [batch, actions]."""
        return self.policy.at(self.policy.q_values(self.policy.features(obs), "exploit"), action)

    def value_unit(self) -> float:
        return self.reward_scale.moments.std().item() if self.config.normalize_reward else 1.0
