"""Deep Q-network (DQN): Mnih et al. 2015, Nature 518.

DQN regresses Q(s, a) on y = r + discount * Q'(s', a*), where the target network Q' is a periodic
copy of Q, and a* is the best action in s'. It explores epsilon-greedily.

The network has some `outputs` for each action, and `policy.head` says what they mean: one Q value,
or a distribution of returns whose mean is Q. So C51, QR-DQN, IQN and Rainbow are this class too.
"""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from rlx.agents.demos import MarginConfig, margin_loss
from rlx.agents.dqn_options import QNetworkConfig, warn_of_overflow
from rlx.agents.variants import as_target, plus_extra
from rlx.compiler.steps import step, without_copy
from rlx.core.agent import Agent, Model
from rlx.core.agent_config import OffPolicyConfig
from rlx.core.batch import Batch, Obs
from rlx.core.schedule import Probability
from rlx.core.spec import EnvSpec
from rlx.nn import Target
from rlx.nn.distributions import masked, select_row
from rlx.nn.policies import GreedyPolicy
from rlx.nn.q_heads import bellman
from rlx.utils.settings import Count, NonNegative, Tau


class QLearningConfig(OffPolicyConfig, QNetworkConfig):
    epsilon: Probability
    """The probability of a random action."""
    epsilon_spread: NonNegative
    """Ray actor i of N explores with epsilon ^ (1 + epsilon_spread * i / (N - 1)), as in Ape-X."""
    double: bool
    """Double Q-learning: the online network chooses the next action, not the target network."""
    target_every: Count
    """Updates (not env steps) between two moves of the target network."""
    tau: Tau
    """The share of the way that the target network moves. 1 is a copy."""
    q_penalty: NonNegative = 0.0
    """The weight of Q(s, a)^2 in the loss, which keeps the values from growing."""

    def has_reward_units(self) -> bool:
        return super().has_reward_units() or (self.head == "categorical" and bool(self.support))

    def actor_epsilon(self, epsilon: Tensor, rank: Tensor) -> Tensor:
        return epsilon ** (1 + self.epsilon_spread * rank) if self.epsilon_spread else epsilon


class DQNConfig(QLearningConfig, MarginConfig):
    pass


