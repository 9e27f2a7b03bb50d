"""One iteration of the training loop, and all the state that later iterations depend on."""

import copy
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import torch

from rlx.core.addon import Addon
from rlx.core.agent import Agent, OfflineAgent
from rlx.core.protocols import HoldoutBuffer, MetricsRow, ReplayBuffer
from rlx.trainer.modes import TrainingMode
from rlx.trainer.phases import PhaseContext, phases_of
from rlx.trainer.zero_gradients import ZeroGradientWatch
from rlx.utils.device import RandomStreams
from rlx.utils.errors import RunError

# The clock's attributes, by their names in a checkpoint.
_CLOCK_STATE = {"step": "step", "paused_turns": "offline_updates", "origin": "origin"}


class Learner:
    """`make_new_agent` is for an add-on that restarts the agent, as CLAD does."""

    def __init__(self, context: PhaseContext, make_new_agent: Callable[[], Agent]) -> None:
        self.clock, self.agent, self.addons = context.clock, context.agent, context.addons
        self.collector, self.buffer = context.collector, context.buffer
        self.statistics = context.statistics
        self.agent_and_addons: list[Agent | Addon] = [self.agent, *self.addons.values()]
        self.streams = RandomStreams(self.agent.device)
        self._data_spec, self._make_new_agent = context.data_spec, make_new_agent
        self._sampling_addons = [addon for addon in self.addons.values() if addon.samples_buffer]
        self._training_mode = TrainingMode(self.agent)
        self._watches = [ZeroGradientWatch(part.metrics) for part in self.agent_and_addons]
        self._phases = phases_of(context, self._update)

    @property
    def is_in_offline_phase(self) -> bool:
        """Whether the next iteration is one of the clock's `offline_updates`."""
        return next(phase for phase in self._phases if phase.is_due()).is_offline

    def run_iteration(self) -> None:
        if self._sampling_addons and any(a.wants_restart() for a in self._sampling_addons):
            self._restart()
        for part in self.agent_and_addons:
            part.rates.update(self.clock)
        for phase in self._phases:
            if phase.is_due():
                phase.run()
                self.clock.offline_updates += phase.is_offline
                return

    def report(self) -> MetricsRow:
        """Everything measured since the last report."""
        row = self.collector.report()
        for watch in self._watches:
            watch.check(is_before_report=True)
        for part in self.agent_and_addons:
            row |= part.metrics.report() | part.rates.report()
        if self._data_spec.holdout:
            with torch.no_grad():
                held_out = list(cast(HoldoutBuffer, self.buffer).held_out())
                row |= cast(OfflineAgent, self.agent).validate(held_out) if held_out else {}
        return row

    def check_losses(self) -> None:
        # Add-ons first: a bonus that diverges makes the agent diverge too.
        for part in reversed(self.agent_and_addons):
            if name := part.metrics.first_not_finite():
                key = "algo.lr" if part is self.agent else "the add-on's lr"
                raise RunError(f"Training diverged: {name} is NaN or infinite. Lower {key}.")
        for watch in self._watches:
            watch.check()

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

    def _update(self, batches: Iterable[Any]) -> None:
        agent, buffer, before = self.agent, self.buffer, self.agent.updates
        for batch in batches:  # Often there is none, and then no layer needs to be switched.
            self._training_mode.set(True)
            errors = agent.update(batch)
            self._training_mode.set(False)
            buffer.update_priorities(errors)
        if agent.updates > before:
            for addon in self._sampling_addons:
                addon.learn(buffer.sampler(), agent.updates - before)

    def _restart(self) -> None:
        """Load a new agent's state in place, because compiled steps refer to the old tensors."""
        new_agent = self._make_new_agent()
        with self._default_device_of(self.agent):
            state = self.agent.state_dict()
            kept = {name: copy.deepcopy(state[name]) for name in ("updates", "metrics", "rates")}
            self.agent.load_state_dict(new_agent.state_dict() | kept)
        cast(ReplayBuffer, self.buffer).clear()
        self.clock.origin = self.clock.step
        self.collector.random_until = self.clock.step + self._data_spec.warmup

    def _default_device_of(self, part: object) -> AbstractContextManager[Any]:
        """The default device that `part` was built with. An env keeps the user's own."""
        return self.agent.device if part in self.agent_and_addons else nullcontext()

    def _parts(self) -> dict[str, Any]:
        # The random streams come last, since replaying an env's episode may draw from them.
        own = {name: getattr(self, name) for name in ("agent", "collector", "buffer", "streams")}
        return {f"addon.{name}": addon for name, addon in self.addons.items()} | own
