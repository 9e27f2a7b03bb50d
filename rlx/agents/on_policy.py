"""The settings of PPO and its variants, and the layout of a rollout as minibatches."""

from typing import NamedTuple, Self

import torch
from pydantic import model_validator
from torch import Tensor

from rlx.core.agent import Model
from rlx.core.agent_config import RolloutConfig
from rlx.core.batch import Rollout
from rlx.core.meters import Metrics
from rlx.core.optim_config import SeparateOptimizersConfig
from rlx.core.schedule import Rate
from rlx.core.spec import EnvSpec
from rlx.nn.held_noise import GSDEConfig
from rlx.nn.hybrid import ActionHead, is_hybrid
from rlx.nn.product import StdConfig
from rlx.ops.means import mean_where, variance_where
from rlx.ops.returns import gae
from rlx.utils.errors import UsageError
from rlx.utils.settings import Count, Fraction, Positive


class PolicyGradientConfig(RolloutConfig, StdConfig, GSDEConfig, SeparateOptimizersConfig):
    gae_lambda: Fraction
    """The lambda of generalised advantage estimation."""
    entropy_coef: Rate
    """The weight of the entropy bonus in the actor's loss."""
    value_clip: Positive | None
    """Clips the change of a value within one rollout's updates. `null` does not."""
    value_huber_delta: Positive | None = None
    """If set, the critic's loss turns from squared to linear at this error."""
    normalize_advantage: bool
    """Whether advantages are standardised within each minibatch."""
    normalize_reward: bool
    """Whether rewards are divided by the running standard deviation of the discounted return."""
    orthogonal_init: bool
    """Whether weights start orthogonal, with a small gain in the policy's last layer."""
    action_head: ActionHead
    """For hybrid actions: how the continuous part depends on the discrete choice."""
    sequence_length: Count
    """With a recurrent model: the steps through which a gradient flows back."""
    intrinsic_gamma: Fraction
    """The discount of an exploration bonus."""
    share_layers: bool
    """Whether the critic is a head on the policy's hidden layers, with one optimiser for both."""
    value_coef: Positive
    """With `share_layers`: the weight of the critic's loss."""

    @model_validator(mode="after")
    def _check_shared_layers(self) -> Self:
        if self.share_layers:
            self.refuse_set("share_layers=true", *SeparateOptimizersConfig.model_fields)
        return self

    def unused_keys(self, spec: EnvSpec, is_recurrent: bool) -> list[str]:
        unused = [*StdConfig.model_fields] if self.gsde else self.unused_std_keys(spec.action)
        unused += self.unused_gsde_keys()
        unused += [] if is_hybrid(spec.action) else ["action_head"]
        unused += [] if is_recurrent else ["sequence_length"]
        unused += [] if spec.has_bonus else ["intrinsic_gamma"]
        return unused + ([] if self.share_layers else ["value_coef"])


class Samples(NamedTuple):
    """A rollout, with what the networks made of it before any update.

    Each field is [time * env, ...], or with a recurrent model [sequence length, sequences, ...].
    """

    obs: Tensor  # As `Features.preprocess` gives it.
    mask: Tensor | None
    first: Tensor | None
    carry: Tensor | None
    action: Tensor
    log_prob: Tensor
    pi_parameters: Tensor | None  # Of the whole distribution, for an exact KL.
    value: Tensor  # [..., 1]; with an exploration add-on, a second value is for its bonus.
    value_target: Tensor
    advantage: Tensor
    is_active: Tensor | None = None  # With several agents: whether this row's was in the env.

    def mean(self, values: Tensor) -> Tensor:
        """Over the active rows."""
        return mean_where(values, self.is_active)

    def mean_of_extra(self, extra: Tensor | None) -> Tensor | None:
        """For a variant's extra loss, which may be one for each row, or a single number."""
        active = self.is_active
        if active is None or not isinstance(extra, Tensor):
            return extra
        return self.mean(extra) if extra.shape[: active.ndim] == active.shape else extra

    def select(self, rows: Tensor) -> "Samples":
        index = rows if self.carry is None else (slice(None), rows)
        return Samples._make(None if field is None else field[index] for field in self)


class Minibatches:
    """Cuts a rollout into rows, or for a recurrent model into sequences, and shuffles those."""

    def __init__(self, config: PolicyGradientConfig, spec: EnvSpec, model: Model) -> None:
        self._is_recurrent = model.core is not None
        self._length = min(config.sequence_length, config.rollout_steps) if model.core else 1
        if config.rollout_steps % self._length:
            raise UsageError(
                f"A recurrent model needs algo.rollout_steps, {config.rollout_steps}, to be a "
                f"multiple of algo.sequence_length, {self._length}."
            )
        sequences = config.rollout_steps // self._length * spec.num_envs
        self._count = min(config.minibatches(spec.num_envs), sequences)
        if config.normalize_advantage:
            config.require_two_rows(sequences // self._count * self._length)

    def arrange(self, field: Tensor) -> Tensor:
        """From [time, env, ...] to the layout of `Samples`."""
        if not self._is_recurrent:
            return field.flatten(0, 1)
        return field.unflatten(0, (-1, self._length)).transpose(0, 1).flatten(1, 2)

    def shuffled_rows(self, samples: Samples) -> tuple[Tensor, ...]:
        """The rows of each minibatch of one epoch."""
        order = torch.randperm(samples.advantage.shape[-1], device=samples.advantage.device)
        return order.tensor_split(self._count)


def bonus_advantage(
    config: PolicyGradientConfig, rollout: Rollout, value: Tensor, next_value: Tensor
) -> Tensor:
    """GAE for an exploration bonus: [time, env].

    Its return continues across episodes. Otherwise the bonus would reward avoiding the goal.
    """
    assert rollout.bonus is not None
    next_value, never = torch.cat([value[1:], next_value[-1:]]), torch.zeros_like(rollout.first)
    gamma, gae_lambda = config.intrinsic_gamma, config.gae_lambda
    return gae(rollout.bonus, value, next_value, never, never, gamma, gae_lambda)


def log_values(metrics: Metrics, value: Tensor, advantage: Tensor, counts: Tensor | None) -> None:
    variances = [variance_where(own[..., 0], counts) for own in (advantage, value + advantage)]
    metrics.add("explained_variance", 1 - variances[0] / (variances[1] + 1e-8))
    for name, output in zip(("value", "intrinsic_value"), value.unbind(-1), strict=False):
        metrics.add(name, output if counts is None else mean_where(output, counts))
