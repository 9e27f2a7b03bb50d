"""`Agent`, the base class of every algorithm, and the `Model` that it builds networks from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from rlx.core.agent_config import AgentConfig, GradientConfig
from rlx.core.batch import Obs, Transitions
from rlx.core.meters import Metrics, Rates
from rlx.core.optim import Optimizer, make_optimizer
from rlx.core.protocols import Assessment, MetricsRow, RewardUnit
from rlx.core.reset import reset_networks
from rlx.core.schedule import Schedule
from rlx.core.spec import NEXT_CARRY, Array, EnvSpec
from rlx.core.state import Stateful
from rlx.utils.errors import UsageError
from rlx.utils.settings import AnyCase, Count, Settings

# `hybrid` is discrete choices, but only beside continuous dimensions.
ActionKind = Literal["bounded", "unbounded", "discrete", "hybrid"]


class CoreConfig(Settings):
    kind: Annotated[Literal["none", "gru", "lstm"], AnyCase]
    """The recurrent layer that follows the hidden layers."""
    width: Count
    """The number of outputs of the recurrent layer."""


@dataclass(frozen=True)
class Model:
    """Builds the layers that the `model` section describes."""

    encoder: Callable[[int], nn.Module]  # Makes new hidden layers for an input of this width.
    normalize_obs: bool
    core: CoreConfig | None = None  # Given only to an agent that `supports_recurrence`.
    trunk: Callable[[], nn.Module] | None = None  # Given only to an agent that `shares_trunk`.
    # The same model with other arguments for its hidden layers.
    variant: "Callable[..., Model] | None" = None
    # If `encoder` begins with a choice of keys, image trunks or an extractor: functions for the
    # layers after those, and for those alone.
    halves: tuple[Callable[[int], nn.Module], Callable[[int], nn.Module]] | None = None
    # The widths for `actor` and for `critic`, where they are not `model.hidden`.
    widths: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    roles_built: set[str] = field(default_factory=set)  # Shared with its variants.
    # If actor and critic see different keys of the observation: the model for either role.
    seeing: "Callable[[str], Model] | None" = None
    normalize_pixels: bool = False

    def for_actor(self) -> "Model":
        return self._for("actor")

    def for_critic(self) -> "Model":
        return self._for("critic")

    def _for(self, role: str) -> "Model":
        self.roles_built.add(role)
        model = self.seeing(role) if self.seeing else self
        if model.variant is None or role not in self.widths:
            return model
        return model.variant(hidden=self.widths[role])

    def without_vision(self) -> "Model":
        """For a network whose input has no images."""
        return Model(self.halves[0] if self.halves else self.encoder, normalize_obs=False)

    def vision_alone(self) -> "Model":
        return Model(self.halves[1] if self.halves else nn.Identity, normalize_obs=False)


class Agent(Stateful, ABC):
    """An algorithm: its networks and its update rule. It holds no env, buffer, logger or path.

    rlx builds it with `device` as torch's default device. Checkpoints hold all its attributes.
    """

    Config: ClassVar[type[AgentConfig]]
    actions: ClassVar[tuple[ActionKind, ...]]  # What its action space may be made of.
    # Whether its `@step` methods may be compiled. A subclass must set this again. The buffer then
    # reuses the tensors of a batch.
    compilable: ClassVar[bool] = False
    # Whether `update` weights rows by `batch.weight` and returns their errors, for prioritised
    # replay.
    reports_errors: ClassVar[bool] = False
    obeys_masks: ClassVar[bool] = False  # Whether its actions obey `policy.features.mask(obs)`.
    supports_recurrence: ClassVar[bool] = False  # Whether it works with a recurrent model.
    # Whether it trains an image trunk that its networks share.
    shares_trunk: ClassVar[bool] = False
    # Whether it acts without its critics, so that they may see other keys of the observation.
    supports_privileged_critic: ClassVar[bool] = False
    # Whether it is one policy for several agents, and leaves out rows that are not `is_active`.
    supports_teams: ClassVar[bool] = False
    # Whether it chooses, for each forward pass, the statistics that `model.batch_norm` uses.
    supports_batch_norm: ClassVar[bool] = False
    records_next_carry: ClassVar[bool] = False  # Whether a rollout is to have `next_carry`.
    has_intrinsic_value: ClassVar[bool] = (
        False  # Whether its critic has a separate value for `Rollout.bonus`.
    )
    transient: ClassVar[tuple[str, ...]] = ("rank", "_Agent__optimizers")
    added = ("replay_reward_unit",)
    # For `init_from`: each key that sets the initial value of some weights, with the suffix of
    # their names.
    starting_values: ClassVar[dict[str, str]] = {}
    output_keys: ClassVar[tuple[str, ...]] = ()  # Keys that change what the outputs mean.
    family: ClassVar[str | None] = None  # Classes of one family can load each other's weights.

    policy: nn.Module  # Maps a batch of observations to deterministic actions.
    assessment: Assessment | None = None
    replay_reward_unit: RewardUnit | None = None  # rlx sets it, for `buffer.normalize_reward`.

    def __init__(self, config: Any, spec: EnvSpec, model: Model) -> None:
        self.config = config
        self.spec = spec
        self.__model = model
        self.device = torch.get_default_device()
        self.metrics = Metrics(self.device)
        self.rates = Rates(self.device)
        self.updates = 0
        self.__optimizers: list[str] = []
        self.rank = torch.zeros(())  # In a Ray actor: its index, scaled from 0 to 1.

    @abstractmethod
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The actions to explore with, [env, action], and the carry for the next call."""

    def act_in_evaluation(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """`act` for an evaluation with `deterministic=false`. It never runs compiled."""
        return type(self).act(self, obs, carry)

    @abstractmethod
    def update(self, batch: Any) -> Tensor | None:
        """Learn from one `Batch` or `Rollout`, and count the gradient steps in `updates`."""

    def initial_carry(self, num_envs: int) -> Tensor | None:
        """The carry at the start of an episode, [env, ...]. `act` can keep state in it."""
        return None

    def optimizer(
        self,
        name: str,
        params: Iterable[Tensor],
        lr: Schedule | None = None,
        max_grad_norm: float | None = None,
        decay: bool = True,
    ) -> Optimizer:
        """The configured optimiser. `lr` and `max_grad_norm` default to the config's."""
        rate = self.rates.add(f"{name}_lr", lr or self.config.lr)
        clip = max_grad_norm or self.config.max_grad_norm
        self.__optimizers.append(name)
        settings = self.config.optimizer_for(name)
        return make_optimizer(params, settings if decay else settings.without_decay(), rate, clip)

    def descend(self, name: str, optimizer: Optimizer, loss: Tensor) -> None:
        """Take one gradient step on `loss`. Logs `loss/<name>` and `grad_norm/<name>`."""
        self.metrics.add(f"loss/{name}", loss)
        self.metrics.add(f"grad_norm/{name}", optimizer.minimize(loss))

    def reset_network(self, *networks: Any) -> None:
        """Give `networks` new initial weights, copy those to their targets, and reset their
        optimisers. The weights are drawn as `__init__` draws them.
        """
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # Initial weights must not depend on the machine's cores.
        try:
            with self.device, torch.enable_grad():
                new_agent = type(self)(self.config, self.spec, self.__model)
        finally:
            torch.set_num_threads(threads)
        reset_networks(self, networks, new_agent)

    # An agent defines those of the next three that it has. `rlx.load` offers them. For a recurrent
    # agent, each also takes the `carry` from before the observation.

    def q_values(self, obs: Obs, action: Tensor | None = None) -> Tensor:
        """Q(s, a): [critics, batch] or [batch]. Without `action`, a last axis has every action."""
        raise NotImplementedError

    def state_value(self, obs: Obs) -> Tensor:
        """V(s): [batch]."""
        raise NotImplementedError

    def log_prob(self, obs: Obs, action: Tensor) -> Tensor:
        """log pi(a|s): [batch]."""
        raise NotImplementedError

    def value_unit(self) -> float:
        """The return that a Q or V of 1 stands for, if the agent scales its rewards."""
        return 1.0

    def unused_widths(self) -> list[str]:
        """Those of `actor` and `critic` for which this agent has built no hidden layers."""
        return sorted({"actor", "critic"} - self.__model.roles_built)

    def check_optimizer_names(self) -> None:
        """Refuse settings for an optimiser that it has not made."""
        if unknown := set(getattr(self.config, "optimizers", ())) - set(self.__optimizers):
            raise UsageError(
                f"algo.optimizers.{min(unknown)}: this run's optimisers are called "
                f"{', '.join(self.__optimizers)}."
            )

    def unused_settings(self) -> list[str]:
        """The config's keys that have no effect on this agent."""
        is_unused = isinstance(self.config, GradientConfig) and not self.rates.uses(self.config.lr)
        return ["lr"] if is_unused else []

    def stored_carry_sizes(self) -> dict[str, int]:
        """The width of the carry, for each field of a chunk that stores it."""
        carry, names = (
            self.initial_carry(1),
            {"carry": self.supports_recurrence, NEXT_CARRY: self.records_next_carry},
        )
        return {} if carry is None else {name: carry.shape[1] for name in names if names[name]}

    def weights(self) -> dict[str, Array]:
        """A copy of all its weights, to send to the Ray actors."""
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
        """Its networks and trainable tensors, also those in lists and dicts, by their paths."""
        return dict(_learned(vars(self), ()))

    def networks(self) -> dict[str, nn.Module]:
        parts = self.learned().items()
        return {
            ".".join(map(str, path)): part for path, part in parts if isinstance(part, nn.Module)
        }


class PopulationAgent(Agent):
    """An evolution strategy: it learns from each member's mean return.

    `act` gets as its carry the weights of the member that each env is playing.
    """

    @abstractmethod
    def members(self) -> Tensor:
        """This generation, [members, weights]. It stays the same until `update`."""


class OfflineAgent(Agent):
    """An agent that learns from a fixed dataset, in batches of `Transitions`."""

    supports_batch_norm = True

    @abstractmethod
    def validate(self, batches: Iterable[Transitions]) -> MetricsRow:
        """Its metrics on the held-out transitions."""


class Student(OfflineAgent):
    """An agent that learns from a teacher's outputs, which are computed once, as labels."""

    # Without demonstrations: whether it uses the teacher's buffer, or has the teacher play
    # episodes.
    reads_buffer: ClassVar[bool] = False

    @abstractmethod
    def init_from_teacher(self, teacher: Agent) -> None:
        """Refuse a teacher that it cannot learn from, and copy the values that are not learned."""

    @abstractmethod
    def label(self, teacher: Agent, steps: Transitions) -> Tensor:
        """The teacher's outputs for `steps`: [batch, size]. All tensors are on the CPU."""


@runtime_checkable
class ComputesTDErrors(Protocol):
    def initial_td_errors(self, batch: Any) -> Tensor:
        """What `update` would return for `batch`, without learning: for first priorities."""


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
