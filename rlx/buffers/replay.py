"""Replay as one pipeline: select, follow a window, relabel, fold n steps."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor

from rlx.buffers import hindsight
from rlx.buffers.memory import placement
from rlx.buffers.selectors import Priorities, uniform
from rlx.buffers.sequences import Sequencer
from rlx.buffers.storage import Ring, row_bytes
from rlx.buffers.windows import fold, windows
from rlx.core.batch import Batch, Obs, Sequences, obs_from
from rlx.core.errors import UsageError
from rlx.core.protocols import BufferContext, ReplayDemand, SequenceDemand
from rlx.core.randomness import Stream, derive_seed
from rlx.core.schedule import Probability
from rlx.core.settings import AnyCase, Count, Fraction, Settings
from rlx.core.spec import LAST_STEP, Array, Columns, EnvSpec


class ReplayConfig(Settings):
    capacity: Count
    n_step: Count
    alpha: Fraction | None = None  # These two come with buffer=prioritized,
    beta: Probability | None = None
    strategy: Annotated[Literal["future", "final", "episode"], AnyCase] | None = None
    relabel: Fraction | None = None  # and these two with buffer=her.

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.alpha is None) != (self.beta is None):
            raise ValueError("alpha and beta go together; buffer=prioritized sets both")
        if (self.strategy is None) != (self.relabel is None):
            raise ValueError("strategy and relabel go together; buffer=her sets both")
        return self


class Replay:
    """Implements `Buffer`. A stage that the config does not ask for is left out."""

    Config = ReplayConfig
    serves = ReplayDemand

    def __init__(self, config: ReplayConfig, demand: ReplayDemand, context: BufferContext) -> None:
        spec, self._device, self._clock = context.spec, context.device, context.clock
        _check_fit(config, demand, spec)
        goals = context.goals() if config.strategy else None
        # A run never fills more than its budget. Sampling does not depend on the ring's length.
        most_rows = self._clock.budget // spec.num_envs + demand.chunk_steps
        length = min(config.capacity // spec.num_envs, most_rows)
        carry_size, size = 0, row_bytes(spec)
        if isinstance(demand, SequenceDemand):
            carry_size = context.carry_size
            size += spec.num_envs * (9 + 8 * carry_size // demand.stride)
        home = placement(length * size, self._device)
        extra = {"bonus": np.zeros(spec.num_envs, np.float32)} if spec.has_bonus else {}
        on_host = (*extra, *(hindsight.HOST_FIELDS if goals else ()))
        self.table = Ring(spec, length, home, on_host, carry_size, extra, context.has_breaks)
        self._count, self._sequencer, self._priorities = demand.batch_size, None, None
        if isinstance(demand, SequenceDemand):
            self._count = -(-demand.batch_size // demand.length)
            self._sequencer = Sequencer(self.table, spec, demand, config.n_step)
            # Only some steps begin a sequence, so uniform draws need the tree too.
            self._priorities = Priorities(self.table, config.alpha or 0, self._sequencer.begin_at)
        elif config.alpha is not None:
            self._priorities = Priorities(self.table, config.alpha)
        self._hindsight = None
        if goals and config.strategy and config.relabel is not None:
            self._hindsight = hindsight.Hindsight(
                self.table, goals, config.strategy, config.relabel
            )
        self.needs_errors = config.alpha is not None
        self.schedules = {"beta": config.beta} if config.beta else {}

        self._config, self._demand = config, demand
        self._rng = np.random.default_rng(derive_seed(context.seed, Stream.REPLAY))
        self._served = 0
        self._selected: Array = np.zeros(0, np.int64)
        self._equal_weights = torch.ones(self._count, device=self._device)
        self._at_start = [leaf.name for leaf in spec.obs] + ["action"]
        self._at_end = [f"next_{leaf.name}" for leaf in spec.obs]

    def add(self, chunk: Columns) -> None:
        self.table.append(self._sequencer.annotate(chunk) if self._sequencer else chunk)
        if self._hindsight:
            self._hindsight.check_newest(chunk["first"].size)
        if "error" in chunk and self._priorities:  # An actor has rated them.
            stop, errors = self.table.transitions().stop, chunk["error"].ravel()
            self._priorities.feedback(np.arange(stop - len(errors), stop), errors)

    def batches_due(self) -> Iterator[Batch | Sequences]:
        """What the update ratio owes for all that was added, less what has been served."""
        demand, added = self._demand, self.table.transitions().stop
        owed = (added - demand.warmup) // demand.update_every * demand.gradient_steps
        while self._served < owed:
            self._served += 1
            if self._priorities is None:
                yield self.batch(uniform(self.table, self._count, self._rng))
            else:
                clock, schedule = self._clock, self._config.beta
                beta = schedule.at(clock.step, clock.budget) if schedule else 0
                self._selected, weight = self._priorities.select(self._count, beta, self._rng)
                yield self.batch(self._selected, weight)

    def feedback(self, errors: Tensor | None) -> None:
        if self._priorities is None or not self.needs_errors:
            return
        if errors is None or errors.shape != self._selected.shape:
            raise UsageError("With buffer=prioritized, update must return one error for each row.")
        if not errors.is_meta:
            self._priorities.feedback(self._selected, errors.numpy(force=True))

    def batch(self, start: Array, weight: Array | None = None) -> Batch | Sequences:
        """The transitions numbered `start`, each row * envs + env, or the sequences from there."""
        ring = self.table
        weights = self._equal_weights if weight is None else torch.from_numpy(weight)
        if self._sequencer:
            return self._sequencer.batch(start, weights, self._device)
        window = windows(ring, start, self._config.n_step)
        goals = self._hindsight and self._hindsight.relabel(start, window, self._rng)
        reward, discount, last = fold(window, self._demand.gamma)
        fields = ring.gather(self._at_start, start % ring.cells) | ring.gather(self._at_end, last)
        fields |= {"reward": torch.from_numpy(reward), "discount": torch.from_numpy(discount)}
        fields["weight"] = weights
        if goals:
            goals.write_to(fields)
        if self._device.type != "cpu":
            fields = {name: tensor.to(self._device) for name, tensor in fields.items()}
        obs: Obs
        next_obs: Obs
        if self._at_end == ["next_obs"]:
            obs, next_obs = fields["obs"], fields["next_obs"]
        else:
            obs, next_obs = obs_from(fields), obs_from(fields, "next_obs")
        return Batch(
            obs, fields["action"], fields["reward"], next_obs, fields["discount"], fields["weight"]
        )

    def state_dict(self) -> dict[str, Any]:
        state = {"served": self._served, "rng": self._rng.bit_generator.state}
        return state | ({"priorities": self._priorities.state_dict()} if self._priorities else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._served = state["served"]
        self._rng.bit_generator.state = state["rng"]
        if self._priorities:
            self._priorities.load_state_dict(state["priorities"])


def _check_fit(config: ReplayConfig, demand: ReplayDemand, spec: EnvSpec) -> None:
    least, reason = spec.num_envs, "a step of every env"
    if isinstance(demand, SequenceDemand):
        least, reason = spec.num_envs * demand.length, "a sequence of every env"
    if config.capacity < least:
        raise UsageError(f"buffer.capacity must be at least {least}, to hold {reason}.")
    if config.strategy is None:
        return
    if isinstance(demand, SequenceDemand) or spec.leaf(LAST_STEP):
        obstacle = "sequences" if isinstance(demand, SequenceDemand) else "env.observe_last_step"
        raise UsageError(
            f"buffer=her cannot combine with {obstacle}: what the agent remembers depends on the "
            "goal that it had."
        )
    if any(leaf.key.endswith("_goal") for leaf in spec.images):
        raise UsageError(
            "buffer=her cannot relabel goals that are images. Set env.images.achieved_goal=none "
            "and env.images.desired_goal=none to keep them as the env gives them."
        )
