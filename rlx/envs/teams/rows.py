"""Gives a learner the agents of several `TeamEnv`s as rows, as if each were an env of its own."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from rlx.core.protocols import Clock
from rlx.core.spec import IS_ACTIVE, Array, Columns
from rlx.envs.adapter import SpaceAdapter
from rlx.envs.spaces import Env
from rlx.envs.teams import joint
from rlx.envs.vec_env import VecEnv


class AgentRows:
    """Implements `VecEnv`. An agent that is not in its env has a row too, which is not active.

    What does not concern rows, such as statistics and checkpoints, is left to `envs`.
    """

    def __init__(self, envs: VecEnv, adapter: SpaceAdapter) -> None:
        self._envs, self.adapter = envs, adapter
        self.spec = adapter.spec(envs.spec.num_envs)
        blank = self.spec.columns(self.spec.num_envs)
        self.obs = {leaf.name: blank[leaf.name] for leaf in self.spec.obs}
        # `first` also marks the step at which an agent joins.
        self.first, self._is_present = blank["first"], blank[IS_ACTIVE]
        self._step = envs.spec.columns(1, envs.spec.num_envs)
        self._reward_limit = envs.reward_limit()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._envs, name)

    @property
    def clock(self) -> Clock | None:
        return self._envs.clock

    @clock.setter
    def clock(self, clock: Clock | None) -> None:
        self._envs.clock = clock

    def start(self) -> None:
        self._envs.start()
        self._read()

    def step(self, actions: Array, into: Columns, time: int) -> None:
        agents, step, is_active = self.spec.agents, self._step, self._is_present
        into["action"][time], into["first"][time] = actions, self.first
        into[IS_ACTIVE][time] = is_active
        self._envs.step(joint.joint_actions(actions, self.spec.action, agents), step, 0)
        after, status = joint.agent_rows([step[f"next_{k}"] for k in self._envs.obs], self.adapter)
        for name, array in self.obs.items():
            into[name][time], into[f"next_{name}"][time] = array, after[name]
        into["reward"][time] = status[:, joint.REWARD].clip(-self._reward_limit, self._reward_limit)
        into["terminated"][time] = terminated = status[:, joint.TERMINATED] > 0
        # The env's own flag comes from env.max_episode_steps too.
        is_cut = (status[:, joint.TRUNCATED] > 0) | np.repeat(step["truncated"][0], agents)
        into["truncated"][time] = is_cut & is_active & ~terminated
        self._read()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._envs.load_state_dict(state)
        self._read()

    @contextmanager
    def lend_first(self) -> Iterator[Env]:
        try:
            with self._envs.lend_first() as env:
                yield env
        finally:
            self._read()

    def _read(self) -> None:
        rows, status = joint.agent_rows(list(self._envs.obs.values()), self.adapter)
        for name, array in self.obs.items():
            array[...] = rows[name]
        self.first[:], self._is_present[:] = status[:, joint.IS_NEW], status[:, joint.IS_PRESENT]
