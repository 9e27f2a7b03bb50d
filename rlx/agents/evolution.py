"""What the evolution strategies share. The policy's own weights are the mean of the search."""

from abc import abstractmethod
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.func import functional_call, vmap

from rlx.compiler.steps import step
from rlx.core.agent import Model, PopulationAgent
from rlx.core.agent_config import AgentConfig
from rlx.core.batch import Obs
from rlx.core.data_spec import DataSpec
from rlx.core.spec import Array, EnvSpec
from rlx.nn.policies import ProductPolicy
from rlx.utils.settings import Count


class EvolutionConfig(AgentConfig):
    population: Annotated[Count, Field(ge=2)]
    """Members in each generation."""
    episodes: Count
    """Episodes that each member plays. Its fitness is their mean return."""

    def data_spec(self, num_envs: int) -> DataSpec:
        return DataSpec(
            source="population",
            batch_kind="fitness",
            batch_size=num_envs,
            gradient_steps=0,
            members=self.population,
            episodes=self.episodes,
        )


class EvolutionStrategy(PopulationAgent):
    actions = ("bounded", "unbounded", "discrete")
    obeys_masks = True
    family = "evolution"

    policy: ProductPolicy

    def __init__(self, config: EvolutionConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.policy = ProductPolicy(spec, model, None)
        self.policy.network.initialize_orthogonally(head_gain=0.01)
        self.size = len(self.mean())
        self.offsets = torch.zeros(0)  # Of each member from the mean, while a generation lasts.

    @abstractmethod
    def sample(self) -> Tensor:
        """The next generation's offsets from the mean: [population, size]."""

    @abstractmethod
    def refit(self, offsets: Tensor, fitness: Array) -> None:
        """Update the search distribution from each member's offset and fitness."""

    def members(self) -> Tensor:
        if not len(self.offsets):
            self.offsets = self.sample()
        return self.mean() + self.offsets

    def update(self, fitness: Array) -> None:
        offsets, self.offsets = self.offsets, self.offsets.new_zeros(0)
        self.refit(offsets, fitness)
        self.updates += 1
        self.metrics.add("fitness_max", torch.tensor(float(fitness.max()), device=self.device))
        self.metrics.add("std", offsets.square().mean().sqrt())

    def mean(self) -> Tensor:
        return torch.cat([weight.detach().flatten() for weight in self.policy.parameters()])

    def move(self, shift: Tensor) -> None:
        for weight, own in zip(self.policy.parameters(), self.shaped(shift).values(), strict=True):
            weight.detach().add_(own)

    def shaped(self, flat: Tensor) -> dict[str, Tensor]:
        """[..., size] as the policy's weights."""
        weights = dict(self.policy.named_parameters())
        parts = flat.split([weight.numel() for weight in weights.values()], -1)
        pairs = zip(weights.items(), parts, strict=True)
        return {k: part.reshape(*flat.shape[:-1], *w.shape) for (k, w), part in pairs}

    def initial_carry(self, num_envs: int) -> Tensor:
        return self.mean().repeat(num_envs, 1)

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        assert carry is not None

        def best(weights: dict[str, Tensor], own: Obs) -> Tensor:
            row = own[None] if isinstance(own, Tensor) else {k: v[None] for k, v in own.items()}
            return functional_call(self.policy, weights, (row,))[0]

        return vmap(best)(self.shaped(carry), obs), carry
