"""The replay buffer: when batches are due, and which transitions and demonstrations they hold."""

from collections.abc import Iterator, Mapping
from operator import is_
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlx.buffers import hindsight
from rlx.buffers.batch_builder import ONE_STEP, BatchBuilder, as_batch
from rlx.buffers.device_replay import DeviceBatchBuilder
from rlx.buffers.episodes import episode_returns, in_order
from rlx.buffers.memory import placement
from rlx.buffers.replay_config import ReplayConfig, check_fit
from rlx.buffers.selectors import Priorities, uniform
from rlx.buffers.sequences import SequenceSampler
from rlx.buffers.storage import ReplayStorage, row_bytes
from rlx.buffers.uniform_sampler import UniformSampler, shift_images
from rlx.core.batch import Batch, Sequences
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import BufferContext
from rlx.core.spec import Array, Columns
from rlx.utils.errors import UsageError
from rlx.utils.randomness import Stream, derive_seed
from rlx.utils.transfers import to_device


class Replay:
    """Implements `ReplayBuffer`. Priorities, HER and demonstrations are each optional.

    In an offline run it holds only demonstrations, and each iteration gets one batch.
    """

    Config = ReplayConfig
    serves = ("envs", "transitions"), ("envs", "sequences"), ("dataset", "transitions")

    def __init__(self, config: ReplayConfig, data_spec: DataSpec, context: BufferContext) -> None:
        spec, self._device, self._clock = context.spec, context.device, context.clock
        check_fit(config, data_spec, context)
        goals = context.goals() if config.strategy else None
        # A run never stores more than its budget. Sampling does not depend on the storage's length.
        most_rows = self._clock.budget // spec.num_envs + data_spec.chunk_steps
        length = min(config.capacity // spec.num_envs, most_rows) if data_spec.steps_envs else 1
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
        is_plain = is_plain and not data_spec.fills_one_step(config.n_step)
        self.takes_tensors = context.offers_tensors and is_plain
        self._storage = ReplayStorage(
            spec,
            length,
            home,
            on_host,
            carry_size,
            extra,
            context.has_breaks,
            not self.takes_tensors,
        )
        self.storage: Any = self._storage if data_spec.steps_envs else None  # For checkpoints.
        self._rng = np.random.default_rng(derive_seed(context.seed, Stream.REPLAY))

        def builder(storage: ReplayStorage) -> BatchBuilder:
            relabeller = None
            if goals and config.strategy and config.relabel is not None:
                relabeller = hindsight.Hindsight(
                    storage, goals, config.strategy, config.relabel, config.other_rewards, self._rng
                )
            return BatchBuilder(storage, relabeller, config.n_step, data_spec, context)

        self._own = (
            DeviceBatchBuilder(self._storage, config.n_step, data_spec.gamma, context)
            if self.takes_tensors
            else builder(self._storage)
        )
        self._demos = builder(context.offline_data.storage) if context.offline_data else None
        self._demo_count = len(self._demos.storage.transitions()) if self._demos else 0
        if self._demos and self._demos.hindsight:
            self._demos.hindsight.add_newest(self._demo_count, "the demonstrations hold")
            if config.demo_goals and self._own.hindsight:
                self._own.hindsight.use_goals_of(self._demos.hindsight, config.demo_goals)
        self._reward_unit = context.reward_unit
        if self._reward_unit and self._demos:
            demos = self._demos.storage
            reward, first = (self._on_device(in_order(demos, name)) for name in ("reward", "first"))
            self._reward_unit.observe_demos(reward, first, episode_returns(demos))
        # The demonstrations that are sampled together with the run's own transitions.
        self._pooled = 0 if data_spec.demo_batch_size else self._demo_count

        self._count, self._sequences, self._priorities = data_spec.batch_size, None, None
        if sequences:
            self._count = -(-data_spec.batch_size // sequences.length)
            self._sequences = SequenceSampler(
                self._storage,
                spec,
                sequences,
                config.n_step,
                data_spec.gamma,
                data_spec.needs_one_step,
            )
            # Only some steps begin a sequence, so uniform draws need the tree too.
            self._priorities = Priorities(
                self._storage, config.alpha or 0, self._sequences.begin_at
            )
        elif config.alpha is not None:
            bonus = config.demo_bonus or 0.0
            self._priorities = Priorities(self._storage, config.alpha, None, self._pooled, bonus)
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
        if not self._data_spec.steps_envs:
            return
        if self._reward_unit:
            reward = chunk["reward"] + chunk["bonus"] if "bonus" in chunk else chunk["reward"]
            self._reward_unit.observe(self._on_device(reward), self._on_device(chunk["first"]))
        if self._own.hindsight:  # It fills this field in.
            chunk = chunk | {hindsight.OTHER_REWARD: np.zeros_like(chunk["reward"])}
        self._storage.append(self._sequences.annotate(chunk) if self._sequences else chunk)
        if self._own.hindsight:
            self._own.hindsight.add_newest(chunk["first"].size)
        if "error" in chunk and self._priorities:  # A Ray actor has computed their first errors.
            stop, errors = self._storage.transitions().stop, chunk["error"].ravel()
            self._priorities.update_priorities(np.arange(stop - len(errors), stop), errors)

    def batches_due(self) -> Iterator[Batch | Sequences]:
        """The batches that the update ratio calls for, minus those already served."""
        data_spec = self._data_spec
        added = self._storage.transitions().stop if data_spec.steps_envs else self._clock.step
        total = (added - self._learns_from) // data_spec.update_every * data_spec.gradient_steps
        while self._served < total:
            self._served += 1
            yield self.sample()

    def sample(self) -> Batch | Sequences:
        weight = None
        if not (self._pooled or self._storage.span()):  # Pretraining, with only the demo batch.
            numbers = self._selected = np.zeros(0, np.int64)
        elif self._priorities is None:
            numbers = uniform(self._storage, self._count, self._rng, self._pooled)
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
            sequences = self._sequences.batch(start, weights, self._device)
            if self._reward_unit:
                for horizon in filter(None, (sequences, sequences.one_step)):
                    horizon.reward.div_(self._reward_unit.value)
            return sequences
        if self._demos is None:
            fields, is_demo = self._own.read(start), None
        else:
            own, demos = (
                start[start >= 0],
                self._demos.storage.transitions().stop + start[start < 0],
            )
            reads = (self._own, own), (self._demos, demos)
            shares = [builder.read(numbers) for builder, numbers in reads if len(numbers)]
            fields = shares[0]
            if len(shares) > 1:
                fields = {name: torch.cat([share[name] for share in shares]) for name in fields}
            is_demo = to_device(torch.tensor(start < 0, device="cpu"), self._device)
        if self._reward_unit:
            for name in fields.keys() & {"reward", ONE_STEP + "reward"}:
                fields[name].div_(self._reward_unit.value)
        if self._shift:
            shift_images(fields, self._shift)
        parts = weights, *fields.values()
        if self._latest is None or not all(map(is_, parts, self._latest[0])):
            self._latest = parts, as_batch(fields, to_device(weights, self._device), is_demo)
        return self._latest[1]

    def sampler(self) -> UniformSampler:
        return (
            self._demos.sampler if self._demos and not self._storage.span() else self._own.sampler
        )

    def clear(self) -> None:
        self._storage.seek(self._storage.span().stop)
        self._served = 0
        self._learns_from = self._storage.transitions().stop + self._data_spec.warmup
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

    def _on_device(self, values: Array | Tensor) -> Tensor:
        return to_device(torch.as_tensor(values), self._device)
