"""Policies. Called on observations, each gives its best action."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rlx.core.agent import Model
from rlx.core.batch import Obs
from rlx.core.errors import UsageError
from rlx.core.spec import EnvSpec
from rlx.nn.distributions import Categoricals, Gaussian, Product, TanhGaussian
from rlx.nn.networks import Network
from rlx.nn.observations import Features
from rlx.nn.q_heads import ScalarHead
from rlx.nn.q_networks import QLayout, QNetwork

MAX_JOINT_ACTIONS = 4096

MakeNetwork = Callable[[Model, int, int], Any]  # From the model, and the input and output widths.


class Policy(nn.Module):
    """`features` of the observation, which critics share, and a `network` with `outputs` on top."""

    def __init__(
        self, spec: EnvSpec, model: Model, outputs: int, network: MakeNetwork = Network
    ) -> None:
        super().__init__()
        self.features = Features(spec.obs, model.normalize_obs)
        self.network = network(model, self.features.size, outputs)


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


class ProductPolicy(Policy):
    """A Gaussian with a learned, fixed spread, times a categorical for each discrete choice."""

    padding: Tensor

    def __init__(self, spec: EnvSpec, model: Model, initial_std: float) -> None:
        self._action = action = spec.action
        options = max(action.choices, default=0)
        super().__init__(spec, model, action.continuous + len(action.choices) * options)
        if action.continuous:
            self.log_std = nn.Parameter(torch.full((action.continuous,), math.log(initial_std)))
        # Choices with fewer options than the widest are padded with impossible ones.
        padding = [[0.0] * count + [-1e9] * (options - count) for count in action.choices]
        self.register_buffer("padding", torch.tensor(padding), persistent=False)

    def distribution(self, features: Tensor) -> Gaussian | Categoricals | Product:
        outputs, continuous = self.network(features), self._action.continuous
        parts: list[Gaussian | Categoricals] = []
        if continuous:
            mean = outputs[..., :continuous]
            parts.append(Gaussian(mean, self.log_std.expand_as(mean)))
        if self._action.choices:
            logits = outputs[..., continuous:].unflatten(-1, self.padding.shape) + self.padding
            parts.append(Categoricals(logits.log_softmax(-1)))
        if len(parts) == 1:
            return parts[0]
        return Product(tuple(parts), (continuous, len(self._action.choices)))

    def forward(self, obs: Obs) -> Tensor:
        return self.distribution(self.features(obs)).mode()


class EnumeratingPolicy(Policy):
    """One output for every combination of the action's choices."""

    combinations: Tensor
    strides: Tensor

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

    def index_of(self, action: Tensor) -> Tensor:
        """Which row of `combinations`, and so which output, each action is."""
        return (action.long() * self.strides).sum(-1)


class SoftmaxPolicy(EnumeratingPolicy):
    def log_probs(self, features: Tensor) -> Tensor:
        return self.network(features).log_softmax(-1)

    def forward(self, obs: Obs) -> Tensor:
        return self.combinations[self.network(self.features(obs)).argmax(-1)]


class GreedyPolicy(EnumeratingPolicy):
    def __init__(self, spec: EnvSpec, model: Model, head: ScalarHead, layout: QLayout) -> None:
        super().__init__(spec, model, partial(QNetwork, layout=layout))
        self.head = head

    def q_values(self, features: Tensor, purpose: str) -> Tensor:
        """[batch, actions]. To `exploit` draws nothing; to `explore` draws noise and fractions."""
        fractions = self.head.fractions(features, purpose)
        return self.head.mean(self.network(features, fractions, purpose != "exploit"))

    def forward(self, obs: Obs) -> Tensor:
        return self.combinations[self.q_values(self.features(obs), "exploit").argmax(-1)]
