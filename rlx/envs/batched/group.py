"""The training envs of a run, where one object steps them all."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rlx.core.episode_stats import EpisodeStats
from rlx.core.protocols import Clock
from rlx.core.spec import Array, Columns
from rlx.core.state import snapshot
from rlx.envs import masks
from rlx.envs.adapter import ObsSettings
from rlx.envs.batched.control import BatchControl
from rlx.envs.batched.conversion import is_finite
from rlx.envs.batched.resume import Resumer
from rlx.envs.batched.simulator import Simulator
from rlx.envs.batched.single import FirstEnv
from rlx.envs.batched.stepper import Stepper, Write, play_episodes
from rlx.envs.changes import Command
from rlx.envs.goals import GoalRules
from rlx.envs.info import InfoReader
from rlx.envs.make import DEFAULT_CAP
from rlx.envs.persistent import SET_ATTRIBUTES
from rlx.envs.spaces import Env
from rlx.utils.errors import RunError, say
from rlx.utils.randomness import Stream, derive_seed


class BatchedEnvs:
    """Implements `TensorVecEnv`. `obs` and `first` are the host's view of its tensors."""

    def __init__(
        self,
        simulator: Simulator,
        seed: int,
        info: Sequence[str] = (),
        first_index: int = 0,
        is_quiet: bool = False,
    ) -> None:
        self._simulator, self._config, self._info = simulator, simulator.config, InfoReader(info)
        config = simulator.config
        self._clips = simulator.is_atari if config.clip_reward == "auto" else config.clip_reward

        def settings() -> ObsSettings:
            return ObsSettings.of(config, simulator.is_atari, simulator.mask_source is not None)

        def seed_of(row: int, episode: int) -> int:
            return derive_seed(seed, Stream.TRAIN_EPISODE, first_index + row, episode)

        try:
            self._control = BatchControl(simulator)
            self._stepper = stepper = Stepper(simulator, settings, info, self._clips, seed_of)
            self._resumer = Resumer(stepper)
        except BaseException:
            self.close()
            raise
        self.adapter, self.spec = stepper.adapter, stepper.adapter.spec(simulator.num_envs)
        self.device, self.has_reset_steps = stepper.device, simulator.autoreset == "next_step"
        self.obs_tensors, self.first_tensor = stepper.observations.current, stepper.first
        self.traced = [simulator.env] if simulator.is_traceable else []
        self.follows_schedules = bool(self._control.schedules)
        blank, is_on_host = self.spec.columns(simulator.num_envs), self.device.type == "cpu"
        self.obs = {k: x.numpy() if is_on_host else blank[k] for k, x in self.obs_tensors.items()}
        self.first = self.first_tensor.numpy() if is_on_host else blank["first"]
        self.clock: Clock | None = None
        self._stats, self._has_played = EpisodeStats(), False
        self._said: set[str] = set()
        if not is_quiet:
            self._announce()

    @property
    def stats(self) -> EpisodeStats:
        self.check()
        self._stepper.tally.move_into(self._stats)
        reader = self._simulator.reader
        self._info.check_names(reader.names, reader.not_numbers, self._stats.episodes > 0)
        return self._stats

    def start(self) -> None:
        self._download()

    def step(self, actions: Array, into: Columns, time: int) -> None:
        def write(name: str, field: Tensor) -> None:
            into[name][time] = field.numpy(force=True)

        self.follow_schedules()
        action = torch.from_numpy(actions).to(self.device)
        self._stepper.step(action, write)
        self._resumer.record(action)
        self.check()
        self._download()

    def follow_schedules(self) -> None:
        if self.follows_schedules:
            assert self.clock is not None
            self._control.follow(self.clock)

    def step_tensors(self, action: Tensor, write: Write) -> None:
        problem = "training diverged: the policy's action is NaN or infinite. Lower algo.lr."
        self._stepper.faults.require(is_finite(action), problem, RunError)
        self._stepper.step(action, write)
        self._resumer.record(action)

    def check(self) -> None:
        self._stepper.faults.check()

    def play(self, seeds: Sequence[int], act: Callable[[Array], Array]) -> tuple[Array, Array]:
        def act_on_host(episodes: Array) -> Array:
            self._download()
            return act(episodes)

        self.follow_schedules()
        self._has_played, cap = True, None if self._simulator.has_time_limit else DEFAULT_CAP
        returns, lengths, capped = play_episodes(self._stepper, seeds, act_on_host, cap)
        if capped:
            self._say_once(
                f"{self._config.id} has no time limit, so episodes end at {cap:,} steps."
            )
        return returns, lengths

    def command(self, command: Command) -> list[Any]:
        return [self._control.run(command)]

    def goals(self) -> GoalRules:
        return GoalRules(FirstEnv(self._simulator), self.reward_limit())

    def reward_limit(self) -> float:
        return 1.0 if self._clips else math.inf

    def persistent_state(self) -> dict[str, Any]:
        return {SET_ATTRIBUTES: dict(self._control.values)} if self._control.values else {}

    def load_persistent_state(self, state: Mapping[str, Any]) -> None:
        self._control.load(state.get(SET_ATTRIBUTES, {}))

    def state_dict(self) -> dict[str, Any]:
        self.check()
        own = {"tally": self._stats.state_dict(), "set": self._control.values}
        return own | {"has_played": self._has_played, "batch": self._resumer.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if reason := self._restore(state):
            say(
                f"The resume is not exact for {self._config.id}: {reason}. Its episodes end as "
                "truncated, and new ones begin."
            )

    def unsaved_state(self) -> list[dict[str, int]]:
        return []

    def compare_unsaved_state(self, saved: Sequence[Mapping[str, int]]) -> None:
        """`Resumer` tests a batched env at the start instead."""

    def has_mask_outside_info(self) -> bool:
        return self._simulator.mask_source in ("method", "observation")

    def would_wait_for_episode(self) -> bool:
        return False  # Some env is nearly always within one.

    @contextmanager
    def lend_first(self) -> Iterator[Env]:
        state = snapshot(self.state_dict())
        self._control.reset_schedules()
        try:
            yield FirstEnv(self._simulator)
        finally:
            if reason := self._restore(state):
                self._say_once(f"Each evaluation cuts the training episodes short: {reason}.")

    def close(self) -> None:
        self._simulator.close()

    def _restore(self, state: Mapping[str, Any]) -> str | None:
        self._stats.load_state_dict(state["tally"])
        self._control.load(state["set"])
        self._has_played = state["has_played"]
        reason = self._resumer.load_state_dict(state["batch"], is_idle=self._has_played)
        self._download()
        return reason

    def _download(self) -> None:
        if self.device.type not in ("cpu", "meta"):
            self.first[...] = self.first_tensor.numpy(force=True)
            for name, tensor in self.obs_tensors.items():
                self.obs[name][...] = tensor.numpy(force=True)

    def _announce(self) -> None:
        simulator, config = self._simulator, self._config
        notices = [*self.adapter.image_notices(), *simulator.notices]
        if (source := simulator.mask_source) and config.action_mask == "auto":
            notices.append(masks.notice_of(source))
        if source == "method" and simulator.loses_last_mask:
            notices.append(
                "The env resets before rlx can call action_masks(), so at a time limit, values "
                "bootstrap as if all actions were allowed. A mask in the info has no such limit."
            )
        if self._resumer.obstacle and config.resume == "replay":
            notices.append(
                f"A resume of this run will not be exact, and will begin new episodes: {config.id} "
                f"is batched, and {self._resumer.obstacle}."
            )
        for notice in notices:
            say(notice)

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(message)
