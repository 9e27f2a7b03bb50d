"""What the actor-critics' updates share."""

from torch import Tensor

from rlx.core.agent import Agent
from rlx.core.batch import Batch
from rlx.core.optim import Optimizer


def regress(agent: Agent, optimizer: Optimizer, q: Tensor, target: Tensor, batch: Batch) -> Tensor:
    """Move `q`, [critics, batch], toward `target`. Returns each row's mean absolute error."""
    error = q - target
    agent.descend("critic", optimizer, (batch.weight * error.square()).mean())
    agent.metrics.add("q", q)
    return error.detach().abs().mean(0)
