"""Changes that a run makes to an env from outside: by `env.schedules`, or by a callback."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rlx.core.schedule import Schedule
from rlx.core.state import snapshot
from rlx.envs.spaces import Env, all_layers_of
from rlx.utils.errors import UsageError, nearest
from rlx.utils.patches import replaced
from rlx.utils.randomness import Stream, derive_seed, isolated_rngs

# `set` or `call`, the name, and the positional and the keyword arguments.
Command = tuple[str, str, Sequence[Any], Mapping[str, Any]]
_ABSENT = object()


def saved_command(command: Command) -> Command:
    """A copy that a checkpoint can hold."""
    try:
        return snapshot(command)
    except UsageError:
        raise UsageError(
            f"Checkpoints must hold what a callback gives to the env's {command[1]}. Give it "
            "numbers, strings and arrays, alone or in lists, tuples and dicts."
        ) from None


def find_attribute(env: Any, name: str, key: str) -> tuple[Any, str]:
    """The object that has the attribute, and its name there. `name` may have dots.

    It belongs to the outermost layer that has it. A wrapper that only forwards it does not count.
    """
    first, *rest = name.split(".")
    all_layers = env.batched_layers if _is_batched(env) else all_layers_of(env)
    having = (x for x in all_layers if inspect.getattr_static(x, first, _ABSENT) is not _ABSENT)
    owner: Any = next(having, all_layers[-1])
    for part, following in zip([first, *rest], [*rest, None], strict=True):
        if not hasattr(owner, part):
            known = [n for x in (owner, *all_layers) for n in dir(x) if not n.startswith("__")]
            raise UsageError(
                f"{key}: {type(owner).__name__} has no attribute '{part}'."
                + (nearest(part, known) or " The env must set it in its __init__.")
            )
        owner = owner if following is None else getattr(owner, part)
    return owner, part


def set_attribute(env: Any, name: str, value: Any, key: str) -> None:
    owner, own_name = find_attribute(env, name, key)
    if inspect.isroutine(getattr(owner, own_name)):
        raise UsageError(f"{key}: '{name}' is a method. Name an attribute, or a property.")
    if _is_batched(env) and isinstance(tensor := getattr(owner, own_name), torch.Tensor):
        # In place, since compiled code reads this very tensor. A number needs no upload.
        if isinstance(value, int | float):
            tensor.fill_(value)
        else:
            tensor.copy_(torch.as_tensor(value))
        return
    try:
        setattr(owner, own_name, value)
    except AttributeError as error:
        raise UsageError(f"{key}: '{name}' cannot be set: {error}.") from None


def _is_batched(env: Any) -> bool:
    return hasattr(type(env), "batched_layers")


class ScheduledAttributes:
    """The attributes of `env.schedules`. `values` has what they are to be from the next step on."""

    def __init__(self, env: Env, schedules: Mapping[str, Schedule]) -> None:
        self.names = tuple(schedules)
        self._places = [find_attribute(env, name, "env.schedules") for name in schedules]
        self.as_made = tuple(getattr(*place) for place in self._places)
        self.values = self._applied = tuple(schedule.start for schedule in schedules.values())
        for name, value in zip(self.names, self.values, strict=True):
            set_attribute(env, name, value, "env.schedules")

    def apply(self, always: bool = False) -> tuple[float, ...]:
        if always or self.values != self._applied:
            self.write(self.values)
        return self.values

    def write(self, values: tuple[Any, ...]) -> None:
        self._applied = values
        for (owner, name), value in zip(self._places, values, strict=True):
            setattr(owner, name, value)


class Commands:
    """Carries out the callbacks' commands for one env, and repeats them when a run resumes."""

    def __init__(self, env: Env, seed: int, index: int) -> None:
        self._env, self._seed, self._index = env, seed, index
        self.count = 0  # Of those carried out.
        self.set_names: dict[str, None] = {}
        self.saved: Sequence[Command] = ()  # During a resume: all that the run has given.
        self.failure: str | None = None  # Of a repeated one.

    def run(self, command: Command) -> Any:
        kind, name, args, kwargs = snapshot(command)
        seed = derive_seed(self._seed, Stream.ENV_COMMAND, self._index, self.count)
        self.count += 1
        # With its own random streams, a command draws the same whenever it is repeated.
        generator = np.random.default_rng(seed)
        with isolated_rngs(seed), replaced(self._env.unwrapped, "_np_random", generator):
            if kind == "call":
                return getattr(*find_attribute(self._env, name, "envs.call"))(*args, **kwargs)
            self.set_names[name] = None
            return set_attribute(self._env, name, args[0], "envs.set_attr")

    def repeat_until(self, count: int) -> None:
        while self.count < count:
            command = self.saved[self.count]
            try:
                self.run(command)
            except Exception as error:
                self.failure = f"repeating a callback's {command[0]} of {command[1]} gave {error!r}"
