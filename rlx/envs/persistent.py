"""What an env and its wrappers keep from one episode to the next, such as a curriculum."""

import copy
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence

from rlx.core.state import snapshot
from rlx.envs.attributes import checksums_of
from rlx.envs.changes import set_attribute
from rlx.envs.normalizers import SavedStatistics, lacks_state_dict
from rlx.envs.spaces import Env, all_layers_of
from rlx.utils.errors import UsageError

# In a persistent state: the attributes that schedules and callbacks have set, by their names.
SET_ATTRIBUTES = "env#set"


class Role(NamedTuple):
    normalizes: bool  # If so, a policy needs the wrapper's state as it was in training.
    known_by: Literal["declaration", "name", "behaviour"]


class PersistentState:
    """The `state_dict` of each layer that has one, under keys such as `env#0` and `Wrapper#0`."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._parts: dict[str, Any] = {}
        all_layers, seen = all_layers_of(env), Counter[str]()
        for depth, layer in enumerate(all_layers):
            kind = type(layer).__name__
            part: Any = layer
            if hasattr(type(layer), "state_dict") != hasattr(type(layer), "load_state_dict"):
                raise UsageError(f"{kind} needs both state_dict and load_state_dict, or neither.")
            if lacks_state_dict(layer):
                part = SavedStatistics(layer, all_layers[:depth])
                kind = part.kind
            if hasattr(type(part), "state_dict"):
                kind = "env" if layer is all_layers[-1] else kind
                self._parts[f"{kind}#{seen[kind]}"] = part
                seen[kind] += 1

    def read(self) -> dict[str, Any]:
        return {key: snapshot(part.state_dict(), key) for key, part in self._parts.items()}

    def load(self, state: Mapping[str, Any]) -> None:
        for key, part in self._parts.items():
            if key in state:
                part.load_state_dict(snapshot(state[key]))
        for name, value in state.get(SET_ATTRIBUTES, {}).items():
            set_attribute(self._env, name, snapshot(value), "eval.env.schedules")

    def roles(self, reset: Callable[[], None]) -> dict[str, Role]:
        """Of each wrapper with a state. Where its class does not tell, this calls `reset`."""
        return {key: self._role(part, reset) for key, part in wrappers_only(self._parts).items()}

    def _role(self, part: Any, reset: Callable[[], None]) -> Role:
        if isinstance(part, SavedStatistics) or hasattr(type(part), "normalizes"):
            return Role(bool(getattr(part, "normalizes", True)), "declaration")
        if re.search("normali[sz]", type(part).__name__.lower()):
            return Role(True, "name")
        if isinstance(part, gym.ObservationWrapper):
            return Role(True, "behaviour")
        before = self.read()
        role = Role(_changes_only_the_observation(part, reset), "behaviour")
        self.load(before)
        return role


def wrappers_only(persistent_state: Mapping[str, Any]) -> dict[str, Any]:
    """The wrappers' part of a persistent state. It still applies when the inner env is another."""
    return {key: state for key, state in persistent_state.items() if not key.startswith("env#")}


def _changes_only_the_observation(wrapper: Any, reset: Callable[[], None]) -> bool:
    """At a reset. A curriculum passes on other options, or changes the env itself."""
    seen = []  # From the inside out: the observation, its copy, and what should stay the same.

    def recording(method: Callable[..., Any]) -> Callable[..., Any]:
        def recorded(*args: Any, **kwargs: Any) -> Any:
            options = repr(kwargs.get("options"))
            result = method(*args, **kwargs)
            rest = options, checksums_of(wrapper.unwrapped)
            seen.append((result[0], copy.deepcopy(result[0]), rest))
            return result

        return recorded

    pair = wrapper, wrapper.env
    for layer in pair:
        layer.reset = recording(layer.reset)
    try:
        reset()
    finally:
        for layer in pair:
            del layer.reset
    (inner, inner_copy, inner_rest), (outer, outer_copy, outer_rest) = seen[0], seen[-1]
    # A new object counts too: statistics that have seen nothing yet may leave the values alone.
    is_changed = outer is not inner or not data_equivalence(inner_copy, outer_copy, exact=True)
    return is_changed and inner_rest == outer_rest
