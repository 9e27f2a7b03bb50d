"""How the parts of a run meet."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from rlx.core.schedule import Schedule
from rlx.core.spec import Array, Columns, EnvSpec

if TYPE_CHECKING:
    import torch

    from rlx.core.batch import Obs, Transitions

MetricsRow = dict[str, float]  # One line of metrics.jsonl.
# A run is `stopped` by its callback, and `preempted` by a signal or its time limit.
RunOutcome = Literal["finished", "stopped", "preempted", "failed"]


@dataclass
class Clock:
    """Where a run stands, in env steps over all envs; or in updates, if it has no envs to step."""

    budget: int
    step: int = 0
    offline_updates: int = 0  # Those that only learned, as in pretraining, and left `step` alone.
    origin: int = 0  # The step at which the agent began, and its schedules with it.
    is_stopping: Callable[[], bool] = bool  # Whether a signal has come, which ends a long wait.

    @property
    def done(self) -> bool:
        return self.step >= self.budget

    def read(self, schedule: Schedule) -> float:
        return schedule.at(self.step - self.origin, self.budget - self.origin)


@dataclass(frozen=True)
class Demand:
    """What an algorithm asks of the loop. Each kind of demand has the buffers that serve it."""

    chunk_steps: int  # Steps of each env between two rounds of updates.
    warmup: int  # Env steps before the first update.
    batch_size: int
    update_ratio: float  # Gradient steps per env step.


@dataclass(frozen=True)
class ReplayDemand(Demand):
    gamma: float
    update_every: int
    gradient_steps: int
    _: KW_ONLY
    needs_demos: bool = False
    pretrain_steps: int = 0  # Updates on the demonstrations, before the first env step.
    demo_batch_size: int = 0  # Rows of them after each batch; with 0, they are drawn like others.
    has_two_horizons: bool = False  # Whether a batch is to have its `one_step`.
    is_assessed: bool = False  # Whether the agent has an `Assessment`.


@dataclass(frozen=True)
class SequenceDemand(ReplayDemand):
    length: int  # Learned steps in a sequence.
    stride: int  # Steps from the start of one to that of the next.
    burn_in: int


@dataclass(frozen=True)
class RolloutDemand(Demand):
    pass


@dataclass(frozen=True)
class SegmentDemand(Demand):
    replays: int  # After each fresh rollout,
    replay_starts: int  # from this env step on.


@dataclass(frozen=True)
class PopulationDemand(Demand):
    members: int
    episodes: int  # For each.


@dataclass(frozen=True)
class OfflineDemand(Demand):
    holdout: float  # The share of the data that is scored, and never learned from.


def needs_recording(demand: Demand) -> bool:
    """Whether the algorithm itself learns from one, whatever its add-ons do."""
    return (
        demand.needs_demos
        if isinstance(demand, ReplayDemand)
        else isinstance(demand, OfflineDemand)
    )


def pretrain_steps(demand: Demand) -> int:
    return demand.pretrain_steps if isinstance(demand, ReplayDemand) else 0


class Savable(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class Envs(Savable, Protocol):
    """Several envs that reset themselves."""

    spec: EnvSpec
    obs: Columns  # What each env shows now, [env, ...].
    first: Array  # Which envs stand at the start of an episode.

    def start(self) -> None: ...

    def step(self, actions: Array, into: Columns, time: int) -> None:
        """Step every env, and write the transitions to row `time` of `into`."""

    def play(self, seeds: Sequence[int], act: Callable[[Array], Array]) -> tuple[Array, Array]:
        """Instead of `start` and `step`: the return and length of an episode from each seed.

        `act` is told which of them each env is playing, or -1.
        """

    def persistent_state(self) -> dict[str, Any]: ...

    def load_persistent_state(self, state: Mapping[str, Any]) -> None: ...

    def report(self) -> MetricsRow:
        """Statistics of the episodes that ended since the last report."""


class Assessment(Protocol):
    """A spell in which the agent plays, and its updates wait."""

    is_running: bool

    def observe(self, chunk: Columns) -> None:
        """See what the agent has played, and end the spell when that is enough."""

    def begin(self, updates: int) -> None:
        """Called once the updates have caught up."""


class EvalPolicy(Protocol):
    """An agent that plays one env."""

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode; `seed` reseeds the streams that sampled actions come from."""

    def act(self, obs: Columns, deterministic: bool) -> Array: ...


