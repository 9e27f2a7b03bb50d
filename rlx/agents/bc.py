"""Behaviour cloning (Pomerleau 1988): maximum likelihood on demonstrations."""

from torch import Tensor

from rlx.agents.imitation import ImitationAgent, ImitationConfig
from rlx.core.batch import Transitions
from rlx.nn.distributions import Distribution
from rlx.nn.hybrid import ActionHead, is_hybrid


class BCConfig(ImitationConfig):
    action_head: ActionHead
    """For hybrid actions: how the continuous part depends on the discrete choice."""

    def head(self) -> str:
        return self.action_head


class BC(ImitationAgent):
    Config = BCConfig
    compilable = True

    def unused_settings(self) -> list[str]:
        return super().unused_settings() + ([] if is_hybrid(self.spec.action) else ["action_head"])

    def loss(self, pi: Distribution, batch: Transitions) -> Tensor:
        return -pi.log_prob(batch.action)
