"""The cross-entropy method, with the added noise of Szita and Lőrincz 2006."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from rlx.agents.evolution import EvolutionConfig, EvolutionStrategy
from rlx.core.agent import Model
from rlx.core.schedule import Rate
from rlx.core.spec import Array, EnvSpec
from rlx.utils.settings import Positive


class CEMConfig(EvolutionConfig):
    sigma: Positive
    """The initial standard deviation of each weight."""
    elite_share: Annotated[Positive, Field(lt=1)]
    """The share of the population, from the best, to which the distribution is refitted."""
    extra_sigma: Rate
    """Its square is added to the variance after each refit."""


class CEM(EvolutionStrategy):
    Config = CEMConfig
    compilable = True

    config: CEMConfig

    def __init__(self, config: CEMConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.variance = torch.full((self.size,), config.sigma**2)
        self.extra_sigma = self.rates.add("extra_sigma", config.extra_sigma)

    def sample(self) -> Tensor:
        noise = torch.randn(self.config.population, self.size, device=self.device)
        return self.variance.sqrt() * noise

    def refit(self, offsets: Tensor, fitness: Array) -> None:
        count = max(1, round(self.config.elite_share * len(fitness)))
        best = np.argsort(-fitness, kind="stable")[:count]
        elite = offsets[torch.tensor(best, device=self.device)]
        self.move(elite.mean(0))
        self.variance.copy_(elite.var(0, correction=0) + self.extra_sigma.square())
