"""One training env: it resets itself, and keeps what a resumed run needs to rebuild it."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from rlx.core.run_config import EnvConfig
from rlx.core.spec import Array
from rlx.core.state import snapshot
from rlx.envs import masks
from rlx.envs.adapter import ObsSettings
from rlx.envs.arguments import prepared
from rlx.envs.attributes import attribute_checksums
from rlx.envs.changes import Command, Commands, ScheduledAttributes, find_attribute
from rlx.envs.episodes import EpisodeRunner
from rlx.envs.global_draws import GlobalDraws
from rlx.envs.goals import GoalRules
from rlx.envs.info import picked
from rlx.envs.make import DEFAULT_CAP, has_time_limit, is_preprocessed_atari, make_env
from rlx.envs.persistent import SET_ATTRIBUTES
from rlx.envs.precision import PrecisionWatch
from rlx.envs.replay import ReplayableEpisodes, Restored
from rlx.utils.errors import say
from rlx.utils.randomness import Stream, derive_seed

MAX_LOGGED_ACTIONS = 100_000  # Bounds the memory and the replay time of an endless episode.

# Of an episode: its return, length and success, and whether any step had the success flag.
Outcome = dict[str, float | None]
# The reward to learn from, terminated, truncated, the step's observation, and the picked info; and
# if the episode has ended, its outcome and the first observation of the next.
Step = tuple[float, bool, bool, list[Array], Any, tuple[Outcome, list[Array]] | None]


class TrainingEnv:
    """Its public methods take and return plain data, since it may be in another process."""

    def __init__(
        self, config: EnvConfig, seed: int, index: int, info: Sequence[str], draws: GlobalDraws
    ) -> None:
        self._config, self._seed, self._index, self._info_keys = config, seed, index, info
        self._has_cut, self._fitness = False, 0.0

        env, name = make_env(config, seed, index), f"env {index} ({config.id})"
        is_atari = is_preprocessed_atari(env)
        self._clips = is_atari if config.clip_reward == "auto" else config.clip_reward
        settings = ObsSettings.of(config, is_atari, has_mask=config.action_mask is True)
        options = prepared(config.reset_options, "env.reset_options", config.build_targets)
        self._commands = Commands(env, seed, index)
        self._scheduled: ScheduledAttributes | None = None
        self._runner = EpisodeRunner(env, settings, name, options, info)
        self._runner.global_draws = draws
        has_choices = self._runner.adapter.writer.spec.choices
        if config.action_mask == "auto" and has_choices and not self._runner.team:
            if self._offers_mask():
                self._runner = EpisodeRunner(
                    env, replace(settings, has_mask=True), name, options, info
                )
                self._runner.global_draws = draws
            else:
                self._runner.refuses_masks = True
        if index == 0:  # One notice is enough.
            self._runner.precision = PrecisionWatch(self._runner.adapter.reader.real_paths)
        most_actions = MAX_LOGGED_ACTIONS if config.resume == "replay" else 0
        if schedules := config.parsed_schedules():
            self._scheduled = ScheduledAttributes(env, schedules)
        self.episodes = ReplayableEpisodes(
            self._runner, self._seed_of, most_actions, self._scheduled, self._commands
        )
        self._initial_attributes = attribute_checksums(env)

    def describe(self) -> dict[str, Any]:
        return self._runner.adapter.describe()

    def describe_agent(self) -> dict[str, Any] | None:
        """The spaces of each agent, if the env has several."""
        return self._runner.team.adapter.describe() if self._runner.team else None

    def clip_reward(self, reward: float) -> float:
        return max(-1.0, min(1.0, reward)) if self._clips else reward

    def notices(self) -> list[str]:
        """About how rlx reads this env, and what it ignores."""
        runner = self._runner
        notices = runner.team.notices() if runner.team else []
        if self._config.action_mask == "auto" and runner.adapter.obs_settings.has_mask:
            source = runner.env.source if isinstance(runner.env, masks.MaskToInfo) else "info"
            notices.append(masks.notice_of(source))
        elif runner.refuses_masks and (ignored := masks.other_source(runner.env)):
            notices.append(f"With env.mask_from=info, {masks.SOURCES[ignored]} masks nothing.")
        elif runner.refuses_masks and any(x.key == masks.INFO_KEY for x in runner.adapter.leaves):
            notices.append(
                "The observation's action_mask is only an input: it does not have one flag for "
                "each option of the actions."
            )
        elif runner.refuses_masks and (name := masks.similar_attribute(runner.env)):
            notices.append(f"The env's {name} masks nothing. rlx calls a method action_masks().")
        elif runner.refuses_masks:
            notices += masks.misspelt_key_notices(runner.info)
        if not self._config.preprocess and not hasattr(runner.env.unwrapped, "ale"):
            notices.append("env.preprocess has no effect: this env is no Atari game.")
        return notices

    def has_mask_outside_info(self) -> bool:
        return masks.other_source(self._runner.env) is not None

    def start(self) -> list[Array]:
        self.episodes.begin_next()
        return self._runner.obs

    def step(self, action: Array) -> Step:
        runner = self._runner
        reward, terminated, truncated = self.episodes.step(action)
        obs, ending = runner.obs, None
        info = picked(runner.info, self._info_keys) if self._info_keys else None
        if terminated or truncated:
            ending = self._outcome(), self.start()
        reward = self.clip_reward(reward) if self._clips else reward
        return reward, terminated, truncated, obs, info, ending

    def begin(self, seed: int | None) -> list[Array]:
        """Begin a single episode for `play`, unless there is no seed."""
        if seed is None:
            return []
        self.episodes.begin(seed)
        self._fitness = 0.0
        return self._runner.obs

    def play(self, action: Array | None) -> tuple[list[Array], Any, Outcome | None, float]:
        """The observation, picked info, at the end the outcome, and the return to learn from."""
        if action is None:
            return [], None, None, 0.0
        runner = self._runner
        reward, *ends = self.episodes.step(action)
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
        return member(*arguments) if callable(member) else member

    def schedule(self, values: tuple[float, ...]) -> None:
        """The values of `env.schedules`, from the next step or reset on."""
        assert self._scheduled is not None
        self._scheduled.values = values

    def is_method(self, name: str) -> bool:
        return callable(getattr(*find_attribute(self._runner.env, name, "envs.call")))

    def attribute(self, name: str) -> Any:
        return copy.deepcopy(getattr(*find_attribute(self._runner.env, name, "envs.call")))

    def command(self, command: Command) -> Any:
        return copy.deepcopy(self.episodes.command(command))

    def persistent_state(self) -> dict[str, Any]:
        names = [*self._commands.set_names, *(self._scheduled.names if self._scheduled else ())]
        values = {name: snapshot(self.attribute(name), name) for name in names}
        return self._runner.persistent.read() | ({SET_ATTRIBUTES: values} if values else {})

    def load_persistent_state(self, state: Mapping[str, Any]) -> None:
        self._runner.persistent.load(state)

    def changed_attributes(self) -> dict[str, int]:
        """The checksums of the attributes that have changed since the env was made."""
        now = attribute_checksums(self._runner.env) if self._config.resume == "replay" else {}
        return {name: now[name] for name in now if now[name] != self._initial_attributes.get(name)}

    def unrestored_attributes(self, saved: Mapping[str, int]) -> list[str]:
        """Those of an earlier `changed_attributes` that have another value now."""
        now = attribute_checksums(self._runner.env)
        return [name for name in saved if now.get(name) != saved[name]]

    def state_dict(self) -> dict[str, Any]:
        return self.episodes.state_dict()

    def resume(self, state: Mapping[str, Any]) -> Restored:
        return self.episodes.resume(state)

    def close(self) -> None:
        self._runner.close()

    @cached_property
    def _goal_rules(self) -> GoalRules:
        return GoalRules(self._runner.env, self.clip_reward(math.inf))

    def _outcome(self) -> Outcome:
        runner = self._runner
        return {
            "return": runner.episode_return,
            "length": runner.length,
            "success": runner.success(self._config.success),
            "has_succeeded": runner.has_succeeded,
            **runner.info_sums(),
        }

    def _offers_mask(self) -> bool:
        """Whether `reset` returns a mask. This extra reset leaves no persistent state."""
        state, draws = self.persistent_state(), self._runner.global_draws.state()
        self._runner.reset(self._seed_of(0))
        self.load_persistent_state(state)
        self._runner.global_draws.load_state(draws)
        return self._runner.info.get(masks.INFO_KEY) is not None

    def _seed_of(self, episode: int) -> int:
        place = Stream.TRAIN_EPISODE, self._index, episode
        return derive_seed(self._seed, *place, scheme=self._config.seed_scheme)
