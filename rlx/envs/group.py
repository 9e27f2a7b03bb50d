"""The training envs of a run, stepped in this process."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlx.core.errors import say
from rlx.core.protocols import Row
from rlx.core.randomness import Stream, derive_seed
from rlx.core.run_config import EnvConfig
from rlx.core.spec import Array, Columns
from rlx.envs.episodes import EpisodeRunner
from rlx.envs.goals import GoalRules
from rlx.envs.info import InfoReader
from rlx.envs.make import make_env

MAX_LOGGED_ACTIONS = 100_000  # Bounds the memory and the replay time of an endless episode.


class TrainingEnv:
    """An env that keeps its episode's actions, from which a resumed run rebuilds its state."""

    def __init__(self, config: EnvConfig, seed: int, index: int) -> None:
        name = f"env {index} ({config.id})"
        self.runner = EpisodeRunner(make_env(config, seed), config.frame_stack, name)
        self._replays, self._seed, self._index = config.resume == "replay", seed, index
        self._episode = -1
        self._actions: list[bytes] | None = []
        self._at_start: dict[str, Any] = {}

    def next_episode(self) -> None:
        self._episode += 1
        self._actions = [] if self._replays else None
        self._at_start = self._carried_over()
        self.runner.reset(derive_seed(self._seed, Stream.TRAIN_EPISODE, self._index, self._episode))

    def step(self, action: Array) -> tuple[float, bool, bool]:
        if self._actions is not None:
            self._actions.append(action.tobytes())
            if len(self._actions) > MAX_LOGGED_ACTIONS:
                self._actions = None
        return self.runner.step(action)

    def state_dict(self) -> dict[str, Any]:
        actions = None
        if self._actions is not None:
            actions = np.frombuffer(b"".join(self._actions), np.float32)
            actions = actions.reshape(-1, self.runner.boundary.writer.spec.size)
        return {
            "episode": self._episode,
            "actions": actions,
            "obs": self.runner.obs,
            "return": self.runner.episode_return,
            "at_start": self._at_start,
            "now": self._carried_over(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Rebuild the saved episode; failing that, say so and begin the next one."""
        if not self._replays:
            obstacle = "env.resume is reset"
        elif state["actions"] is None:
            obstacle = f"its actions were not kept (the limit is {MAX_LOGGED_ACTIONS:,} an episode)"
        elif self._replay(state):
            return
        else:
            obstacle = "the same seed and actions gave another episode"
        say(
            f"The resume is not exact for {self.runner.name}: {obstacle}. "
            "Its episode ends as truncated, and a new one begins."
        )
        self._episode = state["episode"]
        self._restore(state["now"])
        self.next_episode()

    def _replay(self, state: Mapping[str, Any]) -> bool:
        self._episode = state["episode"] - 1
        self._restore(state["at_start"])
        self.next_episode()
        if any(any(self.step(action)[1:]) for action in state["actions"]):
            return False
        same_obs = all(map(np.array_equal, self.runner.obs, state["obs"]))
        return same_obs and self.runner.episode_return == state["return"]

    def _carried_over(self) -> dict[str, Any]:
        runner = self.runner
        watch = [runner.watched_calls, runner.draws_globally]
        return {"layers": runner.lasting_state(), "watch": watch}

    def _restore(self, carried_over: Mapping[str, Any]) -> None:
        self.runner.load_lasting_state(carried_over["layers"])
        self.runner.watched_calls, self.runner.draws_globally = carried_over["watch"]


class EnvGroup:
    """Implements `Envs`. An env is reset in the step that ends its episode."""

    def __init__(self, config: EnvConfig, seed: int, info: Sequence[str] = ()) -> None:
        self._info = InfoReader(info)
        self._envs = [TrainingEnv(config, seed, index) for index in range(config.num_envs)]
        self.boundary = self._envs[0].runner.boundary
        self.spec = self.boundary.spec(config.num_envs)
        for env in self._envs:
            self.boundary.require_same(env.runner.boundary, env.runner.name, "env 0")
        blank = self.spec.columns(config.num_envs)
        self.obs = {leaf.name: blank[leaf.name] for leaf in self.spec.obs}
        self.first = blank["first"]
        self._fields = [(name, f"next_{name}", array) for name, array in self.obs.items()]
        self._episodes = 0
        self._totals: dict[str, list[float]] = {}  # A sum and a count, since the last report.

    def start(self) -> None:
        for index, env in enumerate(self._envs):
            env.next_episode()
            self._show(index)

    def step(self, actions: Array, into: Columns, time: int) -> None:
        into["action"][time] = actions
        into["first"][time] = self.first
        for name, _, current in self._fields:
            into[name][time] = current
        for index, env in enumerate(self._envs):
            cell = time, index
            reward, terminated, truncated = env.step(actions[index])
            into["reward"][cell] = reward
            into["terminated"][cell] = terminated
            into["truncated"][cell] = truncated
            for (_, next_name, _), array in zip(self._fields, env.runner.obs, strict=True):
                into[next_name][cell] = array
            if self._info.keys:
                self._count(self._info.read(env.runner.info, terminated or truncated))
            if terminated or truncated:
                self._count_episode(env.runner)
                env.next_episode()
            self._show(index)

    def report(self) -> Row:
        row = {f"train/{name}": total / count for name, (total, count) in self._totals.items()}
        self._totals = {}
        return row | {"train/episodes": self._episodes}

    def goals(self) -> GoalRules:
        return GoalRules(self._envs[0].runner.env)

    def lasting_state(self) -> dict[str, Any]:
        """What the first env keeps between episodes; evaluation starts from a copy."""
        return self._envs[0].runner.lasting_state()

    def load_lasting_state(self, state: Mapping[str, Any]) -> None:
        for env in self._envs:
            env.runner.load_lasting_state(state)

    def state_dict(self) -> dict[str, Any]:
        envs = [env.state_dict() for env in self._envs]
        return {"envs": envs, "episodes": self._episodes, "totals": self._totals}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._episodes, self._totals = state["episodes"], state["totals"]
        for index, (env, saved) in enumerate(zip(self._envs, state["envs"], strict=True)):
            env.load_state_dict(saved)
            self._show(index)

    def close(self) -> None:
        for env in self._envs:
            env.runner.close()

    def _show(self, index: int) -> None:
        runner = self._envs[index].runner
        self.first[index] = runner.length == 0
        for (_, _, current), array in zip(self._fields, runner.obs, strict=True):
            current[index] = array

    def _count_episode(self, runner: EpisodeRunner) -> None:
        self._episodes += 1
        outcome = {"return": runner.episode_return, "length": runner.length}
        self._count(outcome | {"success": runner.success()})

    def _count(self, values: Mapping[str, float | None]) -> None:
        for name, value in values.items():
            if value is not None:
                total = self._totals.setdefault(name, [0.0, 0])
                total[0] += value
                total[1] += 1
