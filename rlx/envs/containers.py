"""Holds the training envs: in this process, or with `workers.py` in others."""

from collections.abc import Sequence
from typing import Any, Protocol

from rlx.core.run_config import EnvConfig
from rlx.core.spec import Array
from rlx.envs.global_draws import WATCHED_CALLS, Finding, GlobalDraws
from rlx.envs.training_env import Step, TrainingEnv
from rlx.utils.errors import say
from rlx.utils.memory import MemoryGrowth
from rlx.utils.randomness import Stream, derive_seed, has_drawn_since, isolated_rngs

_MOST_COPIES_THAT_ALL_WATCH = 4


class EnvContainer(Protocol):
    """Calls the methods of `TrainingEnv`s. Answers come in the envs' order."""

    def step(self, actions: Array, scheduled: tuple[float, ...]) -> list[Step]:
        """`scheduled` has the values of `env.schedules` for this step."""

    def each(self, method: str, arguments: Sequence[Any] | None = None) -> list[Any]:
        """Call `method` of every env, with its own one of `arguments` if there are any."""

    def first(self, method: str, *arguments: Any) -> Any: ...

    def close(self) -> None: ...


class InProcessEnvs:
    """Implements `EnvContainer`, in this process."""

    def __init__(self, config: EnvConfig, seed: int, info: Sequence[str], indices: range) -> None:
        # Among many copies, the first one watches for global draws on behalf of all.
        shares = config.seed_scheme > 1 and len(indices) > _MOST_COPIES_THAT_ALL_WATCH
        self._finding, self._guarded_steps = Finding(), WATCHED_CALLS * shares
        self._seed = derive_seed(seed, Stream.ENV_GLOBALS, indices[0])
        self.envs: list[TrainingEnv] = []
        growth = MemoryGrowth(len(indices), "env.num_envs")
        for index in indices:
            draws = GlobalDraws(self._finding, index == indices[0]) if shares else GlobalDraws()
            self.envs.append(TrainingEnv(config, seed, index, info, draws))
            growth.count_one()

    def step(self, actions: Array, scheduled: tuple[float, ...]) -> list[Step]:
        if scheduled:
            for env in self.envs:
                env.schedule(scheduled)
        if self._guarded_steps:
            return self._guarded_step(actions)
        if len(self.envs) == 1:  # Iterating over an array takes ten times as long as indexing it.
            return [self.envs[0].step(actions[0])]
        return list(map(TrainingEnv.step, self.envs, actions))

    def each(self, method: str, arguments: Sequence[Any] | None = None) -> list[Any]:
        if arguments is None:
            return [getattr(env, method)() for env in self.envs]
        return [getattr(env, method)(own) for env, own in zip(self.envs, arguments, strict=True)]

    def first(self, method: str, *arguments: Any) -> Any:
        return getattr(self.envs[0], method)(*arguments)

    def close(self) -> None:
        self.each("close")

    def _guarded_step(self, actions: Array) -> list[Step]:
        """Notice a copy that draws from the global streams before the one that watches does."""
        self._guarded_steps -= 1
        with isolated_rngs(self._seed):
            steps = [env.step(actions[index]) for index, env in enumerate(self.envs)]
            if has_drawn_since(self._seed):
                self._finding.draws, self._guarded_steps = True, 0
                say(
                    "An env drew from np.random, random or torch before rlx had begun to seed "
                    "those for it. That episode cannot be replayed, and depends on env.workers. "
                    "Draw from self.np_random instead."
                )
        return steps
