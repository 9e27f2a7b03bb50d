"""TD3+BC: Fujimoto and Gu 2021, arXiv:2106.06860.

Offline, a critic overrates actions that the data lacks, and TD3's actor seeks those out. TD3+BC
keeps the actor near the data's actions with a behaviour cloning term. The critics are TD3's.
"""

from typing import ClassVar

from torch import Tensor

from rlx.agents.td3 import TD3, TD3Config
from rlx.agents.variants import plus_extra
from rlx.core.batch import Batch
from rlx.core.schedule import Rate
from rlx.utils.settings import Positive


class TD3BCConfig(TD3Config):
    bc_coef: Rate
    """The weight of the behaviour cloning term in the actor's loss."""
    q_coef: Positive
    """The weight of Q in the actor's loss, once Q is divided by its mean size: the paper's alpha.
    """

    def unused_demo_keys(self) -> list[str]:
        return ["q_filter"]


class TD3BC(TD3):
    Config: ClassVar[type[TD3BCConfig]] = TD3BCConfig
    compilable = True

    config: TD3BCConfig

    def update_actor(self, features: Tensor, batch: Batch) -> None:
        """Minimise -lambda * Q(s, pi(s)) + (pi(s) - a)^2, with lambda = q_coef / mean |Q|."""
        action = self.policy.network(features).tanh()
        q, cloning = self.actor_terms(features, action, batch)
        size = q.abs().mean().detach() + 1e-8
        loss = -self.config.q_coef * q.mean() / size + self.bc_coef * cloning.mean()
        self.metrics.add("loss/bc", cloning)
        loss = plus_extra(self, "actor", loss, self.extra_actor_loss(batch, action))
        self.descend("actor", self.actor_optimizer, loss)

    def actor_terms(self, features: Tensor, action: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The first critic's Q, and the mean square over the action's dimensions: [batch]."""
        return self.critic.first(features, action), (action - batch.action).square().mean(-1)
