"""What off-policy agents add to learn from demonstrations: settings, and loss terms."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from rlx.core.agent import OffPolicyConfig
from rlx.core.batch import Batch
from rlx.core.protocols import ReplayDemand
from rlx.core.schedule import Rate
from rlx.nn.distributions import masked, select
from rlx.utils.settings import NonNegative, Positive, Whole


class DemoConfig(OffPolicyConfig):
    """Only the recipes that use these keys list them."""

    pretrain_steps: Whole = 0
    demo_batch_size: Whole = 0
    n_step_coef: Positive | None = None  # Of the n-step loss, beside a 1-step one.

    def has_demo_loss(self) -> bool:
        return False

    def demand(self, num_envs: int) -> ReplayDemand:
        return replace(
            super().demand(num_envs),
            needs_demos=bool(self.pretrain_steps or self.demo_batch_size) or self.has_demo_loss(),
            pretrain_steps=self.pretrain_steps,
            demo_batch_size=self.demo_batch_size,
            has_two_horizons=self.n_step_coef is not None,
        )

    def horizons(self, batch: Batch) -> Iterator[tuple[float, Batch]]:
        """Each view of `batch` that has a TD loss, with its weight. The first gives priorities."""
        if batch.one_step is not None:
            yield 1.0, batch.one_step
        yield self.n_step_coef or 1.0, batch


class CloningConfig(DemoConfig):
    bc_coef: Rate | None = None
    q_filter: bool = True

    def has_demo_loss(self) -> bool:
        return self.bc_coef is not None


class MarginConfig(DemoConfig):
    margin: NonNegative = 0.8
    margin_coef: Rate | None = None

    def has_demo_loss(self) -> bool:
        return self.margin_coef is not None


def cloning_loss(
    action: Tensor, shown: Tensor, is_demo: Tensor, is_better: Tensor | bool
) -> Tensor:
    """The squared distance to each demonstrated action that `is_better` (Nair et al. 2018).

    It is scaled so that the mean over all rows is the mean over the demonstrations among them.
    """
    distance = (action - shown).square().sum(-1)
    return distance * (is_demo & is_better) * (len(is_demo) / is_demo.sum().clamp(min=1))


def margin_loss(q: Tensor, shown: Tensor, allowed: Tensor | None, margin: float) -> Tensor:
    """How far Q of the `shown` action is from leading every other by `margin` (Hester et al.
    2018). `q` is [batch, actions]."""
    is_other = torch.arange(q.shape[-1], device=q.device) != shown.unsqueeze(-1)
    return masked(q + margin * is_other, allowed, -math.inf).amax(-1) - select(q, shown)
