"""Policies. Calling one on a batch of observations gives the deterministic actions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rlx.core.agent import Model
from rlx.core.batch import Obs
from rlx.core.spec import EnvSpec
from rlx.nn.actions import Combinations
from rlx.nn.distributions import Distribution, Gaussian, masked, select
from rlx.nn.held_noise import GSDEConfig, StateDependentNoise
from rlx.nn.hybrid import (
    Autoregressive,
    ConditionalHead,
    conditional_network,
    hybrid_combinations,
    is_hybrid,
)
from rlx.nn.networks import Network, apply_to_rows, initialize_orthogonally
from rlx.nn.observations import Features
from rlx.nn.product import ProductHead, StdConfig, product_size
from rlx.nn.q_heads import ScalarHead
from rlx.nn.q_networks import QLayout, QNetwork
from rlx.nn.recurrent import NO_LAYERS, RecurrentCore

MAX_JOINT_ACTIONS = 4096

MakeNetwork = Callable[[Model, int, int], Any]  # From the model, and the input and output widths.


class Policy(nn.Module):
    """The base of all policies: `features` of the observation, then a `network` with `outputs`.

    Critics take the same features. With a recurrent model, a `core` comes before the network.
    """

    is_critic: ClassVar[bool] = False  # Whether its network is a Q function, as in DQN.

    def __init__(
        self, spec: EnvSpec, model: Model, outputs: int, network: MakeNetwork = Network
    ) -> None:
        super().__init__()
        model = model.for_critic() if self.is_critic else model.for_actor()
        self.features = Features(spec.obs, model.normalize_obs, model.trunk, model.normalize_pixels)
        self.core = RecurrentCore(model, self.features) if model.core else None
        if self.core is None:
            self.network = network(model, self.features.size, outputs)
        else:
            self.network = network(NO_LAYERS, self.core.width, outputs)

    def encoder_names(self) -> list[str]:
        """Its hidden layers, as `init_part=encoder` loads them."""
        return ["core" if self.core else "network.encoder"]

    def own_parameters(self) -> list[nn.Parameter]:
        """All but a shared trunk's, which are in `features.trained_parameters()`."""
        return [p for name, p in self.named_parameters() if not name.startswith("features.")]

    def trained_parameters(self) -> list[nn.Parameter]:
        return self.own_parameters() + self.features.trained_parameters()


class StatefulPolicy(ABC):
    """A policy that may keep a state within an episode. It then acts by `act_with_state`."""

    @property
    @abstractmethod
    def state_size(self) -> int:
        """The state is zeros at first, and the agent's carry begins with it."""

    @abstractmethod
    def act_with_state(self, obs: Obs, state: Tensor) -> tuple[Tensor, Tensor]:
        """The best action, and the next state."""


class RecurrentPolicy(Policy, StatefulPolicy):
    """A policy that can have a recurrent core."""

    @property
    def state_size(self) -> int:
        return 0 if self.core is None else self.core.state_size

    @abstractmethod
    def greedy_action(self, inputs: Tensor, obs: Obs) -> Tensor:
        """The best action that `obs` allows, given the network's `inputs`."""

    def step_core(self, obs: Obs, state: Tensor | None) -> tuple[Tensor, Any]:
        """The network's inputs, and the next state."""
        features = self.features(obs)
        return (features, None) if self.core is None else self.core(features, state)

    def act_with_state(self, obs: Obs, state: Tensor) -> tuple[Tensor, Tensor]:
        inputs, state = self.step_core(obs, state)
        return self.greedy_action(inputs, obs), state

    def forward(self, obs: Obs) -> Tensor:
        return self.greedy_action(self.features(obs), obs)


class DeterministicPolicy(Policy):
    def __init__(self, spec: EnvSpec, model: Model) -> None:
        super().__init__(spec, model, spec.action.continuous)

    def forward(self, obs: Obs) -> Tensor:
        return self.network(self.features(obs)).tanh()


