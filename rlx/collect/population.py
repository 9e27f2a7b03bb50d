"""Plays whole episodes, some for each member of a population."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch

from rlx.collect.action_selector import ActionSelector
from rlx.core.agent import Agent, PopulationAgent
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import Clock, MetricsRow, Savable
from rlx.core.spec import Array, Columns
from rlx.envs.vec_env import VecEnv
from rlx.nn import Policy
from rlx.utils.randomness import Stream, derive_seed

_OBSERVED_SHARE = 1 / 8  # Of the steps. That is enough for observation statistics.
_STEPS_WITH_IMAGES = 64  # Those of a whole generation could take gigabytes.
# Irrational, so that the sample shares no period with the env.
_STRIDES = 0.5 * (5**0.5 - 1), 2**0.5


class PopulationRunner(Savable, Protocol):
    """Plays the members' episodes, in this process or on Ray actors."""

    def start(self) -> None: ...

    def play(self, members: Array, seeds: Sequence[int], clock: Clock) -> Columns | None:
        """`returns` and `lengths`, each [member, seed], and a sample of the observations.

        None if the run was interrupted.
        """

    def report(self) -> MetricsRow: ...


class PopulationCollector:
    """Implements `Collector`. All members play the same seeds, so that their returns compare."""

    def __init__(
        self,
        runner: PopulationRunner,
        agent: PopulationAgent,
        data_spec: DataSpec,
        seed: int,
        seed_scheme: int,
    ) -> None:
        self._runner = runner
        self._agent = agent
        self._episodes = data_spec.episodes
        self._derive_seed = partial(derive_seed, seed, Stream.GENERATION, scheme=seed_scheme)
        self.random_until = 0
        self.steps_taken: Columns | None = None

    def start(self) -> None:
        self._runner.start()

    def collect(self, clock: Clock) -> Columns | None:
        seeds = [self._derive_seed(self._agent.updates, index) for index in range(self._episodes)]
        if played := self._runner.play(self._agent.members().numpy(force=True), seeds, clock):
            clock.step += int(played["lengths"].sum())
        return played

    def report(self) -> MetricsRow:
        return self._runner.report()

    def state_dict(self) -> dict[str, Any]:
        return self._runner.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._runner.load_state_dict(state)


class LocalPopulationRunner:
    """Implements `PopulationRunner`. Each env takes the next episode when its own ends."""

    def __init__(self, envs: VecEnv, agent: Agent) -> None:
        self._envs, self._device, self._act = envs, agent.device, ActionSelector(envs, agent)
        policy = agent.policy
        self._kept = policy.features.standardized_names() if isinstance(policy, Policy) else []
        images = [leaf.name for leaf in envs.spec.images]
        self._real = [name for name in self._kept if name not in images]

    def start(self) -> None:
        pass

    def play(self, members: Array, seeds: Sequence[int], clock: Clock) -> Columns:
        weights, seen, calls = torch.tensor(members, device=self._device), list[Columns](), 0
        self._envs.clock = clock
        carry, carried = weights, np.zeros(0)

        def act(episodes: Array) -> Array:
            nonlocal carry, carried, calls
            if not np.array_equal(episodes, carried):
                carried, owners = episodes.copy(), episodes.clip(0) // len(seeds)
                carry = weights[torch.tensor(owners, device=self._device)]
            phases = (calls * _STRIDES[0] + episodes * _STRIDES[1]) % 1
            if (is_seen := (episodes >= 0) & (phases < _OBSERVED_SHARE)).any():
                names = self._kept if len(seen) < _STEPS_WITH_IMAGES else self._real
                seen.append({name: self._envs.obs[name][is_seen] for name in names})
            calls += 1
            return self._act(carry)[0]

        returns, lengths = self._envs.play([*seeds] * len(members), act)
        played = {name: np.concatenate([o[name] for o in seen if name in o]) for name in self._kept}
        shape = len(members), len(seeds)
        return played | {"returns": returns.reshape(shape), "lengths": lengths.reshape(shape)}

    def report(self) -> MetricsRow:
        return self._envs.stats.report()

    def state_dict(self) -> dict[str, Any]:
        return {"envs": self._envs.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._envs.load_state_dict(state["envs"])
