"""Converts between an env's own spaces and the arrays that an agent takes and returns."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from rlx.core.run_config import EnvConfig
from rlx.core.spec import LAST_STEP, MASK, SKILL, Array, EnvSpec, ObsLeaf
from rlx.envs.actions import ActionWriter
from rlx.envs.atari import STACKED_FRAMES
from rlx.envs.masks import MaskReader
from rlx.envs.observations import ObservationReader
from rlx.envs.spaces import describe, in_one_spelling, rebuild
from rlx.envs.teams.team import STATE, Team
from rlx.utils.errors import UsageError


@dataclass(frozen=True)
class ObsSettings:
    """How observations are prepared: those keys of the `env` section, with each `auto` resolved."""

    frames: int
    images: str | dict[str, str]
    has_mask: bool
    shows_last_step: bool
    skills: int = 0

    @classmethod
    def of(cls, config: EnvConfig, is_atari: bool, has_mask: bool) -> Self:
        frames = config.frame_stack
        if frames == "auto":
            frames = STACKED_FRAMES if is_atari else 3 if config.pixels else 1
        return cls(frames, config.images, has_mask, config.observe_last_step, config.skills)


class SpaceAdapter:
    def __init__(
        self,
        observation: spaces.Space[Any],
        action: spaces.Space[Any],
        obs_settings: ObsSettings,
        team: Team | None = None,
    ) -> None:
        self.team, self.agents = team, len(team.agents) if team else 1
        self.observation_space = observation
        self.action_space = action
        self.obs_settings = obs_settings
        self.reader = ObservationReader(observation, obs_settings.frames, obs_settings.images)
        self.writer = ActionWriter(action)
        self._masks = MaskReader(self.writer.spec) if obs_settings.has_mask else None
        self.leaves = self.reader.leaves
        if obs_settings.has_mask:
            self.leaves += (ObsLeaf(MASK, (sum(self.writer.spec.choices),), "bool"),)
        if obs_settings.shows_last_step:
            self.leaves += (ObsLeaf(LAST_STEP, (self.writer.spec.encoded_size + 1,), "float32"),)
        if obs_settings.skills:
            self.leaves += (ObsLeaf(SKILL, (), "int64", (obs_settings.skills,)),)
        self.adds_leaves = self.leaves != self.reader.leaves

    @classmethod
    def of_team(cls, team: Team, obs_settings: ObsSettings) -> Self:
        """For each of its agents."""
        return cls(team.observation_space, team.action_space, obs_settings, team)

    def added(
        self, mask: Any, action: Array | None, reward: float, terminated: bool, skill: int
    ) -> list[Array]:
        """The arrays that rlx adds to the observation. At an episode's start, `action` is None."""
        arrays = [self._masks.read(mask, terminated)] if self._masks else []
        if self.obs_settings.shows_last_step:
            spec = self.writer.spec
            last = np.zeros(spec.encoded_size + 1, np.float32)
            if action is not None:
                last[:-1], last[-1] = spec.encode(action), reward
            arrays.append(last)
        return [*arrays, np.array(skill, np.int64)] if self.obs_settings.skills else arrays

    def image_notices(self) -> list[str]:
        frames = self.obs_settings.frames
        stack = f", {frames} frames at a time" * (frames > 1)
        return [
            f"The {name} is read as {image}{stack}. env.images changes that."
            for name, image in self.reader.images_by_label.items()
        ]

    def check_skill(self, skill: Any) -> None:
        count = self.obs_settings.skills
        if not count:
            raise UsageError("This policy has no skills.")
        if isinstance(skill, bool) or not (
            isinstance(skill, int | np.integer) and 0 <= skill < count
        ):
            raise UsageError(f"This policy needs a skill from 0 to {count - 1}, and got {skill}.")

    def spec(self, num_envs: int) -> EnvSpec:
        spec = EnvSpec(self.leaves, self.writer.spec, num_envs * self.agents)
        if self.team is None:
            return spec
        critic_keys = () if self.team.state_space is None else (STATE,)
        return replace(spec, is_team=True, agents=self.agents, critic_keys=critic_keys)

    def describe(self) -> dict[str, Any]:
        """Plain data for a checkpoint, from which `rebuild` makes an equal adapter."""
        observation, action = describe(self.observation_space), describe(self.action_space)
        own = {"observation": observation, "action": action, "view": asdict(self.obs_settings)}
        return own | ({"team": self.team.describe()} if self.team else {})

    @classmethod
    def rebuild(cls, saved: dict[str, Any]) -> Self:
        team = Team.rebuild(saved["team"]) if "team" in saved else None
        observation, action = rebuild(saved["observation"]), rebuild(saved["action"])
        return cls(observation, action, ObsSettings(**saved["view"]), team)

    def require_same(self, other: "SpaceAdapter", other_name: str, own_name: str) -> None:
        """Refuse `other` unless an agent that was made for this adapter works with it too."""
        if other._comparable_actions() != self._comparable_actions() or other.leaves != self.leaves:
            raise UsageError(
                f"{other_name} has other spaces than {own_name}. It has the first of these:\n"
                f"{other}\n{self}"
            )

    def _comparable_actions(self) -> tuple[Any, dict[Any, Any]]:
        by_agent = self.team.action_spaces if self.team else {}
        spelt = {agent: in_one_spelling(space) for agent, space in by_agent.items()}
        return in_one_spelling(self.action_space), spelt

    def require_saved(
        self, saved: dict[str, Any], own_name: str, saved_name: str, with_actions: bool = True
    ) -> None:
        """The same check, against what `describe` once returned."""
        if not with_actions:
            obs_settings = saved["view"] | {"has_mask": self.obs_settings.has_mask}
            saved = saved | {"action": describe(self.action_space), "view": obs_settings}
        self.rebuild(saved).require_same(self, own_name, saved_name)

    def __str__(self) -> str:
        obs_settings = self.obs_settings
        stack = f" x {obs_settings.frames} frames" if obs_settings.frames > 1 else ""
        last = " and the last step" * obs_settings.shows_last_step
        last += f" and one of {obs_settings.skills} skills" * bool(obs_settings.skills)
        actions = f"actions {self.action_space}{' with a mask' * obs_settings.has_mask}"
        actions += f", for the agents {self.team.action_spaces}" if self.team else ""
        return f"  observations {self.observation_space}{stack}{last}, {actions}"
