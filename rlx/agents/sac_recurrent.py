"""SAC with memory, for envs whose observation is not the whole state.

The actor and the critics each have a recurrent core of their own (Ni et al. 2022,
arXiv:2110.05038). They learn from replayed sequences, which begin with the stored states and a
burn-in, as in R2D2. The losses are SAC's, on the cores' outputs in place of s.
"""

from typing import ClassVar

import torch
from torch import Tensor

from rlx.agents.sequences import SequenceConfig, ahead, replayed
from rlx.compiler.steps import step
from rlx.core.agent import Agent, Model
from rlx.core.batch import Obs, Sequences
from rlx.core.optim_config import SeparateOptimizersConfig
from rlx.core.spec import EnvSpec
from rlx.nn import Critics, Target
from rlx.nn.recurrent import RecurrentCore
from rlx.nn.soft_policy import GaussianConfig, RecurrentSoftPolicy
from rlx.nn.temperature import Temperature, TemperatureConfig
from rlx.utils.errors import UsageError
from rlx.utils.settings import Count, Real, Tau


class RecurrentSACConfig(
    SequenceConfig, TemperatureConfig, GaussianConfig, SeparateOptimizersConfig
):
    critics: Count
    """The number of Q networks. They share one recurrent core."""
    tau: Tau
    """The Polyak coefficient: the share of the way that a target network moves to its source."""
    target_entropy: Real | None
    """The entropy that a learned alpha aims at. `null` is minus the action's dimensions."""

    def has_reward_units(self) -> bool:
        return not self.learn_alpha


class RecurrentSAC(Agent):
    Config = RecurrentSACConfig
    actions = ("bounded",)
    compilable = reports_errors = supports_recurrence = supports_privileged_critic = True
    starting_values: ClassVar = {"alpha": "temperature.log_alpha"}
    output_keys = ("log_std_form",)

    config: RecurrentSACConfig
    policy: RecurrentSoftPolicy

    def __init__(self, config: RecurrentSACConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        if model.core is None:
            raise UsageError("sac_recurrent needs model=gru or model=lstm. Or use algo=sac.")
        self.policy = RecurrentSoftPolicy(spec, model, config)
        model = model.for_critic()
        self.critic_core = RecurrentCore(model, self.policy.features)
        sizes = self.critic_core.width, spec.action.size
        self.critic = Critics(model.without_vision(), *sizes, config.critics)
        self.target_core, self.target = Target(self.critic_core), Target(self.critic)
        critic_weights = [*self.critic_core.parameters(), *self.critic.parameters()]
        self.actor_optimizer = self.optimizer(
            "actor", self.policy.parameters(), config.actor_lr, config.actor_max_grad_norm
        )
        self.critic_optimizer = self.optimizer(
            "critic", critic_weights, config.critic_lr, config.critic_max_grad_norm
        )
        self.temperature = Temperature(self, config)

    def initial_carry(self, num_envs: int) -> Tensor:
        """The actor's state, and then the critics'."""
        size = self.policy.state_size + self.critic_core.state_size
        return torch.zeros(num_envs, size, device=self.device)

    def states(self, carry: Tensor | None) -> tuple[Tensor, Tensor]:
        assert carry is not None
        return carry[:, : self.policy.state_size], carry[:, self.policy.state_size :]

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor]:
        """The critics' core steps too, so that replay can store its state."""
        actors, critics = self.states(carry)
        memory, actors = self.policy.step_core(obs, actors)
        _, critics = self.critic_core(self.policy.features(obs), critics)
        return self.policy.distribution(memory).sample(), torch.cat([actors, critics], -1)

    def update(self, batch: Sequences) -> Tensor:
        self.updates += 1
        return self.learn(batch)

    @step
    def learn(self, batch: Sequences) -> Tensor:
        """Returns each sequence's priority. Steps are flattened to [length * batch, ...]."""
        policy, alpha, length = self.policy, self.temperature.alpha(), len(batch.inside)
        features, (actors, critics) = policy.features(batch.obs), self.states(batch.carry)
        # The padding after a short sequence has no weight.
        share = (batch.inside / batch.inside.sum()).flatten()
        weight = share * batch.weight.repeat(length)
        actor_memory = replayed(policy.core, features, actors, batch)
        critic_memory = replayed(self.critic_core, features, critics, batch)[:length].flatten(0, 1)

        with torch.no_grad():  # y = r + discount * (min Q'(h', a') - alpha * log pi(a'|h'))
            sample = policy.distribution(ahead(actor_memory, batch)).sample_with_log_prob()
            next_memory = ahead(replayed(self.target_core.copy, features, critics, batch), batch)
            next_value = self.target(next_memory, sample.action).amin(0) - alpha * sample.log_prob
            y = batch.reward.flatten() + batch.discount.flatten() * next_value
        q = self.critic(critic_memory, batch.action.flatten(0, 1))  # [critics, length * batch]
        self.descend("critic", self.critic_optimizer, (weight * (q - y).square().mean(0)).sum())
        self.metrics.add("q", (share * q.mean(0)).sum())

        sample = policy.distribution(actor_memory[:length].flatten(0, 1)).rsample()
        own_q = self.critic(critic_memory.detach(), sample.action).amin(0)
        loss = (share * (alpha * sample.log_prob - own_q)).sum()
        self.descend("actor", self.actor_optimizer, loss)
        target = self.config.target_entropy
        entropy = -(share * sample.log_prob.detach()).sum()
        self.temperature.update(self, entropy, -self.spec.action.size if target is None else target)

        self.target_core.follow(self.config.tau)
        self.target.follow(self.config.tau)
        return self.config.priorities((q - y).abs().mean(0).view(length, -1), batch)

    def q_values(
        self, obs: Obs, action: Tensor | None = None, carry: Tensor | None = None
    ) -> Tensor:
        """[critics, batch]."""
        assert action is not None
        memory, _ = self.critic_core(self.policy.features(obs), self.states(carry)[1])
        return self.critic(memory, action)

    def log_prob(self, obs: Obs, action: Tensor, carry: Tensor | None = None) -> Tensor:
        memory, _ = self.policy.step_core(obs, self.states(carry)[0])
        return self.policy.distribution(memory).log_prob(action)

    def unused_settings(self) -> list[str]:
        return super().unused_settings() + ([] if self.config.learn_alpha else ["target_entropy"])
