"""The replay buffer: when batches are due, and which transitions and demonstrations they hold."""

from collections.abc import Iterator, Mapping
from operator import is_
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor

from rlx.buffers import hindsight
from rlx.buffers.batch_builder import BatchBuilder, as_batch
from rlx.buffers.device_replay import DeviceBatchBuilder
from rlx.buffers.memory import placement
from rlx.buffers.selectors import Priorities, uniform
from rlx.buffers.sequences import SequenceSampler
from rlx.buffers.storage import ReplayStorage, row_bytes
from rlx.buffers.uniform_sampler import UniformSampler, shift_images
from rlx.core.batch import Batch, Sequences
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import BufferContext
from rlx.core.schedule import Probability
from rlx.core.spec import LAST_STEP, Array, Columns
from rlx.utils.errors import UsageError
from rlx.utils.randomness import Stream, derive_seed
from rlx.utils.settings import AnyCase, Count, Fraction, NonNegative, Settings
from rlx.utils.transfers import to_device


class ReplayConfig(Settings):
    capacity: Count
    """Transitions over all envs. The oldest are overwritten."""
    n_step: Count
    """The number of rewards that are summed before the TD target bootstraps."""
    alpha: Fraction | None = None
    """With priorities: their exponent. 0 samples uniformly."""
    beta: Probability | None = None
    """With priorities: the exponent of the importance weights."""
    strategy: Annotated[Literal["future", "final", "episode"], AnyCase] | None = None
    """With HER: where in the episode a new goal comes from."""
    relabel: Fraction | None = None
    """With HER: the share of sampled transitions that get a new goal."""
    other_rewards: Annotated[Literal["auto", "keep", "drop"], AnyCase] | None = None
    """With HER: whether to keep what a step paid beyond `compute_reward`. `auto` does, and checks.
    """
    demo_bonus: NonNegative | None = None
    """With priorities: added to the priority of each demonstration."""
    refresh_every: Count | None = None
    """Updates after which the priority of new transitions is reset to the highest one stored."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.alpha is None) != (self.beta is None):
            raise ValueError("alpha and beta go together; buffer=prioritized sets both")
        if self.alpha is None:
            self.refuse_set("uniform replay", "refresh_every")
        if (self.strategy is None) != (self.relabel is None):
            raise ValueError("strategy and relabel go together; buffer=her sets both")
        if self.strategy is None:
            self.refuse_set("replay without HER", "other_rewards")
        return self


class Replay:
    """Implements `ReplayBuffer`. Priorities, HER and demonstrations are each optional."""

    Config = ReplayConfig
    serves = ("envs", "transitions"), ("envs", "sequences")

    def __init__(self, config: ReplayConfig, data_spec: DataSpec, context: BufferContext) -> None:
        spec, self._device, self._clock = context.spec, context.device, context.clock
        _check_fit(config, data_spec, context)
        goals = context.goals() if config.strategy else None
        # A run never stores more than its budget. Sampling does not depend on the storage's length.
        most_rows = self._clock.budget // spec.num_envs + data_spec.chunk_steps
        length = min(config.capacity // spec.num_envs, most_rows)
        sequences, carry_size, size = data_spec.sequences, 0, row_bytes(spec)
        if sequences:
            carry_size = context.carry_size
            size += spec.num_envs * (9 + 8 * carry_size // sequences.stride)
        home = placement(length * size, self._device)
        extra = {"bonus": np.zeros(spec.num_envs, np.float32)} if spec.has_bonus else {}
        if config.other_rewards in ("auto", "keep"):
            extra[hindsight.OTHER_REWARD] = np.zeros(spec.num_envs, np.float32)
        on_host = (*extra, *(hindsight.HOST_FIELDS if goals else ()))
        needs_host = sequences or goals or spec.images or context.offline_data
        is_plain = not needs_host and config.alpha is None and home == self._device
        self.takes_tensors = context.offers_tensors and is_plain
        self.storage = ReplayStorage(
            spec,
            length,
            home,
            on_host,
            carry_size,
            extra,
            context.has_breaks,
            not self.takes_tensors,
        )
        self._rng = np.random.default_rng(derive_seed(context.seed, Stream.REPLAY))

        def builder(storage: ReplayStorage) -> BatchBuilder:
            relabeller = None
            if goals and config.strategy and config.relabel is not None:
                relabeller = hindsight.Hindsight(
                    storage, goals, config.strategy, config.relabel, config.other_rewards, self._rng
                )
            return BatchBuilder(storage, relabeller, config.n_step, data_spec, context)

        self._own = (
            DeviceBatchBuilder(self.storage, config.n_step, data_spec.gamma, context)
            if self.takes_tensors
            else builder(self.storage)
        )
        self._demos = builder(context.offline_data.storage) if context.offline_data else None
        self._demo_count = len(self._demos.storage.transitions()) if self._demos else 0
        if self._demos and self._demos.hindsight:
            self._demos.hindsight.add_newest(self._demo_count, "the demonstrations hold")
        # The demonstrations that are sampled together with the run's own transitions.
        self._pooled = 0 if data_spec.demo_batch_size else self._demo_count

        self._count, self._sequences, self._priorities = data_spec.batch_size, None, None
        if sequences:
            self._count = -(-data_spec.batch_size // sequences.length)
            self._sequences = SequenceSampler(
                self.storage, spec, sequences, config.n_step, data_spec.gamma
            )
            # Only some steps begin a sequence, so uniform draws need the tree too.
            self._priorities = Priorities(self.storage, config.alpha or 0, self._sequences.begin_at)
        elif config.alpha is not None:
            bonus = config.demo_bonus or 0.0
            self._priorities = Priorities(self.storage, config.alpha, None, self._pooled, bonus)
        self.needs_errors = config.alpha is not None
        self.schedules = {"beta": config.beta} if config.beta else {}

        self._config, self._data_spec, self._shift = config, data_spec, context.shift
        self._served, self._learns_from = 0, data_spec.warmup
        # The rows of the latest batch that priorities chose.
        self._selected: Array = np.zeros(0, np.int64)
        self._size = self._count + data_spec.demo_batch_size
        self._equal_weights = torch.ones(self._size, device=self._device)
        # If the tensors are the same as last time, so is the `Batch`. A compiled step then skips
        # unpacking it.
        self._latest: tuple[tuple[Tensor, ...], Batch] | None = None

    def add(self, chunk: Columns) -> None:
        if self._own.hindsight:  # It fills this field in.
            chunk = chunk | {hindsight.OTHER_REWARD: np.zeros_like(chunk["reward"])}
        self.storage.append(self._sequences.annotate(chunk) if self._sequences else chunk)
        if self._own.hindsight:
            self._own.hindsight.add_newest(chunk["first"].size)
        if "error" in chunk and self._priorities:  # A Ray actor has computed their first errors.
            stop, errors = self.storage.transitions().stop, chunk["error"].ravel()
            self._priorities.update_priorities(np.arange(stop - len(errors), stop), errors)

    def batches_due(self) -> Iterator[Batch | Sequences]:
        """The batches that the update ratio calls for, minus those already served."""
        data_spec, added = self._data_spec, self.storage.transitions().stop
        total = (added - self._learns_from) // data_spec.update_every * data_spec.gradient_steps
        while self._served < total:
            self._served += 1
            yield self.sample()

    def sample(self) -> Batch | Sequences:
        weight = None
        if not (self._pooled or self.storage.span()):  # Pretraining, with only the demo batch.
            numbers = self._selected = np.zeros(0, np.int64)
        elif self._priorities is None:
            numbers = uniform(self.storage, self._count, self._rng, self._pooled)
            numbers = np.sort(numbers)[::-1] if self._pooled else numbers
        else:
            beta = self._clock.read(self._config.beta) if self._config.beta else 0
            numbers, weight = self._priorities.select(self._count, beta, self._rng)
            self._selected = numbers
        if missing := self._size - len(numbers):
            numbers = np.append(numbers, -1 - self._rng.integers(self._demo_count, size=missing))
            weight = None if weight is None else np.append(weight, np.ones(missing, np.float32))
        return self.batch(numbers, weight)

    def update_priorities(self, errors: Tensor | None) -> None:
        if self._priorities is None or not self.needs_errors:
            return
        if errors is None or errors.shape != (self._size,):
            raise UsageError("With buffer=prioritized, update must return one error for each row.")
        if not errors.is_meta:
            selected = self._selected
            self._priorities.update_priorities(selected, errors.numpy(force=True)[: len(selected)])
        if self._config.refresh_every and self._served % self._config.refresh_every == 0:
            self._priorities.refresh()

    def batch(self, start: Array, weight: Array | None = None) -> Batch | Sequences:
        """The batch of the transitions numbered `start`, or of the sequences that begin there.

        Negative numbers are demonstrations, and must come last.
        """
        weights = self._equal_weights if weight is None else torch.from_numpy(weight)
        if self._sequences:
            return self._sequences.batch(start, weights, self._device)
        if self._demos is None:
            fields, is_demo = self._own.read(start), None
        else:
            own, demos = start[start >= 0], self._demo_count + start[start < 0]
            reads = (self._own, own), (self._demos, demos)
            shares = [builder.read(numbers) for builder, numbers in reads if len(numbers)]
            fields = {name: torch.cat([share[name] for share in shares]) for name in shares[0]}
            is_demo = to_device(torch.tensor(start < 0, device="cpu"), self._device)
        if self._shift:
            shift_images(fields, self._shift)
        parts = weights, *fields.values()
        if self._latest is None or not all(map(is_, parts, self._latest[0])):
            self._latest = parts, as_batch(fields, to_device(weights, self._device), is_demo)
        return self._latest[1]

    def sampler(self) -> UniformSampler:
        return self._demos.sampler if self._demos and not self.storage.span() else self._own.sampler

    def clear(self) -> None:
        self.storage.seek(self.storage.span().stop)
        self._served = 0
        self._learns_from = self.storage.transitions().stop + self._data_spec.warmup
        if self._priorities:
            self._priorities.clear()

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"served": self._served, "learns_from": self._learns_from}
        priorities = {"priorities": self._priorities.state_dict()} if self._priorities else {}
        return state | priorities | {"rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._served, self._learns_from = state["served"], state["learns_from"]
        self._rng.bit_generator.state = state["rng"]
        if self._priorities:
            self._priorities.load_state_dict(state["priorities"], state.get("rows_moved", False))


def _check_fit(config: ReplayConfig, data_spec: DataSpec, context: BufferContext) -> None:
    spec = context.spec
    least, reason = spec.num_envs, "a step of every env"
    if data_spec.sequences:
        least, reason = spec.num_envs * data_spec.sequences.length, "a sequence of every env"
    if config.capacity < least:
        raise UsageError(f"buffer.capacity must be at least {least}, to hold {reason}.")
    if context.shift and data_spec.sequences:
        raise UsageError("Sequences are not shifted. Set model.vision.shift=0.")
    if config.strategy is None:
        return
    if context.reward_model:
        raise UsageError("buffer=her recomputes the task's reward, and an add-on replaces that.")
    if data_spec.sequences or spec.leaf(LAST_STEP):
        reason = "sequences" if data_spec.sequences else "env.observe_last_step"
        raise UsageError(
            f"buffer=her cannot combine with {reason}: what the agent remembers depends on the "
            "goal that it had."
        )
    if any(leaf.key.endswith("_goal") for leaf in spec.images):
        raise UsageError(
            "buffer=her cannot relabel goals that are images. Set env.images.achieved_goal=none "
            "and env.images.desired_goal=none to keep them as the env gives them."
        )
