"""TD3 (Fujimoto et al. 2018), and with its three additions off, DDPG (Lillicrap et al. 2016)."""

from typing import Annotated, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor

from rlx.agents.critics import regress
from rlx.core.agent import Agent, Model, OffPolicyConfig
from rlx.core.batch import Batch, Obs
from rlx.core.schedule import Rate
from rlx.core.settings import AnyCase, Count, Fraction, NonNegative, Positive, Tau
from rlx.core.spec import EnvSpec
from rlx.core.steps import step
from rlx.nn import Critics, Target
from rlx.nn.policies import DeterministicPolicy


class TD3Config(OffPolicyConfig):
    critics: Count
    tau: Tau
    actor_every: Count
    target_noise: Rate
    target_noise_clip: NonNegative
    noise: Annotated[Literal["gaussian", "ou"], AnyCase]
    noise_std: Rate | None
    ou_theta: Fraction | None
    actor_lr: Rate | None
    critic_lr: Rate | None
    actor_max_grad_norm: Positive | None
    critic_max_grad_norm: Positive | None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.noise == "gaussian":
            self.refuse_set("noise=gaussian", "ou_theta")
        return self


class TD3(Agent):
    Config = TD3Config
    actions = ("bounded",)
    compilable = True
    reports_errors = True

    config: TD3Config
    policy: DeterministicPolicy

    def __init__(self, config: TD3Config, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.policy = DeterministicPolicy(spec, model)
        self.critic = Critics(model, self.policy.features.size, spec.action.size, config.critics)
        self.target_actor = Target(self.policy.network)
        self.target_critic = Target(self.critic)
        self.actor_optimizer = self.optimizer(
            "actor", self.policy.parameters(), config.actor_lr, config.actor_max_grad_norm
        )
        self.critic_optimizer = self.optimizer(
            "critic", self.critic.parameters(), config.critic_lr, config.critic_max_grad_norm
        )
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
        errors = self.train_critics(state, batch)
        if actor_is_due:
            action = self.policy.network(state).tanh()
            self.descend("actor", self.actor_optimizer, -self.critic.first(state, action).mean())
            self.target_actor.follow(self.config.tau)
            self.target_critic.follow(self.config.tau)
        return errors

    def train_critics(self, state: Tensor, batch: Batch) -> Tensor:
        """Regress each critic on the smallest target value of a smoothed target action."""
        with torch.no_grad():
            next_state = self.policy.features(batch.next_obs)
            action = self.target_actor(next_state).tanh()
            limit = self.config.target_noise_clip
            noise = (self.target_noise * torch.randn_like(action)).clamp(-limit, limit)
            value = self.target_critic(next_state, (action + noise).clamp(-1, 1)).amin(0)
            target = batch.reward + batch.discount * value
        return regress(self, self.critic_optimizer, self.critic(state, batch.action), target, batch)
