"""The target entropy and the optional regularisers of SAC, with or without a value network."""

import math
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from rlx.agents.off_policy import ActorCriticConfig
from rlx.core.agent import Model
from rlx.core.batch import Obs
from rlx.core.spec import ActionSpec, EnvSpec
from rlx.nn import Critics
from rlx.nn.soft_policy import SoftPolicy, SoftPolicyConfig
from rlx.nn.squashed import Squashed
from rlx.nn.temperature import TemperatureConfig
from rlx.utils.errors import UsageError
from rlx.utils.settings import AnyCase, Fraction, NonNegative, Positive, Real


class SACOptions(ActorCriticConfig, TemperatureConfig, SoftPolicyConfig):
    reward_scale: Positive
    """Multiplies the reward in the TD target."""
    target_entropy: Real | None
    """The entropy that a learned alpha aims at. `null` follows `entropy_per_dimension`."""
    entropy_per_dimension: Annotated[Real, Field(lt=math.log(2))] = -1.0
    """The default target entropy is this times the number of continuous dimensions."""
    entropy_ratio: Fraction
    """With hybrid actions, the default target entropy gains this times log(combinations)."""
    action_prior: Annotated[Literal["uniform", "normal"], AnyCase]
    """`normal` adds half the squared norm of the action to the actor's loss."""
    output_penalty: NonNegative
    """The weight of an L2 penalty on the policy's means and log standard deviations."""
    critic_dropout: Annotated[Fraction, Field(lt=1)]
    """If above 0: the dropout rate after each hidden layer of the critics and their targets."""
    critic_layer_norm: bool
    """Gives the critics LayerNorm, even if `model.layer_norm` is false."""

    @model_validator(mode="after")
    def _check_entropy(self) -> Self:
        if not self.learn_alpha:
            self.refuse_set("learn_alpha=false", "target_entropy")
        return self

    def has_reward_units(self) -> bool:
        has_weight = not self.learn_alpha or self.reward_scale != 1 or self.action_prior == "normal"
        return super().has_reward_units() or has_weight

    def critic_model(self, model: Model) -> Model:
        layers = {"dropout": self.critic_dropout, "layer_norm": self.critic_layer_norm}
        changes = {key: value for key, value in layers.items() if value}
        return model.variant(**changes) if changes and model.variant else model

    def critic_outputs(self) -> int:
        return 1

    def new_critics(self, model: Model, features: int, action_size: int) -> Critics:
        return Critics(model, features, action_size, self.critics, self.critic_outputs())

    def require_reachable_entropy(self, action: ActionSpec) -> None:
        highest = action.continuous * math.log(2) + math.log(math.prod(action.choices))
        if (self.target_entropy or 0) > highest:
            raise UsageError(
                f"algo.target_entropy cannot be reached: uniform actions have {highest:.3g}."
            )

    def unused_hybrid_keys(self, action: ActionSpec) -> list[str]:
        has_default = self.learn_alpha and self.target_entropy is None
        unused = [] if has_default else ["entropy_ratio", "entropy_per_dimension"]
        return unused if action.choices else [*unused, "action_head", "entropy_ratio"]


def make_critics(config: SACOptions, spec: EnvSpec, model: Model, policy: SoftPolicy) -> Critics:
    """The Q networks. The policy is given them, to choose among the means of a mixture."""
    if config.components > 1 and model.seeing:
        raise UsageError(
            "A mixture's best action is chosen by the critics, so with algo.components they must "
            "see the same keys as the actor."
        )
    sizes = policy.features.size, spec.action.encoded_size
    critics = config.new_critics(config.critic_model(model), *sizes)
    policy.set_critics(critics)
    return critics


def target_entropy(
    config: SACOptions, action: ActionSpec, policy: SoftPolicy, obs: Obs
) -> Tensor | float:
    """By default, minus the continuous dimensions, plus a share of the entropy of any choices."""
    if config.target_entropy is not None:
        return float(config.target_entropy)
    continuous = config.entropy_per_dimension * action.continuous
    if policy.joint is None:
        return continuous
    allowed = policy.joint.allowed(policy.features.mask(obs))
    highest = math.log(policy.joint.count) if allowed is None else torch.log(allowed.sum(-1)).mean()
    return continuous + config.entropy_ratio * highest


def add_action_prior(loss: Tensor, action: Tensor, config: SACOptions, spec: ActionSpec) -> Tensor:
    """`loss` minus the log density of the prior on actions, up to a constant."""
    if config.action_prior == "uniform":
        return loss
    return loss + 0.5 * action[..., : spec.continuous].square().sum(-1)


def add_output_penalty(loss: Tensor, pi: Squashed, config: SACOptions) -> Tensor:
    """`loss` plus an L2 penalty on the Gaussian's means and log standard deviations."""
    if not config.output_penalty:
        return loss
    squares = pi.normal.mean.square().mean() + pi.normal.log_std.square().mean()
    return loss + 0.5 * config.output_penalty * squares
