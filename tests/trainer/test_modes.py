import copy
import warnings

import torch
from torch import nn

from rlx.nn import Target
from rlx.trainer.modes import TrainingMode
from tests.helpers import built, small


def test_every_layer_outside_the_targets_is_switched_whoever_defined_it():
    with built(small("sac")) as parts:
        agent = parts.learner.agent
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated, and still in use.
        scripted = torch.jit.script(nn.Dropout(0.5).eval())
    agent.extra = nn.ModuleList([nn.BatchNorm1d(3), scripted]).eval()
    agent.extra_target = Target(copy.deepcopy(agent.extra[0])).eval()
    mode, ones = TrainingMode(agent), torch.ones(100)

    mode.set(True)
    assert all(layer.training for net in (agent.policy, agent.extra) for layer in net.modules())
    assert not any(layer.training for layer in agent.extra_target.modules())
    assert not torch.equal(scripted(ones), ones)
    mode.set(False)
    assert not any(layer.training for net in agent.networks().values() for layer in net.modules())
    assert torch.equal(scripted(ones), ones)
