"""Policy distillation (Rusu et al. 2016): a student minimises KL(teacher, student).

The student's action dimensions are independent. So the loss depends only on the teacher's marginal
for each: probabilities for a choice, and a mean and standard deviation for a continuous dimension.
Those are the label.
"""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from rlx.agents.imitation import ImitationAgent, ImitationConfig
from rlx.core.agent import Agent, Student
from rlx.core.agent_config import StudentConfig
from rlx.core.batch import Obs, Transitions
from rlx.nn.distributions import Distribution, masked
from rlx.nn.policies import GreedyPolicy, ProductPolicy, SoftmaxPolicy, StatefulPolicy
from rlx.nn.product import ProductHead
from rlx.utils.errors import UsageError
from rlx.utils.settings import Count, Positive

_SAMPLES = 16  # Of a teacher whose marginals have no closed form. Any number is unbiased.
_LEAST_STD = 1e-3


class DistillConfig(ImitationConfig, StudentConfig):
    temperature: Positive
    """The temperature of the softmax over a teacher's Q values."""
    teacher_steps: Count
    """Env steps that the teacher plays to make the dataset, if there are no demonstrations."""


class Distill(ImitationAgent, Student):
    Config = DistillConfig
    compilable = True
    transient = ("has_q_teacher",)
    has_q_teacher = False

    config: DistillConfig

    def loss(self, pi: Distribution, batch: Transitions) -> Tensor:
        assert batch.label is not None
        return pi.kl_from(batch.label)

    def unused_settings(self) -> list[str]:
        return super().unused_settings() + ([] if self.has_q_teacher else ["temperature"])

    def init_from_teacher(self, teacher: Agent) -> None:
        self.has_q_teacher = isinstance(teacher.policy, GreedyPolicy)
        if isinstance(teacher.policy, StatefulPolicy) and teacher.policy.state_size:
            raise UsageError(
                "The teacher's policy has a memory, so a state alone does not say what it would "
                "do. Record it with rlx collect, and train algo=bc with env.frame_stack."
            )

    def label(self, teacher: Agent, steps: Transitions) -> Tensor:
        policy, obs = teacher.policy, steps.obs
        if isinstance(policy, ProductPolicy) and isinstance(policy.product, ProductHead):
            return policy.distribution(policy.features(obs), policy.features.mask(obs)).flat()
        if isinstance(policy, GreedyPolicy):
            logits = policy.q_values(policy.features(obs), "exploit") / self.config.temperature
        elif isinstance(policy, SoftmaxPolicy):
            logits = policy.network(policy.features(obs))
        else:
            return self.sampled_marginals(teacher, obs, len(steps.action))
        chances = masked(logits, policy.allowed(obs)).softmax(-1)
        return (chances @ self.flags(policy.combinations)).clamp(min=1e-30).log()

    def sampled_marginals(self, teacher: Agent, obs: Obs, count: int) -> Tensor:
        draws = [
            teacher.act_in_evaluation(obs, teacher.initial_carry(count))[0] for _ in range(_SAMPLES)
        ]
        action = self.spec.action
        real, choices = torch.stack(draws).split([action.continuous, len(action.choices)], -1)
        parts = []
        if action.continuous:
            parts += [real.mean(0), real.std(0, correction=0).clamp(min=_LEAST_STD).log()]
        if action.choices:
            parts.append(self.flags(choices).mean(0).clamp(min=1e-30).log())
        return torch.cat(parts, -1)

    def flags(self, choices: Tensor) -> Tensor:
        """One-hot, each choice padded to the widest as the student's are."""
        return one_hot(choices.long(), max(self.spec.action.choices)).flatten(-2).float()
