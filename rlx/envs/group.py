"""The training envs of a run, and their statistics."""

import math
import pickle
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any

import numpy as np

from rlx.core.episode_stats import EpisodeStats
from rlx.core.protocols import Clock
from rlx.core.run_config import EnvConfig
from rlx.core.spec import Array, Columns
from rlx.envs.adapter import SpaceAdapter
from rlx.envs.changes import Command, saved_command
from rlx.envs.containers import EnvContainer, InProcessEnvs
from rlx.envs.info import InfoReader
from rlx.envs.replay import Restored
from rlx.envs.spaces import Env
from rlx.envs.success import ONLY_MID_EPISODE
from rlx.envs.training_env import Outcome
from rlx.envs.workers import SubprocessEnvs
from rlx.utils.errors import UsageError, say
from rlx.utils.machine import without_gc


class EnvGroup:
    """Implements `VecEnv` with single Gymnasium envs. It resumes by replaying their episodes."""

    has_reset_steps = False

    @without_gc()  # Each collection would walk all the envs that have been made.
    def __init__(
        self,
        config: EnvConfig,
        seed: int,
        info: Sequence[str] = (),
        first_index: int = 0,
        is_quiet: bool = False,
    ) -> None:
        indices = range(first_index, first_index + config.num_envs)
        self._info = InfoReader(info)
        self._container: EnvContainer = (
            SubprocessEnvs(config, seed, info)
            if config.workers
            else InProcessEnvs(config, seed, info, indices)
        )
        try:
            first, *others = self._container.each("describe")
            self.adapter, usual = SpaceAdapter.rebuild(first), pickle.dumps(first)
            for index, other in enumerate(others, 1):
                if pickle.dumps(other) != usual:  # Rebuilding is slow, with thousands of copies.
                    name = f"env {index} ({config.id})"
                    self.adapter.require_same(SpaceAdapter.rebuild(other), name, "env 0")
            if not is_quiet:
                self._announce()
        except BaseException:
            self.close()
            raise
        self.spec = self.adapter.spec(config.num_envs)
        blank = self.spec.columns(config.num_envs)
        self.obs = {leaf.name: blank[leaf.name] for leaf in self.spec.obs}
        self.first, self._has_first = blank["first"], False  # The second: whether any may be.
        self._fields = [(name, f"next_{name}", array) for name, array in self.obs.items()]
        self.stats = EpisodeStats()
        self.clock: Clock | None = None
        self._schedules = config.parsed_schedules()
        self._commands: list[Command] = []  # All that callbacks have given.
        self._watches_success, self._has_cut_for_evaluation = True, False
        self._inexact: set[int] = set()  # The envs whose resume was announced as not exact.

    def start(self) -> None:
        for index, obs in enumerate(self._container.each("start")):
            self._set_obs(index, obs, True)

    def step(self, actions: Array, into: Columns, time: int) -> None:
        """Each field is written as one row. Only an episode's end takes work for each env."""
        into["action"][time] = actions
        into["first"][time] = self.first
        steps = self._container.step(actions, self._scheduled_now() if self._schedules else ())
        rewards, terminated, truncated, obs, infos, endings = zip(*steps)  # noqa: B905
        # NumPy writes one number several times faster than a row.
        row, own = ((time, 0), 0) if len(steps) == 1 else (time, slice(None))
        into["reward"][row] = rewards[own]
        for position, (name, next_name, current) in enumerate(self._fields):
            into[name][time] = current
            current[...] = [each[position] for each in obs] if len(obs) > 1 else obs[0][position]
            into[next_name][time] = current
        if self._has_first:
            self.first[:] = self._has_first = False
        if self._info.keys:
            for info, ending in zip(infos, endings, strict=True):
                self.stats.count(self._info.read(info, ending is not None))
        if not any(endings):
            into["terminated"][row] = into["truncated"][row] = False
            return
        into["terminated"][row], into["truncated"][row] = terminated[own], truncated[own]
        for index in compress(range(len(endings)), endings):
            outcome, first = endings[index]
            self._count_episode(outcome)
            self._set_obs(index, first, True)

    def play(self, seeds: Sequence[int], act: Callable[[Array], Array]) -> tuple[Array, Array]:
        returns, lengths = np.zeros(len(seeds)), np.zeros(len(seeds), np.int64)
        waiting, playing = deque(range(len(seeds))), np.full(self.spec.num_envs, -1)
        if self._schedules:  # All members of a generation meet the same values.
            self._container.each("schedule", [self._scheduled_now()] * self.spec.num_envs)
        while waiting or playing.max() >= 0:
            if len(free := np.flatnonzero(playing < 0)[: len(waiting)]):
                playing[free] = [waiting.popleft() for _ in free]
                starts = [seeds[k] if index in free else None for index, k in enumerate(playing)]
                for index, obs in enumerate(self._container.each("begin", starts)):
                    self._set_obs(index, obs, True)
            actions = [a if k >= 0 else None for a, k in zip(act(playing), playing, strict=True)]
            for index, (obs, info, outcome, total) in enumerate(
                self._container.each("play", actions)
            ):
                self._set_obs(index, obs, False)
                if info is not None:
                    self.stats.count(self._info.read(info, outcome is not None))
                if outcome is not None:
                    self._count_episode(outcome)
                    episode, playing[index] = playing[index], -1
                    returns[episode], lengths[episode] = total, outcome["length"]
        return returns, lengths

    def command(self, command: Command) -> list[Any]:
        (kind, name, args, kwargs), count = command, self.spec.num_envs
        if kind == "set" and name in self._schedules:
            raise UsageError(f"envs.set_attr: env.schedules sets '{name}' already.")
        if kind == "call" and not (args or kwargs or self._container.first("is_method", name)):
            return self._container.each("attribute", [name] * count)
        self._commands.append(saved_command(command))
        return self._container.each("command", [command] * count)

    def agent_adapter(self) -> SpaceAdapter | None:
        """For each agent, if the envs have several."""
        described = self._container.first("describe_agent")
        return described and SpaceAdapter.rebuild(described)

    def reward_limit(self) -> float:
        """The size to which rewards are clipped for learning; infinite if they are not."""
        return float(self._container.first("clip_reward", math.inf))

    def goals(self) -> "EnvGoals":
        return EnvGoals(self._container)

    def persistent_state(self) -> dict[str, Any]:
        """What the first env keeps between episodes."""
        return dict(self._container.first("persistent_state"))

    def load_persistent_state(self, state: Mapping[str, Any]) -> None:
        self._container.each("load_persistent_state", [state] * self.spec.num_envs)

    def state_dict(self) -> dict[str, Any]:
        state = {"envs": self._container.each("state_dict"), "tally": self.stats.state_dict()}
        return state | ({"commands": self._commands} if self._commands else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.stats.load_state_dict(state["tally"])
        self._commands = list(state.get("commands", ()))
        states = [own | {"commands": self._commands} for own in state["envs"]]
        for index, (obs, is_first, notice) in enumerate(self._container.each("resume", states)):
            self._set_obs(index, obs, is_first)
            if notice:
                self._inexact.add(index)
                say(notice)

    def unsaved_state(self) -> list[dict[str, int]]:
        return self._container.each("changed_attributes")

    def compare_unsaved_state(self, saved: Sequence[Mapping[str, int]]) -> None:
        unrestored = self._container.each("unrestored_attributes", saved)
        names = {name for i, own in enumerate(unrestored) if i not in self._inexact for name in own}
        if names:
            say(
                f"The resume may not be exact: {', '.join(sorted(names)[:5])} had another value "
                "when the run was saved. If later episodes depend on that, give the class "
                "state_dict and load_state_dict."
            )

    def has_mask_outside_info(self) -> bool:
        return bool(self._container.first("has_mask_outside_info"))

    def would_wait_for_episode(self) -> bool:
        return not self.first[0]

    @contextmanager
    def lend_first(self) -> Iterator[Env]:
        assert isinstance(self._container, InProcessEnvs)
        restored: list[Restored] = []
        try:
            with self._container.envs[0].episodes.lent(restored) as env:
                yield env
        finally:
            for obs, is_first, reason in restored:
                self._set_obs(0, obs, is_first)
                if reason and not self._has_cut_for_evaluation:
                    self._has_cut_for_evaluation = True
                    say(f"Evaluation has cut a training episode short, since {reason}.")

    def close(self) -> None:
        self._container.close()

    def _scheduled_now(self) -> tuple[float, ...]:
        clock = self.clock
        assert clock is not None
        return tuple(map(clock.read_whole_run, self._schedules.values()))

    def _announce(self) -> None:
        for notice in [*self.adapter.image_notices(), *self._container.first("notices")]:
            say(notice)

    def _count_episode(self, outcome: Outcome) -> None:
        if outcome.pop("has_succeeded") and self._watches_success:
            self._watches_success = False
            if not outcome["success"]:
                say(ONLY_MID_EPISODE)
        self.stats.count_episode(outcome)

    def _set_obs(self, index: int, obs: list[Array], is_first: bool) -> None:
        self.first[index], self._has_first = is_first, True
        for (_, _, current), array in zip(self._fields, obs, strict=False):  # None, if it is idle.
            current[index] = array


class EnvGoals:
    """Implements `Goals` by asking the first env, whose rules may follow its curriculum."""

    def __init__(self, container: EnvContainer) -> None:
        self._container = container
        self.shape: tuple[int, ...] = container.first("ask_goal_rules", "shape")
        self.decides_termination: bool = container.first("ask_goal_rules", "decides_termination")

    def reward(self, achieved: Array, desired: Array) -> Array:
        return self._container.first("ask_goal_rules", "reward", achieved, desired)

    def terminated(self, achieved: Array, desired: Array) -> Array:
        return self._container.first("ask_goal_rules", "terminated", achieved, desired)
