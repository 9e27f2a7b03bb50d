"""Plays fixed episodes in a separate env: to score a policy, or to record or show it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from math import ceil, inf
from pathlib import Path
from typing import Any

from rlx.core.protocols import EvalPolicy
from rlx.core.run_config import NO_ENV, EnvConfig, EvalConfig
from rlx.core.spec import Array, Columns
from rlx.envs import rendering
from rlx.envs.absent import with_bounds_from_data
from rlx.envs.adapter import SpaceAdapter
from rlx.envs.arguments import prepared
from rlx.envs.batched.scoring import BatchScorer
from rlx.envs.batched.single import FirstEnv
from rlx.envs.episodes import EpisodeRunner
from rlx.envs.info import InfoReader
from rlx.envs.make import DEFAULT_CAP, has_time_limit, make_env
from rlx.envs.normalizers import frozen, lacks_state_dict
from rlx.envs.persistent import SET_ATTRIBUTES, wrappers_only
from rlx.envs.scores import Scores
from rlx.envs.spaces import Env, layers
from rlx.envs.success import ONLY_MID_EPISODE
from rlx.envs.teams.joint import JointPolicy
from rlx.utils.errors import UsageError, say
from rlx.utils.nested import merged
from rlx.utils.randomness import Stream, derive_seed

_FIXED_BY_TRAINING = {"num_envs", "workers", "resume", "clip_reward", "seed_scheme"}
_FIXED_BY_TRAINING |= {"frame_stack", "images", "action_mask", "observe_last_step"}
_FIXED_BY_TRAINING |= {"skills", "pixels", "global_state"}
_MOST_AT_ONCE = 256  # Episodes, in a batched env.

Lender = Callable[[], AbstractContextManager[Env]]  # Gives the training env for a while.


class Interrupted(Exception):
    """A signal came in the middle of an evaluation."""


def evaluation_env(env: EnvConfig, config: EvalConfig) -> EnvConfig:
    """`env`, with the changes of `eval.env`."""
    if fixed := config.env.keys() & _FIXED_BY_TRAINING:
        raise UsageError(f"eval.env.{min(fixed)} cannot be set: training decides it.")
    base = env.model_dump() | {"wrappers": list(env.wrappers), "schedules": {}}
    if config.env.get("id", env.id) != env.id:  # These were another env's.
        base |= {"kwargs": {}, "reset_options": None, "index_kwarg": None}
    own = EnvConfig.parse(merged(base, config.env), "eval.env")
    for name, schedule in own.parsed_schedules().items():
        if not schedule.constant:
            raise UsageError(f"eval.env.schedules.{name} must be a number, so that scores compare.")
    return own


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
    """Each call makes a new env, so that a score never depends on the calls before it.

    `index` is that env's number for `env.index_kwarg`. With a `lender`, no env is made.
    """

    def __init__(
        self,
        env: EnvConfig,
        config: EvalConfig,
        seed: int,
        trained: SpaceAdapter,
        info: Sequence[str],
        index: int,
        lender: Lender | None = None,
    ) -> None:
        self._env, self._config, self._seed = evaluation_env(env, config), config, seed
        self._trained, self._index, self._lender = trained, index, lender
        self._info, self._had_no_env = InfoReader(info), env.id == NO_ENV
        self._attributes = {k: own.start for k, own in self._env.parsed_schedules().items()}
        self._said: set[str] = set()
        self.has_typed_env = False  # Whether a command has changed `eval.env` since the run.

    def check(self) -> None:
        """Make the env, to refuse now what the first evaluation would refuse."""
        if self._config.video:
            rendering.require_video()
        mode = "rgb_array" if self._config.video else None
        with self._runner(self._seed, Stream.EVAL_EPISODE, mode) as runner:
            runner.persistent.load({SET_ATTRIBUTES: self._attributes})
            if self._config.video:
                runner.reset(self._episode_seed(self._seed, Stream.EVAL_EPISODE, 0))
                rendering.frame_of(runner.env)

    def score(self, request: EvalRequest, in_window: bool = False) -> Scores:
        scores, every = Scores(), range(self._trained.obs_settings.skills)
        skills = [request.skill] if request.skill is not None or not every else list(every)
        if in_window and self._env.pixels:
            raise UsageError("With env.pixels, the env draws for the policy. Use video=true.")
        mode, has_succeeded = "human" if in_window else None, False
        batch = 1 if in_window else self._batch_size()
        with (
            rendering.explaining_render_errors(),
            self._runner(request.seed, request.streams[0], mode, batch=batch) as runner,
        ):
            initial, request = runner.persistent.read(), self._applicable(request, runner)
            if isinstance(runner.env, FirstEnv) and not in_window:
                scores, skills = self._score_batches(runner, request, skills), []
            for skill in skills:
                runner.persistent.load(initial)
                for episode in range(self._config.episodes):
                    self._score_episode(runner, replace(request, skill=skill), episode, scores)
                    has_succeeded |= runner.has_succeeded
        if scores.capped:
            cut = f"{scores.capped} episodes off at {self._cap(runner):,} steps"
            self._say_once("cap", f"Evaluation cut {cut} (eval.max_steps).")
        if any(scores.successes):
            self._said.add("success")
        elif has_succeeded:
            self._say_once("success", f"In evaluation: {ONLY_MID_EPISODE}")
        return scores

    def record_video(self, request: EvalRequest, path: Path) -> None:
        """Play the first episodes again for the video, so that recording cannot change a score."""
        with (
            self._runner(request.seed, request.streams[0], "rgb_array") as runner,
            rendering.video_file(path, runner.env) as add_frame,
        ):
            request = self._applicable(request, runner)
            for episode in range(self._config.video_episodes):
                for _ in self._play(runner, request, episode):
                    add_frame()

    def record_episodes(
        self, request: EvalRequest, wrap: Callable[[Env], Env], steps: float = inf
    ) -> None:
        """Play the episodes, or just `steps` steps, in an env that `wrap` has wrapped."""
        with self._runner(request.seed, request.streams[0], wrap=wrap) as runner:
            request = self._applicable(request, runner)
            for episode in range(self._config.episodes):
                for _ in self._play(runner, request, episode):
                    if runner.length >= steps:
                        return
                steps -= runner.length

    def _batch_size(self) -> int:
        """Of a batched env. No larger than in training, since it may not allow more."""
        episodes = self._config.episodes
        return ceil(episodes / ceil(episodes / min(self._env.num_envs, _MOST_AT_ONCE)))

    def _score_batches(
        self, runner: EpisodeRunner, request: EvalRequest, skills: Sequence[int | None]
    ) -> Scores:
        assert isinstance(runner.env, FirstEnv)
        runner.persistent.load(request.env_state)
        numbers, policy, simulator = (
            range(self._config.episodes),
            request.eval_policy,
            runner.env.simulator,
        )
        seeds = [self._episode_seed(request.seed, request.streams[0], k) for k in numbers]
        scorer = BatchScorer(simulator, self._trained, self._info, seeds)

        def act(obs: Columns, new_round: int | None) -> Array:
            if request.interrupted():
                raise Interrupted
            if new_round is not None:
                seed = derive_seed(request.seed, request.streams[1], new_round)
                policy.reset(seed, simulator.num_envs)
            return policy.act_batch(obs, self._config.deterministic)

        for skill in skills:
            scorer.play(act, self._cap(runner), skill)
        return scorer.scores()

    def _score_episode(
        self, runner: EpisodeRunner, request: EvalRequest, episode: int, scores: Scores
    ) -> None:
        for has_ended in self._play(runner, request, episode):
            if self._info.keys and runner.length:
                for name, value in self._info.read(runner.info, has_ended).items():
                    scores.info[name].append(value)
        scores.returns.append(runner.episode_return)
        for name, total in runner.info_sums().items():
            scores.info_sums[name] += total
        scores.lengths.append(runner.length)
        scores.skills += [] if request.skill is None else [request.skill]
        scores.capped += not has_ended
        if (success := runner.success(self._env.success)) is not None:
            scores.successes.append(success)

    def _play(self, runner: EpisodeRunner, request: EvalRequest, episode: int) -> Iterator[bool]:
        """Yields after the reset and after each step: whether the env has ended the episode."""
        runner.persistent.load(request.env_state)
        next_skill = episode % max(1, self._trained.obs_settings.skills)
        skill = next_skill if request.skill is None else request.skill
        runner.reset(self._episode_seed(request.seed, request.streams[0], episode), skill)
        policy = (
            JointPolicy(request.eval_policy, self._trained) if runner.team else request.eval_policy
        )
        policy.reset(derive_seed(request.seed, request.streams[1], episode))
        names, cap = [leaf.name for leaf in runner.adapter.leaves], self._cap(runner)
        yield (has_ended := False)
        while not has_ended and runner.length != cap:
            if request.interrupted():
                raise Interrupted
            obs = dict(zip(names, runner.obs, strict=True))
            action = policy.act(obs, self._config.deterministic)
            yield (has_ended := any(runner.step(action)[1:]))

    def _episode_seed(self, seed: int, stream: Stream, episode: int) -> int:
        return derive_seed(seed, stream, episode, scheme=self._env.seed_scheme)

    def _cap(self, runner: EpisodeRunner) -> int | None:
        return self._config.max_steps or (None if has_time_limit(runner.env) else DEFAULT_CAP)

    def _applicable(self, request: EvalRequest, runner: EpisodeRunner) -> EvalRequest:
        """`request`, with only that part of training's state which each episode is to load."""
        state, overridden = request.env_state, self._config.env.keys()
        is_fresh = self._config.env_state == "fresh"
        # A saved state could undo the settings that were chosen for evaluation.
        if (
            not is_fresh
            and overridden & {"id", "kwargs"}
            and len(wrappers_only(state)) < len(state)
        ):
            state = wrappers_only(state)
            self._say_once(
                "state",
                "The evaluation env has its own id or kwargs, so it starts from its constructor's "
                "state, not from the training env's state_dict.",
            )
        rebuilt = self._wrappers_with_own_arguments()
        if is_fresh or rebuilt:
            seed = self._episode_seed(request.seed, request.streams[0], 0)
            state = {} if is_fresh else dict(state)
            for key, role in runner.persistent.roles(lambda: runner.reset(seed, 0)).items():
                name, saved = key.partition("#")[0], state.pop(key, request.env_state.get(key))
                is_kept = role.normalizes or not is_fresh
                if name in rebuilt and (role.known_by == "behaviour" or not role.normalizes):
                    is_kept = False
                if is_kept and saved is not None:
                    state[key] = saved
                if (
                    role.known_by != "declaration"
                    and saved is not None
                    and (is_fresh or not is_kept)
                ):
                    self._say_once(key, _about_wrapper(name, is_kept))
        if self._attributes:
            state = {**state, SET_ATTRIBUTES: state.get(SET_ATTRIBUTES, {}) | self._attributes}
        return replace(request, env_state=state)

    def _wrappers_with_own_arguments(self) -> set[str]:
        """The names of those that `eval.env` gives arguments. rlx 0.1 overwrote their effect."""
        is_obeyed = self._env.seed_scheme > 1 or self.has_typed_env
        entries = self._env.wrappers if is_obeyed and "wrappers" in self._config.env else ()
        return {re.split("[.:]", entry["_target_"])[-1] for entry in entries if len(entry) > 1}

    def _say_once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            say(message)

    def _fitted(self, env: Env) -> Env:
        trained = self._trained.action_space
        fitted = with_bounds_from_data(env, trained) if self._had_no_env else env
        if fitted is not env:
            both = f"The policy acts in {trained}, and the env takes {env.action_space}."
            self._say_once("bounds", f"{both} Actions beyond the env's bounds are clipped.")
        return fitted

    @contextmanager
    def _runner(
        self,
        seed: int,
        stream: Stream,
        render_mode: str | None = None,
        wrap: Callable[[Env], Env] = lambda env: env,
        batch: int = 1,
    ) -> Iterator[EpisodeRunner]:
        config, name = self._env, f"the evaluation env ({self._env.id})"
        seed = seed if config.seed_scheme > 1 else self._seed
        with (
            self._lender()
            if self._lender
            else closing(make_env(config, seed, self._index, stream, render_mode, batch))
        ) as env:
            options = prepared(config.reset_options, "env.reset_options", config.build_targets)
            runner = EpisodeRunner(
                self._fitted(wrap(env)), self._trained.obs_settings, name, options, self._info.keys
            )
            trained = "the policy was made for"
            self._trained.require_same(
                (runner.team or runner).adapter, "The evaluation env", trained
            )
            is_fresh = self._config.env_state == "fresh"
            with frozen([x for x in layers(env) if is_fresh or lacks_state_dict(x)]):
                yield runner


def _about_wrapper(name: str, is_kept: bool) -> str:
    if is_kept:
        return (
            f"Evaluation copies training's state of {name}, which seems to normalise. If it is a "
            "curriculum, set `normalizes = False` in its class, or scores will not compare."
        )
    return (
        f"Evaluation does not copy training's state of {name}. If that wrapper normalises, set "
        "`normalizes = True` in its class."
    )
