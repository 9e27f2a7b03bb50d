"""Refuses networks and batches that cannot fit in memory, before they fill it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from rlx.core.agent import Agent
from rlx.core.data_spec import DataSpec
from rlx.utils.machine import usable_memory
from rlx.utils.memory import require_room, too_large

_COPIES_OF_A_WEIGHT = 3  # Itself, its gradient, and at least one moment or target.


@contextmanager
def limiting_weights(keys: str) -> Iterator[None]:
    """A layer registers its weights before it fills them, and they take no memory until then."""
    total, usable = 0, usable_memory()

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal total
        if parameter.is_cpu and not nn.parameter.is_lazy(parameter):
            total += _COPIES_OF_A_WEIGHT * parameter.nbytes
            if total > usable:
                raise too_large("The networks", total, usable, keys)

    with register_module_parameter_registration_hook(count):
        yield


def check_batch(agent: Agent, data_spec: DataSpec, keys: str) -> None:
    """By a low estimate, so that nothing is refused that could run."""
    if data_spec.has_population:
        weights = sum(parameter.nbytes for parameter in agent.policy.parameters())
        require_room("The population", 2 * data_spec.members * weights, keys)
        return
    numbers = 2 * sum(math.prod(leaf.shape) for leaf in agent.spec.obs)
    layers = [x for net in agent.networks().values() for x in net.modules()]
    widths = [x.out_features for x in layers if isinstance(x, nn.Linear) and x.weight.is_cpu]
    rows = data_spec.batch_size + data_spec.demo_batch_size
    require_room(f"A batch of {rows:,}", rows * (numbers + 8 * max(widths, default=0)), keys)
