"""Evolution strategies as a gradient estimate (Salimans et al. 2017)."""

from typing import Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor

from rlx.agents.evolution import EvolutionConfig, EvolutionStrategy
from rlx.core.agent import Model
from rlx.core.agent_config import GradientConfig
from rlx.core.schedule import Rate
from rlx.core.spec import Array, EnvSpec


class OpenAIESConfig(EvolutionConfig, GradientConfig):
    sigma: Rate
    """The standard deviation of the perturbations."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.population % 2:
            raise ValueError("population should be even, as members come in mirrored pairs")
        if min(self.sigma.start, self.sigma.end) == 0:
            raise ValueError("sigma should stay above 0")
        return self


class OpenAIES(EvolutionStrategy):
    Config = OpenAIESConfig
    compilable = True

    config: OpenAIESConfig

    def __init__(self, config: OpenAIESConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.mean_optimizer = self.optimizer("mean", self.policy.parameters())
        self.sigma = self.rates.add("sigma", config.sigma)

    def sample(self) -> Tensor:
        noise = torch.randn(self.config.population // 2, self.size, device=self.device)
        return self.sigma * torch.cat([noise, -noise])

    def refit(self, offsets: Tensor, fitness: Array) -> None:
        utility = torch.tensor(centred_ranks(fitness), dtype=torch.float32, device=self.device)
        gradient = self.shaped(utility @ offsets / (len(fitness) * self.sigma.square()))
        gain = sum(
            (weight * gradient[name]).sum() for name, weight in self.policy.named_parameters()
        )
        assert isinstance(gain, Tensor)
        self.metrics.add("grad_norm/mean", self.mean_optimizer.minimize(-gain))


def centred_ranks(fitness: Array) -> Array:
    """From -0.5 to 0.5. Equal values share a rank, so that a tie moves nothing."""
    ordered = np.sort(fitness)
    ranks = (ordered.searchsorted(fitness) + ordered.searchsorted(fitness, side="right") - 1) / 2
    return ranks / (len(fitness) - 1) - 0.5
