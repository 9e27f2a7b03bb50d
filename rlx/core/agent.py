"""What every algorithm is to the rest of rlx."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, get_args

import torch
from torch import Tensor, nn

from rlx.core.batch import Obs
from rlx.core.meters import Metrics, Rates
from rlx.core.optim import Optimizer, OptimizerConfig
from rlx.core.protocols import Demand, ReplayDemand, RolloutDemand
from rlx.core.schedule import Rate, Schedule
from rlx.core.settings import AnyCase, Count, Fraction, Positive, Settings, Whole
from rlx.core.spec import EnvSpec
from rlx.core.state import Stateful

ActionKind = Literal["bounded", "unbounded", "discrete"]


class AgentConfig(Settings, ABC):
    lr: Rate
    gamma: Fraction
    batch_size: Count
    max_grad_norm: Positive | None
    optimizer: OptimizerConfig

    @abstractmethod
    def demand(self, num_envs: int) -> Demand: ...

    @classmethod
    def rates(cls) -> set[str]:
        """The keys that take a schedule. They are read at every turn, so a resume may set them."""
        optional = {name: field.annotation for name, field in cls.model_fields.items()}
        return {
            name for name, kind in optional.items() if kind is Schedule or Rate in get_args(kind)
        }


class OffPolicyConfig(AgentConfig):
    learning_starts: Whole
    update_every: Count
    gradient_steps: Count

    def demand(self, num_envs: int) -> ReplayDemand:
        return ReplayDemand(
            chunk_steps=max(1, self.update_every // num_envs),
            warmup=self.learning_starts,
            batch_size=self.batch_size,
            update_ratio=self.gradient_steps / self.update_every,
            gamma=self.gamma,
            update_every=self.update_every,
            gradient_steps=self.gradient_steps,
        )


class OnPolicyConfig(AgentConfig):
    rollout_steps: Count
    epochs: Count

    def minibatches(self, num_envs: int) -> int:
        """How many parts a rollout is cut into, none larger than `batch_size`."""
        return -(-self.rollout_steps * num_envs // self.batch_size)

    def demand(self, num_envs: int) -> RolloutDemand:
        ratio = self.epochs * self.minibatches(num_envs) / (self.rollout_steps * num_envs)
        return RolloutDemand(self.rollout_steps, 0, self.batch_size, ratio)


class CoreConfig(Settings):
    kind: Annotated[Literal["none", "gru", "lstm"], AnyCase]
    width: Count


@dataclass(frozen=True)
class Model:
    """The `model` section, ready to use."""

    encoder: Callable[[int], nn.Module]  # Makes fresh hidden layers for an input of this width.
    normalize_obs: bool
    core: CoreConfig | None = None  # Only an agent that `takes_core` is given one.


class Agent(Stateful, ABC):
    """An update rule and the networks it trains. It holds no env, buffer, logger or path.

    rlx builds it with `device` as torch's default device, and saves all its attributes.
    """

    Config: ClassVar[type[AgentConfig]]
    actions: ClassVar[tuple[ActionKind, ...]]  # What its action space may be made of.
    compilable: ClassVar[bool] = False  # A class opts in for itself, never for its subclasses.
    # Whether `update` weighs rows by `batch.weight` and returns their errors, as priorities need.
    reports_errors: ClassVar[bool] = False
    obeys_masks: ClassVar[bool] = False  # Whether it keeps to `policy.features.mask(obs)`.
    # Whether it works with a recurrent model. Its carry then begins with the policy's own state.
    takes_core: ClassVar[bool] = False
    # For `init_from`: the keys that give weights their first value, each with how those weights'
    # names end; and the keys that decide what the networks' outputs mean.
    starting_values: ClassVar[dict[str, str]] = {}
    output_keys: ClassVar[tuple[str, ...]] = ()

    policy: nn.Module  # Maps a batch of observations to the best actions known.

    def __init__(self, config: Any, spec: EnvSpec, model: Model) -> None:
        self.config = config
        self.spec = spec
        self.device = torch.get_default_device()
        self.metrics = Metrics(self.device)
        self.rates = Rates(self.device)
        self.updates = 0

    @abstractmethod
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The actions to explore with, [env, action], and the carry for the next call."""

    @abstractmethod
    def update(self, batch: Any) -> Tensor | None:
        """Learn from one `Batch` or `Rollout`, and count the gradient steps in `updates`."""

    def initial_carry(self, num_envs: int) -> Tensor | None:
        """What `act` remembers within an episode, [env, ...], as it is at the start of one."""
        return None

    def optimizer(
        self,
        name: str,
        params: Iterable[Tensor],
        lr: Schedule | None = None,
        max_grad_norm: float | None = None,
        decay: bool = True,
    ) -> Optimizer:
        """The configured optimiser. Its rate and clip default to `lr` and `max_grad_norm`."""
        rate = self.rates.add(f"{name}_lr", lr or self.config.lr)
        clip = max_grad_norm or self.config.max_grad_norm
        settings = self.config.optimizer
        if not decay:
            settings = settings.model_copy(update={"weight_decay": 0.0})
        return Optimizer(params, settings, rate, clip)

    def descend(self, name: str, optimizer: Optimizer, loss: Tensor) -> None:
        """Take one step down `loss`, and log it as `loss/<name>` with `grad_norm/<name>`."""
        self.metrics.add(f"loss/{name}", loss)
        self.metrics.add(f"grad_norm/{name}", optimizer.minimize(loss))

    def idle_settings(self) -> list[str]:
        """The config's keys that have no effect on this agent."""
        return [] if self.rates.follows(self.config.lr) else ["lr"]

    def learned(self) -> dict[tuple[Any, ...], nn.Module | Tensor]:
        """Networks and trainable tensors, also in lists and dicts, by the keys leading to them."""
        return dict(_learned(vars(self), ()))

    def networks(self) -> dict[str, nn.Module]:
        parts = self.learned().items()
        return {
            ".".join(map(str, path)): part for path, part in parts if isinstance(part, nn.Module)
        }


def _learned(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, nn.Module) or (
        isinstance(value, Tensor) and value.requires_grad and value.is_leaf
    ):
        yield path, value
    elif isinstance(value, Stateful):
        yield from _learned(value.parts(), path)
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _learned(item, (*path, key))
