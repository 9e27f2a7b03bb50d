"""One turn of the loop, and the state that decides all later ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from rlx.core.addon import Addon
from rlx.core.agent import Agent
from rlx.core.device import RandomStreams
from rlx.core.errors import RunError
from rlx.core.protocols import Buffer, Clock, Collector, Row
from rlx.core.spec import Columns
from rlx.nn.networks import ACTIVATIONS, Target


class Learner:
    def __init__(
        self,
        clock: Clock,
        agent: Agent,
        collector: Collector,
        buffer: Buffer,
        observers: Sequence[Callable[[Columns], None]],
        addons: Mapping[str, Addon],
    ) -> None:
        self.clock, self.agent, self.collector, self.buffer = clock, agent, collector, buffer
        self.streams = RandomStreams(agent.device)
        self._observers, self.addons = observers, addons
        self.metered: list[Agent | Addon] = [agent, *addons.values()]
        self._modal = _modal_layers(agent)

    def turn(self) -> None:
        clock, agent, buffer = self.clock, self.agent, self.buffer
        for part in self.metered:
            part.rates.follow(clock)
        for chunk in self.collector.collect(clock):
            if self.addons:
                bonuses = [addon.bonus(chunk) for addon in self.addons.values()]
                chunk = chunk | {"bonus": sum(bonuses[1:], bonuses[0])}
            buffer.add(chunk)
            self._set_training(True)
            for batch in buffer.batches_due():
                buffer.feedback(agent.update(batch))
            self._set_training(False)
            # After the updates, so that an on-policy agent learns with the statistics it acted on.
            for observe in self._observers:
                observe(chunk)

    def report(self) -> Row:
        """Everything measured since the last report."""
        row = self.collector.report()
        for part in self.metered:
            row |= part.metrics.report() | part.rates.report()
        return row

    def check_losses(self) -> None:
        for part in reversed(self.metered):  # A bonus that diverges takes the agent with it.
            if name := part.metrics.first_not_finite():
                key = "algo.lr" if part is self.agent else "the add-on's lr"
                raise RunError(f"Training diverged: {name} is NaN or infinite. Lower {key}.")

    def check_weights(self) -> None:
        for owner, network in self.agent.networks().items():
            for name, tensor in network.state_dict().items():
                if isinstance(tensor, torch.Tensor) and not tensor.isfinite().all():
                    raise RunError(f"Training diverged: {owner}.{name} is NaN or infinite.")

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return parts | {"step": self.clock.step}

    def load_state_dict(self, state: Mapping[str, Any], with_buffer: bool = True) -> None:
        self.clock.step = state["step"]
        for name, part in self._parts().items():
            if with_buffer or part is not self.buffer:
                part.load_state_dict(state[name])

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
    return [layer for layer in layers if layer not in targets and not _is_modeless(layer)]


def _is_modeless(layer: nn.Module) -> bool:
    plain = nn.Linear, nn.Conv2d, nn.Sequential, nn.ModuleList, *ACTIVATIONS.values()
    is_known = type(layer) in plain or type(layer).__module__.startswith("rlx.")
    return is_known and not (layer._forward_pre_hooks or layer._forward_hooks)
