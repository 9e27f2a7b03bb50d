"""Behaviour cloning (Pomerleau 1988): maximum likelihood on demonstrations."""

from torch import Tensor

from rlx.agents.imitator import Imitator, ImitatorConfig
from rlx.core.batch import Transitions
from rlx.nn.distributions import Distribution


class BC(Imitator):
    Config = ImitatorConfig
    compilable = True

    def loss(self, pi: Distribution, batch: Transitions) -> Tensor:
        return -pi.log_prob(batch.action)
