"""One turn of the loop, and the state that decides all later ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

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
    ) -> None:
        self.clock, self.agent, self.collector, self.buffer = clock, agent, collector, buffer
        self.streams = RandomStreams(agent.device)
        self._observers = observers
        self._modal = _modal_layers(agent)

    def turn(self) -> None:
        clock, agent, buffer = self.clock, self.agent, self.buffer
        agent.rates.follow(clock)
        for chunk in self.collector.collect(clock):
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
        return self.collector.report() | self.agent.metrics.report() | self.agent.rates.report()

    def check_losses(self) -> None:
        if name := self.agent.metrics.first_not_finite():
            raise RunError(f"Training diverged: {name} is NaN or infinite. Lower algo.lr.")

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
        names = "agent", "collector", "buffer", "streams"
        return {name: getattr(self, name) for name in names}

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
