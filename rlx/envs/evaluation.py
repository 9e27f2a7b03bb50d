"""Plays fixed episodes in a separate env: to score a policy, or to record or show it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import product
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.protocols import EvalPolicy, MetricsRow
from rlx.core.run_config import EnvConfig, EvalConfig
from rlx.envs import rendering
from rlx.envs.adapter import SpaceAdapter
from rlx.envs.episodes import EpisodeRunner, wrappers_only
from rlx.envs.info import InfoReader
from rlx.envs.make import DEFAULT_CAP, has_time_limit, make_env
from rlx.envs.spaces import Env
from rlx.utils.errors import UsageError, say
from rlx.utils.nested import merged
from rlx.utils.randomness import Stream, derive_seed

_FIXED_BY_TRAINING = {"num_envs", "workers", "resume", "clip_reward"}
_FIXED_BY_TRAINING |= {"frame_stack", "images", "action_mask", "observe_last_step"}
_FIXED_BY_TRAINING |= {"skills", "pixels"}


class Interrupted(Exception):
    """A signal came in the middle of an evaluation."""


@dataclass
class Scores:
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    successes: list[float] = field(default_factory=list)
    info: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    capped: int = 0
    skills: list[int] = field(default_factory=list)  # Of each episode, if the policy has any.

    def by_skill(self) -> dict[int, float]:
        """Each one's mean return."""
        returns, skills = np.array(self.returns), np.array(self.skills)
        return {
            skill: float(returns[skills == skill].mean()) for skill in dict.fromkeys(self.skills)
        }

    def summary(self) -> MetricsRow:
        row = {
            "return": float(np.mean(self.returns)),
            "return_std": float(np.std(self.returns)),
            "length": float(np.mean(self.lengths)),
        }
        if by_skill := self.by_skill():
            best = max(by_skill, key=by_skill.__getitem__)
            row |= {"best_skill": best, "best_skill_return": by_skill[best]}
        if self.successes:
            # Some envs write the flag only on success.
            row["success"] = sum(self.successes) / len(self.returns)
        row |= {name: float(np.mean(values)) for name, values in self.info.items()}
        return row | ({"capped": self.capped} if self.capped else {})


@dataclass(frozen=True)
class EvalRequest:
    """The policy to evaluate, and the episodes to play."""

    eval_policy: EvalPolicy
    env_state: Mapping[str, Any]  # What a training env keeps between episodes.
    seed: int
    interrupted: Callable[[], bool] = lambda: False
    # With None, all skills are scored. Recorded episodes cycle through them.
    skill: int | None = None
    # The seed streams of the env and of sampled actions. Demonstrations use others, or a student
    # would be evaluated on the episodes that it learned from.
    streams: tuple[Stream, Stream] = (Stream.EVAL_EPISODE, Stream.EVAL_ACTIONS)


