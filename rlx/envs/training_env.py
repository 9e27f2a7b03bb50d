"""One training env: it resets itself, and keeps what a resumed run needs to rebuild it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from rlx.core.run_config import EnvConfig
from rlx.core.spec import Array
from rlx.envs import atari
from rlx.envs.adapter import ObsSettings
from rlx.envs.episodes import EpisodeRunner
from rlx.envs.goals import GoalRules
from rlx.envs.info import picked
from rlx.envs.make import DEFAULT_CAP, has_time_limit, is_preprocessed_atari, make_env
from rlx.envs.masks import INFO_KEY
from rlx.utils.errors import say
from rlx.utils.randomness import Stream, derive_seed

MAX_LOGGED_ACTIONS = 100_000  # Bounds the memory and the replay time of an endless episode.
_HOW_TO_MASK = "To mask actions, return it as info['action_mask']."

Outcome = dict[str, float | None]  # Of an episode: its return, length and success.
# The reward to learn from, terminated, truncated, the step's observation, and the picked info; and
# if the episode has ended, its outcome and the first observation of the next.
Step = tuple[float, bool, bool, list[Array], Any, tuple[Outcome, list[Array]] | None]


class TrainingEnv:
    """Its public methods take and return plain data, since it may be in another process."""

    def __init__(self, config: EnvConfig, seed: int, index: int, info: Sequence[str]) -> None:
        self._replays, self._seed, self._index = config.resume == "replay", seed, index
        self._info_keys, self._preprocesses = info, config.preprocess
        self._episode, self._has_cut, self._fitness = -1, False, 0.0
        self._actions: list[bytes] | None = []
        self._at_start: dict[str, Any] = {}

        env, name = make_env(config, seed), f"env {index} ({config.id})"
        is_atari = is_preprocessed_atari(env)
        self._clips = is_atari if config.clip_reward == "auto" else config.clip_reward
        frames = config.frame_stack
        if frames == "auto":
            frames = atari.STACKED_FRAMES if is_atari else 3 if config.pixels else 1
        has_mask = config.action_mask is True
        obs_settings = ObsSettings(
            frames, config.images, has_mask, config.observe_last_step, config.skills
        )
        self._runner = EpisodeRunner(env, obs_settings, name)
        if config.action_mask == "auto" and self._runner.adapter.writer.spec.choices:
            if self._offers_mask():
                self._runner = EpisodeRunner(env, replace(obs_settings, has_mask=True), name)
            else:
                self._runner.refuses_masks = True

    def describe(self) -> dict[str, Any]:
        return self._runner.adapter.describe()

    def clip_reward(self, reward: float) -> float:
        return max(-1.0, min(1.0, reward)) if self._clips else reward

    def notices(self) -> list[str]:
        """Notices about things that this env has, and rlx ignores."""
        runner, notices = self._runner, []
        if runner.refuses_masks and runner.env.has_wrapper_attr("action_masks"):
            notices.append(f"rlx does not call action_masks(). {_HOW_TO_MASK}")
        if runner.refuses_masks and any(leaf.key == INFO_KEY for leaf in runner.adapter.leaves):
            notices.append(f"The observation's action_mask is only an input. {_HOW_TO_MASK}")
        if not self._preprocesses and not hasattr(runner.env.unwrapped, "ale"):
            notices.append("env.preprocess has no effect: this env is no Atari game.")
        return notices

    def start(self) -> list[Array]:
        self._next_episode()
        return self._runner.obs

    def step(self, action: Array) -> Step:
        runner = self._runner
        reward, terminated, truncated = self._logged_step(action)
        obs, ending = runner.obs, None
        info = picked(runner.info, self._info_keys) if self._info_keys else None
        if terminated or truncated:
            ending = self._outcome(), self.start()
        return self.clip_reward(reward), terminated, truncated, obs, info, ending

    def begin(self, seed: int | None) -> list[Array]:
        """Begin a single episode for `play`, unless there is no seed."""
        if seed is None:
            return []
        self._runner.reset(seed)
        self._fitness = 0.0
        return self._runner.obs

    def play(self, action: Array | None) -> tuple[list[Array], Any, Outcome | None, float]:
        """The observation, picked info, at the end the outcome, and the return to learn from."""
        if action is None:
            return [], None, None, 0.0
        runner = self._runner
        reward, *ends = runner.step(action)
        has_ended = any(ends)
        self._fitness += self.clip_reward(reward)
        is_cut = runner.length == DEFAULT_CAP and not (has_ended or has_time_limit(runner.env))
        if is_cut and not self._has_cut:
            self._has_cut = True
            say(f"{runner.name} has no time limit, so episodes end at {DEFAULT_CAP:,} steps.")
        info = picked(runner.info, self._info_keys) if self._info_keys else None
        return runner.obs, info, self._outcome() if has_ended or is_cut else None, self._fitness

    def ask_goal_rules(self, name: str, *arguments: Array) -> Any:
        member = getattr(self._goal_rules, name)
        answer = member(*arguments) if callable(member) else member
        return answer.clip(-1, 1) if name == "reward" and self._clips else answer

    def persistent_state(self) -> dict[str, Any]:
        return self._runner.persistent_state()

    def load_persistent_state(self, state: Mapping[str, Any]) -> None:
        self._runner.load_persistent_state(state)

    def state_dict(self) -> dict[str, Any]:
        actions = None
        if self._actions is not None:
            actions = np.frombuffer(b"".join(self._actions), np.float32)
            actions = actions.reshape(-1, self._runner.adapter.writer.spec.size)
        return {
            "episode": self._episode,
            "actions": actions,
            "obs": self._runner.obs,
            "return": self._runner.episode_return,
            "at_start": self._at_start,
            "now": self._state_between_episodes(),
        }

    def resume(self, state: Mapping[str, Any]) -> tuple[list[Array], bool, str | None]:
        """Rebuild the saved episode, or else begin the next one.

        Returns the observation, whether it is an episode's first, and a notice for the user.
        """
        runner = self._runner
        if state["episode"] < 0:  # It has played only single episodes.
            self._restore(state["now"])
            return [], True, None
        if not self._replays:
            reason = "env.resume is reset"
        elif state["actions"] is None:
            reason = f"its actions were not kept (the limit is {MAX_LOGGED_ACTIONS:,} an episode)"
        elif self._replay(state):
            return runner.obs, runner.length == 0, None
        else:
            reason = "the same seed and actions gave another episode"
        self._episode = state["episode"]
        self._restore(state["now"])
        notice = (
            f"The resume is not exact for {runner.name}: {reason}. "
            "Its episode ends as truncated, and a new one begins."
        )
        return self.start(), True, notice

    def close(self) -> None:
        self._runner.close()

    @cached_property
    def _goal_rules(self) -> GoalRules:
        return GoalRules(self._runner.env)

    def _outcome(self) -> Outcome:
        runner = self._runner
        return {
            "return": runner.episode_return,
            "length": runner.length,
            "success": runner.success(),
        }

    def _offers_mask(self) -> bool:
        """Whether `reset` returns a mask. This extra reset leaves no persistent state."""
        before = self._state_between_episodes()
        self._runner.reset(self._seed_of(0))
        self._restore(before)
        return self._runner.info.get(INFO_KEY) is not None

    def _seed_of(self, episode: int) -> int:
        return derive_seed(self._seed, Stream.TRAIN_EPISODE, self._index, episode)

    def _next_episode(self) -> None:
        self._episode += 1
        self._actions = [] if self._replays else None
        self._at_start = self._state_between_episodes()
        self._runner.reset(self._seed_of(self._episode))

    def _logged_step(self, action: Array) -> tuple[float, bool, bool]:
        if self._actions is not None:
            self._actions.append(action.tobytes())
            if len(self._actions) > MAX_LOGGED_ACTIONS:
                self._actions = None
        return self._runner.step(action)

    def _replay(self, state: Mapping[str, Any]) -> bool:
        self._episode = state["episode"] - 1
        self._restore(state["at_start"])
        self._next_episode()
        if any(any(self._logged_step(action)[1:]) for action in state["actions"]):
            return False
        same_obs = all(map(np.array_equal, self._runner.obs, state["obs"]))
        return same_obs and self._runner.episode_return == state["return"]

    def _state_between_episodes(self) -> dict[str, Any]:
        runner = self._runner
        watch = [runner.watched_calls, runner.draws_globally]
        return {"layers": runner.persistent_state(), "watch": watch}

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._runner.load_persistent_state(state["layers"])
        self._runner.watched_calls, self._runner.draws_globally = state["watch"]
