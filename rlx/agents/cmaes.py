"""CMA-ES (Hansen 2016), through the `cmaes` library."""

import copy
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from rlx.agents.evolution import EvolutionConfig, EvolutionStrategy
from rlx.core.agent import Model
from rlx.core.run_config import AutoFlag
from rlx.core.spec import Array, EnvSpec
from rlx.utils.errors import UsageError
from rlx.utils.imports import require_extra
from rlx.utils.settings import Count, Positive

_LARGEST_BY_DEFAULT = 1000  # Weights with a full covariance, whose decomposition is cubic.
_LARGEST = 10_000


class CMAESConfig(EvolutionConfig):
    population: Annotated[Count, Field(ge=4)]
    """Members in each generation."""
    sigma: Positive
    """The initial step size."""
    diagonal: AutoFlag
    """Whether the covariance is diagonal. `auto` is true above 1,000 weights."""


class Search:
    """The `cmaes` library's minimiser. It searches the offset from the initial weights."""

    def __init__(self, config: CMAESConfig, size: int) -> None:
        require_extra("cmaes", "algo=cmaes", "cmaes")
        import cmaes

        is_diagonal = size > _LARGEST_BY_DEFAULT if config.diagonal == "auto" else config.diagonal
        if size > _LARGEST and not is_diagonal:
            raise UsageError(
                f"A full covariance of {size:,} weights is too large. Set algo.diagonal=true."
            )
        kind: Any = cmaes.SepCMA if is_diagonal else cmaes.CMA
        self.optimizer = kind(np.zeros(size), config.sigma, population_size=config.population)
        self.optimizer._funhist_values.fill(0)  # It leaves this uninitialised.
        self.asked = np.zeros((0, size))

    def state_dict(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self.optimizer).items() if name != "_rng"}
        return {"optimizer": own, "asked": self.asked}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self.optimizer).update(copy.deepcopy(state["optimizer"]))
        self.asked = state["asked"].copy()


class CMAES(EvolutionStrategy):
    Config = CMAESConfig
    compilable = True

    config: CMAESConfig

    def __init__(self, config: CMAESConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.search = Search(config, self.size)

    def sample(self) -> Tensor:
        optimizer = self.search.optimizer
        # It does not save its own generator.
        optimizer.reseed_rng(int(torch.randint(2**31, (), device="cpu")))
        self.search.asked = np.array([optimizer.ask() for _ in range(self.config.population)])
        return self.tensor(self.search.asked - optimizer.mean)

    def refit(self, offsets: Tensor, fitness: Array) -> None:
        search, before = self.search, self.search.optimizer.mean.copy()
        search.optimizer.tell(list(zip(search.asked, (-fitness).tolist(), strict=True)))
        search.asked = search.asked[:0]
        self.move(self.tensor(search.optimizer.mean - before))

    def tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)
