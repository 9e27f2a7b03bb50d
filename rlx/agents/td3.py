"""TD3 (Fujimoto et al. 2018), and with its three additions off, DDPG (Lillicrap et al. 2016)."""

from functools import partial
from typing import Annotated, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor

from rlx.agents.critics import ActorCritic, ActorCriticConfig
from rlx.agents.demos import CloningConfig
from rlx.core.agent import Model
from rlx.core.batch import Batch, Obs
from rlx.core.schedule import Rate
from rlx.core.settings import AnyCase, Count, Fraction, NonNegative
from rlx.core.spec import EnvSpec
from rlx.core.steps import step
from rlx.nn import Critics, Target
from rlx.nn.policies import DeterministicPolicy


class TD3Config(ActorCriticConfig, CloningConfig):
    actor_every: Count
    target_noise: Rate
    target_noise_clip: NonNegative
    noise: Annotated[Literal["gaussian", "ou"], AnyCase]
    noise_std: Rate | None
    ou_theta: Fraction | None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.noise == "gaussian":
            self.refuse_set("noise=gaussian", "ou_theta")
        return self


class TD3(ActorCritic):
    Config = TD3Config
    actions = ("bounded",)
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
        usual_std = 0.2 if config.noise == "ou" else 0.1
        self.noise_std = self.rates.add("noise_std", config.noise_std or usual_std)
        self.target_noise = self.rates.add("target_noise", config.target_noise)

    def idle_settings(self) -> list[str]:
        noise = self.config.target_noise
        return super().idle_settings() + ([] if noise.start or noise.end else ["target_noise_clip"])

    def initial_carry(self, num_envs: int) -> Tensor | None:
        if self.config.noise == "gaussian":
            return None
        return torch.zeros(num_envs, self.spec.action.size, device=self.device)

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        action = self.policy(obs)
        noise = self.noise_std * torch.randn_like(action)
        if carry is not None:  # Ornstein-Uhlenbeck: the last noise lingers.
            theta = 0.15 if self.config.ou_theta is None else self.config.ou_theta
            noise = carry = (1 - theta) * carry + noise
        return (action + noise).clamp(-1, 1), carry

    def update(self, batch: Batch) -> Tensor:
        self.updates += 1
        return self.learn(batch, self.updates % self.config.actor_every == 0)

    @step
    def learn(self, batch: Batch, actor_is_due: bool) -> Tensor:
        state = self.policy.features(batch.obs)
        errors = self.regress(self.critic(state, batch.action), self.backup, batch)
        if actor_is_due:
            self.train_actor(state.detach(), batch)
            self.target_actor.follow(self.config.tau)
            self.target_critic.follow(self.config.tau)
            self.policy.features.follow(self.config.tau)
        return errors

    def backup(self, batch: Batch) -> Tensor:
        """The reward, and then the smallest target value of a smoothed target action."""
        next_state = self.policy.features.for_target(batch.next_obs)
        action, limit = self.target_actor(next_state).tanh(), self.config.target_noise_clip
        noise = (self.target_noise * torch.randn_like(action)).clamp(-limit, limit)
        value = self.target_critic(next_state, (action + noise).clamp(-1, 1)).amin(0)
        return batch.reward + batch.discount * value

    def train_actor(self, state: Tensor, batch: Batch) -> None:
        action, rate = self.policy.network(state).tanh(), partial(self.critic.first, state)
        loss = -(q := rate(action))
        if self.config.bc_coef:
            loss = loss + self.cloning(action, q, rate, batch)
        self.descend("actor", self.actor_optimizer, loss.mean())

    def critic_values(self, state: Tensor, action: Tensor) -> Tensor:
        return self.critic(state, action).T
