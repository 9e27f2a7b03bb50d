"""The kinds of work that one iteration of the training loop can do.

Each iteration runs the first phase that is due. A phase has no state of its own: whether it is due
follows from the saved state of the clock, the agent and the add-ons. So each resumes exactly.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar, Protocol, cast

from rlx.core.addon import Addon, Bonus
from rlx.core.agent import Agent
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import Assessment, Buffer, Clock, Collector, ReplayBuffer
from rlx.trainer.observation_statistics import ObservationStatistics

# A run can stop and save only between iterations, so one must not be long.
_DEFERRED_UPDATES_PER_ITERATION = 20


@dataclass(frozen=True)
class PhaseContext:
    """The parts of a run that phases work on."""

    data_spec: DataSpec
    clock: Clock
    agent: Agent
    collector: Collector
    buffer: Buffer
    addons: Mapping[str, Addon]
    statistics: ObservationStatistics | None


Update = Callable[[Iterable[Any]], None]  # Updates the agent on each of these batches.


class Phase(Protocol):
    is_offline: ClassVar[bool]  # Whether each run counts as one of the clock's `offline_updates`.

    def is_due(self) -> bool: ...

    def run(self) -> None: ...


def phases_of(context: PhaseContext, update: Update) -> list[Phase]:
    """The phases that this run can have, in the order in which they are tried."""
    phases: list[Phase] = [Pretraining(context, update)] if context.data_spec.pretrain_steps else []
    phases += [AddonFitting(a, context.buffer) for a in context.addons.values() if a.samples_buffer]
    if assessment := context.agent.assessment:
        phases.append(DeferredUpdates(context, update, assessment))
    return [*phases, Collection(context, update)]


@dataclass(frozen=True)
class Pretraining:
    """One update on the demonstrations, before the first env step."""

    is_offline: ClassVar = True
    context: PhaseContext
    update: Update

    def is_due(self) -> bool:
        return self.context.clock.offline_updates < self.context.data_spec.pretrain_steps

    def run(self) -> None:
        self.update([cast(ReplayBuffer, self.context.buffer).sample()])


@dataclass(frozen=True)
class AddonFitting:
    """One gradient step of an add-on, while the agent waits. CLAD fits discriminators so."""

    is_offline: ClassVar = True
    addon: Addon
    buffer: Buffer

    def is_due(self) -> bool:
        return self.addon.needs_fitting()

    def run(self) -> None:
        self.addon.fit_step(self.buffer.sampler())


@dataclass(frozen=True)
class DeferredUpdates:
    """The updates that waited during an assessment. Once none is left, the next one begins."""

    is_offline: ClassVar = False
    context: PhaseContext
    update: Update
    assessment: Assessment

    def is_due(self) -> bool:
        return not self.assessment.is_running

    def run(self) -> None:
        agent, before = self.context.agent, self.context.agent.updates
        self.update(islice(self.context.buffer.batches_due(), _DEFERRED_UPDATES_PER_ITERATION))
        if agent.updates == before:
            self.assessment.begin(before)


class Collection:
    """The usual iteration: collect a chunk, store it, and update on the batches that are due."""

    is_offline: ClassVar = False

    def __init__(self, context: PhaseContext, update: Update) -> None:
        self._context, self._update = context, update
        self._bonuses = [addon for addon in context.addons.values() if isinstance(addon, Bonus)]

    def is_due(self) -> bool:
        return True

    def run(self) -> None:
        context, assessment = self._context, self._context.agent.assessment
        is_past_warmup = context.clock.step >= context.collector.random_until
        chunk = context.collector.collect(context.clock)
        if chunk is None:
            return
        for addon in context.addons.values():
            addon.observe(chunk)
        if self._bonuses:
            bonuses = [addon.bonus(chunk) for addon in self._bonuses]
            chunk = chunk | {"bonus": sum(bonuses[1:], bonuses[0])}
        context.buffer.add(chunk)
        if assessment is None:
            self._update(context.buffer.batches_due())
        elif is_past_warmup:
            assessment.observe(context.collector.steps_taken or chunk)
        # After the updates, so that an on-policy agent learns with the statistics it acted on.
        if context.statistics and context.data_spec.steps_envs:
            context.statistics.observe(chunk)
