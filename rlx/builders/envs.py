"""Builds the training envs from the `env` section, and decides where evaluation plays."""

from typing import TypeGuard, cast

import torch

from rlx.core.run_config import RunConfig
from rlx.envs.batched.group import BatchedEnvs
from rlx.envs.batched.make import make_simulator, may_be_batched
from rlx.envs.evaluation import evaluation_env
from rlx.envs.group import EnvGroup
from rlx.envs.instances import InstanceConflict, find_conflict
from rlx.envs.make import creating
from rlx.envs.teams.rows import AgentRows
from rlx.envs.vec_env import TensorVecEnv, VecEnv
from rlx.utils.errors import UsageError, say

_FREE_IN_TRAINING_ENV = {"reset_options", "success"}  # The keys of `eval.env` that need no new env.


def build_envs(config: RunConfig, device: torch.device, ray_actor: int | None = None) -> VecEnv:
    """The envs of the run's own process, or those of the Ray actor with this index.

    `device` is the agent's. A tensor env runs there too.
    """
    env, first_index = config.env, 0
    if ray_actor is not None:
        first_index = ray_actor * env.num_envs
    elif config.ray.actors:  # One env stays here, for its spaces and its goal functions.
        env = env.model_copy(update={"num_envs": 1})
        first_index = config.total_envs + 1  # Evaluation has the number before.
    arguments = config.seed, config.log.info, first_index, ray_actor is not None
    if may_be_batched(env):
        device = torch.device("cpu") if device.type == "mps" else device  # MPS has no float64.
        with creating(env, config.seed, first_index) as added:
            simulator = make_simulator(env, env.num_envs, added, device)
        if simulator:
            return BatchedEnvs(simulator, *arguments)
    group = EnvGroup(env, *arguments)
    adapter = group.agent_adapter()
    return cast(VecEnv, AgentRows(group, adapter)) if adapter else group


def shares_device(envs: VecEnv, device: torch.device) -> TypeGuard[TensorVecEnv]:
    """Whether the envs can hand an agent on `device` their own tensors."""
    if not isinstance(envs, BatchedEnvs) or envs.has_reset_steps:
        return False
    return envs.device == torch.empty(0, device=device).device  # `cuda` has no index yet.


def check_instances(config: RunConfig) -> bool:
    """Refuse envs that would disturb one another. Returns whether to evaluate in the training env.

    Call it before any env is made.
    """
    env, choice = config.env, config.eval.in_training_env
    has_copies = env.num_envs > max(1, env.workers)
    if conflict := find_conflict(env, env, 1, as_copies=True) if has_copies else None:
        problem = (
            f"{env.id} cannot have several copies in one process: {conflict}. Set env.num_envs=1, "
            f"or give each copy a process with env.workers={env.num_envs}. If each needs its own "
            "port or device, see env.index_kwarg."
        )
        if choice is not False:
            raise InstanceConflict(
                f"{problem} If this is mistaken, set eval.in_training_env=false."
            )
        say(problem)
    needs_second = config.eval.every or config.teacher or config.init_from
    if choice is True:
        _require_shareable(config, "eval.in_training_env is true")
    if choice is True or env.workers or not needs_second:
        return choice is True
    if config.eval.env or not has_copies or may_be_batched(env):
        conflict = find_conflict(env, evaluation_env(env, config.eval), config.total_envs)
    if not conflict:
        return False
    problem = f"{env.id} allows one instance at a time: {conflict}"
    if choice is False:
        say(f"{problem}. eval.in_training_env=true evaluates in the training env.")
        return False
    _require_shareable(config, problem)
    say(f"{problem}. So evaluation uses the training env, between episodes.")
    return True


def _require_shareable(config: RunConfig, reason: str) -> None:
    start = f"{reason}, so evaluation must use the training env."
    if config.env.workers:
        raise UsageError(f"{start} That needs env.workers=0.")
    if keys := config.eval.env.keys() - _FREE_IN_TRAINING_ENV:
        raise InstanceConflict(
            f"{start} It cannot have its own {min(keys)} then. Remove eval.env.{min(keys)}, and "
            "use rlx eval afterwards."
        )
    can_draw = config.env.pixels or config.env.kwargs.get("render_mode") == "rgb_array"
    if config.eval.video and not can_draw:
        raise InstanceConflict(f"{start} For video, it needs env.kwargs.render_mode=rgb_array.")
