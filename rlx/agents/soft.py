"""What both forms of SAC share: the networks, the temperature, and the actor's side losses."""

import math
from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from rlx.agents.critics import ActorCritic, ActorCriticConfig
from rlx.compiler.steps import step, without_copy
from rlx.core.agent import Model
from rlx.core.batch import Batch, Obs
from rlx.core.spec import EnvSpec
from rlx.nn import Critics
from rlx.nn.actions import encoded
from rlx.nn.soft_policy import SoftPolicy, SoftPolicyConfig
from rlx.nn.squashed import Squashed
from rlx.nn.temperature import Temperature, TemperatureConfig
from rlx.utils.errors import UsageError
from rlx.utils.settings import AnyCase, Count, Fraction, NonNegative, Positive, Real, Tau


class SoftConfig(ActorCriticConfig, TemperatureConfig, SoftPolicyConfig):
    tau: Tau
    actor_every: Count
    target_every: Count
    reward_scale: Positive
    target_entropy: Real | None
    entropy_ratio: Fraction
    action_prior: Annotated[Literal["uniform", "normal"], AnyCase]
    output_penalty: NonNegative
    critic_dropout: Annotated[Fraction, Field(lt=1)]
    critic_layer_norm: bool

    @model_validator(mode="after")
    def _check_entropy(self) -> Self:
        if not self.learn_alpha:
            self.refuse_set("learn_alpha=false", "target_entropy")
        return self

    def outputs(self) -> int:
        """Of each critic."""
        return 1

    def critics_model(self, model: Model) -> Model:
        given = {"dropout": self.critic_dropout, "layer_norm": self.critic_layer_norm}
        changes = {key: value for key, value in given.items() if value}
        return model.variant(**changes) if changes and model.variant else model


class SoftAgent(ActorCritic):
    actions = ("bounded", "hybrid")
    obeys_masks = True
    starting_values: ClassVar = {"alpha": "temperature.log_alpha"}
    output_keys = ("action_head",)

    config: Any
    policy: SoftPolicy

    def __init__(self, config: SoftConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        most = spec.action.continuous * math.log(2) + math.log(math.prod(spec.action.choices))
        if (config.target_entropy or 0) > most:
            raise UsageError(
                f"algo.target_entropy cannot be reached: uniform actions have {most:.3g}."
            )
        self.policy = SoftPolicy(spec, model, config)
        sizes = self.policy.features.size, spec.action.encoded_size
        self.critic = Critics(config.critics_model(model), *sizes, config.critics, config.outputs())
        self.policy.set_critics(self.critic)
        self.make_optimizers(self.critic)
        self.temperature = Temperature(self, config)

    @abstractmethod
    def learn(self, batch: Batch, actor_is_due: bool, target_is_due: bool) -> Tensor: ...

    def unused_settings(self) -> list[str]:
        config, choices = self.config, self.spec.action.choices
        has_ratio = choices and config.learn_alpha and config.target_entropy is None
        return (
            super().unused_settings()
            + ["action_head"] * (not choices)
            + ["entropy_ratio"] * (not has_ratio)
        )

    def pi(self, state: Tensor, obs: Obs) -> Squashed:
        return self.policy.distribution(state, self.policy.features.mask(obs))

    def q(self, state: Tensor, action: Tensor) -> Tensor:
        """Of an action as replay holds it: [critics, batch]."""
        return self.critic(state, encoded(action, self.spec.action))

    def critic_values(self, state: Tensor, action: Tensor) -> Tensor:
        return self.q(state, action).T

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, None]:
        return self.pi(self.policy.features(obs), obs).sample(), None

    def update(self, batch: Batch) -> Tensor:
        self.updates += 1
        config, count = self.config, self.updates
        are_due = count % config.actor_every == 0, count % config.target_every == 0
        return without_copy(self.learn)(batch, *are_due)

    def with_prior(self, cost: Tensor, action: Tensor) -> Tensor:
        """`cost`, less the log density of the prior on actions but for a constant."""
        if self.config.action_prior == "uniform":
            return cost
        return cost + 0.5 * action[..., : self.spec.action.continuous].square().sum(-1)

    def step_actor(self, pi: Squashed, loss: Tensor, log_prob: Tensor, obs: Obs) -> None:
        """Descend `loss` and the penalty on the Gaussians' parameters; then move alpha."""
        loss = loss.mean()
        if self.config.output_penalty:
            sizes = pi.normal.mean.square().mean() + pi.normal.log_std.square().mean()
            loss = loss + 0.5 * self.config.output_penalty * sizes
        self.descend("actor", self.actor_optimizer, loss)
        self.temperature.update(self, -log_prob.detach(), self.target_entropy(obs))

    def target_entropy(self, obs: Obs) -> Tensor | float:
        if self.config.target_entropy is not None:
            return float(self.config.target_entropy)
        joint, usual = self.policy.joint, -self.spec.action.continuous
        if joint is None:
            return usual
        allowed = joint.allowed(self.policy.features.mask(obs))
        most = math.log(joint.count) if allowed is None else torch.log(allowed.sum(-1)).mean()
        return usual + self.config.entropy_ratio * most