class Collector(Savable, Protocol):
    random_until: int  # The env step at which the agent takes over.

    def start(self) -> None:
        """Begin a run that has no state to load."""

    def collect(self, clock: Clock) -> Iterator[Columns]:
        """Advance the clock, and yield the experience gained, each [time, env, ...]."""

    def report(self) -> MetricsRow: ...


class RowStorage(Protocol):
    """Rows, numbered from the start of the run, that never change once written."""

    row_bytes: int

    def span(self) -> range:
        """The rows still held."""

    def read(self, rows: range) -> Columns:
        """Arrays from which `load` restores these rows, with no need of any others."""

    def load(self, packed: Columns) -> None: ...

    def seek(self, row: int) -> None:
        """Forget everything, and number the next row `row`."""


class Goals(Protocol):
    """What a goal env would have answered to other goals. Each array is [batch, ...]."""

    shape: tuple[int, ...]  # Of one goal.
    decides_termination: bool

    def reward(self, achieved: Array, desired: Array) -> Array: ...

    def terminated(self, achieved: Array, desired: Array) -> Array: ...


class TransitionSampler(Protocol):
    """Stored steps, drawn uniformly from torch's CPU stream."""

    def sample(self, count: int) -> "Transitions": ...

    def pairs(self, count: int, gap: int) -> "tuple[Obs, Obs, torch.Tensor]":
        """Observations, those `gap` steps later, and whether each pair is of one episode."""


@dataclass(frozen=True)
class OfflineData:
    """Experience from before the run: demonstrations, or a teacher's."""

    storage: Any  # A ring that is never written to.
    labels: "torch.Tensor | None" = None  # For each transition, from the oldest.


@dataclass(frozen=True)
class BufferContext:
    """What a buffer may know of its run."""

    spec: EnvSpec
    device: "torch.device"
    seed: int
    clock: Clock
    goals: Callable[[], Goals]  # Refuses, unless the env is a goal env.
    carry_size: int = 0  # The width of the recurrent state that comes with each step, if any does.
    next_carry_size: int = 0
    keeps_bonus_apart: bool = False  # Whether the agent wants a rollout's bonus by itself.
    has_breaks: bool = False  # Whether `first` may mark a step in the middle of an episode.
    offline_data: OfflineData | None = None
    reward_model: "Callable[[Transitions], torch.Tensor] | None" = None
    is_sampled_by_addons: bool = False  # Whether add-ons will ask for `sampler`.
    reuses_batches: bool = False  # Whether a batch's tensors may be filled again for the next.
    shift: int = 0  # The most pixels by which a drawn image is moved.


class Buffer(Savable, Protocol):
    needs_errors: bool  # Whether `update_priorities` must be given some.
    schedules: dict[str, Schedule]  # Those that it follows, to be logged with the agent's.

    @property
    def storage(self) -> RowStorage | None:
        """Experience that outlives a round of updates, and so belongs in checkpoints."""

    def add(self, chunk: Columns) -> None: ...

    def batches_due(self) -> Iterator[Any]: ...

    def update_priorities(self, errors: "torch.Tensor | None") -> None:
        """Take what the agent returned for the latest batch."""

    def sampler(self) -> TransitionSampler:
        """What it holds now. Asked only of one that `is_sampled_by_addons`."""


class ReplayBuffer(Buffer, Protocol):
    def sample(self) -> Any:
        """A batch that the update ratio does not count."""

    def clear(self) -> None:
        """Drop all that was added, and warm up again."""


@runtime_checkable
class HoldoutBuffer(Buffer, Protocol):
    def held_out(self) -> "Iterator[Transitions]": ...


class Logger(Protocol):
    def log(self, row: MetricsRow) -> None: ...

    def close(self, outcome: RunOutcome) -> None: ...
