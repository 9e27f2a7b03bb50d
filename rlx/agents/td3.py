"""TD3 (Fujimoto et al. 2018), and with its three additions off, DDPG (Lillicrap et al. 2016)."""

from functools import partial

from torch import Tensor

from rlx.agents.demos import CloningConfig
from rlx.agents.deterministic import DeterministicAgent, DeterministicConfig
from rlx.compiler.steps import step, without_copy
from rlx.core.agent import Model
from rlx.core.batch import Batch, Obs
from rlx.core.spec import EnvSpec
from rlx.nn import Critics, Target
from rlx.nn.policies import DeterministicPolicy
from rlx.utils.settings import Tau


class TD3Config(DeterministicConfig, CloningConfig):
    tau: Tau


class TD3(DeterministicAgent):
    Config = TD3Config
    compilable = True

    config: TD3Config
    policy: DeterministicPolicy

    def __init__(self, config: TD3Config, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.policy = DeterministicPolicy(spec, model)
        self.critic = Critics(model, self.policy.features.size, spec.action.size, config.critics)
        self.target_actor = Target(self.policy.network)
        self.target_critic = Target(self.critic)
        self.make_optimizers(self.critic)

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return self.explore(self.policy(obs), carry)

    def update(self, batch: Batch) -> Tensor:
        self.updates += 1
        return without_copy(self.learn)(batch, self.updates % self.config.actor_every == 0)

    @step
    def learn(self, batch: Batch, actor_is_due: bool) -> Tensor:
        state = self.policy.features(batch.obs)
        errors = self.regress(self.critic(state, batch.action), self.backup, batch)
        if actor_is_due:
            self.train_actor(state.detach(), batch)
            self.target_actor.follow(self.config.tau)
            self.target_critic.follow(self.config.tau)
            self.policy.features.update_target(self.config.tau)
        return errors

    def backup(self, batch: Batch) -> Tensor:
        """The reward, and then the smallest target value of a smoothed target action."""
        next_state = self.policy.features.target_features(batch.next_obs)
        action = self.smoothed(self.target_actor(next_state).tanh())
        return batch.reward + batch.discount * self.target_critic(next_state, action).amin(0)

    def train_actor(self, state: Tensor, batch: Batch) -> None:
        action, rate = self.policy.network(state).tanh(), partial(self.critic.first, state)
        loss = -(q := rate(action))
        if self.config.bc_coef:
            loss = loss + self.cloning(action, q, rate, batch)
        self.descend("actor", self.actor_optimizer, loss.mean())

    def critic_values(self, state: Tensor, action: Tensor) -> Tensor:
        return self.critic(state, action).T
