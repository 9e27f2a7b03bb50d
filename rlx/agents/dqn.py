"""Deep Q-learning (Mnih et al. 2015), with double Q (van Hasselt et al. 2016) as a switch."""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from rlx.core.agent import Agent, Model, OffPolicyConfig
from rlx.core.batch import Batch, Obs
from rlx.core.schedule import Probability
from rlx.core.settings import Count, Positive, Tau
from rlx.core.spec import EnvSpec
from rlx.core.steps import step
from rlx.nn import Target
from rlx.nn.distributions import select
from rlx.nn.policies import GreedyPolicy


class DQNConfig(OffPolicyConfig):
    epsilon: Probability
    double: bool
    huber_delta: Positive
    tau: Tau
    target_every: Count


class DQN(Agent):
    Config = DQNConfig
    actions = ("discrete",)
    compilable = True

    config: DQNConfig
    policy: GreedyPolicy

    def __init__(self, config: DQNConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.policy = GreedyPolicy(spec, model)
        self.target = Target(self.policy.network)
        self.critic_optimizer = self.optimizer("critic", self.policy.parameters())
        self.epsilon = self.rates.add("epsilon", config.epsilon)

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, None]:
        q = self.policy.network(self.policy.features(obs))
        coin, pick = torch.rand(2, len(q), device=q.device)
        index = torch.where(coin < self.epsilon, (pick * q.shape[-1]).long(), q.argmax(-1))
        return self.policy.combinations[index], None

    def update(self, batch: Batch) -> None:
        self.updates += 1
        self.learn(batch)
        if self.updates % self.config.target_every == 0:
            self.target.follow(self.config.tau)

    @step
    def learn(self, batch: Batch) -> None:
        network, features = self.policy.network, self.policy.features
        with torch.no_grad():
            next_state = features(batch.next_obs)
            next_q = self.target(next_state)
            best = (network(next_state) if self.config.double else next_q).argmax(-1)
            target = batch.reward + batch.discount * select(next_q, best)
        q = select(network(features(batch.obs)), self.policy.index_of(batch.action))
        loss = huber_loss(q, target, delta=self.config.huber_delta)
        self.descend("critic", self.critic_optimizer, loss)
        self.metrics.add("q", q)
