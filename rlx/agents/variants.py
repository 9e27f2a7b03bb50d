"""Checks what the overridden methods of a variant of SAC, TD3, DQN or PPO return."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from rlx.core.agent import Agent
from rlx.nn.squashed import ActionSample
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


def expected(extra_loss: Callable[[Tensor], Tensor | None], sample: ActionSample) -> Tensor | None:
    """`extra_loss` of the sampled action. For a mixture, of each component's, by their weights."""
    if sample.weight is None:
        return extra_loss(sample.action)
    terms = []
    for weight, action in zip(sample.weight, sample.action, strict=True):
        if not isinstance(extra := extra_loss(action), Tensor):
            return extra
        if extra.shape[-1:] != weight.shape:  # Its rows come first, or it has none.
            extra = extra.movedim(0, -1) if extra.shape[:1] == weight.shape else extra.mean()
        terms.append(weight * extra)
    return torch.stack(terms).sum(0)


def as_target(target: Tensor, like: Tensor) -> Tensor:
    """`target` without a gradient. Another shape than `like` would broadcast to a wrong loss."""
    if target.shape != like.shape:
        shapes = f"{list(like.shape)}, and has {list(target.shape)}"
        raise UsageError(f"The result of td_target or advantage must have the shape {shapes}.")
    return target.detach()


def refuse_override(agent: Agent, base: type[Agent], name: str, instead: str) -> None:
    """For an algorithm that derives from `base`, and never calls that method of it."""
    if getattr(type(agent), name) is not getattr(base, name):
        raise UsageError(
            f"{type(agent).__name__}.{name} would never be called. Override {instead}."
        )
