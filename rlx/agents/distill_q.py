"""Distillation of critics: a fresh agent of the teacher's kind regresses on its outputs."""

from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor

from rlx.compiler.steps import step
from rlx.core.agent import Agent, Model, Student
from rlx.core.agent_config import StudentConfig
from rlx.core.batch import Obs, Transitions
from rlx.core.protocols import MetricsRow
from rlx.core.spec import EnvSpec
from rlx.nn import Policy
from rlx.nn.networks import copy_to_targets
from rlx.nn.policies import GreedyPolicy
from rlx.nn.reward_unit import RunningUnit
from rlx.utils.errors import UsageError
from rlx.utils.imports import locate_target
from rlx.utils.nested import without


class DistillQConfig(StudentConfig):
    student: dict[str, Any] | None
    """rlx sets this to the teacher's `algo` section."""


class DistillQ(Student):
    """The actor is fitted too, so that the result can be evaluated, and can be an `init_from`.

    The teacher's class must define `critic_values(features, action)`, which returns all outputs of
    its critics, without noise, as [batch, n].
    """

    Config = DistillQConfig
    actions = ("bounded", "discrete")
    compilable = True
    obeys_masks = True
    shares_trunk = True
    reads_buffer = True

    def __init__(self, config: DistillQConfig, spec: EnvSpec, model: Model) -> None:
        super().__init__(config, spec, model)
        assert config.student is not None
        kind = locate_target(config.student, "algo.student")
        if not hasattr(kind, "critic_values"):
            raise UsageError(
                f"The teacher is a run of {config.student['name']}, which has no plain "
                "feed-forward Q networks for algo=distill_q. algo=distill learns a policy."
            )
        settings = kind.Config.parse(without(config.student, "_target_", "name"), "algo.student")
        if model.trunk and not kind.shares_trunk:
            raise UsageError(f"{config.student['name']} takes no model.vision.shared.")
        self.student: Agent = kind(settings, spec, model)
        self.student.replay_reward_unit = RunningUnit(1, 1.0)  # It is 1, or the teacher's.
        self.policy = self.student.policy
        networks = torch.nn.ModuleList(self.student.networks().values())
        self.shared_optimizer = self.optimizer("shared", networks.parameters())

    @property
    def reward_unit(self) -> RunningUnit:
        return cast(RunningUnit, self.student.replay_reward_unit)

    def init_from_teacher(self, teacher: Agent) -> None:
        """Copy the values that no network holds: the temperature and the scheduled values."""
        teacher = _inner(teacher)
        if getattr(teacher.config, "gsde", False):
            raise UsageError(
                "The teacher has algo.gsde, which algo=distill_q cannot carry over. algo=distill "
                "learns its policy."
            )
        if unit := teacher.replay_reward_unit:
            self.reward_unit.statistics.load_state_dict(unit.state_dict()["statistics"])
        self.student.rates.load_state_dict(teacher.rates.state_dict())
        theirs = teacher.learned()
        for path, part in self.student.learned().items():
            if isinstance(part, Tensor):
                part.data.copy_(cast(Tensor, theirs[path]).data)

    def label(self, teacher: Agent, steps: Transitions) -> Tensor:
        return torch.cat(_outputs(_inner(teacher), steps), -1)

    def initial_carry(self, num_envs: int) -> Tensor | None:
        return self.student.initial_carry(num_envs)

    def act(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return self.student.act(obs, carry)

    def q_values(self, obs: Obs, action: Tensor | None = None) -> Tensor:
        return self.student.q_values(obs, action)

    def state_value(self, obs: Obs) -> Tensor:
        return self.student.state_value(obs)

    def log_prob(self, obs: Obs, action: Tensor) -> Tensor:
        return self.student.log_prob(obs, action)

    def value_unit(self) -> float:
        return self.student.value_unit() * self.reward_unit.value.item()

    def update(self, batch: Transitions) -> None:
        self.updates += 1
        self.learn(batch)

    @step
    def learn(self, batch: Transitions) -> None:
        losses = [(own - wanted).square().mean() for own, wanted in self.pairs(batch)]
        for name, loss in zip(("loss/critic", "loss/actor"), losses, strict=False):
            self.metrics.add(name, loss)
        self.descend("shared", self.shared_optimizer, torch.stack(losses).sum())
        copy_to_targets(self.student.networks().values())

    def pairs(self, batch: Transitions) -> list[tuple[Tensor, Tensor]]:
        """The student's outputs and the teacher's: of the critics, and of any actor."""
        assert batch.label is not None
        outputs = _outputs(self.student, batch)
        wanted = batch.label.split([part.shape[-1] for part in outputs], -1)
        return list(zip(outputs, wanted, strict=True))

    def validate(self, batches: Iterable[Transitions]) -> MetricsRow:
        own, wanted = map(torch.cat, zip(*(self.pairs(b)[0] for b in batches), strict=True))
        error, variance = (own - wanted).square().mean(), wanted.var(0, correction=0).mean()
        return {"holdout/loss": error.item(), "holdout/r2": (1 - error / (variance + 1e-12)).item()}


def _inner(agent: Agent) -> Agent:
    return agent.student if isinstance(agent, DistillQ) else agent


def _outputs(agent: Any, steps: Transitions) -> list[Tensor]:
    policy: Policy = agent.policy
    state = policy.features(steps.obs)
    values = agent.critic_values(state, steps.action)
    return (
        [values] if isinstance(policy, GreedyPolicy) else [values, policy.network(state.detach())]
    )
