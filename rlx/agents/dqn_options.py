"""The settings that choose a Q network's head and layers, for DQN and R2D1."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator
from torch import Tensor

from rlx.core.agent import Model
from rlx.core.spec import EnvSpec
from rlx.nn.policies import GreedyPolicy
from rlx.nn.q_heads import CategoricalHead, ImplicitHead, QuantileHead, ScalarHead
from rlx.nn.q_networks import QLayout
from rlx.utils.errors import say
from rlx.utils.settings import AnyCase, Count, NonNegative, Positive, Real, Settings

_HEAD_KEYS = {
    "scalar": {"huber_delta"},
    "categorical": {"atoms", "support"},
    "quantile": {"huber_delta", "quantiles"},
    "implicit": {"huber_delta", "samples", "act_samples", "stream_width"},
}
_TOLERATED_OVERFLOW = 0.2
_OVERFLOW_CHECK_EVERY = 500  # Updates.


class QNetworkConfig(Settings):
    head: Annotated[Literal["scalar", "categorical", "quantile", "implicit"], AnyCase]
    """What the network predicts: a Q value (DQN), or a distribution (C51, QR-DQN, IQN)."""
    huber_delta: Positive
    """The error at which the loss turns from squared to linear."""
    atoms: Annotated[Count, Field(ge=2)]
    """The number of return values in the categorical head's support."""
    support: tuple[Real, Real] | None
    """The categorical head's lowest and highest return. `null` is for normalised rewards: ±10."""
    quantiles: Count
    """The quantiles that the quantile head predicts."""
    samples: Count
    """The quantile fractions that the implicit head draws for each row in an update."""
    act_samples: Count
    """The quantile fractions over which the implicit head averages to choose an action."""
    dueling: bool
    """Whether the network is split into a value stream and an advantage stream."""
    stream_width: Count
    """The width of the hidden layer in each dueling stream, and in the implicit head."""
    noisy: bool
    """Whether the linear layers have learned noise, for exploration."""
    noise_sigma: NonNegative
    """The initial scale of the noise in noisy layers."""

    @model_validator(mode="after")
    def _check_support(self) -> Self:
        if self.support and self.support[0] >= self.support[1]:
            raise ValueError("support should be [low, high]")
        return self

    def make_policy(self, spec: EnvSpec, model: Model) -> GreedyPolicy:
        head, sigma = self.make_head(), self.noise_sigma if self.noisy else None
        layout = QLayout(head.outputs, head.takes_fractions, self.dueling, self.stream_width, sigma)
        return GreedyPolicy(spec, model, head, layout)

    def make_head(self) -> ScalarHead:
        match self.head:
            case "categorical":
                return CategoricalHead(self.atoms, *(self.support or (-10, 10)))
            case "quantile":
                return QuantileHead(self.huber_delta, self.quantiles)
            case "implicit":
                return ImplicitHead(self.huber_delta, self.samples, self.act_samples)
        return ScalarHead(self.huber_delta)

    def unused_head_keys(self) -> list[str]:
        used = _HEAD_KEYS[self.head] | {"stream_width" * self.dueling, "noise_sigma" * self.noisy}
        return sorted({"noise_sigma"}.union(*_HEAD_KEYS.values()) - used)


def warn_of_overflow(policy: GreedyPolicy, updates: int) -> bool:
    """Warn if the support of a categorical head is too narrow. Returns whether it has warned."""
    head = policy.head
    return isinstance(head, CategoricalHead) and warn_if_narrow(
        head.support, head.overflow, updates
    )


def warn_if_narrow(support: Tensor, overflow: Tensor, updates: int) -> bool:
    """`overflow` is a running mean of the target's mass beyond `support`."""
    if updates % _OVERFLOW_CHECK_EVERY or not overflow > _TOLERATED_OVERFLOW:
        return False
    ends = [float(f"{end:.6g}") for end in support[[0, -1]].tolist()]
    say(
        f"{overflow:.0%} of the target's mass lies beyond algo.support, {ends}. "
        "Widen it to cover the discounted returns."
    )
    return True