class ProductPolicy(RecurrentPolicy):
    """A Gaussian over the continuous dimensions, times a categorical for each discrete choice.

    For hybrid actions, `action_head` can make the Gaussian depend on the choices.
    """

    def __init__(
        self,
        spec: EnvSpec,
        model: Model,
        std_config: StdConfig | None,
        action_head: str = "independent",
    ) -> None:
        action = spec.action
        self.product: ProductHead | ConditionalHead
        if std_config is None or action_head == "independent" or not is_hybrid(action):
            super().__init__(spec, model, product_size(action))
            self.product = ProductHead(action, std_config)
        else:
            joint = hybrid_combinations(action)
            network = conditional_network(action_head, joint)
            super().__init__(spec, model, joint.count * (1 + action.continuous), network)
            self.product = ConditionalHead(joint, action.continuous, std_config)

    def initialize_orthogonally(self) -> None:
        self.network.initialize_orthogonally(head_gain=0.01)
        if isinstance(self.network.head, Autoregressive):
            initialize_orthogonally(self.network.head.hidden)
        if self.core:
            self.core.initialize_orthogonally()

    def distribution(self, inputs: Tensor, mask: Tensor | None = None) -> Distribution:
        return self.distribution_after(apply_to_rows(self.network.encoder, inputs), mask)

    def distribution_after(self, hidden: Tensor, mask: Tensor | None) -> Distribution:
        """From the outputs of its hidden layers."""
        return self.product(self.network.head(hidden), mask)

    def greedy_action(self, inputs: Tensor, obs: Obs) -> Tensor:
        return self.distribution(inputs, self.features.mask(obs)).mode()


class BoundedMeanPolicy(ProductPolicy):
    """Its Gaussian's mean passes through tanh. Its samples do not, so they may leave the bounds."""

    def __init__(self, spec: EnvSpec, model: Model, std_config: StdConfig) -> None:
        super().__init__(spec, model, std_config)
        self._continuous = spec.action.continuous

    def distribution_after(self, hidden: Tensor, mask: Tensor | None) -> Distribution:
        outputs, count = self.network.head(hidden), self._continuous
        return self.product(torch.cat([outputs[:, :count].tanh(), outputs[:, count:]], -1), mask)


class GSDEPolicy(ProductPolicy):
    """A Gaussian with the spread of gSDE's noise. That passes no gradient to the hidden layers."""

    def __init__(self, spec: EnvSpec, model: Model, config: GSDEConfig) -> None:
        config.require_gsde_fits(spec.action, model)
        super().__init__(spec, model, None)
        self.noise = StateDependentNoise(self.network.head.in_features, spec.action.size, config)

    def distribution_after(self, hidden: Tensor, mask: Tensor | None) -> Gaussian:
        return Gaussian(self.network.head(hidden), self.noise.log_std(hidden.detach()))

    def explore(self, obs: Obs, carry: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.network.encoder(self.features(obs))
        noise, carry = self.noise.sample(hidden, carry)
        return self.network.head(hidden) + noise, carry


class EnumeratingPolicy(RecurrentPolicy):
    """One output for every combination of the action's choices."""

    def __init__(self, spec: EnvSpec, model: Model, network: MakeNetwork = Network) -> None:
        most = max(MAX_JOINT_ACTIONS, *spec.action.choices)
        joint = Combinations(spec.action, most, "a Q network has outputs for")
        super().__init__(spec, model, joint.count, network)
        self.joint = joint

    @property
    def combinations(self) -> Tensor:
        return self.joint.rows

    def allowed(self, obs: Obs) -> Tensor | None:
        """Which combinations the env allows, if it says: [..., combinations]."""
        return self.joint.allowed(self.features.mask(obs))

    def index_of(self, action: Tensor) -> Tensor:
        """Which row of `combinations`, and so which output, each action is."""
        return self.joint.index_of(action)

    def at(self, outputs: Tensor, action: Tensor | None) -> Tensor:
        """Of `outputs`, [..., combinations], the one for each action; or all, without any."""
        return outputs if action is None else select(outputs, self.index_of(action))


class SoftmaxPolicy(EnumeratingPolicy):
    def log_probs(self, inputs: Tensor, allowed: Tensor | None = None) -> Tensor:
        return masked(self.network(inputs), allowed).log_softmax(-1)

    def log_prob(self, obs: Obs, action: Tensor) -> Tensor:
        return self.at(self.log_probs(self.features(obs), self.allowed(obs)), action)

    def greedy_action(self, inputs: Tensor, obs: Obs) -> Tensor:
        return self.combinations[masked(self.network(inputs), self.allowed(obs)).argmax(-1)]


class GreedyPolicy(EnumeratingPolicy):
    is_critic = True

    def __init__(self, spec: EnvSpec, model: Model, head: ScalarHead, layout: QLayout) -> None:
        super().__init__(spec, model, partial(QNetwork, layout=layout))
        self.head = head

    def q_values(self, features: Tensor, purpose: str) -> Tensor:
        """[batch, actions]. `exploit` is deterministic, and `explore` samples any noise."""
        fractions = self.head.fractions(features, purpose)
        return self.head.mean(self.network(features, fractions, purpose != "exploit"))

    def greedy_action(self, inputs: Tensor, obs: Obs) -> Tensor:
        q = masked(self.q_values(inputs, "exploit"), self.allowed(obs), -math.inf)
        return self.combinations[q.argmax(-1)]
