"""Reads the replay buffer in a run's checkpoint, for `demos=RUN` and for a teacher."""

import hashlib

import torch

from rlx.buffers.episodes import episode_returns
from rlx.buffers.hindsight import HOST_FIELDS
from rlx.buffers.memory import require_memory
from rlx.buffers.storage import ReplayStorage, row_bytes
from rlx.core.run_config import RunConfig
from rlx.core.spec import EnvSpec
from rlx.demos.steps import RequiredFields
from rlx.envs.adapter import SpaceAdapter
from rlx.envs.normalizers import Standardization
from rlx.runs.checkpoints import Checkpoint
from rlx.utils.errors import UsageError, say


def has_steps(checkpoint: Checkpoint) -> bool:
    start, stop = checkpoint.manifest["buffer_rows"] or (0, 0)
    return bool(start < stop)


def read_buffer(checkpoint: Checkpoint, spec: EnvSpec, with_goals: bool = False) -> ReplayStorage:
    start, stop = checkpoint.manifest["buffer_rows"]
    require_memory((stop - start) * row_bytes(spec), f"the buffer of {checkpoint.path}")
    on_host = HOST_FIELDS if with_goals else ()
    # With room for breaks, which any run's rows then fit.
    storage = ReplayStorage(spec, stop - start, torch.device("cpu"), on_host, has_breaks=True)
    checkpoint.fill(storage)
    return storage


def load_buffer(
    checkpoint: Checkpoint, adapter: SpaceAdapter, needs: RequiredFields, env_id: str | None
) -> tuple[ReplayStorage, str]:
    """As `load` does for files. `env_id` is that of the run that is to learn from the steps."""
    state, name = checkpoint.state(), f"The buffer of {checkpoint.path}"
    config = RunConfig.parse(state["config"])
    if not has_steps(checkpoint):
        raise UsageError(
            f"{checkpoint.path} has no replay buffer. The checkpoints of an off-policy run have "
            "one, except for best/ and with checkpoint.buffer=false. To record its policy: "
            "rlx collect RUN out=demos.npz"
        )
    if Standardization.saved_in(state["env"]):
        raise UsageError(
            f"{name} holds what NormalizeObservation gave while its statistics were changing."
        )
    adapter.require_saved(state["spaces"], "This env", "the run in demos=")
    storage = read_buffer(checkpoint, adapter.spec(config.total_envs), needs.goals)
    rewards, returns = storage.host["reward"], episode_returns(storage)
    rewards.clip(-needs.reward_limit, needs.reward_limit, out=rewards)
    say(
        f"{name}: {len(storage.transitions()):,} steps in {len(returns):,} episodes, with a mean "
        f"return of {returns.mean():.4g}."
    )
    if env_id not in (None, config.env.id):
        say(f"Those steps are of {config.env.id}, and this run's env is {env_id}.")
    files = "".join(checkpoint.files[segment] for segment in sorted(checkpoint.segments))
    return storage, hashlib.sha256(files.encode()).hexdigest()
