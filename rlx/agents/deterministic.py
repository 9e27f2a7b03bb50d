"""What the actor-critics with a deterministic actor share: noise, to explore and in targets."""

from typing import Annotated, Any, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor

from rlx.agents.critics import ActorCritic, ActorCriticConfig
from rlx.core.agent import Model
from rlx.core.schedule import Rate
from rlx.core.spec import EnvSpec
from rlx.utils.settings import AnyCase, Count, Fraction, NonNegative


class DeterministicConfig(ActorCriticConfig):
    actor_every: Count
    target_noise: Rate
    target_noise_clip: NonNegative
    noise: Annotated[Literal["gaussian", "ou"], AnyCase]
    noise_std: Rate | None
    ou_theta: Fraction | None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.noise == "gaussian":
            self.refuse_set("noise=gaussian", "ou_theta")
        return self


class DeterministicAgent(ActorCritic):
    actions = ("bounded",)

    config: Any

    def __init__(self, config: DeterministicConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        usual_std = 0.2 if config.noise == "ou" else 0.1
        self.noise_std = self.rates.add("noise_std", config.noise_std or usual_std)
        self.target_noise = self.rates.add("target_noise", config.target_noise)

    def unused_settings(self) -> list[str]:
        noise = self.config.target_noise
        return super().unused_settings() + (
            [] if noise.start or noise.end else ["target_noise_clip"]
        )

    def initial_carry(self, num_envs: int) -> Tensor | None:
        if self.config.noise == "gaussian":
            return None
        return torch.zeros(num_envs, self.spec.action.size, device=self.device)

    def explore(self, action: Tensor, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        noise = self.noise_std * torch.randn_like(action)
        if carry is not None:  # Ornstein-Uhlenbeck: the last noise lingers.
            theta = 0.15 if self.config.ou_theta is None else self.config.ou_theta
            noise = carry = (1 - theta) * carry + noise
        return (action + noise).clamp(-1, 1), carry

    def smoothed(self, action: Tensor) -> Tensor:
        """For a target."""
        limit = self.config.target_noise_clip
        noise = (self.target_noise * torch.randn_like(action)).clamp(-limit, limit)
        return (action + noise).clamp(-1, 1)
