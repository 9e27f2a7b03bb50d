"""Settings and functions that the off-policy actor-critics share."""

from typing import Annotated, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from rlx.agents.demos import DemoConfig
from rlx.core.agent import Agent, Model
from rlx.core.optim import Optimizer
from rlx.core.optim_config import SeparateOptimizersConfig
from rlx.core.schedule import Rate
from rlx.nn import Policy
from rlx.utils.settings import AnyCase, Count, Fraction, NonNegative, Positive


class ActorCriticConfig(DemoConfig, SeparateOptimizersConfig):
    critics: Count
    """The number of independent Q networks."""

    def critic_model(self, model: Model) -> Model:
        """`model`, with any layers that only the critics have."""
        return model


def make_optimizers(
    agent: Agent, config: ActorCriticConfig, policy: Policy, critic: nn.Module
) -> tuple[Optimizer, Optimizer]:
    """The actor's optimiser and the critics'. The second also trains a shared image trunk."""
    critic_weights = [*critic.parameters(), *policy.features.trained_parameters()]
    actor_weights = policy.own_parameters()
    return (
        agent.optimizer("actor", actor_weights, config.actor_lr, config.actor_max_grad_norm),
        agent.optimizer("critic", critic_weights, config.critic_lr, config.critic_max_grad_norm),
    )


class ActionNoiseConfig(ActorCriticConfig):
    """For a deterministic actor. Noise is in units where each action dimension spans [-1, 1]."""

    noise: Annotated[Literal["gaussian", "ou"], AnyCase]
    """The exploration noise. `ou` is an Ornstein-Uhlenbeck process."""
    noise_std: Rate | None
    """The standard deviation of the exploration noise. `null` is 0.1, or 0.2 with `ou`."""
    ou_theta: Fraction | None
    """The share of the Ornstein-Uhlenbeck noise that decays at each step. `null` is 0.15."""
    noise_clip: Positive | None = None
    """If set, the exploration noise is clipped to plus or minus this."""
    target_noise: Rate
    """The standard deviation of the noise on the next action, in the TD target."""
    target_noise_clip: NonNegative
    """The noise in the TD target is clipped to plus or minus this."""

    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        if self.noise == "gaussian":
            self.refuse_set("noise=gaussian", "ou_theta")
        return self

    def exploration_std(self) -> Rate | float:
        return self.noise_std or (0.2 if self.noise == "ou" else 0.1)

    def unused_noise_keys(self) -> list[str]:
        return [] if self.target_noise.start or self.target_noise.end else ["target_noise_clip"]


def initial_noise(agent: Agent, config: ActionNoiseConfig, num_envs: int) -> Tensor | None:
    """The carry at the start of an episode. Only Ornstein-Uhlenbeck noise needs one."""
    if config.noise == "gaussian":
        return None
    return torch.zeros(num_envs, agent.spec.action.size, device=agent.device)


def add_exploration_noise(
    action: Tensor, std: Tensor, last_noise: Tensor | None, config: ActionNoiseConfig
) -> tuple[Tensor, Tensor | None]:
    """The noisy action, clipped to [-1, 1], and the carry for the next step."""
    noise = std * torch.randn_like(action)
    if last_noise is not None:
        theta = 0.15 if config.ou_theta is None else config.ou_theta
        noise = last_noise = (1 - theta) * last_noise + noise
    if config.noise_clip is not None:
        noise = noise.clamp(-config.noise_clip, config.noise_clip)
    return (action + noise).clamp(-1, 1), last_noise
