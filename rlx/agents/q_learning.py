"""What DQN and its recurrent form share: their settings, exploration and the TD loss."""

import math
from typing import Annotated, Literal, NamedTuple, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from rlx.core.agent import Model, OffPolicyConfig
from rlx.core.schedule import Probability
from rlx.core.spec import EnvSpec
from rlx.nn import Target
from rlx.nn.distributions import masked, select
from rlx.nn.policies import GreedyPolicy
from rlx.nn.q_heads import Backup, CategoricalHead, ImplicitHead, QuantileHead, ScalarHead
from rlx.nn.q_networks import QLayout
from rlx.utils.errors import say
from rlx.utils.settings import AnyCase, Count, NonNegative, Positive, Real, Tau

_HEAD_KEYS = {
    "scalar": {"huber_delta"},
    "categorical": {"atoms", "support"},
    "quantile": {"huber_delta", "quantiles"},
    "implicit": {"huber_delta", "samples", "act_samples", "stream_width"},
}
_TOLERATED_OVERFLOW = 0.2
_OVERFLOW_CHECK_EVERY = 500  # Updates.


class QConfig(OffPolicyConfig):
    epsilon: Probability
    epsilon_spread: NonNegative
    double: bool
    huber_delta: Positive
    tau: Tau
    target_every: Count
    dueling: bool
    stream_width: Count
    noisy: bool
    noise_sigma: NonNegative
    head: Annotated[Literal["scalar", "categorical", "quantile", "implicit"], AnyCase]
    atoms: Annotated[Count, Field(ge=2)]
    support: tuple[Real, Real]
    quantiles: Count
    samples: Count
    act_samples: Count

    @model_validator(mode="after")
    def _check_support(self) -> Self:
        if self.support[0] >= self.support[1]:
            raise ValueError("support should be [low, high]")
        return self

    def make_policy(self, spec: EnvSpec, model: Model) -> GreedyPolicy:
        head, sigma = self.make_head(), self.noise_sigma if self.noisy else None
        layout = QLayout(head.outputs, head.takes_fractions, self.dueling, self.stream_width, sigma)
        return GreedyPolicy(spec, model, head, layout)

    def make_head(self) -> ScalarHead:
        match self.head:
            case "categorical":
                return CategoricalHead(self.atoms, *self.support)
            case "quantile":
                return QuantileHead(self.huber_delta, self.quantiles)
            case "implicit":
                return ImplicitHead(self.huber_delta, self.samples, self.act_samples)
        return ScalarHead(self.huber_delta)

    def own_epsilon(self, epsilon: Tensor, rank: Tensor) -> Tensor:
        """Ape-X's ladder (Horgan et al. 2018): each actor explores less than the one before."""
        return epsilon ** (1 + self.epsilon_spread * rank) if self.epsilon_spread else epsilon

    def idle(self) -> list[str]:
        """The keys of the heads and switches that are not in use."""
        used = _HEAD_KEYS[self.head] | {"stream_width" * self.dueling, "noise_sigma" * self.noisy}
        return sorted({"noise_sigma"}.union(*_HEAD_KEYS.values()) - used)


class Successor(NamedTuple):
    """The state to bootstrap from, as each network's input, and the actions allowed in it."""

    online: Tensor
    target: Tensor
    allowed: Tensor | None


def epsilon_greedy(
    policy: GreedyPolicy, state: Tensor, allowed: Tensor | None, epsilon: Tensor
) -> Tensor:
    q = masked(policy.q_values(state, "explore"), allowed, -math.inf)
    coin, pick = torch.rand(2, len(q), device=q.device)
    if allowed is None:
        random = (pick * q.shape[-1]).long()
    else:
        ranks = allowed.cumsum(-1)
        random = (ranks <= pick.unsqueeze(-1) * ranks[:, -1:]).sum(-1)
    return policy.combinations[torch.where(coin < epsilon, random, q.argmax(-1))]


@torch.no_grad()
def best_following(
    policy: GreedyPolicy, target: Target, successor: Successor, is_double: bool
) -> Tensor:
    """The target network's outputs for the best allowed action: [batch, outputs]."""
    head = policy.head
    following = target(successor.target, head.fractions(successor.target, "learn"), True)
    q = policy.q_values(successor.online, "explore") if is_double else head.mean(following)
    return _of_action(following, masked(q, successor.allowed, -math.inf).argmax(-1))


class Estimate(NamedTuple):
    """The online network's outputs for a batch."""

    head: ScalarHead
    fractions: Tensor | None
    every: Tensor  # [batch, actions, outputs]
    taken: Tensor  # [batch, outputs]

    def q(self) -> Tensor:
        return self.head.mean(self.taken).detach()

    def td_loss(self, following: Tensor, backup: Backup) -> tuple[Tensor, Tensor]:
        """Each row's loss, and its error for priorities."""
        loss, errors = self.head.loss(self.taken, self.fractions, following, backup)
        return loss, errors.detach()


def estimate(policy: GreedyPolicy, state: Tensor, action: Tensor) -> Estimate:
    fractions = policy.head.fractions(state, "learn")
    every = policy.network(state, fractions, True)
    return Estimate(policy.head, fractions, every, _of_action(every, policy.index_of(action)))


def warn_of_overflow(policy: GreedyPolicy, updates: int) -> bool:
    """Whether it has found the support of a categorical head too narrow, and said so."""
    if updates % _OVERFLOW_CHECK_EVERY or not isinstance(head := policy.head, CategoricalHead):
        return False
    if is_narrow := bool(head.overflow > _TOLERATED_OVERFLOW):
        support = [float(f"{end:.6g}") for end in head.support[[0, -1]].tolist()]
        say(
            f"{head.overflow:.0%} of the target's mass lies beyond algo.support, {support}. "
            "Widen it to cover the discounted returns."
        )
    return is_narrow


def _of_action(outputs: Tensor, index: Tensor) -> Tensor:
    """[batch, actions, outputs] to [batch, outputs]."""
    return select(outputs.transpose(1, 2), index.unsqueeze(-1))
