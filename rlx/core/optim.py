"""Optimisers in plain tensor operations, because torch's own do not trace."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rlx.core.optim_config import OptimizerConfig
from rlx.core.state import Stateful, snapshot
from rlx.utils.errors import UsageError


def make_optimizer(
    params: Iterable[Tensor],
    config: OptimizerConfig,
    lr: Tensor,
    max_grad_norm: float | None = None,
) -> "Optimizer":
    kind = TorchOptimizer if config.torch_class() else Optimizer
    return kind(params, config, lr, max_grad_norm)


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
        self._make_state()

    def _make_state(self) -> None:
        # Adam's bias corrections, 1 - beta^t. A power would be recomputed inside compiled loops.
        betas = self._settings.get("betas", ())
        self.corrections = [torch.zeros((), device=self.lr.device) for _ in betas]
        if self._name == "radam":
            self.steps = torch.zeros((), dtype=torch.int64, device=self.lr.device)
        has_mean = "betas" in self._settings or self._settings["momentum"] > 0
        self.mean = [torch.zeros_like(param) for param in self.params if has_mean]
        self.square = [torch.zeros_like(param) for param in self.params if self._name != "sgd"]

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
            self._step(list(grads))
        return norm

    def _step(self, grads: list[Tensor]) -> None:
        if decay := self._settings["weight_decay"]:
            if self._name == "adamw":
                torch._foreach_mul_(self.params, 1 - self.lr * decay)
            else:
                grads = list(torch._foreach_add(grads, self.params, alpha=decay))
        rule = self._adam if "betas" in self._settings else self._descent
        torch._foreach_sub_(self.params, rule(grads))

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


class TorchOptimizer(Optimizer):
    """A class of `torch.optim` moves the parameters. That does not trace, so the run is eager."""

    def _make_state(self) -> None:
        kind = getattr(torch.optim, self._name.rpartition(".")[2])
        try:
            self.inner: torch.optim.Optimizer = kind(self.params, **self._settings)
        except (TypeError, ValueError) as error:
            raise UsageError(f"{self._name} refuses these settings or weights: {error}") from None

    def _step(self, grads: list[Tensor]) -> None:
        for param, grad in zip(self.params, grads, strict=True):
            param.grad = grad
        self.inner.param_groups[0]["lr"] = self.lr.item()
        self.inner.step()
        self.inner.zero_grad()

    def reset(self) -> None:
        self.inner.state.clear()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.inner.load_state_dict(snapshot(state["inner"]))  # It would keep the given tensors.
