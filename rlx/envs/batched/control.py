"""Changes that a run makes to a batched env from outside: by `env.schedules`, or by a callback."""

import copy
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from rlx.core.protocols import Clock
from rlx.core.state import snapshot
from rlx.envs.batched.simulator import Simulator
from rlx.envs.batched.tensors import TensorSimulator
from rlx.envs.changes import Command, find_attribute, saved_command, set_attribute
from rlx.utils.errors import UsageError


class BatchControl:
    """There is one object for all envs, so each command has one result.

    A resume sets the attributes again. What a method has done is part of the env's `state_dict`.
    """

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, self.schedules = simulator, simulator.config.parsed_schedules()
        self.values: dict[str, Any] = {}  # Of all attributes that have been set.
        self._as_made: dict[str, Any] = {}
        for name, schedule in self.schedules.items():
            self._require_reach("env.schedules")
            owner, own_name = find_attribute(simulator, name, "env.schedules")
            value = self._as_made[name] = copy.deepcopy(getattr(owner, own_name))
            if simulator.is_traceable and isinstance(value, int | float):
                # Compiled code would keep a Python number's first value.
                setattr(owner, own_name, torch.tensor(float(value), device=simulator.device))
            self._set(name, schedule.start, "env.schedules")

    def follow(self, clock: Clock) -> None:
        for name, schedule in self.schedules.items():
            if (value := clock.read_whole_run(schedule)) != self.values[name]:
                self._set(name, value, "env.schedules")

    def run(self, command: Command) -> Any:
        (kind, name, args, kwargs), simulator = command, self._simulator
        if kind == "set" and name in self.schedules:
            raise UsageError(f"envs.set_attr: env.schedules sets '{name}' already.")
        key = "envs.call" if kind == "call" else "envs.set_attr"
        member = getattr(*find_attribute(simulator, name, key))
        if kind == "call" and not (callable(member) or args or kwargs):
            return copy.deepcopy(member)
        self._require_reach(key)
        args, kwargs = saved_command(command)[2:]
        if kind == "call":
            guard = simulator.unchanged(name) if isinstance(simulator, TensorSimulator) else None
            with guard or nullcontext():
                return copy.deepcopy(member(*args, **kwargs))
        if simulator.is_traceable and not isinstance(member, Tensor):
            raise UsageError(
                f"{key}: compiled code would keep the first value of '{name}'. Make it a tensor in "
                "the env's __init__."
            )
        return self._set(name, args[0], key)

    def load(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self._set(name, snapshot(value), "env.schedules")

    def reset_schedules(self) -> None:
        """Give the scheduled attributes the values that the env was made with."""
        self.load(self._as_made)

    def _set(self, name: str, value: Any, key: str) -> None:
        set_attribute(self._simulator, name, value, key)
        self.values[name] = snapshot(value)

    def _require_reach(self, key: str) -> None:
        if not self._simulator.takes_commands:
            raise UsageError(
                f"{key} cannot reach the envs within {self._simulator.config.id}. Name a single "
                "env, with env.backend=auto, and let rlx make the copies."
            )
