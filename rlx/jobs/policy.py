"""A trained policy, outside its run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rlx.builders.agents import build_agent
from rlx.builders.evaluator import eval_settings
from rlx.collect.eval_policy import AgentEvalPolicy
from rlx.core.run_config import EvalConfig, RunConfig
from rlx.demos.recorder import EpisodeLog, EpisodeLogger
from rlx.envs import rendering
from rlx.envs.adapter import SpaceAdapter
from rlx.envs.evaluation import EvalRequest, Evaluation
from rlx.envs.normalizers import Standardization
from rlx.envs.scores import Scores
from rlx.jobs import user_code
from rlx.jobs.runtime import torch_settings
from rlx.jobs.spellings import check_spellings
from rlx.nn.models import obs_keys
from rlx.runs.folder import RunFolder
from rlx.runs.lookup import find_checkpoint
from rlx.utils.device import RandomStreams
from rlx.utils.errors import UsageError, say
from rlx.utils.nested import merged
from rlx.utils.randomness import Stream

_CPU = torch.device("cpu")


class SavedAgent:
    """An agent as a checkpoint holds it, on the CPU, with no env and no buffer."""

    def __init__(self, path: Path, which: int | str) -> None:
        self.checkpoint = checkpoint = find_checkpoint(path, which)
        state = checkpoint.state()
        user_code.open_stored(state, state["config"])
        self._code, self._values = state.get("code", {}), state["config"]
        self.path, self.step = checkpoint.path, checkpoint.step
        # The run's folder, or the checkpoint's own if it stands alone.
        self.run = next((p for p in self.path.parents[:2] if RunFolder(p).exists()), self.path)
        self.config = RunConfig.parse(state["config"])
        self.adapter = SpaceAdapter.rebuild(state["spaces"])
        self.env_state: dict[str, Any] = state["env"]
        self.standardization = Standardization.saved_in(self.env_state)
        self.eval_settings = eval_settings(self.config)
        with RandomStreams(_CPU).preserved():
            self.agent = build_agent(self.config, self.adapter.spec(self.config.total_envs), _CPU)
        self.agent.load_state_dict(state["agent"])
        self.eval_policy = AgentEvalPolicy(self.agent)

    def keys_not_for_acting(self) -> list[Any]:
        """Those of a Dict observation that `model.actor_obs` leaves out."""
        space, keys = self.adapter.observation_space, obs_keys(self.config.model).get("actor")
        if keys is None or not isinstance(space, Mapping):
            return list(self.agent.spec.critic_keys)
        return [key for key in space if str(key) not in keys]

    def check_spellings(self, changes: Sequence[str]) -> None:
        check_spellings({"id": self.config.env.id, "kwargs": {}}, changes)

    def settings_with(self, changes: Mapping[str, Any]) -> EvalConfig:
        """The run's `eval` section, with a command's changes."""
        return EvalConfig.parse(
            merged(self.eval_settings.model_dump(), {"video": False, **changes})
        )

    def score(
        self,
        settings: EvalConfig,
        seed: int,
        videos: Mapping[int | None, Path],
        in_window: bool,
        skill: int | None = None,
    ) -> Scores:
        """With the run's own settings and seed, these are the episodes that training evaluated.

        `videos` has a file for each skill to record. A policy without skills has the skill None.
        """
        request, evaluation = self._request(seed, skill), self._evaluation(settings)
        with torch_settings(_CPU), RandomStreams(_CPU).preserved():
            if in_window:
                rendering.require_screen()
            for video_skill, video in videos.items():
                rendering.require_video()
                evaluation.record_video(replace(request, skill=video_skill), video)
            return evaluation.score(request, in_window)

    def record(self, settings: EvalConfig, seed: int, skill: int | None) -> EpisodeLog:
        if self.adapter.team:
            raise UsageError("Demonstrations are of one agent, and this run's env has several.")
        if self.standardization:
            say("The observations are recorded as NormalizeObservation gives them, not raw.")
        with torch_settings(_CPU):
            return record_demonstrations(self._evaluation(settings), self._request(seed, skill))

    def _request(self, seed: int, skill: int | None) -> EvalRequest:
        if skill is not None:
            self.adapter.check_skill(skill)
        return EvalRequest(self.eval_policy, self.env_state, seed, skill=skill)

    def _evaluation(self, settings: EvalConfig) -> Evaluation:
        config = self.config
        if self._code:
            user_code.announce_changes(self._code, user_code.checksums(self._values))
        evaluation = Evaluation(
            config.env, settings, config.seed, self.adapter, config.log.info, config.total_envs
        )
        evaluation.has_typed_env = settings.env != self.eval_settings.env
        return evaluation


def record_demonstrations(
    evaluation: Evaluation, request: EvalRequest, steps: float = math.inf
) -> EpisodeLog:
    """Record episodes, none of which any run evaluates."""
    request = replace(request, streams=(Stream.DEMO_EPISODE, Stream.DEMO_ACTIONS))
    log = EpisodeLog()
    with RandomStreams(_CPU).preserved():
        evaluation.record_episodes(request, partial(EpisodeLogger, log=log), steps)
    log.cut()
    return log
