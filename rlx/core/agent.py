"""What every algorithm is to the rest of rlx."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Protocol, runtime_checkable

import torch
from pydantic import Field
from torch import Tensor, nn

from rlx.core.batch import Obs, Transitions
from rlx.core.data_spec import DataSpec
from rlx.core.meters import Metrics, Rates
from rlx.core.optim import Optimizer, OptimizerConfig
from rlx.core.protocols import Assessment, MetricsRow
from rlx.core.schedule import Rate, Schedule
from rlx.core.spec import NEXT_CARRY, Array, EnvSpec
from rlx.core.state import Stateful
from rlx.utils.errors import UsageError
from rlx.utils.settings import AnyCase, Count, Fraction, Positive, Settings, Whole

# `hybrid` is discrete choices, but only beside continuous dimensions.
ActionKind = Literal["bounded", "unbounded", "discrete", "hybrid"]


class AgentConfig(Settings, ABC):
    @abstractmethod
    def data_spec(self, num_envs: int) -> DataSpec: ...


class GradientConfig(AgentConfig):
    lr: Rate
    max_grad_norm: Positive | None
    optimizer: OptimizerConfig


class OffPolicyConfig(GradientConfig):
    gamma: Fraction
    batch_size: Count
    learning_starts: Whole
    update_every: Count
    gradient_steps: Count

    def data_spec(self, num_envs: int) -> DataSpec:
        return DataSpec(
            source="envs",
            batch_kind="transitions",
            batch_size=self.batch_size,
            chunk_steps=max(1, self.update_every // num_envs),
            warmup=self.learning_starts,
            gradient_steps=self.gradient_steps,
            update_every=self.update_every,
            gamma=self.gamma,
        )


class OfflineConfig(GradientConfig):
    batch_size: Count
    holdout: Annotated[Fraction, Field(lt=1)]

    def data_spec(self, num_envs: int) -> DataSpec:
        return DataSpec(
            source="dataset",
            batch_kind="examples",
            batch_size=self.batch_size,
            needs_demos=True,
            holdout=self.holdout,
        )


class StudentConfig(OfflineConfig):
    def data_spec(self, num_envs: int) -> DataSpec:
        return replace(super().data_spec(num_envs), needs_teacher=True)


class RolloutConfig(GradientConfig):
    """For one gradient step on each whole rollout."""

    gamma: Fraction
    rollout_steps: Count

    def minibatches(self, num_envs: int) -> int:
        return 1

    def passes(self) -> int:
        return 1

    def data_spec(self, num_envs: int) -> DataSpec:
        size, parts = self.rollout_steps * num_envs, self.minibatches(num_envs)
        return DataSpec(
            source="envs",
            batch_kind="rollout",
            batch_size=size // parts,
            chunk_steps=self.rollout_steps,
            gradient_steps=self.passes() * parts,
            update_every=size,
        )

    @staticmethod
    def require_two_rows(smallest_batch: int) -> None:
        if smallest_batch < 2:
            raise UsageError(
                "A minibatch of one has no advantages to normalise. Raise algo.batch_size or "
                "algo.rollout_steps, or set algo.normalize_advantage=false."
            )


class OnPolicyConfig(RolloutConfig):
    batch_size: Count
    epochs: Count

    def minibatches(self, num_envs: int) -> int:
        """How many parts a rollout is cut into, none larger than `batch_size`."""
        return -(-self.rollout_steps * num_envs // self.batch_size)

    def passes(self) -> int:
        return self.epochs


class CoreConfig(Settings):
    kind: Annotated[Literal["none", "gru", "lstm"], AnyCase]
    width: Count


@dataclass(frozen=True)
class Model:
    """The `model` section, ready to use."""

    encoder: Callable[[int], nn.Module]  # Makes fresh hidden layers for an input of this width.
    normalize_obs: bool
    core: CoreConfig | None = None  # Only an agent that `supports_recurrence` is given one.
    trunk: Callable[[], nn.Module] | None = None  # Likewise, for one that `shares_trunk`.
    # The same model with other arguments for its hidden layers.
    variant: "Callable[..., Model] | None" = None
    # Where `encoder` begins with image trunks: its hidden layers alone, and those trunks alone.
    halves: tuple[Callable[[int], nn.Module], Callable[[int], nn.Module]] | None = None

    def without_vision(self) -> "Model":
        """For a network whose input is no observation."""
        return Model(self.halves[0] if self.halves else self.encoder, normalize_obs=False)

    def vision_alone(self) -> "Model":
        return Model(self.halves[1] if self.halves else nn.Identity, normalize_obs=False)


class Agent(Stateful, ABC):
    """An update rule and the networks it trains. It holds no env, buffer, logger or path.

    rlx builds it with `device` as torch's default device, and saves all its attributes.
    """

    Config: ClassVar[type[AgentConfig]]
    actions: ClassVar[tuple[ActionKind, ...]]  # What its action space may be made of.
    # A class opts in for itself, never for its subclasses. Its batches' tensors are then reused.
    compilable: ClassVar[bool] = False
    # Whether `update` weighs rows by `batch.weight` and returns their errors, as priorities need.
    reports_errors: ClassVar[bool] = False
    obeys_masks: ClassVar[bool] = False  # Whether it keeps to `policy.features.mask(obs)`.
    supports_recurrence: ClassVar[bool] = False  # Whether it works with a recurrent model.
    shares_trunk: ClassVar[bool] = False  # Whether it trains `policy.features.trunk` as it should.
    records_next_carry: ClassVar[bool] = False  # Whether a rollout has the carry after each step.
    has_intrinsic_value: ClassVar[bool] = (
        False  # Whether a rollout has the bonus apart from the reward.
    )
    transient: ClassVar[tuple[str, ...]] = ("rank",)
    # For `init_from`: the keys that give weights their first value, each with how those weights'
    # names end; and the keys that decide what the networks' outputs mean.
    starting_values: ClassVar[dict[str, str]] = {}
    output_keys: ClassVar[tuple[str, ...]] = ()
    family: ClassVar[str | None] = None  # Classes of one can start from each other's weights.

    policy: nn.Module  # Maps a batch of observations to the best actions known.
    assessment: Assessment | None = None

    def __init__(self, config: Any, spec: EnvSpec, model: Model) -> None:
        self.config = config
        self.spec = spec
        self.device = torch.get_default_device()
        self.metrics = Metrics(self.device)
        self.rates = Rates(self.device)
        self.updates = 0
        self.rank = torch.zeros(())  # In a remote actor: its place among them, from 0 to 1.

    @abstractmethod
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The actions to explore with, [env, action], and the carry for the next call."""

    def act_in_evaluation(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """`act` outside training: eagerly, and around the actions of `policy`."""
        return type(self).act(self, obs, carry)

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

    def unused_settings(self) -> list[str]:
        """The config's keys that have no effect on this agent."""
        is_idle = isinstance(self.config, GradientConfig) and not self.rates.uses(self.config.lr)
        return ["lr"] if is_idle else []

    def stored_carry_sizes(self) -> dict[str, int]:
        """The width of the carry, under each name by which it is stored with every step."""
        carry, names = (
            self.initial_carry(1),
            {"carry": self.supports_recurrence, NEXT_CARRY: self.records_next_carry},
        )
        return {} if carry is None else {name: carry.shape[1] for name in names if names[name]}

    def weights(self) -> dict[str, Array]:
        """A copy of all that it has learned, for a remote copy to act and rate rows with."""
        return {name: tensor.numpy(force=True).copy() for name, tensor in self.tensors()}

    def load_weights(self, weights: Mapping[str, Array]) -> None:
        for name, tensor in self.tensors():
            tensor.detach().copy_(torch.tensor(weights[name]))

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        """Every weight and buffer of what is `learned`, by its dotted name."""
        for path, part in self.learned().items():
            name = ".".join(map(str, path))
            named = (
                part.state_dict(prefix=f"{name}.") if isinstance(part, nn.Module) else {name: part}
            )
            yield from ((key, value) for key, value in named.items() if isinstance(value, Tensor))

    def learned(self) -> dict[tuple[Any, ...], nn.Module | Tensor]:
        """Networks and trainable tensors, also in lists and dicts, by the keys leading to them."""
        return dict(_learned(vars(self), ()))

    def networks(self) -> dict[str, nn.Module]:
        parts = self.learned().items()
        return {
            ".".join(map(str, path)): part for path, part in parts if isinstance(part, nn.Module)
        }


class PopulationAgent(Agent):
    """It learns from a population's mean returns. `act` takes each env's member as its carry."""

    @abstractmethod
    def members(self) -> Tensor:
        """This generation, [members, weights]. It stays the same until `update`."""


class OfflineAgent(Agent):
    """It learns from a recording, in batches of `Transitions`."""

    @abstractmethod
    def validate(self, batches: Iterable[Transitions]) -> MetricsRow:
        """Its scores on the held-out steps."""


class Student(OfflineAgent):
    """It learns from labels, which are made once. So no checkpoint needs the teacher to act."""

    # Where its steps come from without demonstrations: the teacher's buffer, or else its play.
    reads_buffer: ClassVar[bool] = False

    @abstractmethod
    def init_from_teacher(self, teacher: Agent) -> None:
        """Refuse a teacher that it cannot learn from, and copy what needs no learning."""

    @abstractmethod
    def label(self, teacher: Agent, steps: Transitions) -> Tensor:
        """[batch, size], on the CPU as the teacher and the steps are."""


@runtime_checkable
class ComputesTDErrors(Protocol):
    def initial_td_errors(self, batch: Any) -> Tensor:
        """What `update` would return for `batch`, with nothing learned: for first priorities."""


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
