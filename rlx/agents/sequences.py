"""What the agents that replay sequences share (Kapturowski et al. 2019)."""

from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from rlx.core.agent_config import OffPolicyConfig
from rlx.core.batch import Sequences
from rlx.core.data_spec import DataSpec, SequenceSpec
from rlx.nn.recurrent import RecurrentCore
from rlx.utils.settings import Count, Fraction, Real, Whole


class SequenceConfig(OffPolicyConfig):
    sequence_length: Count
    """The steps of a sequence that have a loss. `batch_size` counts such steps."""
    sequence_overlap: Annotated[Real, Field(ge=0, lt=1)]
    """The share of its steps that a sequence has in common with the next."""
    burn_in: Whole
    """Steps before a sequence, which only warm up the recurrent state."""
    priority_max_share: Fraction
    """With this as w, a sequence's priority is w * its largest error + (1 - w) * its mean error."""

    def data_spec(self, num_envs: int) -> DataSpec:
        stride = max(1, round(self.sequence_length * (1 - self.sequence_overlap)))
        sequences = SequenceSpec(self.sequence_length, stride, self.burn_in)
        return replace(super().data_spec(num_envs), batch_kind="sequences", sequences=sequences)

    def priorities(self, errors: Tensor, batch: Sequences) -> Tensor:
        """For each sequence, a mix of its largest and its mean error, from [length, batch]."""
        sizes = batch.inside * errors.detach().abs()
        mean = sizes.sum(0) / batch.inside.sum(0)
        return mean + self.priority_max_share * (sizes.amax(0) - mean)


def replayed(
    core: torch.nn.Module | None, features: Tensor, state: Tensor, batch: Sequences
) -> Tensor:
    """The recurrent core's outputs after the burn-in, which starts from the stored `state`."""
    assert isinstance(core, RecurrentCore)
    burn_in = len(batch.is_burn_in)
    return core.unroll(
        features[burn_in:], core.burn_in(features[:burn_in], state, batch.is_burn_in)
    )


def ahead(values: Tensor, batch: Sequences) -> Tensor:
    """`values` at the step that each one bootstraps from: [length * batch, ...]."""
    return values[batch.ahead, torch.arange(values.shape[1], device=values.device)].flatten(0, 1)