class DQN(Agent):
    Config: ClassVar[type[DQNConfig]] = DQNConfig
    actions = ("discrete",)
    compilable = reports_errors = obeys_masks = shares_trunk = True
    starting_values: ClassVar = {"noise_sigma": "_sigma"}
    output_keys = ("head", "support")

    config: DQNConfig
    policy: GreedyPolicy

    def __init__(self, config: DQNConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.policy = config.make_policy(spec, model)  # `policy.network` is Q.
        self.target = Target(self.policy.network)
        self.critic_optimizer = self.optimizer("critic", self.policy.trained_parameters())
        self.policy.features.make_target()  # With images, a shared CNN has a target too.
        self.epsilon = self.rates.add("epsilon", config.epsilon)
        if config.margin_coef:
            self.margin_coef = self.rates.add("margin_coef", config.margin_coef)
        self.has_warned = False

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, None]:
        features, allowed = self.policy.features(obs), self.policy.allowed(obs)
        epsilon = self.config.actor_epsilon(self.epsilon, self.rank)
        return epsilon_greedy(self.policy, features, allowed, epsilon), None

    def update(self, batch: Batch) -> Tensor:
        self.updates += 1
        td_error = without_copy(self.learn)(batch)
        if self.updates % self.config.target_every == 0:
            self.target.follow(self.config.tau)  # Q' <- (1 - tau) Q' + tau Q
            self.policy.features.update_target(self.config.tau)
        if not self.has_warned:
            self.has_warned = warn_of_overflow(self.policy, self.updates)
        self.after_update()
        return td_error

    @step
    def learn(self, batch: Batch) -> Tensor:
        """One update, compiled as a whole. Returns the error for prioritised replay: [batch]."""
        loss, td_error, q = self.td_loss(batch)
        if self.config.q_penalty:
            loss = loss + self.config.q_penalty * q.square()
        loss = plus_extra(
            self, "critic", (batch.weight * loss).mean(), self.extra_critic_loss(batch, q)
        )
        self.descend("critic", self.critic_optimizer, loss)
        self.metrics.add("q", q)
        return td_error

    def td_loss(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, the TD error and Q(s, a), each [batch].

        With the scalar head, the loss is Huber(Q(s, a) - y). The other heads compare distributions.
        """
        config, policy, head = self.config, self.policy, self.policy.head
        # `one_step` is usually None. DQfD's n-step batch has it: the same rows, with n = 1.
        y = self.td_target(batch.one_step or batch)
        n_step_y = self.td_target(batch).detach() if batch.one_step else None

        features, action = policy.features(batch.obs), policy.index_of(batch.action)
        fractions = head.fractions(features, "learn")  # Only IQN has these.
        all_outputs = policy.network(features, fractions, with_noise=True)
        outputs = select_row(all_outputs, action)  # [batch, actions, outputs] to [batch, outputs]
        y = as_target(y, like=batch.reward if config.head == "scalar" else outputs)
        loss, td_error = head.loss(outputs, fractions, y)

        if n_step_y is not None:
            loss = loss + config.n_step_weight * head.loss(outputs, fractions, n_step_y)[0]
        penalty = self.action_penalty(all_outputs, action, batch)
        return loss if penalty is None else loss + penalty, td_error.detach(), head.mean(outputs)

    def action_penalty(self, outputs: Tensor, action: Tensor, batch: Batch) -> Tensor | None:
        """A loss on the network's outputs for all actions: DQfD's margin, if it is set."""
        if not self.config.margin_coef or batch.is_demo is None:
            return None
        q, allowed = self.policy.head.mean(outputs), self.policy.allowed(batch.obs)
        margin = batch.is_demo * margin_loss(q, action, allowed, self.config.margin)
        self.metrics.add("loss/margin", margin)
        return self.margin_coef * margin

    @torch.no_grad()
    def td_target(self, batch: Batch) -> Tensor:
        """y = r + discount * Q'(s', a*): [batch], or for a distribution [batch, outputs].

        `batch.discount` is gamma (gamma^n with n-step returns), or 0 where the episode terminated.
        """
        features, allowed = self.policy.features, self.policy.allowed(batch.next_obs)
        if self.config.double:
            online, target = features.online_and_target(batch.next_obs)
        else:
            online, target = None, features.target_features(batch.next_obs)
        next_outputs = best_action_outputs(self.policy, self.target, target, online, allowed)
        return self.policy.head.target(next_outputs, bellman(batch.reward, batch.discount))

    # A variant overrides these, or `td_target`. The manual's "Changing an algorithm" has examples.

    def extra_critic_loss(self, batch: Batch, q: Tensor) -> Tensor | None:
        """Its mean is added to the loss. `q` is Q(s, a): [batch]."""
        return None

    def after_update(self) -> None:
        """Called after each update. It is never compiled."""

    @property
    def critic(self) -> nn.Module:
        return self.policy.network

    def q_values(self, obs: Obs, action: Tensor | None = None) -> Tensor:
        """[batch], or without `action` [batch, actions]. Noisy layers have no noise here."""
        return self.policy.at(self.policy.q_values(self.policy.features(obs), "exploit"), action)

    @torch.no_grad()
    def initial_td_errors(self, batch: Batch) -> Tensor:
        """With these, a Ray actor gives its new transitions their first priorities."""
        return self.td_loss(batch)[1]

    def critic_values(self, features: Tensor, action: Tensor) -> Tensor:
        """For `algo=distill_q`: [batch, actions * outputs]."""
        fractions = self.policy.head.fractions(features, "exploit")
        return self.policy.network(features, fractions, with_noise=False).flatten(1)

    def unused_settings(self) -> list[str]:
        unused = self.config.unused_head_keys() + self.config.unused_demo_keys()
        return super().unused_settings() + unused


def epsilon_greedy(
    policy: GreedyPolicy, features: Tensor, allowed: Tensor | None, epsilon: Tensor
) -> Tensor:
    """With probability epsilon a uniformly random allowed action, otherwise argmax Q(s, a)."""
    q = masked(policy.q_values(features, "explore"), allowed, -math.inf)
    coin, pick = torch.rand(2, len(q), device=q.device)
    if allowed is None:
        random = (pick * q.shape[-1]).long()
    else:
        ranks = allowed.cumsum(-1)
        random = (ranks <= pick.unsqueeze(-1) * ranks[:, -1:]).sum(-1)
    return policy.combinations[torch.where(coin < epsilon, random, q.argmax(-1))]


@torch.no_grad()
def best_action_outputs(
    policy: GreedyPolicy,
    target: Target,
    target_features: Tensor,
    online_features: Tensor | None,
    allowed: Tensor | None,
) -> Tensor:
    """The target network's outputs for a* = argmax Q'(s', a): [batch, outputs].

    Given `online_features`, a* = argmax Q(s', a): double Q-learning (van Hasselt et al. 2016).
    """
    head = policy.head
    outputs = target(target_features, head.fractions(target_features, "learn"), True)
    if online_features is None:
        q = head.mean(outputs)
    else:
        q = policy.q_values(online_features, "explore")
    return select_row(outputs, masked(q, allowed, -math.inf).argmax(-1))
