"""The weight of the entropy bonus: on a schedule, or learned toward a target entropy."""

import math
from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from rlx.core.agent import Agent
from rlx.core.schedule import Rate
from rlx.core.state import Stateful
from rlx.utils.settings import Positive, Settings


class TemperatureConfig(Settings):
    alpha: Rate
    """The weight of the entropy bonus. If it is learned, this is its initial value."""
    learn_alpha: bool
    """Whether alpha is tuned automatically, to reach the target entropy."""
    alpha_lr: Rate | None
    """The learning rate of alpha. `null` is `lr`."""
    alpha_max_grad_norm: Positive | None
    """Clips the gradient of log alpha. `null` is `max_grad_norm`."""

    @model_validator(mode="after")
    def _check_alpha(self) -> Self:
        if not self.learn_alpha:
            self.refuse_set("learn_alpha=false", "alpha_lr", "alpha_max_grad_norm")
        elif not self.alpha.constant or self.alpha.start == 0:
            raise ValueError("a learned alpha starts from a number above 0; set learn_alpha=false")
        return self


class Temperature(Stateful):
    transient = ("_is_learned",)

    def __init__(self, agent: Agent, config: TemperatureConfig) -> None:
        self._is_learned = config.learn_alpha
        if config.learn_alpha:
            self.log_alpha = nn.Parameter(torch.tensor(math.log(config.alpha.start)))
            self.optimizer = agent.optimizer(
                "alpha", [self.log_alpha], config.alpha_lr, config.alpha_max_grad_norm, decay=False
            )
        else:
            self.scheduled = agent.rates.add("alpha", config.alpha)

    def alpha(self) -> Tensor:
        return self.log_alpha.detach().exp() if self._is_learned else self.scheduled

    def update(
        self, agent: Agent, entropy: Tensor, target: Tensor | float, has_log: bool = True
    ) -> None:
        """Log the entropy and alpha. A learned alpha minimises log(alpha) * (entropy - target).

        Without `has_log`, that is alpha * (entropy - target).
        """
        agent.metrics.add("entropy", entropy)
        agent.metrics.add("alpha", self.alpha())
        if self._is_learned:
            factor = self.log_alpha if has_log else self.log_alpha.exp()
            shortfall = target - entropy.mean()
            agent.descend("alpha", self.optimizer, -factor * shortfall)
