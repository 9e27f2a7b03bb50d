"""The interfaces through which the parts of a run use each other."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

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
    """A run's progress, in env steps over all envs. An offline run counts updates instead."""

    budget: int
    step: int = 0
    offline_updates: int = 0  # Updates of phases that leave `step` unchanged, such as pretraining.
    origin: int = 0  # The step at which the agent and its schedules began. A restart moves it.
    is_stopping: Callable[[], bool] = bool  # Whether a signal has come, which ends a long wait.
    # If set, the collector calls it when the first env is about to take an episode's first step.
    between_episodes: Callable[[], object] | None = None
    finished_by: str | None = None  # `eval.stop_at` or `callback`, if one has ended the run.

    @property
    def done(self) -> bool:
        return self.step >= self.budget or self.finished_by is not None

    def read(self, schedule: Schedule) -> float:
        return schedule.at(self.step - self.origin, self.budget - self.origin)

    def read_whole_run(self, schedule: Schedule) -> float:
        """For an env's schedule, which goes on when the agent restarts."""
        return schedule.at(self.step, self.budget)


class Savable(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class Assessment(Protocol):
    """Pauses updates while the policy is scored on training episodes (TD7's checkpoints)."""

    is_running: bool

    def observe(self, chunk: Columns) -> None:
        """Count the episodes in `chunk`, and clear `is_running` once the result is known."""

    def begin(self, updates: int) -> None:
        """Start the next assessment. Called once the deferred updates are done."""


class EvalPolicy(Protocol):
    """Chooses actions outside training."""

    def reset(self, seed: int | None = None, count: int = 1) -> None:
        """Begin `count` episodes. `seed` reseeds the streams that actions are sampled from."""

    def restart(self, rows: Array) -> None:
        """Of the episodes that `reset` began, those with a true flag begin again."""

    def act(self, obs: Columns, deterministic: bool) -> Array:
        """For one env."""

    def act_batch(self, obs: Columns, deterministic: bool) -> Array: ...


class EnvControl(Protocol):
    """The training envs, as a callback sees them."""

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Each env's result of its method `name`, or the value of its attribute."""

    def set_attr(self, name: str, value: Any) -> None: ...


class Collector(Savable, Protocol):
    """Produces the new data of each iteration."""

    random_until: int  # The env step up to which actions are random.
    # If the latest chunk may lack some steps: the rewards and flags of all that were taken for it.
    steps_taken: Columns | None

    def start(self) -> None:
        """Begin a run that has no state to load."""

    def collect(self, clock: Clock) -> Columns | None:
        """Advance the clock and return a chunk, [time, env, ...]. None if a signal came first."""

    def report(self) -> MetricsRow:
        """Statistics of the episodes that ended since the last report."""


class RowStorage(Protocol):
    """A buffer's data as checkpoints see it: numbered rows that never change once written."""

    row_bytes: int

    def span(self) -> range:
        """The numbers of the rows that are still stored."""

    def read(self, rows: range) -> Columns:
        """Arrays from which `load` restores these rows, without needing any others."""

    def load(self, packed: Columns) -> None: ...

    def mark_gap(self) -> None:
        """The next rows do not follow the newest ones: each env's episode is cut here."""

    def seek(self, row: int) -> None:
        """Drop all rows, and give the next one the number `row`."""


class Goals(Protocol):
    """A goal env's reward and termination for any pair of goals. Each array is [batch, ...]."""

    shape: tuple[int, ...]  # Of one goal.
    decides_termination: bool

    def reward(self, achieved: Array, desired: Array) -> Array: ...

    def terminated(self, achieved: Array, desired: Array) -> Array: ...


class TransitionSampler(Protocol):
    """Samples stored transitions uniformly, with torch's CPU generator."""

    def sample(self, count: int) -> "Transitions": ...

    def pairs(self, count: int, gap: int) -> "tuple[Obs, Obs, torch.Tensor]":
        """Observations, those `gap` steps later, and whether each pair is of one episode."""


class RewardUnit(Savable, Protocol):
    """The number by which replay divides rewards. The agent holds it, as its values are in it."""

    @property
    def value(self) -> "torch.Tensor": ...

    def observe(self, reward: "torch.Tensor", first: "torch.Tensor") -> None:
        """The run's next steps: [time, env]."""

    def observe_demos(self, reward: "torch.Tensor", first: "torch.Tensor", returns: Array) -> None:
        """All demonstrated steps, and the returns of their episodes."""


@dataclass(frozen=True)
class OfflineData:
    """Transitions from before the run: demonstrations, or a teacher's."""

    storage: Any  # A `ReplayStorage` that is never written to.
    labels: "torch.Tensor | None" = None  # For each transition, from the oldest.


@dataclass(frozen=True)
class BufferContext:
    """What a buffer may know of its run."""

    spec: EnvSpec
    device: "torch.device"
    seed: int
    clock: Clock
    goals: Callable[[], Goals]  # Refuses an env that is no goal env.
    carry_size: int = 0  # The width of the carry before each step, if that is stored.
    next_carry_size: int = 0  # The width of the carry after each step, if that is stored.
    keeps_bonus_apart: bool = False  # Whether a rollout has the bonus apart from the reward.
    has_breaks: bool = False  # Whether `first` may mark a step in the middle of an episode.
    offline_data: OfflineData | None = None
    reward_model: "Callable[[Transitions], torch.Tensor] | None" = None
    reward_unit: RewardUnit | None = None
    is_sampled_by_addons: bool = False  # Whether add-ons will call `sampler`.
    reuses_batches: bool = False  # Whether the next batch may overwrite this one's tensors.
    offers_tensors: bool = False  # Whether chunks can come as tensors that are on `device`.
    shift: int = 0  # The most pixels by which a sampled image is shifted.


class Buffer(Savable, Protocol):
    """Takes chunks, and makes the batches that the agent learns from."""

    needs_errors: bool  # Whether `update_priorities` must be given errors.
    takes_tensors: bool  # Whether its chunks are to be the tensors that its context offers.
    schedules: dict[str, Schedule]  # Its own, which are logged with the agent's.

    @property
    def storage(self) -> RowStorage | None:
        """The data that it keeps from one iteration to the next, which checkpoints must hold."""

    def add(self, chunk: Columns) -> None: ...

    def batches_due(self) -> Iterator[Any]:
        """One batch for each update that the data added so far calls for."""

    def update_priorities(self, errors: "torch.Tensor | None") -> None:
        """Take what `Agent.update` returned for the latest batch."""

    def sampler(self) -> TransitionSampler:
        """For add-ons. It is called only if the context has `is_sampled_by_addons`."""


class ReplayBuffer(Buffer, Protocol):
    def sample(self) -> Any:
        """An extra batch, which does not count toward the update ratio."""

    def clear(self) -> None:
        """Drop all that was added, and begin the warm-up again."""


class HoldoutBuffer(Buffer, Protocol):
    def held_out(self) -> Iterator[Any]:
        """Batches of the data that is kept for validation."""


class Logger(Protocol):
    def log(self, row: MetricsRow) -> None: ...

    def close(self, outcome: RunOutcome) -> None: ...
