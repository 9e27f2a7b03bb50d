"""Checks what the overridden methods of a variant of SAC, TD3, DQN or PPO return."""

import warnings

from torch import Tensor

from rlx.core.agent import Agent
from rlx.utils.errors import UsageError

OVERRIDABLE = ("extra_actor_loss", "extra_critic_loss", "td_target", "advantage", "after_update")


def plus_extra(agent: Agent, name: str, loss: Tensor, extra: Tensor | None) -> Tensor:
    """`loss` plus the mean of `extra`, which is logged as `loss/extra_<name>`."""
    if extra is None:
        return loss
    method = f"{type(agent).__name__}.extra_{name}_loss"
    if not isinstance(extra, Tensor):
        raise UsageError(f"{method} must return a tensor or None, not a {type(extra).__name__}.")
    if not extra.requires_grad:
        warnings.warn(f"{method} has no gradient, so it changes nothing.", stacklevel=2)
    agent.metrics.add(f"loss/extra_{name}", extra)
    return loss + extra.mean()


def as_target(target: Tensor, like: Tensor) -> Tensor:
    """`target` without a gradient. Another shape than `like` would broadcast to a wrong loss."""
    if target.shape != like.shape:
        shapes = f"{list(like.shape)}, and has {list(target.shape)}"
        raise UsageError(f"The result of td_target or advantage must have the shape {shapes}.")
    return target.detach()
