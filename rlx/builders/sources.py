"""What a run learns from besides its own experience: demonstrations, and a teacher."""

from typing import Any, Protocol, cast

import numpy as np
import torch

from rlx.buffers.memory import require_memory
from rlx.buffers.storage import ReplayStorage
from rlx.buffers.uniform_sampler import UniformSampler, as_transitions
from rlx.builders.addons import addon_classes
from rlx.core.addon import AddonTeacher
from rlx.core.agent import Agent, Student
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import OfflineData
from rlx.core.run_config import RunConfig
from rlx.demos.steps import RequiredFields
from rlx.envs.absent import NoEnvs
from rlx.envs.adapter import SpaceAdapter
from rlx.envs.evaluation import Lender
from rlx.envs.normalizers import Standardization, require_same_standardization
from rlx.envs.vec_env import VecEnv
from rlx.utils.device import RandomStreams
from rlx.utils.errors import UsageError, say
from rlx.utils.randomness import Stream, derive_seed

_CPU = torch.device("cpu")
_LABELLED_AT_ONCE = 256


class Teacher(Protocol):
    agent: Agent
    wrappers: dict[str, Any]  # The persistent state of its env's wrappers.

    def addons(self) -> list[tuple[Any, Any]]:
        """The settings and the state of each."""

    def stored_steps(self) -> ReplayStorage: ...

    def played_steps(self, count: int, lender: Lender | None) -> ReplayStorage: ...


class SourceResolver(Protocol):
    """Finds the files that a config names, and checks that a resumed run gets the same ones."""

    def demo_spaces(self) -> SpaceAdapter: ...

    def demos(self, adapter: SpaceAdapter, needs: RequiredFields) -> ReplayStorage: ...

    def teacher(self, adapter: SpaceAdapter) -> Teacher: ...


def use_of_demos(config: RunConfig, data_spec: DataSpec) -> str | None:
    """`needed`, `optional`, or nothing if the run takes none."""
    if data_spec.needs_teacher:
        return "optional"
    if data_spec.needs_demos or any(k.needs_demos for k in addon_classes(config).values()):
        return "needed"
    return "optional" if data_spec.can_replay_demos and not config.env.skills else None


def check_sources(config: RunConfig, data_spec: DataSpec) -> bool:
    """Refuse a source that is missing or unused. Returns whether the buffer is to hold its data."""
    algo, is_student = f"algo={config.algo['name']}", data_spec.needs_teacher
    if is_student and config.teacher is None:
        raise UsageError(f"{algo} needs teacher=RUN, the run to learn from.")
    has_taker = is_student or any(kind.takes_teacher for kind in addon_classes(config).values())
    if config.teacher is not None and not has_taker:
        raise UsageError(
            f"teacher= has no effect with {algo}. algo=distill, distill_q and clad take one."
        )
    is_by_range = str(config.buffer.get("normalize_reward")).lower() == "range"
    if is_by_range and not (config.demos or config.init_from or data_spec.needs_demos):
        raise UsageError("buffer.normalize_reward=range needs demos=PATH. `true` does not.")
    is_asked = data_spec.needs_demos
    addons = [name for name, kind in addon_classes(config).items() if kind.needs_demos]
    if config.demos is None and (addons or is_asked) and not is_student:
        needer = algo if is_asked or config.algo["name"] in addons else f"addon={addons[0]}"
        raise UsageError(
            f"{needer} needs demos=PATH. `rlx collect RUN` records some, as does rlx.record."
        )
    if config.env.skills and (config.demos or is_student):
        raise UsageError("Recorded steps have no skill, so env.skills takes no demos= or teacher=.")
    if is_asked or addons or config.demos is None:
        return is_asked
    if not use_of_demos(config, data_spec):
        raise UsageError(
            f"demos= has no effect with {algo}. algo=bc, algo=gail and the off-policy algorithms "
            "with no recurrent core learn from demonstrations."
        )
    return True


def envs_from_demos(config: RunConfig, data_spec: DataSpec, resolver: SourceResolver) -> VecEnv:
    """For `env=none`."""
    env, algo = config.env, f"algo={config.algo['name']}"
    if data_spec.steps_envs or data_spec.needs_teacher:
        raise UsageError(f"{algo} needs an env here. Name one with env=NAME.")
    if config.eval.every:
        raise UsageError("Evaluation needs an env. Name one with env=NAME, or set eval.every=0.")
    unused = {"wrappers": env.wrappers, "pixels": env.pixels, "workers": env.workers}
    unused |= {"action_repeat": env.action_repeat > 1, "backend": env.backend != "auto"}
    unused |= {"time_limit": env.time_limit == "terminate"}
    for key in (key for key, is_set in unused.items() if is_set):
        raise UsageError(f"env.{key} has no effect without an env. Name one with env=NAME.")
    return cast(VecEnv, NoEnvs(resolver.demo_spaces(), env.num_envs, env.clip_reward is True))


