"""The conversions between one pair of spaces and an agent."""

from typing import Any, Self

from gymnasium import spaces

from rlx.core.errors import UsageError
from rlx.core.spec import EnvSpec
from rlx.envs.actions import ActionWriter
from rlx.envs.observations import ObservationReader
from rlx.envs.spaces import describe, rebuild


class Boundary:
    def __init__(
        self, observation: spaces.Space[Any], action: spaces.Space[Any], frames: int
    ) -> None:
        self.observation_space, self.action_space, self.frames = observation, action, frames
        self.reader = ObservationReader(observation, frames)
        self.writer = ActionWriter(action)

    def spec(self, num_envs: int) -> EnvSpec:
        return EnvSpec(self.reader.leaves, self.writer.spec, num_envs)

    def describe(self) -> dict[str, Any]:
        """Plain data for a checkpoint, from which `rebuild` makes the same boundary."""
        observation, action = describe(self.observation_space), describe(self.action_space)
        return {"observation": observation, "action": action, "frames": self.frames}

    @classmethod
    def rebuild(cls, saved: dict[str, Any]) -> Self:
        return cls(rebuild(saved["observation"]), rebuild(saved["action"]), saved["frames"])

    def require_same(self, other: "Boundary", other_name: str, own_name: str) -> None:
        """Refuse `other` unless an agent made for this boundary means the same there."""
        if other.action_space != self.action_space or other.reader.leaves != self.reader.leaves:
            raise UsageError(f"{other_name} has other spaces than {own_name}:\n{other}\n{self}")

    def require_saved(
        self, saved: dict[str, Any], own_name: str, saved_name: str, with_actions: bool = True
    ) -> None:
        """The same check, against what `describe` once returned."""
        actions = {} if with_actions else {"action": describe(self.action_space)}
        self.rebuild(saved | actions).require_same(self, own_name, saved_name)

    def __str__(self) -> str:
        stack = f" x {self.frames} frames" if self.frames > 1 else ""
        return f"  observations {self.observation_space}{stack}, actions {self.action_space}"
