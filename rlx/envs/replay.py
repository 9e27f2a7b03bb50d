"""Records an env's latest two episodes, and rebuilds the env by playing them again."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from rlx.core.spec import Array
from rlx.envs.changes import Command, Commands, ScheduledAttributes
from rlx.envs.episodes import EpisodeRunner
from rlx.envs.spaces import Env
from rlx.envs.trace import EpisodeTrace, scheduled_in

_KEEP_STATE = "If it keeps state between episodes, give it state_dict and load_state_dict."

# The observation, whether it is an episode's first, and a notice for the user.
Restored = tuple[list[Array], bool, str | None]


class ReplayableEpisodes:
    """`seed_of` gives each episode's seed by its number. With no `most_actions`, none is kept."""

    def __init__(
        self,
        runner: EpisodeRunner,
        seed_of: Callable[[int], int],
        most_actions: int,
        scheduled: ScheduledAttributes | None,
        commands: Commands,
    ) -> None:
        self._scheduled, self._commands = scheduled, commands
        self._runner, self._seed_of, self._most_actions = runner, seed_of, most_actions
        self._replays, self._episode = most_actions > 0, -1
        self._trace = EpisodeTrace(0, {}, None)
        self._previous: EpisodeTrace | None = None
        self._initial_state = runner.persistent.read()

    def begin_next(self) -> None:
        self._episode += 1
        self.begin(self._seed_of(self._episode))

    def begin(self, seed: int) -> None:
        self._previous = self._trace if self._trace.actions is not None else None
        actions: list[bytes] | None = [] if self._replays else None
        self._trace = EpisodeTrace(seed, self._state_between_episodes(), actions)
        self._trace.commands_before = self._commands.count
        if self._scheduled:
            self._trace.scheduled.append(self._scheduled.apply(always=True))
        self._runner.reset(seed)
        self._trace.add(self._runner.adapter.reader.newest, 0.0, False)

    def step(self, action: Array) -> tuple[float, bool, bool]:
        runner, trace = self._runner, self._trace
        if self._scheduled:
            values = self._scheduled.apply()
            trace.scheduled += [] if trace.actions is None else [values]
        if trace.actions is None:
            return runner.step(action)
        trace.actions.append(action.tobytes())
        reward, terminated, truncated = result = runner.step(action)
        trace.add(runner.adapter.reader.newest, reward, terminated or truncated)
        if len(trace.actions) > self._most_actions:
            trace.actions = None
        return result

    def command(self, command: Command) -> Any:
        self._trace.command_steps.append(self._runner.length)
        return self._commands.run(command)

    def state_dict(self) -> dict[str, Any]:
        size = self._runner.adapter.writer.spec.size
        scheduled = {"scheduled_now": self._scheduled.values} if self._scheduled else {}
        return (
            self._trace.state_dict(size)
            | scheduled
            | {
                "episode": self._episode,
                "previous": self._previous and self._previous.state_dict(size),
                "obs": self._runner.obs,
                "return": self._runner.episode_return,
                "now": self._state_between_episodes(),
            }
        )

    def resume(self, state: Mapping[str, Any]) -> Restored:
        """Rebuild the saved episode, or else begin the next one.

        The episode before it is replayed too. State that outlives an episode shows there, even if
        the run was saved at an episode's first step.
        """
        previous, name = state.get("previous"), self._runner.name
        self._commands.saved = state.get("commands", ())
        if any(kind == "call" for kind, *_ in self._commands.saved):
            self._runner.reset(self._seed_of(0))  # A method may need an episode to have begun.
        repeats = not (self._replays and previous) or self._replay(previous) is not False
        if state["episode"] < 0:  # It has played only single episodes, or none.
            if self._replays and "seed" in state:
                repeats &= self._replay(state) is not False
            self._catch_up(state)
            obs, is_first, reason = list[Array](), True, None
        else:
            obs, is_first, reason = self._rebuild_episode(state)
        if reason:
            notice = f"{reason}. Its episode ends as truncated, and a new one begins."
            return obs, is_first, f"The resume is not exact for {name}: {notice}"
        self._previous = previous and EpisodeTrace.from_state(previous)
        if failure := self._commands.failure:
            return obs, is_first, f"The resume may not be exact for {name}: {failure}."
        if not repeats:
            notice = f"an earlier episode came out differently in its replay. {_KEEP_STATE}"
            return obs, is_first, f"The resume is not exact for {name}: {notice}"
        return obs, is_first, None

    @contextmanager
    def lent(self, restored: list[Restored]) -> Iterator[Env]:
        """The env, in the state that it was made with. How it came back is added to `restored`."""
        state, previous, is_idle = self.state_dict(), self._previous, self._episode < 0
        is_at_start = self._runner.length == 0
        self._runner.persistent.load(self._initial_state)
        if self._scheduled:
            self._scheduled.write(self._scheduled.as_made)
        try:
            yield self._runner.env
        finally:
            if is_idle:
                self._restore(state["now"])
            elif is_at_start:  # No step is lost, whatever this reset gives.
                self._restore(state["at_start"])
                self.begin(state["seed"])
                restored.append((self._runner.obs, True, None))
            else:
                restored.append(self._rebuild_episode(state))
            if self._scheduled and is_idle:
                self._scheduled.apply(always=True)
            if self._episode == state["episode"]:
                self._previous = previous

    def _rebuild_episode(self, state: Mapping[str, Any]) -> Restored:
        """Replay the saved episode. If that fails, begin the next one, and give the reason."""
        runner, self._episode = self._runner, state["episode"]
        if not self._replays:
            reason = "env.resume is reset"
        elif (repeats := self._replay({"seed": self._seed_of(self._episode), **state})) is None:
            reason = f"its actions were not kept (the limit is {self._most_actions:,} an episode)"
        elif (
            repeats
            and all(map(np.array_equal, runner.obs, state["obs"]))
            and runner.episode_return == state["return"]
        ):
            return runner.obs, runner.length == 0, None
        else:
            reason = "the same seed and actions gave another episode"
        self._catch_up(state)
        self.begin_next()
        self._previous = None
        return runner.obs, True, reason

    def _replay(self, trace: Mapping[str, Any]) -> bool | None:
        """Whether a saved episode comes out the same again. None if its actions were not kept."""
        if trace["actions"] is None:
            return None
        self._commands.repeat_until(trace.get("commands_before", 0))
        self._restore(trace["at_start"])
        scheduled, commands = iter(scheduled_in(trace)), Counter(trace.get("command_steps", ()))
        has_ended = False
        for step, action in enumerate([None, *trace["actions"]]):
            if has_ended:
                return False
            if self._scheduled:
                self._scheduled.values = next(scheduled)
            if action is None:
                self.begin(trace["seed"])
            else:
                has_ended = any(self.step(action)[1:])
            self._trace.command_steps += [step] * commands[step]
            self._commands.repeat_until(self._commands.count + commands[step])
        # rlx 0.1 saved no checksum, and only the episode in progress.
        return self._trace.checksum == trace["checksum"] if "checksum" in trace else not has_ended

    def _catch_up(self, state: Mapping[str, Any]) -> None:
        """To where the env was when it was saved, as far as that lasts beyond an episode."""
        self._commands.repeat_until(len(self._commands.saved))
        self._restore(state["now"])
        if self._scheduled:
            self._scheduled.values = tuple(state["scheduled_now"])

    def _state_between_episodes(self) -> dict[str, Any]:
        return {
            "layers": self._runner.persistent.read(),
            "watch": self._runner.global_draws.state(),
        }

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._runner.persistent.load(state["layers"])
        self._runner.global_draws.load_state(state["watch"])