def read_sources(
    config: RunConfig,
    data_spec: DataSpec,
    resolver: SourceResolver,
    envs: VecEnv,
    lender: Lender | None,
    agent: Agent,
    is_buffered: bool,
) -> OfflineData | None:
    storage = None
    if config.demos is not None:
        has_statistics = config.teacher or config.init_from
        if Standardization.saved_in(envs.persistent_state()) and not has_statistics:
            raise UsageError(
                "Demonstrations do not hold the statistics of NormalizeObservation. Record them "
                "without that wrapper, and use model.normalize_obs=true. Or take the statistics "
                "from the run that they were collected from, with init_from=RUN."
            )
        needs_outcomes = is_buffered and data_spec.uses_reward
        relabels = needs_outcomes and bool(config.buffer.get("strategy"))
        if relabels:
            envs.goals()  # For an env without goals, this error is clearer than a missing key's.
        order = _why_order_matters(config, data_spec)
        needs = RequiredFields(
            needs_outcomes, relabels, envs.reward_limit(), order, _why_ends_matter(config)
        )
        storage = resolver.demos(envs.adapter, needs)
    if not data_spec.needs_teacher:
        if not data_spec.steps_envs and envs.persistent_state() and config.init_from is None:
            say(
                "This run steps no env, so evaluation gets the env and its wrappers as they are "
                "made. The demonstrations may have been recorded under another state_dict."
            )
        return None if storage is None else OfflineData(storage)
    assert isinstance(agent, Student)
    teacher = resolver.teacher(envs.adapter)
    require_same_standardization(teacher.wrappers, envs.persistent_state(), "The teacher")
    agent.init_from_teacher(teacher.agent)
    envs.load_persistent_state(teacher.wrappers)
    if storage is None and agent.reads_buffer:
        storage = teacher.stored_steps()
    elif storage is None:
        storage = teacher.played_steps(agent.config.teacher_steps, lender)
    RandomStreams(_CPU).seed(derive_seed(config.seed, Stream.LABELS))
    return OfflineData(storage, _labels(storage, agent, teacher.agent))


def teacher_of_addons(
    config: RunConfig, data_spec: DataSpec, resolver: SourceResolver, envs: VecEnv, agent: Agent
) -> AddonTeacher | None:
    if config.teacher is None or data_spec.needs_teacher:
        return None
    teacher = resolver.teacher(envs.adapter)
    if Standardization.saved_in(teacher.wrappers):
        raise UsageError(
            "The teacher's buffer holds what NormalizeObservation gave while its statistics were "
            "changing."
        )
    steps = UniformSampler(teacher.stored_steps(), teacher.agent.spec, agent.device)
    return AddonTeacher(teacher.addons(), steps)


def _why_order_matters(config: RunConfig, data_spec: DataSpec) -> str | None:
    if config.buffer.get("normalize_reward") == "range":
        return "buffer.normalize_reward=range needs their returns. Or set that to false"
    if data_spec.needs_next_action:
        return f"algo={config.algo['name']} needs each step's next action. Or use algo=td3_bc"
    return None


def _why_ends_matter(config: RunConfig) -> str | None:
    name = next((name for name, own in config.addon.items() if own.get("absorbing")), None)
    return name and f"If the expert's did terminate, set addon.{name}.absorbing=false."


@torch.no_grad()
def _labels(storage: ReplayStorage, student: Student, teacher: Agent) -> torch.Tensor:
    sampler, held, labels = UniformSampler(storage, teacher.spec, _CPU), storage.transitions(), None
    for begin in range(0, len(held), _LABELLED_AT_ONCE):
        numbers = np.array(held[begin : begin + _LABELLED_AT_ONCE])
        part = student.label(teacher, as_transitions(sampler.fields(numbers)))
        if labels is None:
            require_memory(len(held) * part[0].nbytes, "the number of steps to label")
            labels = part.new_empty(len(held), part.shape[1])
        labels[begin : begin + len(part)] = part
    assert labels is not None
    return labels
