"""Deep Q-learning (Mnih et al. 2015). Its extensions are switches, and they all combine."""

from typing import Annotated, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from rlx.core.agent import Agent, Model, OffPolicyConfig
from rlx.core.batch import Batch, Obs
from rlx.core.errors import say
from rlx.core.schedule import Probability
from rlx.core.settings import AnyCase, Count, NonNegative, Positive, Real, Tau
from rlx.core.spec import EnvSpec
from rlx.core.steps import step
from rlx.nn import Target
from rlx.nn.distributions import select
from rlx.nn.policies import GreedyPolicy
from rlx.nn.q_heads import CategoricalHead, ImplicitHead, QuantileHead, ScalarHead
from rlx.nn.q_networks import QLayout

_HEAD_KEYS = {
    "scalar": {"huber_delta"},
    "categorical": {"atoms", "support"},
    "quantile": {"huber_delta", "quantiles"},
    "implicit": {"huber_delta", "samples", "act_samples", "stream_width"},
}
_TOLERATED_OVERFLOW = 0.2


class DQNConfig(OffPolicyConfig):
    epsilon: Probability
    double: bool
    huber_delta: Positive
    tau: Tau
    target_every: Count
    dueling: bool
    stream_width: Count
    noisy: bool
    noise_sigma: NonNegative
    head: Annotated[Literal["scalar", "categorical", "quantile", "implicit"], AnyCase]
    atoms: Annotated[Count, Field(ge=2)]
    support: tuple[Real, Real]
    quantiles: Count
    samples: Count
    act_samples: Count

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.support[0] >= self.support[1]:
            raise ValueError("support should be [low, high]")
        return self

    def make_head(self) -> ScalarHead:
        match self.head:
            case "categorical":
                return CategoricalHead(self.atoms, *self.support)
            case "quantile":
                return QuantileHead(self.huber_delta, self.quantiles)
            case "implicit":
                return ImplicitHead(self.huber_delta, self.samples, self.act_samples)
        return ScalarHead(self.huber_delta)


class DQN(Agent):
    Config = DQNConfig
    actions = ("discrete",)
    compilable = True
    reports_errors = True

    config: DQNConfig
    policy: GreedyPolicy

    def __init__(self, config: DQNConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        head, sigma = config.make_head(), config.noise_sigma if config.noisy else None
        layout = QLayout(
            head.outputs, head.takes_fractions, config.dueling, config.stream_width, sigma
        )
        self.policy = GreedyPolicy(spec, model, head, layout)
        self.target = Target(self.policy.network)
        self.critic_optimizer = self.optimizer("critic", self.policy.parameters())
        self.epsilon = self.rates.add("epsilon", config.epsilon)
        self.has_warned = False

    def idle_settings(self) -> list[str]:
        config = self.config
        used = _HEAD_KEYS[config.head] | {
            "stream_width" * config.dueling,
            "noise_sigma" * config.noisy,
        }
        return super().idle_settings() + sorted({"noise_sigma"}.union(*_HEAD_KEYS.values()) - used)

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, None]:
        q = self.policy.q_values(self.policy.features(obs), "explore")
        coin, pick = torch.rand(2, len(q), device=q.device)
        index = torch.where(coin < self.epsilon, (pick * q.shape[-1]).long(), q.argmax(-1))
        return self.policy.combinations[index], None

    def update(self, batch: Batch) -> Tensor:
        self.updates += 1
        errors = self.learn(batch)
        if self.updates % self.config.target_every == 0:
            self.target.follow(self.config.tau)
        if self.updates % 500 == 0:
            self.warn_of_overflow()
        return errors

    @step
    def learn(self, batch: Batch) -> Tensor:
        policy, head = self.policy, self.policy.head
        with torch.no_grad():
            next_state = policy.features(batch.next_obs)
            following = self.target(next_state, head.fractions(next_state, "learn"), True)
            double = self.config.double
            next_q = policy.q_values(next_state, "explore") if double else head.mean(following)
            following = _of_action(following, next_q.argmax(-1))
        state = policy.features(batch.obs)
        fractions = head.fractions(state, "learn")
        outputs = _of_action(policy.network(state, fractions, True), policy.index_of(batch.action))
        loss, errors = head.loss(outputs, fractions, following, batch)
        self.descend("critic", self.critic_optimizer, (batch.weight * loss).mean())
        self.metrics.add("q", head.mean(outputs))
        return errors.detach()

    def warn_of_overflow(self) -> None:
        head = self.policy.head
        if (
            isinstance(head, CategoricalHead)
            and not self.has_warned
            and head.overflow > _TOLERATED_OVERFLOW
        ):
            self.has_warned = True
            say(
                f"{head.overflow:.0%} of the target's mass lies beyond algo.support, "
                f"{list(self.config.support)}. Widen it to cover the discounted returns."
            )


def _of_action(outputs: Tensor, index: Tensor) -> Tensor:
    """[batch, actions, outputs] to [batch, outputs]."""
    return select(outputs.transpose(1, 2), index.unsqueeze(-1))
