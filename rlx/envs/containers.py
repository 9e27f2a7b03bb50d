"""Holds the training envs: in this process, or with `workers.py` in others."""

from collections.abc import Sequence
from typing import Any, Protocol

from rlx.core.run_config import EnvConfig
from rlx.core.spec import Array
from rlx.envs.training_env import Step, TrainingEnv


class EnvContainer(Protocol):
    """Calls the methods of `TrainingEnv`s. Answers come in the envs' order."""

    def step(self, actions: Array) -> list[Step]: ...

    def each(self, method: str, arguments: Sequence[Any] | None = None) -> list[Any]:
        """Call `method` of every env, with its own one of `arguments` if there are any."""

    def first(self, method: str, *arguments: Any) -> Any: ...

    def close(self) -> None: ...


class InProcessEnvs:
    """Implements `EnvContainer`, in this process."""

    def __init__(self, config: EnvConfig, seed: int, info: Sequence[str], indices: range) -> None:
        self._envs = [TrainingEnv(config, seed, index, info) for index in indices]

    def step(self, actions: Array) -> list[Step]:
        return [env.step(actions[index]) for index, env in enumerate(self._envs)]

    def each(self, method: str, arguments: Sequence[Any] | None = None) -> list[Any]:
        if arguments is None:
            return [getattr(env, method)() for env in self._envs]
        return [getattr(env, method)(own) for env, own in zip(self._envs, arguments, strict=True)]

    def first(self, method: str, *arguments: Any) -> Any:
        return getattr(self._envs[0], method)(*arguments)

    def close(self) -> None:
        self.each("close")
