"""Behaviour cloning (Pomerleau 1988): maximum likelihood on demonstrations."""

from torch import Tensor

from rlx.agents.imitator import Imitator, ImitatorConfig
from rlx.core.batch import Transitions
from rlx.nn.distributions import Distribution
from rlx.nn.hybrid import ActionHead, is_hybrid


class BCConfig(ImitatorConfig):
    action_head: ActionHead

    def head(self) -> str:
        return self.action_head


class BC(Imitator):
    Config = BCConfig
    compilable = True

    def idle_settings(self) -> list[str]:
        return super().idle_settings() + ([] if is_hybrid(self.spec.action) else ["action_head"])

    def loss(self, pi: Distribution, batch: Transitions) -> Tensor:
        return -pi.log_prob(batch.action)
