"""Optimisers in plain tensor operations, because torch's own do not trace."""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from rlx.core.schedule import Rate
from rlx.core.state import Stateful
from rlx.utils.errors import UsageError
from rlx.utils.settings import AnyCase, NonNegative, Positive, Real, Settings

Decay = Annotated[Real, Field(ge=0, lt=1)]

# The settings that each optimiser has, with torch.optim's defaults.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "adam": {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0},
    "adamw": {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.01},
    "radam": {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0},
    "rmsprop": {"alpha": 0.99, "eps": 1e-8, "momentum": 0.0, "weight_decay": 0.0},
    "sgd": {"momentum": 0.0, "weight_decay": 0.0},
}


class OptimizerConfig(Settings):
    name: Annotated[Literal["adam", "adamw", "radam", "rmsprop", "sgd"], AnyCase] = "adam"
    """The optimiser. Its other settings default to those of `torch.optim`."""
    betas: tuple[Decay, Decay] | None = None
    """Adam's decay rates, for the gradient's mean and for its square."""
    eps: Positive | None = None
    """Added to the denominator of Adam and RMSprop."""
    alpha: Decay | None = None
    """RMSprop's decay rate."""
    momentum: Decay | None = None
    """The momentum of SGD and RMSprop."""
    weight_decay: NonNegative | None = None
    """An L2 penalty. AdamW applies it to the weights directly."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _only_its_own(self) -> Self:
        if foreign := self.settings().keys() - _DEFAULTS[self.name].keys():
            own = ", ".join(_DEFAULTS[self.name])
            raise ValueError(f"{self.name} has no setting {min(foreign)}; it has {own}")
        return self

    def settings(self) -> dict[str, Any]:
        return _DEFAULTS[self.name] | self.model_dump(exclude={"name"}, exclude_none=True)


class SeparateOptimizersConfig(Settings):
    """For an agent whose actor and critic each have an optimiser."""

    actor_lr: Rate | None
    """The actor's learning rate. `null` is `lr`."""
    critic_lr: Rate | None
    """The critic's learning rate. `null` is `lr`."""
    actor_max_grad_norm: Positive | None
    """Clips the actor's gradient norm. `null` is `max_grad_norm`."""
    critic_max_grad_norm: Positive | None
    """Clips the gradient norm of all critics together. `null` is `max_grad_norm`."""


class Optimizer(Stateful):
    """Takes gradients, clips them and moves the parameters, as `torch.optim` would."""

    transient = ("params", "lr", "max_grad_norm", "_name", "_settings")

    def __init__(
        self,
        params: Iterable[Tensor],
        config: OptimizerConfig,
        lr: Tensor,
        max_grad_norm: float | None = None,
    ) -> None:
        self.params = [param for param in params if param.requires_grad]
        self.lr = lr
        self.max_grad_norm = max_grad_norm
        self._name, self._settings = config.name, config.settings()
        # Adam's bias corrections, 1 - beta^t. A power would be recomputed inside compiled loops.
        betas = self._settings.get("betas", ())
        self.corrections = [torch.zeros((), device=lr.device) for _ in betas]
        if config.name == "radam":
            self.steps = torch.zeros((), dtype=torch.int64, device=lr.device)
        has_mean = "betas" in self._settings or self._settings["momentum"] > 0
        self.mean = [torch.zeros_like(param) for param in self.params if has_mean]
        self.square = [torch.zeros_like(param) for param in self.params if config.name != "sgd"]

    def minimize(self, loss: Tensor) -> Tensor:
        """Take one gradient step on `loss`. Returns the gradient's norm before clipping."""
        if not loss.requires_grad:
            raise UsageError(
                "A loss has no gradient. Look for a detach(), a torch.no_grad() or an argmax "
                "between the weights and the loss."
            )
        grads: Sequence[Tensor] = torch.autograd.grad(loss, self.params, materialize_grads=True)
        with torch.no_grad():
            norm = torch.stack([torch.linalg.vector_norm(grad) for grad in grads]).norm()
            if self.max_grad_norm is not None:
                shrink = (self.max_grad_norm / (norm + 1e-6)).clamp(max=1)
                grads = torch._foreach_mul(list(grads), shrink)
            if decay := self._settings["weight_decay"]:
                if self._name == "adamw":
                    torch._foreach_mul_(self.params, 1 - self.lr * decay)
                else:
                    grads = torch._foreach_add(list(grads), self.params, alpha=decay)
            rule = self._adam if "betas" in self._settings else self._descent
            torch._foreach_sub_(self.params, rule(list(grads)))
        return norm

    def reset(self) -> None:
        """Forget all gradients so far."""
        for tensor in (*self.corrections, *self.mean, *self.square):
            tensor.zero_()
        if self._name == "radam":
            self.steps.zero_()

    def _adam(self, grads: list[Tensor]) -> list[Tensor]:
        beta1, beta2 = self._settings["betas"]
        for correction, beta in zip(self.corrections, (beta1, beta2), strict=True):
            correction.mul_(beta).add_(1 - beta)
        torch._foreach_lerp_(self.mean, grads, 1 - beta1)
        root = self._root_mean_square(grads, beta2)
        if self._name == "radam":
            return self._rectified(root, beta2)
        torch._foreach_mul_(root, self.corrections[1].rsqrt())
        torch._foreach_add_(root, self._settings["eps"])
        change = list(torch._foreach_div(self.mean, root))
        torch._foreach_mul_(change, self.lr / self.corrections[0])
        return change

    def _rectified(self, root: list[Tensor], beta2: float) -> list[Tensor]:
        """RAdam (Liu et al. 2020): momentum alone, until the squares rest on enough gradients."""
        self.steps += 1
        # Two large numbers nearly cancel here at first. MPS has no float64.
        steps = self.steps.to(torch.float32 if self.lr.device.type == "mps" else torch.float64)
        correction = -(steps * math.log(max(beta2, 1e-30))).expm1()
        most = 2 / (1 - beta2) - 1
        count = most - 2 * steps * (1 - correction) / correction  # Their effective number.
        share = (count - 4) * (count - 2) * most / ((most - 4) * (most - 2) * count)
        gain, is_adaptive = (share * correction).sqrt().float(), count > 5
        rate, eps = self.lr / self.corrections[0], self._settings["eps"]
        pairs = zip(self.mean, root, strict=True)
        return [
            rate * mean * torch.where(is_adaptive, gain / (own + eps), 1) for mean, own in pairs
        ]

    def _descent(self, grads: list[Tensor]) -> list[Tensor]:
        """SGD, and RMSprop, which first divides by the gradient's running size."""
        if self.square:
            root = self._root_mean_square(grads, self._settings["alpha"])
            torch._foreach_add_(root, self._settings["eps"])
            grads = list(torch._foreach_div(grads, root))
        if self.mean:
            torch._foreach_mul_(self.mean, self._settings["momentum"])
            torch._foreach_add_(self.mean, grads)
        return list(torch._foreach_mul(self.mean or grads, self.lr))

    def _root_mean_square(self, grads: list[Tensor], decay: float) -> list[Tensor]:
        torch._foreach_mul_(self.square, decay)
        torch._foreach_addcmul_(self.square, grads, grads, 1 - decay)
        return list(torch._foreach_sqrt(self.square))
