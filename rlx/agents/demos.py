"""The settings and loss terms with which off-policy agents learn from demonstrations."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rlx.core.agent import Agent
from rlx.core.agent_config import OffPolicyConfig
from rlx.core.batch import Batch
from rlx.core.data_spec import DataSpec
from rlx.core.schedule import Rate
from rlx.nn.actions import encoded
from rlx.nn.distributions import masked, select
from rlx.utils.settings import NonNegative, Positive, Whole


class DemoConfig(OffPolicyConfig):
    """These keys have defaults here, because only the recipes that use them list them."""

    offline: bool = False
    """Whether it learns from `demos` alone, and steps no env. `steps` then counts updates."""
    pretrain_steps: Whole = 0
    """Updates on the demonstrations alone, before the first env step."""
    demo_batch_size: Whole = 0
    """Demonstrations added to each batch. With 0, they are sampled like other transitions."""
    n_step_coef: Positive | None = None
    """If set, the critic has a 1-step loss, plus this times its n-step loss."""

    @property
    def n_step_weight(self) -> float:
        """`n_step_coef`, as a number even where it is not set."""
        return self.n_step_coef or 1.0

    def has_demo_loss(self) -> bool:
        return False

    def has_reward_units(self) -> bool:
        return self.has_demo_loss()  # Its weight is relative to Q.

    def data_spec(self, num_envs: int) -> DataSpec:
        if self.offline:
            return DataSpec(
                source="dataset",
                batch_kind="transitions",
                batch_size=self.batch_size,
                gamma=self.gamma,
                needs_one_step=self.n_step_coef is not None,
                needs_demos=True,
            )
        return replace(
            super().data_spec(num_envs),
            needs_demos=bool(self.pretrain_steps or self.demo_batch_size) or self.has_demo_loss(),
            pretrain_steps=self.pretrain_steps,
            demo_batch_size=self.demo_batch_size,
            needs_one_step=self.n_step_coef is not None,
        )


class ActorPriorityConfig(DemoConfig):
    actor_priority: NonNegative = 0.0
    """With priorities: the weight of the actor's term, |dQ/da|^2, beside the squared TD error."""


class CloningConfig(ActorPriorityConfig):
    bc_coef: Rate | None = None
    """The weight of a behaviour cloning loss on the demonstrations, in the actor's loss."""
    q_filter: bool = True
    """Whether the cloning loss counts only the actions whose Q value is above the actor's."""

    def has_demo_loss(self) -> bool:
        return self.bc_coef is not None

    def unused_demo_keys(self) -> list[str]:
        return [] if self.bc_coef else ["q_filter"]


class MarginConfig(DemoConfig):
    margin: NonNegative = 0.8
    """By how much Q of a demonstrated action is to exceed that of every other action."""
    margin_coef: Rate | None = None
    """The weight of DQfD's large-margin loss on the demonstrations."""

    def has_demo_loss(self) -> bool:
        return self.margin_coef is not None

    def unused_demo_keys(self) -> list[str]:
        return [] if self.margin_coef else ["margin"]


def filtered_cloning_loss(
    agent: Agent, action: Tensor, q: Tensor, q_of: Callable[[Tensor], Tensor], batch: Batch
) -> Tensor:
    """Cloning loss with a Q-filter (Nair et al. 2018): a row counts if Q(s, a_demo) > Q(s, a).

    `action` is the actor's, and `q` is `q_of(action)`. The result has the shape of `q`.
    """
    assert batch.is_demo is not None
    demo_action = encoded(batch.action, agent.spec.action)
    with torch.no_grad():
        is_better = q_of(demo_action) > q if agent.config.q_filter else True
    return cloning_loss(action, demo_action, batch.is_demo, is_better)


def priority(agent: Any, td_error: Tensor, features: Tensor, batch: Batch) -> Tensor:
    """sqrt(TD error^2 + actor_priority * |dQ/da|^2), from Vecerik et al. 2017: [batch]."""
    if not (weight := agent.config.actor_priority):
        return td_error
    action = encoded(batch.action, agent.spec.action).detach().requires_grad_()
    (slope,) = torch.autograd.grad(agent.critic(features.detach(), action).mean(0).sum(), action)
    return (
        td_error.square() + weight * slope[:, : agent.spec.action.continuous].square().sum(-1)
    ).sqrt()


def cloning_loss(
    action: Tensor, demo_action: Tensor, is_demo: Tensor, is_better: Tensor | bool
) -> Tensor:
    """The squared distance to each demonstrated action that `is_better`, and 0 in other rows.

    It is scaled so that the mean over all rows is the mean over the demonstrations among them.
    """
    distance = (action - demo_action).square().sum(-1)
    return distance * (is_demo & is_better) * (len(is_demo) / is_demo.sum().clamp(min=1))


def margin_loss(q: Tensor, demo_action: Tensor, allowed: Tensor | None, margin: float) -> Tensor:
    """max_a (Q(s, a) + margin * [a != a_demo]) - Q(s, a_demo), from Hester et al. 2018.

    `q` is [batch, actions], and the result [batch].
    """
    is_other = torch.arange(q.shape[-1], device=q.device) != demo_action.unsqueeze(-1)
    return masked(q + margin * is_other, allowed, -math.inf).amax(-1) - select(q, demo_action)
