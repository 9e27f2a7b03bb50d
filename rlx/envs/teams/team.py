"""The agents of an env, and the spaces that let one policy act for all of them."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces

from rlx.core.spec import Array
from rlx.envs.actions import ActionWriter
from rlx.envs.spaces import describe, in_one_spelling, leaves, nest, rebuild
from rlx.utils.errors import UsageError

# The keys of the shared observation.
OWN, AGENT, STATE = "observation", "agent", "state"


class Team:
    """Spaces that differ by agent are padded: observations with zeros, and choices by a mask.

    `state_space` is that of the global state, if the critic is to have one. `has_masks` says
    whether the env gives action masks of its own.
    """

    def __init__(
        self,
        observation_spaces: Mapping[Any, Space[Any]],
        action_spaces: Mapping[Any, Space[Any]],
        state_space: Space[Any] | None = None,
        has_masks: bool = False,
    ) -> None:
        self.agents = tuple(observation_spaces)
        self.observation_spaces, self.action_spaces = dict(observation_spaces), dict(action_spaces)
        self.state_space, self.has_masks = state_space, has_masks
        self._pads_observations = not _all_equal(observation_spaces)
        self._pads_actions = not _all_equal(action_spaces)
        self.own_space = self.observation_spaces[self.agents[0]]
        if self._pads_observations:
            self.own_space = _padded_observations(observation_spaces)
        parts = {OWN: self.own_space, AGENT: spaces.Discrete(len(self.agents))}
        self.observation_space = spaces.Dict(
            parts | ({STATE: state_space} if state_space is not None else {})
        )
        self._writers = {agent: ActionWriter(space) for agent, space in action_spaces.items()}
        self.action_space = self.action_spaces[self.agents[0]]
        if self._pads_actions:
            self.action_space = _padded_actions(self._writers)
        self._shared = ActionWriter(self.action_space)
        choices = {writer.spec.choices for writer in self._writers.values()}
        self.pads_choices = len(choices) > 1

    def own_observation(self, agent: Any, observation: Any) -> Any:
        """An agent's observation as a value of `own_space`."""
        if not self._pads_observations:
            return observation
        space, padded = self.observation_spaces[agent], np.zeros(self.own_space.shape or ())
        values = np.asarray(spaces.flatten(space, observation))
        if values.size != spaces.flatdim(space):
            raise UsageError(f"the observation of {agent} does not fit its space, {space}.")
        padded[: values.size] = values
        return padded

    def action_of(self, agent: Any, shared_action: Any) -> Any:
        """The agent's own action, from a value of `action_space`."""
        if not self._pads_actions:
            return shared_action
        vector, own = self._shared.encode(shared_action), self._writers[agent].spec
        choices = vector[self._shared.spec.continuous :][: len(own.choices)]
        return self._writers[agent].decode(np.concatenate([vector[: own.continuous], choices]))

    def options_of(self, agent: Any) -> int:
        return sum(self._writers[agent].spec.choices)

    def shared_mask(self, agent: Any, own_mask: Array | None) -> Array:
        """Over the options of `action_space`. A choice that the agent lacks has only its first."""
        own, shared = self._writers[agent].spec, self._shared.spec
        flags = np.ones(sum(own.choices)) if own_mask is None else own_mask
        if flags.size != sum(own.choices):
            raise UsageError(
                f"the action_mask of {agent} has {flags.size} flags, not {sum(own.choices)}."
            )
        mask = np.zeros(sum(shared.choices))
        mask[list(shared.offsets)] = 1
        for start, own_start, count in zip(shared.offsets, own.offsets, own.choices, strict=False):
            mask[start : start + count] = flags[own_start : own_start + count]
        return mask

    def describe(self) -> dict[str, Any]:
        """Plain data for a checkpoint, from which `rebuild` makes an equal team."""
        return {
            "agents": list(self.agents),
            "observations": [describe(space) for space in self.observation_spaces.values()],
            "actions": [describe(space) for space in self.action_spaces.values()],
            "state": None if self.state_space is None else describe(self.state_space),
            "has_masks": self.has_masks,
        }

    @classmethod
    def rebuild(cls, saved: Mapping[str, Any]) -> Self:
        observations, actions = (
            dict(zip(saved["agents"], map(rebuild, saved[key]), strict=True))
            for key in ("observations", "actions")
        )
        return cls(
            observations, actions, saved["state"] and rebuild(saved["state"]), saved["has_masks"]
        )


def blank(space: Space[Any]) -> Any:
    """A value of the space, for an agent that is not there."""
    found = dict(leaves(space, "observation"))
    return nest(
        space, lambda at: np.zeros(found[at].shape or (), found[at].dtype) + _start(found[at])
    )


def _start(space: Space[Any]) -> Any:
    is_discrete = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return space.start if is_discrete else np.zeros((), space.dtype)  # type: ignore[attr-defined]


def _all_equal(by_agent: Mapping[Any, Space[Any]]) -> bool:
    first, *others = map(in_one_spelling, by_agent.values())
    return all(other == first for other in others)


def _padded_observations(by_agent: Mapping[Any, Space[Any]]) -> spaces.Box:
    for agent, space in by_agent.items():
        if any(len(leaf.shape or ()) > 2 for _, leaf in leaves(space, "observation")):
            raise UsageError(
                f"The agents have different observation spaces, and that of {agent} has an image. "
                "Give all the same space, with a wrapper."
            )
    return spaces.Box(-np.inf, np.inf, (max(map(spaces.flatdim, by_agent.values())),), np.float32)


def _padded_actions(writers: Mapping[Any, ActionWriter]) -> Space[Any]:
    for agent in (agent for agent, writer in writers.items() if writer.spec.unbounded):
        raise UsageError(
            f"The agents have different action spaces, and that of {agent} has an infinite bound. "
            "Give it finite bounds."
        )
    specs = [writer.spec for writer in writers.values()]
    dimensions, count = max(s.continuous for s in specs), max(len(s.choices) for s in specs)
    options = [max(s.choices[i] for s in specs if i < len(s.choices)) for i in range(count)]
    parts: list[Space[Any]] = [spaces.Box(-1, 1, (dimensions,), np.float32)] if dimensions else []
    if options:
        parts.append(spaces.Discrete(options[0]) if count == 1 else spaces.MultiDiscrete(options))
    return parts[0] if len(parts) == 1 else spaces.Tuple(parts)
