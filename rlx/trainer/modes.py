"""Switches an agent's networks between training mode and evaluation mode."""

from torch import nn

from rlx.core.agent import Agent
from rlx.nn.mlp import Dropout
from rlx.nn.networks import Target


class TrainingMode:
    """Target networks stay in evaluation mode, except for rlx's `Dropout`, as DroQ needs."""

    def __init__(self, agent: Agent) -> None:
        layers = [layer for network in agent.networks().values() for layer in network.modules()]
        targets = [layer for layer in layers if isinstance(layer, Target)]
        in_targets = {inner for target in targets for inner in target.modules()}
        layers = [x for x in layers if x not in in_targets or isinstance(x, Dropout)]
        # Module.__setattr__ would take a tenth of a small DQN's time, so it is passed by. A
        # TorchScript module keeps the flag elsewhere.
        self._attributes = [vars(layer) for layer in layers if "training" in vars(layer)]
        self._others: list[nn.Module] = [x for x in layers if "training" not in vars(x)]

    def set(self, training: bool) -> None:
        for attributes in self._attributes:
            attributes["training"] = training
        for layer in self._others:
            layer.training = training
