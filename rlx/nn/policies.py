"""Policies. Called on observations, each gives its best action."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rlx.core.agent import Model
from rlx.core.batch import Obs
from rlx.core.errors import UsageError
from rlx.core.spec import EnvSpec
from rlx.nn.distributions import Distribution, TanhGaussian, masked
from rlx.nn.networks import Network
from rlx.nn.observations import Features
from rlx.nn.product import ProductHead, SpreadConfig, product_size
from rlx.nn.q_heads import ScalarHead
from rlx.nn.q_networks import QLayout, QNetwork
from rlx.nn.recurrent import NO_LAYERS, Core

MAX_JOINT_ACTIONS = 4096

MakeNetwork = Callable[[Model, int, int], Any]  # From the model, and the input and output widths.


class Policy(nn.Module):
    """`features` of the observation, which critics share, and a `network` with `outputs` on top.

    With a recurrent model, a `core` comes between them.
    """

    def __init__(
        self, spec: EnvSpec, model: Model, outputs: int, network: MakeNetwork = Network
    ) -> None:
        super().__init__()
        self.features = Features(spec.obs, model.normalize_obs)
        self.core = Core(model, self.features) if model.core else None
        if self.core is None:
            self.network = network(model, self.features.size, outputs)
        else:
            self.network = network(NO_LAYERS, self.core.width, outputs)


class Remembering(ABC):
    """A policy that may keep a state within an episode. If so, it is called through `advance`."""

    @property
    @abstractmethod
    def state_size(self) -> int:
        """The state is zeros at first, and the agent's carry begins with it."""

    @abstractmethod
    def advance(self, obs: Obs, state: Tensor) -> tuple[Tensor, Tensor]:
        """The best action, and the next state."""


class RecallingPolicy(Policy, Remembering):
    """One that works with a core too."""

    @property
    def state_size(self) -> int:
        return 0 if self.core is None else self.core.state_size

    @abstractmethod
    def best(self, inputs: Tensor, obs: Obs) -> Tensor:
        """The best action that `obs` allows, given the network's `inputs`."""

    def recall(self, obs: Obs, state: Tensor | None) -> tuple[Tensor, Any]:
        """The network's inputs, and the next state."""
        features = self.features(obs)
        return (features, None) if self.core is None else self.core(features, state)

    def advance(self, obs: Obs, state: Tensor) -> tuple[Tensor, Tensor]:
        inputs, state = self.recall(obs, state)
        return self.best(inputs, obs), state

    def forward(self, obs: Obs) -> Tensor:
        return self.best(self.features(obs), obs)


class DeterministicPolicy(Policy):
    def __init__(self, spec: EnvSpec, model: Model) -> None:
        super().__init__(spec, model, spec.action.continuous)

    def forward(self, obs: Obs) -> Tensor:
        return self.network(self.features(obs)).tanh()


class TanhGaussianPolicy(Policy):
    """A squashed Gaussian whose mean and spread both depend on the observation."""

    def __init__(self, spec: EnvSpec, model: Model, log_std_range: tuple[float, float]) -> None:
        super().__init__(spec, model, 2 * spec.action.continuous)
        self._log_std_range = log_std_range

    def distribution(self, features: Tensor) -> TanhGaussian:
        mean, log_std = self.network(features).chunk(2, -1)
        return TanhGaussian(mean, log_std.clamp(*self._log_std_range))

    def forward(self, obs: Obs) -> Tensor:
        return self.distribution(self.features(obs)).mode()


class ProductPolicy(RecallingPolicy):
    def __init__(self, spec: EnvSpec, model: Model, spread: SpreadConfig | None) -> None:
        super().__init__(spec, model, product_size(spec.action))
        self.product = ProductHead(spec.action, spread)

    def initialize_orthogonally(self) -> None:
        self.network.initialize_orthogonally(head_gain=0.01)
        if self.core:
            self.core.initialize_orthogonally()

    def distribution(self, inputs: Tensor, mask: Tensor | None = None) -> Distribution:
        return self.product(self.network(inputs), mask)

    def best(self, inputs: Tensor, obs: Obs) -> Tensor:
        return self.distribution(inputs, self.features.mask(obs)).mode()


class EnumeratingPolicy(RecallingPolicy):
    """One output for every combination of the action's choices."""

    combinations: Tensor
    strides: Tensor
    slots: Tensor

    def __init__(self, spec: EnvSpec, model: Model, network: MakeNetwork = Network) -> None:
        choices = spec.action.choices
        count = math.prod(choices)
        if len(choices) > 1 and count > MAX_JOINT_ACTIONS:
            raise UsageError(
                f"This action space has {count:,} combinations, and a Q network rates at most "
                f"{MAX_JOINT_ACTIONS:,}. Use algo=ppo, which draws each choice separately."
            )
        super().__init__(spec, model, count, network)
        strides = [math.prod(choices[position + 1 :]) for position in range(len(choices))]
        rows = [[i // s % n for s, n in zip(strides, choices, strict=True)] for i in range(count)]
        self.register_buffer("combinations", torch.tensor(rows).float(), persistent=False)
        self.register_buffer("strides", torch.tensor(strides), persistent=False)
        slots = torch.tensor(rows) + torch.tensor(spec.action.offsets)
        self.register_buffer("slots", slots, persistent=False)  # In a mask.

    def allowed(self, obs: Obs) -> Tensor | None:
        """Which combinations the env allows, if it says: [..., combinations]."""
        mask = self.features.mask(obs)
        return mask if mask is None or len(self.strides) == 1 else mask[..., self.slots].all(-1)

    def index_of(self, action: Tensor) -> Tensor:
        """Which row of `combinations`, and so which output, each action is."""
        return (action.long() * self.strides).sum(-1)


class SoftmaxPolicy(EnumeratingPolicy):
    def log_probs(self, inputs: Tensor, allowed: Tensor | None = None) -> Tensor:
        return masked(self.network(inputs), allowed).log_softmax(-1)

    def best(self, inputs: Tensor, obs: Obs) -> Tensor:
        return self.combinations[masked(self.network(inputs), self.allowed(obs)).argmax(-1)]


class GreedyPolicy(EnumeratingPolicy):
    def __init__(self, spec: EnvSpec, model: Model, head: ScalarHead, layout: QLayout) -> None:
        super().__init__(spec, model, partial(QNetwork, layout=layout))
        self.head = head

    def q_values(self, features: Tensor, purpose: str) -> Tensor:
        """[batch, actions]. To `exploit` draws nothing; to `explore` draws noise and fractions."""
        fractions = self.head.fractions(features, purpose)
        return self.head.mean(self.network(features, fractions, purpose != "exploit"))

    def best(self, inputs: Tensor, obs: Obs) -> Tensor:
        q = masked(self.q_values(inputs, "exploit"), self.allowed(obs), -math.inf)
        return self.combinations[q.argmax(-1)]
