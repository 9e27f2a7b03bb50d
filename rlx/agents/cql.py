"""Conservative Q-learning (CQL) for discrete actions: Kumar et al. 2020, arXiv:2006.04779.

Offline, nothing corrects the Q value of an action that the data lacks. CQL adds a penalty to DQN's
loss, which lowers the Q values of all actions and raises that of the action in the data.
"""

from torch import Tensor

from rlx.agents.dqn import DQN, DQNConfig
from rlx.core.agent import Model
from rlx.core.batch import Batch
from rlx.core.schedule import Rate
from rlx.core.spec import EnvSpec
from rlx.nn.distributions import masked, select


class CQLConfig(DQNConfig):
    cql_coef: Rate
    """The weight of the conservative penalty: the paper's alpha."""


class CQL(DQN):
    Config = CQLConfig
    compilable = True

    def __init__(self, config: CQLConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.cql_coef = self.rates.add("cql_coef", config.cql_coef)

    def action_penalty(self, outputs: Tensor, action: Tensor, batch: Batch) -> Tensor:
        """cql_coef * (log sum_a exp Q(s, a) - Q(s, a_data)), over the allowed actions: [batch]."""
        q = self.policy.head.mean(outputs)
        gap = masked(q, self.policy.allowed(batch.obs)).logsumexp(-1) - select(q, action)
        self.metrics.add("loss/cql", gap)
        margin = super().action_penalty(outputs, action, batch)
        return self.cql_coef * gap + (0 if margin is None else margin)
