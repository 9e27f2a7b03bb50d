"""A policy made of options. One option acts until it terminates, and then another is chosen."""

from typing import NamedTuple

import torch
from torch import Tensor

from rlx.core.agent import Model
from rlx.core.batch import Obs
from rlx.core.spec import EnvSpec
from rlx.nn.distributions import Distribution
from rlx.nn.networks import Network
from rlx.nn.policies import Policy, StatefulPolicy
from rlx.nn.product import ProductHead, StdConfig, product_size


class Options(NamedTuple):
    """The policy's outputs for a state."""

    log_probs: Tensor  # Of choosing each option: [..., options].
    termination: Tensor  # The chance that each ends here: [..., options].
    outputs: Tensor  # Each one's action distribution: [..., options, size].


class OptionPolicy(Policy, StatefulPolicy):
    """Its state is the running option, one-hot, or zeros at the start of an episode."""

    def __init__(
        self, spec: EnvSpec, model: Model, std_config: StdConfig, count: int, is_split: bool = False
    ) -> None:
        """With `is_split`, the choice and the termination of options each have a network."""
        super().__init__(spec, model, count * (2 * (not is_split) + product_size(spec.action)))
        self._count, self.product = count, ProductHead(spec.action, std_config, count)
        self.choice, self.termination = (
            Network(model.for_actor(), self.features.size, count) if is_split else None
            for _ in range(2)
        )

    @property
    def state_size(self) -> int:
        return self._count

    def options(self, features: Tensor) -> Options:
        outputs = self.network(features).unflatten(-1, (self._count, -1))
        if self.choice and self.termination:
            choice, termination = self.choice(features), self.termination(features)
            return Options(choice.log_softmax(-1), termination.sigmoid(), outputs)
        return Options(outputs[..., 0].log_softmax(-1), outputs[..., 1].sigmoid(), outputs[..., 2:])

    def distribution(self, options: Options, option: Tensor, mask: Tensor | None) -> Distribution:
        return self.product((option.unsqueeze(-1) * options.outputs).sum(-2), mask, option)

    def switch(self, options: Options, running: Tensor, choice: Tensor, coin: Tensor) -> Tensor:
        """The running option if `coin` does not terminate it, and otherwise option `choice`.
        One-hot.
        """
        goes_on = coin < (running * (1 - options.termination)).sum(-1, keepdim=True)
        chosen = torch.arange(self._count, device=running.device) == choice.unsqueeze(-1)
        return torch.where(goes_on, running, chosen.float())

    def act_with_state(self, obs: Obs, state: Tensor) -> tuple[Tensor, Tensor]:
        """The deterministic policy ends an option where its termination probability is at least
        0.5.
        """
        options, half = self.options(self.features(obs)), torch.full_like(state[:, :1], 0.5)
        option = self.switch(options, state, options.log_probs.argmax(-1), half)
        return self.distribution(options, option, self.features.mask(obs)).mode(), option
