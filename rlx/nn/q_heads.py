"""What a Q network's outputs mean, and the loss that moves them toward a target."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss

from rlx.ops.distributional import mass_outside, project, quantile_huber

Backup = Callable[[Tensor], Tensor]  # From the next state's returns, [batch, n], to this one's.


def bellman(reward: Tensor, discount: Tensor) -> Backup:
    return lambda returns: reward.unsqueeze(-1) + discount.unsqueeze(-1) * returns


class ScalarHead(nn.Module):
    """One output, the Q value, with a Huber loss. The other heads override its methods."""

    takes_fractions: ClassVar[bool] = False

    def __init__(self, huber_delta: float, outputs: int = 1) -> None:
        super().__init__()
        self.outputs, self.huber_delta = outputs, huber_delta

    def fractions(self, state: Tensor, purpose: str) -> Tensor | None:
        """The network's second input. `purpose` is `learn`, `explore` or `exploit`."""
        return None

    def mean(self, outputs: Tensor) -> Tensor:
        """[..., outputs] to Q values, [...]."""
        return outputs.mean(-1)

    def target(self, next_outputs: Tensor, backup: Backup) -> Tensor:
        """The TD target: [batch], or for a distribution [batch, outputs]."""
        return backup(next_outputs).squeeze(-1)

    def loss(
        self, outputs: Tensor, fractions: Tensor | None, target: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each row's loss and error."""
        q = outputs.squeeze(-1)
        return huber_loss(q, target, reduction="none", delta=self.huber_delta), q - target


class CategoricalHead(ScalarHead):
    """Logits over a fixed support: C51 (Bellemare et al. 2017)."""

    support: Tensor
    overflow: Tensor

    def __init__(self, atoms: int, low: float, high: float) -> None:
        super().__init__(huber_delta=0, outputs=atoms)
        self.register_buffer("support", torch.linspace(low, high, atoms), persistent=False)
        # A running mean of the target mass that the support was too narrow for.
        self.register_buffer("overflow", torch.zeros(()))

    def mean(self, outputs: Tensor) -> Tensor:
        return (outputs.softmax(-1) * self.support).sum(-1)

    def target(self, next_outputs: Tensor, backup: Backup) -> Tensor:
        support, probs = self.support, next_outputs.softmax(-1)
        values = backup(support)
        self.overflow.lerp_(mass_outside(values, probs, support), 0.01)
        return project(values, probs, support)

    def loss(
        self, outputs: Tensor, fractions: Tensor | None, target: Tensor
    ) -> tuple[Tensor, Tensor]:
        # KL rather than cross-entropy: the gradient is the same, and a perfect fit has priority 0.
        loss = (target * (target.clamp(min=1e-12).log() - outputs.log_softmax(-1))).sum(-1)
        return loss, loss


class QuantileHead(ScalarHead):
    """Evenly spaced quantiles: QR-DQN (Dabney et al. 2018)."""

    def target(self, next_outputs: Tensor, backup: Backup) -> Tensor:
        return backup(next_outputs)

    def loss(
        self, outputs: Tensor, fractions: Tensor | None, target: Tensor
    ) -> tuple[Tensor, Tensor]:
        fractions = _midpoints(outputs, self.outputs) if fractions is None else fractions
        loss = quantile_huber(outputs, fractions, target, self.huber_delta)
        return loss, loss


class ImplicitHead(QuantileHead):
    """Quantiles at randomly sampled fractions: IQN (Dabney et al. 2018)."""

    takes_fractions = True

    def __init__(self, huber_delta: float, samples: int, act_samples: int) -> None:
        super().__init__(huber_delta)
        self._samples, self._act_samples = samples, act_samples

    def fractions(self, state: Tensor, purpose: str) -> Tensor:
        if purpose == "exploit":  # A deterministic policy cannot draw.
            return _midpoints(state, self._act_samples)
        count = self._samples if purpose == "learn" else self._act_samples
        return torch.rand(state.shape[0], count, device=state.device)


def _midpoints(rows: Tensor, count: int) -> Tensor:
    return ((torch.arange(count, device=rows.device) + 0.5) / count).expand(rows.shape[0], count)
