import copy

import pytest
import torch
from torch import nn

from rlx import UsageError
from rlx.core.optim import Optimizer
from rlx.core.optim_config import OptimizerConfig

TORCH = {"adam": "Adam", "adamw": "AdamW", "radam": "RAdam", "rmsprop": "RMSprop", "sgd": "SGD"}


@pytest.mark.parametrize("clip", [None, 0.1])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *[(name, {}) for name in TORCH],
        ("adam", {"betas": (0.0, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
        ("radam", {"betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
        ("adamw", {"weight_decay": 0.5}),
        ("rmsprop", {"alpha": 0.9, "momentum": 0.5, "eps": 1e-3, "weight_decay": 0.1}),
        ("sgd", {"momentum": 0.9, "weight_decay": 0.1}),
    ],
)
def test_follows_torch_while_the_rate_moves(name, settings, clip):
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2))
    theirs, lr = copy.deepcopy(ours), torch.tensor(0.0)
    optimizer = Optimizer(ours.parameters(), OptimizerConfig(name=name, **settings), lr, clip)
    reference = getattr(torch.optim, TORCH[name])(theirs.parameters(), **settings)
    for step in range(1, 30):
        x, y = torch.randn(8, 3), torch.randn(8, 2)
        lr.fill_(0.03 / step)
        norm = optimizer.minimize((ours(x) - y).square().mean())
        reference.param_groups[0]["lr"] = 0.03 / step
        reference.zero_grad()
        (theirs(x) - y).square().mean().backward()
        torch.testing.assert_close(norm, nn.utils.clip_grad_norm_(theirs.parameters(), clip or 1e9))
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_setting_of_another_optimizer_is_refused():
    with pytest.raises(UsageError, match="sgd has no setting betas"):
        OptimizerConfig.parse({"name": "SGD", "betas": [0.9, 0.9]}, "algo.optimizer")
