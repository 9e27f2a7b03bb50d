"""One turn of the loop, and the state that decides all later ones."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any, cast

import torch
from torch import nn

from rlx.core.addon import Addon, Bonus
from rlx.core.agent import Agent, OfflineAgent
from rlx.core.protocols import (
    Assessment,
    Buffer,
    Clock,
    Collector,
    Demand,
    HoldoutBuffer,
    MetricsRow,
    ReplayBuffer,
    pretrain_steps,
)
from rlx.core.spec import Columns
from rlx.nn.networks import ACTIVATIONS, Dropout, Target
from rlx.utils.device import RandomStreams
from rlx.utils.errors import RunError

# The clock's attributes, by their names in a checkpoint.
_CLOCK_STATE = {"step": "step", "paused_turns": "offline_updates", "origin": "origin"}
_UPDATES_PER_ITERATION = (
    20  # Of those that have waited. A run can stop and save only between turns.
)


@dataclass(frozen=True)
class PhaseContext:
    """What a run needs for its turns that collect nothing, and to begin anew."""

    demand: Demand
    fresh_agent: Callable[[], Agent]


class Learner:
    def __init__(
        self,
        clock: Clock,
        agent: Agent,
        collector: Collector,
        buffer: Buffer,
        observers: Sequence[Callable[[Columns], None]],
        addons: Mapping[str, Addon],
        course: PhaseContext,
    ) -> None:
        self.clock, self.agent, self.collector, self.buffer = clock, agent, collector, buffer
        self.streams = RandomStreams(agent.device)
        self._observers, self.addons, self._course = observers, addons, course
        self._bonuses = [addon for addon in addons.values() if isinstance(addon, Bonus)]
        self._sampling_addons = [addon for addon in addons.values() if addon.samples_buffer]
        self._pretrain_steps = pretrain_steps(course.demand)
        self.agent_and_addons: list[Agent | Addon] = [agent, *addons.values()]
        self._modal = _modal_layers(agent)

    @property
    def is_paused(self) -> bool:
        """Whether the next turn only learns."""
        if self.clock.offline_updates < self._pretrain_steps:
            return True
        return bool(self._sampling_addons) and any(
            addon.needs_fitting() for addon in self._sampling_addons
        )

    def run_iteration(self) -> None:
        clock, buffer = self.clock, self.buffer
        if self._sampling_addons and any(addon.wants_restart() for addon in self._sampling_addons):
            self._restart()
        for part in self.agent_and_addons:
            part.rates.update(clock)
        if self.is_paused:
            self._study()
            return
        assessment, is_warm = self.agent.assessment, clock.step >= self.collector.random_until
        if assessment and not assessment.is_running:
            self._catch_up(assessment)
            return
        for chunk in self.collector.collect(clock):
            for addon in self.addons.values():
                addon.observe(chunk)
            if self._bonuses:
                bonuses = [addon.bonus(chunk) for addon in self._bonuses]
                chunk = chunk | {"bonus": sum(bonuses[1:], bonuses[0])}
            buffer.add(chunk)
            if assessment is None:
                self._learn(buffer.batches_due())
            elif is_warm:
                assessment.observe(chunk)
            # After the updates, so that an on-policy agent learns with the statistics it acted on.
            for observe in self._observers:
                observe(chunk)

    def report(self) -> MetricsRow:
        """Everything measured since the last report."""
        row = self.collector.report()
        for part in self.agent_and_addons:
            row |= part.metrics.report() | part.rates.report()
        if isinstance(self.agent, OfflineAgent) and isinstance(self.buffer, HoldoutBuffer):
            with torch.no_grad():
                held_out = list(self.buffer.held_out())
                row |= self.agent.validate(held_out) if held_out else {}
        return row

    def check_losses(self) -> None:
        for part in reversed(
            self.agent_and_addons
        ):  # A bonus that diverges takes the agent with it.
            if name := part.metrics.first_not_finite():
                key = "algo.lr" if part is self.agent else "the add-on's lr"
                raise RunError(f"Training diverged: {name} is NaN or infinite. Lower {key}.")

    def check_weights(self) -> None:
        for owner, network in self.agent.networks().items():
            for name, tensor in network.state_dict().items():
                if isinstance(tensor, torch.Tensor) and not tensor.isfinite().all():
                    raise RunError(f"Training diverged: {owner}.{name} is NaN or infinite.")

    def state_dict(self) -> dict[str, Any]:
        state = {}
        for name, part in self._parts().items():
            with self._default_device_of(part):
                state[name] = part.state_dict()
        return state | {key: getattr(self.clock, name) for key, name in _CLOCK_STATE.items()}

    def load_state_dict(self, state: Mapping[str, Any], with_buffer: bool = True) -> None:
        vars(self.clock).update({name: state[key] for key, name in _CLOCK_STATE.items()})
        for name, part in self._parts().items():
            if with_buffer or part is not self.buffer:
                with self._default_device_of(part):
                    part.load_state_dict(state[name])

    def _default_device_of(self, part: object) -> AbstractContextManager[Any]:
        """The one that it was built with. An env keeps the user's own."""
        return self.agent.device if part in self.agent_and_addons else nullcontext()

    def _learn(self, batches: Iterable[Any]) -> None:
        agent, buffer, before = self.agent, self.buffer, self.agent.updates
        self._set_training(True)
        for batch in batches:
            buffer.update_priorities(agent.update(batch))
        self._set_training(False)
        if agent.updates > before:
            for addon in self._sampling_addons:
                addon.learn(buffer.sampler(), agent.updates - before)

    def _catch_up(self, assessment: Assessment) -> None:
        before = self.agent.updates
        self._learn(islice(self.buffer.batches_due(), _UPDATES_PER_ITERATION))
        if self.agent.updates == before:
            assessment.begin(before)

    def _study(self) -> None:
        if self.clock.offline_updates < self._pretrain_steps:
            self._learn([cast(ReplayBuffer, self.buffer).sample()])
        else:
            student = next(addon for addon in self._sampling_addons if addon.needs_fitting())
            student.fit_step(self.buffer.sampler())
        self.clock.offline_updates += 1

    def _restart(self) -> None:
        """In place, as compiled steps hold on to the tensors. The record of the run goes on."""
        successor = self._course.fresh_agent()
        with self._default_device_of(self.agent):
            state = self.agent.state_dict()
            kept = {name: copy.deepcopy(state[name]) for name in ("updates", "metrics", "rates")}
            self.agent.load_state_dict(successor.state_dict() | kept)
        cast(ReplayBuffer, self.buffer).clear()
        self.clock.origin = self.clock.step
        self.collector.random_until = self.clock.step + self._course.demand.warmup

    def _parts(self) -> dict[str, Any]:
        # The streams come last, since replaying an env may draw from them.
        own = {name: getattr(self, name) for name in ("agent", "collector", "buffer", "streams")}
        return {f"addon.{name}": addon for name, addon in self.addons.items()} | own

    def _set_training(self, training: bool) -> None:
        for layer in self._modal:
            layer.training = training


def _modal_layers(agent: Agent) -> list[nn.Module]:
    """Every layer but those known to act the same in training, and the targets, which never train.

    Switching only these keeps the switch out of the profile.
    """
    layers = [layer for network in agent.networks().values() for layer in network.modules()]
    targets = {inner for layer in layers if isinstance(layer, Target) for inner in layer.modules()}
    plain = targets | set(filter(_is_modeless, layers))
    return [layer for layer in layers if isinstance(layer, Dropout) or layer not in plain]


def _is_modeless(layer: nn.Module) -> bool:
    plain = nn.Linear, nn.Conv2d, nn.Sequential, nn.ModuleList, *ACTIVATIONS.values()
    is_known = type(layer) in plain or type(layer).__module__.startswith("rlx.")
    return is_known and not (layer._forward_pre_hooks or layer._forward_hooks)
