"""The joint observation and action of a `TeamEnv`, and their rows: one for each agent."""

from collections.abc import Sequence

import numpy as np

from rlx.core.protocols import EvalPolicy
from rlx.core.spec import ActionSpec, Array, Columns
from rlx.envs.adapter import ObsSettings, SpaceAdapter

# A joint observation is a Tuple: each array of the agents' observations, [agents, ...], and then
# their status, [agents, 5]. These are its columns. The first three are of the step that led here.
REWARD, TERMINATED, TRUNCATED, IS_PRESENT, IS_NEW = range(5)
STATUS_SIZE = 5
# Each agent's observation is converted already, so the joint one is read as it is.
JOINT_SETTINGS = ObsSettings(frames=1, images="none", has_mask=False, shows_last_step=False)


def joint_actions(rows: Array, spec: ActionSpec, agents: int) -> Array:
    """[envs * agents, size] to [envs, agents * size], with all continuous dimensions first."""
    parts = rows[:, : spec.continuous], rows[:, spec.continuous :]
    envs = len(rows) // agents
    return np.concatenate([part.reshape(envs, agents * part.shape[1]) for part in parts], 1)


def agent_rows(arrays: Sequence[Array], adapter: SpaceAdapter) -> tuple[Columns, Array]:
    """From the arrays of joint observations: the agents' observations and their status, as rows."""
    *own, status = arrays
    pairs = zip(adapter.leaves, own, strict=True)
    rows = {leaf.name: array.reshape(-1, *leaf.shape).astype(leaf.dtype) for leaf, array in pairs}
    return rows, status.reshape(-1, STATUS_SIZE)


class JointPolicy:
    """Plays a `TeamEnv` with a policy for single agents."""

    def __init__(self, policy: EvalPolicy, adapter: SpaceAdapter) -> None:
        self._policy, self._adapter = policy, adapter

    def reset(self, seed: int | None = None) -> None:
        self._policy.reset(seed, self._adapter.agents)

    def act(self, obs: Columns, deterministic: bool) -> Array:
        rows, status = agent_rows(list(obs.values()), self._adapter)
        self._policy.restart(status[:, IS_NEW] > 0)
        actions = self._policy.act_batch(rows, deterministic)
        return joint_actions(actions, self._adapter.writer.spec, self._adapter.agents)[0]
