"""What data an algorithm learns from, and how often it updates."""

from dataclasses import dataclass
from typing import Literal

Source = Literal[
    "envs",  # Steps that the agent takes.
    "population",  # Whole episodes, played by each member of a population.
    "dataset",  # What `demos=` names, or a teacher's transitions. No env is stepped.
]
BatchKind = Literal[
    "transitions",  # A `Batch`, sampled from everything stored.
    "sequences",  # `Sequences`, sampled likewise.
    "rollout",  # The newest `Rollout`, once.
    "segments",  # The newest `Rollout`, and then stored ones of the same shape.
    "fitness",  # An array with the mean return of each member.
    "examples",  # `Transitions` for supervised learning, which needs no rewards.
]


@dataclass(frozen=True)
class SequenceSpec:
    length: int  # The steps of a sequence that have a loss.
    stride: int  # Steps from the start of one sequence to the start of the next.
    burn_in: int  # Earlier steps, which only warm up the recurrent state.


@dataclass(frozen=True, kw_only=True)
class DataSpec:
    """An agent's config gives this. `builders` chooses the collector and the buffer by it."""

    source: Source
    batch_kind: BatchKind
    batch_size: int

    chunk_steps: int = 1  # Steps of each env that one iteration collects.
    warmup: int = 0  # Env steps before the first update on the run's own data.
    gradient_steps: int = 1  # There are this many updates
    update_every: int = 1  # for this many env steps.
    defers_updates: bool = False  # Whether updates wait while the agent's `assessment` runs.

    gamma: float = 1.0  # The discount factor.
    needs_one_step: bool = False  # Whether `Batch.one_step` is to be filled.
    needs_next_state: bool = False  # The same, but only where it differs: with n-step returns.
    needs_next_action: bool = False  # Likewise `Batch.next_action`.
    sequences: SequenceSpec | None = None
    replay_starts: int = 0  # For segments: the env step from which stored ones are sampled.

    members: int = 0  # Of a population.
    episodes: int = 0  # For each member.

    needs_demos: bool = False  # With a teacher, its transitions can take their place.
    needs_teacher: bool = False
    pretrain_steps: int = 0  # Updates on the demonstrations, before the first env step.
    demo_batch_size: int = 0  # Demonstrations added to each batch. With 0, they are mixed in.
    holdout: float = 0.0  # The share of a dataset that is kept for validation.

    def fills_one_step(self, n_step: int) -> bool:
        return self.needs_one_step or (self.needs_next_state and n_step > 1)

    @property
    def update_ratio(self) -> float:
        return self.gradient_steps / self.update_every

    @property
    def steps_envs(self) -> bool:
        return self.source != "dataset"

    @property
    def has_population(self) -> bool:
        return self.source == "population"

    @property
    def uses_reward(self) -> bool:
        return self.batch_kind != "examples"

    @property
    def is_sampled(self) -> bool:
        """Whether every batch is a random sample of stored data."""
        return self.batch_kind in ("transitions", "sequences", "examples")

    @property
    def is_off_policy(self) -> bool:
        """Whether it steps envs, and learns only from replay."""
        return self.steps_envs and self.is_sampled

    @property
    def keeps_only_latest_chunk(self) -> bool:
        return self.batch_kind == "rollout"

    @property
    def can_replay_demos(self) -> bool:
        return self.batch_kind == "transitions"

    @property
    def can_recompute_rewards(self) -> bool:
        """Whether its buffer can ask an add-on for the rewards of each batch."""
        return self.batch_kind in ("transitions", "rollout")
