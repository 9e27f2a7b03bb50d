"""A trained policy, outside its run."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rlx.builders.agents import build_agent
from rlx.collect.player import AgentPlayer
from rlx.core.run_config import EvalConfig, RunConfig
from rlx.core.spec import Array
from rlx.demos.recorder import Tape, Taping
from rlx.envs import rendering
from rlx.envs.boundary import Boundary
from rlx.envs.evaluation import Evaluation, Scores, Subject
from rlx.jobs.runtime import torch_settings
from rlx.runs.folder import RunFolder
from rlx.runs.lookup import find_checkpoint, find_user_code
from rlx.utils.device import RandomStreams
from rlx.utils.errors import UsageError, say
from rlx.utils.randomness import Stream

_CPU = torch.device("cpu")


class SavedAgent:
    """An agent as a checkpoint holds it, on the CPU, with no env and no buffer."""

    def __init__(self, path: Path, which: int | str) -> None:
        self.checkpoint = checkpoint = find_checkpoint(path, which)
        state = checkpoint.state()
        find_user_code(state)
        self.path, self.step = checkpoint.path, checkpoint.step
        # The run's folder, or the checkpoint's own if it stands alone.
        self.run = next((p for p in self.path.parents[:2] if RunFolder(p).exists()), self.path)
        self.config = RunConfig.parse(state["config"])
        self.boundary = Boundary.rebuild(state["spaces"])
        self.env_state: dict[str, Any] = state["env"]
        with RandomStreams(_CPU).aside():
            self.agent = build_agent(self.config, self.boundary.spec(self.config.total_envs), _CPU)
        self.agent.load_state_dict(state["agent"])
        self.player = AgentPlayer(self.agent)

    def score(
        self,
        settings: EvalConfig,
        seed: int,
        videos: Mapping[int | None, Path],
        in_window: bool,
        skill: int | None = None,
    ) -> Scores:
        """With the run's own settings and seed, these are the episodes that training evaluated.

        `videos` has a file for each skill to film; a policy with none has the skill None.
        """
        subject, evaluation = self._subject(seed, skill), self._evaluation(settings)
        with torch_settings(_CPU), RandomStreams(_CPU).aside():
            if in_window:
                rendering.require_screen()
            for filmed, video in videos.items():
                rendering.require_video()
                evaluation.film(replace(subject, skill=filmed), video)
            return evaluation.score(subject, in_window)

    def record(self, settings: EvalConfig, seed: int, skill: int | None) -> Tape:
        with torch_settings(_CPU):
            return perform(self._evaluation(settings), self._subject(seed, skill))

    def _subject(self, seed: int, skill: int | None) -> Subject:
        if skill is not None:
            self.boundary.check_skill(skill)
        return Subject(self.player, self.env_state, seed, skill=skill)

    def _evaluation(self, settings: EvalConfig) -> Evaluation:
        config = self.config
        return Evaluation(config.env, settings, config.seed, self.boundary, config.log.info)


def perform(evaluation: Evaluation, subject: Subject, steps: float = math.inf) -> Tape:
    """Record episodes, none of which any run evaluates."""
    subject, tape = replace(subject, streams=(Stream.DEMO_EPISODE, Stream.DEMO_ACTIONS)), Tape()
    with RandomStreams(_CPU).aside():
        evaluation.perform(subject, partial(Taping, tape=tape), steps)
    return tape


class TrainedPolicy:
    """What `rlx.load` returns."""

    def __init__(self, saved: SavedAgent) -> None:
        self.observation_space = saved.boundary.observation_space
        self.action_space = saved.boundary.action_space
        self.step, self.skills = saved.step, saved.boundary.view.skills
        self._player, self._boundary = saved.player, saved.boundary
        self._last_action: Array | None = None
        if wrappers := [entry["_target_"] for entry in saved.config.env.wrappers]:
            say(f"This policy acts in the env as wrapped by {', '.join(wrappers)}.")

    def act(
        self,
        observation: Any,
        *,
        deterministic: bool = True,
        action_mask: Any = None,
        reward: float | None = None,
        skill: int | None = None,
    ) -> Any:
        """One observation as the env gives it in; one action as the env takes it out.

        With `deterministic=False` the action is drawn as in training, from torch's global stream.
        `reward` is what the previous action earned, for a policy that observes its last step.
        """
        boundary, view = self._boundary, self._boundary.view
        if view.has_mask and action_mask is None:
            raise UsageError("This policy needs act(obs, action_mask=info['action_mask']).")
        if action_mask is not None and not view.has_mask:
            raise UsageError("This policy was trained without an action mask, and takes none.")
        if view.shows_last_step and self._last_action is not None and reward is None:
            raise UsageError(
                "This policy needs act(obs, reward=...) with its last action's reward, or reset() "
                "if an episode begins."
            )
        if view.skills or skill is not None:
            boundary.check_skill(skill)
        added = boundary.added(action_mask, self._last_action, reward or 0.0, False, skill or 0)
        arrays = [*boundary.reader.read(observation), *added]
        obs = {leaf.name: array for leaf, array in zip(boundary.leaves, arrays, strict=True)}
        self._last_action = self._player.act(obs, deterministic)
        return boundary.writer.decode(self._last_action)

    def reset(self) -> None:
        """Forget the episode so far: stacked frames, recurrent state, and exploration noise."""
        self._last_action = None
        self._boundary.reader.reset()
        self._player.reset()
