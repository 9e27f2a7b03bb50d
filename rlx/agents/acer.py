"""Actor-critic with experience replay (Wang et al. 2017), for discrete actions."""

import torch
from torch import Tensor

from rlx.compiler.steps import step
from rlx.core.agent import Agent, Model
from rlx.core.agent_config import RolloutConfig
from rlx.core.batch import Obs, Rollout
from rlx.core.data_spec import DataSpec
from rlx.core.optim_config import SeparateOptimizersConfig
from rlx.core.schedule import Rate
from rlx.core.spec import EnvSpec
from rlx.nn import Network, Target
from rlx.nn.distributions import Categoricals, masked, select
from rlx.nn.policies import SoftmaxPolicy
from rlx.ops.returns import retrace
from rlx.ops.surrogates import project_to_trust_region
from rlx.utils.settings import Positive, Tau, Whole

_MIN_PROBABILITY = 1e-6  # For one that is divided by.


class ACERConfig(RolloutConfig, SeparateOptimizersConfig):
    replay_ratio: Whole
    """Updates on stored segments, for each update on a new rollout."""
    replay_starts: Whole
    """Env steps before the first update on a stored segment."""
    truncation: Positive
    """The largest importance weight. A bias correction covers the rest."""
    trust_region: Positive | None
    """Limits each step's KL divergence from an averaged policy. `null` does not."""
    tau: Tau
    """The Polyak coefficient of the trust region's averaged policy."""
    entropy_coef: Rate
    """The weight of the entropy bonus."""

    def data_spec(self, num_envs: int) -> DataSpec:
        size = self.rollout_steps * num_envs
        return DataSpec(
            source="envs",
            batch_kind="segments",
            batch_size=size,
            chunk_steps=self.rollout_steps,
            gradient_steps=1 + self.replay_ratio,
            update_every=size,
            replay_starts=self.replay_starts,
            gamma=self.gamma,
        )


class ACER(Agent):
    Config = ACERConfig
    actions = ("discrete",)
    compilable = True
    obeys_masks = True
    records_next_carry = True  # `act` returns the behaviour policy's probabilities as its carry.

    config: ACERConfig
    policy: SoftmaxPolicy

    def __init__(self, config: ACERConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        self.policy = SoftmaxPolicy(spec, model)
        self.policy.network.initialize_orthogonally(head_gain=0.01)
        self.critic = Network(
            model.for_critic(), self.policy.features.size, len(self.policy.combinations)
        )
        self.target_average = Target(self.policy.network)
        self.actor_optimizer = self.optimizer(
            "actor", self.policy.parameters(), config.actor_lr, config.actor_max_grad_norm
        )
        self.critic_optimizer = self.optimizer(
            "critic", self.critic.parameters(), config.critic_lr, config.critic_max_grad_norm
        )
        self.entropy_coef = self.rates.add("entropy_coef", config.entropy_coef)

    def unused_settings(self) -> list[str]:
        unused = super().unused_settings() + ([] if self.config.trust_region else ["tau"])
        return unused + ([] if self.config.replay_ratio else ["replay_starts", "truncation"])

    def initial_carry(self, num_envs: int) -> Tensor:
        return torch.zeros(num_envs, len(self.policy.combinations), device=self.device)

    @step
    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor]:
        policy = self.policy
        log_probs = policy.log_probs(policy.features(obs), policy.allowed(obs))
        return policy.combinations[Categoricals(log_probs).sample().long()], log_probs.exp()

    def update(self, rollout: Rollout) -> None:
        self.learn(rollout)
        self.updates += 1

    @step
    def learn(self, rollout: Rollout) -> None:
        policy, config = self.policy, self.config
        assert rollout.next_carry is not None
        features, allowed = policy.features(rollout.obs), policy.allowed(rollout.obs)
        log_pi, all_q = policy.log_probs(features, allowed), self.critic(features)
        pi, index = log_pi.exp(), policy.index_of(rollout.action)
        q = select(all_q, index)
        with torch.no_grad():
            ratios = pi / rollout.next_carry.clamp(min=_MIN_PROBABILITY)
            next_features = policy.features(rollout.next_obs)
            next_pi = policy.log_probs(next_features, policy.allowed(rollout.next_obs)).exp()
            next_value = (next_pi * self.critic(next_features)).sum(-1)
            discount = config.gamma * ~rollout.terminated
            target = retrace(
                rollout.reward, discount, q, next_value, select(ratios, index), rollout.first
            )
            gradient = self.policy_gradient(log_pi, all_q, ratios, index, target)
            gradient = masked(gradient, allowed, 0)
            if config.trust_region is not None:
                average = masked(self.target_average(features), allowed).softmax(-1)
                kl_gradient = -average / pi.clamp(min=_MIN_PROBABILITY)
                gradient = project_to_trust_region(gradient, kl_gradient, config.trust_region)
        self.descend("critic", self.critic_optimizer, (q - target).square().mean())
        self.descend("actor", self.actor_optimizer, -(pi * gradient).sum(-1).mean())
        self.target_average.follow(config.tau)
        self.metrics.add("q", q)
        self.metrics.add("entropy", -(pi * log_pi).sum(-1))

    def policy_gradient(
        self, log_pi: Tensor, q: Tensor, ratios: Tensor, index: Tensor, target: Tensor
    ) -> Tensor:
        """The objective's gradient with respect to the probabilities: [time, env, actions]."""
        pi, limit = log_pi.exp(), self.config.truncation
        value = (pi * q).sum(-1, keepdim=True)
        is_taken = torch.arange(pi.shape[-1], device=pi.device) == index.unsqueeze(-1)
        truncated = is_taken * ratios.clamp(max=limit) * (target.unsqueeze(-1) - value)
        # What truncation left out, estimated under the policy itself, where pi cancels.
        correction = (1 - limit / ratios).clamp(min=0) * (q - value)
        return (
            truncated / pi.clamp(min=_MIN_PROBABILITY)
            + correction
            - self.entropy_coef * (log_pi + 1)
        )

    def q_values(self, obs: Obs, action: Tensor | None = None) -> Tensor:
        return self.policy.at(self.critic(self.policy.features(obs)), action)

    def log_prob(self, obs: Obs, action: Tensor) -> Tensor:
        return self.policy.log_prob(obs, action)