class Evaluation:
    """Each call makes a fresh env, so that a score never depends on the calls before it."""

    def __init__(
        self,
        env: EnvConfig,
        config: EvalConfig,
        seed: int,
        trained: SpaceAdapter,
        info: Sequence[str],
    ) -> None:
        if fixed := config.env.keys() & _FIXED_BY_TRAINING:
            raise UsageError(f"eval.env.{min(fixed)} cannot be set: training decides it.")
        base = env.model_dump()
        if config.env.get("id", env.id) != env.id:
            base["kwargs"] = {}  # They were another env's.
        self._env = EnvConfig.parse(merged(base, config.env), "eval.env")
        self._same_task = (self._env.id, self._env.kwargs) == (env.id, env.kwargs)
        self._config, self._seed, self._trained = config, seed, trained
        self._info = InfoReader(info)
        self._said: set[str] = set()

    def check(self) -> None:
        """Refuse now what the first evaluation would refuse."""
        if self._config.video:
            rendering.require_video()
            with closing(self._make("rgb_array")) as runner:
                runner.reset(derive_seed(self._seed, Stream.EVAL_EPISODE, 0))
                rendering.frame_of(runner.env)
        elif self._config.env:
            self._make().close()

    def score(self, request: EvalRequest, in_window: bool = False) -> Scores:
        scores, every = Scores(), range(self._trained.obs_settings.skills)
        skills = [request.skill] if request.skill is not None or not every else list(every)
        if in_window and self._env.pixels:
            raise UsageError("With env.pixels, the env draws for the policy. Use video=true.")
        with (
            rendering.explaining_render_errors(),
            closing(self._make("human" if in_window else None)) as runner,
        ):
            for skill, episode in product(skills, range(self._config.episodes)):
                for has_ended in self._play(runner, replace(request, skill=skill), episode):
                    if self._info.keys and runner.length:
                        for name, value in self._info.read(runner.info, has_ended).items():
                            scores.info[name].append(value)
                scores.returns.append(runner.episode_return)
                scores.lengths.append(runner.length)
                scores.skills += [] if skill is None else [skill]
                scores.capped += not has_ended
                if (success := runner.success()) is not None:
                    scores.successes.append(success)
        if scores.capped:
            cut = f"{scores.capped} episodes off at {self._cap(runner):,} steps"
            self._say_once("cap", f"Evaluation cut {cut} (eval.max_steps).")
        return scores

    def record_video(self, request: EvalRequest, path: Path) -> None:
        """Play the first episodes again for the video, so that recording cannot change a score."""
        with (
            closing(self._make("rgb_array")) as runner,
            rendering.video_file(path, runner.env) as add_frame,
        ):
            for episode in range(self._config.video_episodes):
                for _ in self._play(runner, request, episode):
                    add_frame()

    def record_episodes(
        self, request: EvalRequest, wrap: Callable[[Env], Env], steps: float = inf
    ) -> None:
        """Play the episodes, or just `steps` steps, in an env that `wrap` has wrapped."""
        with closing(self._make(wrap=wrap)) as runner:
            for episode in range(self._config.episodes):
                for _ in self._play(runner, request, episode):
                    if runner.length >= steps:
                        return
                steps -= runner.length

    def _play(self, runner: EpisodeRunner, request: EvalRequest, episode: int) -> Iterator[bool]:
        """Yields after the reset and after each step: whether the env has ended the episode."""
        runner.load_persistent_state(self._applicable(request.env_state))
        next_skill = episode % max(1, self._trained.obs_settings.skills)
        skill = next_skill if request.skill is None else request.skill
        runner.reset(derive_seed(request.seed, request.streams[0], episode), skill)
        request.eval_policy.reset(derive_seed(request.seed, request.streams[1], episode))
        names, cap = [leaf.name for leaf in runner.adapter.leaves], self._cap(runner)
        yield (has_ended := False)
        while not has_ended and runner.length != cap:
            if request.interrupted():
                raise Interrupted
            obs = dict(zip(names, runner.obs, strict=True))
            action = request.eval_policy.act(obs, self._config.deterministic)
            yield (has_ended := any(runner.step(action)[1:]))

    def _cap(self, runner: EpisodeRunner) -> int | None:
        return self._config.max_steps or (None if has_time_limit(runner.env) else DEFAULT_CAP)

    def _applicable(self, env_state: Mapping[str, Any]) -> Mapping[str, Any]:
        """An env's own state could undo the settings that were chosen for evaluation."""
        if self._same_task or len(kept := wrappers_only(env_state)) == len(env_state):
            return env_state
        self._say_once(
            "state",
            "The evaluation env has its own id or kwargs, so it starts from its constructor's "
            "state, not from the training env's state_dict.",
        )
        return kept

    def _say_once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            say(message)

    def _make(
        self, render_mode: str | None = None, wrap: Callable[[Env], Env] = lambda env: env
    ) -> EpisodeRunner:
        config, name = self._env, f"the evaluation env ({self._env.id})"
        if render_mode:
            config = config.model_copy(
                update={"kwargs": config.kwargs | {"render_mode": render_mode}}
            )
        env = make_env(config, self._seed)
        runner = EpisodeRunner(wrap(env), self._trained.obs_settings, name)
        self._trained.require_same(runner.adapter, "The evaluation env", "the policy was made for")
        return runner
