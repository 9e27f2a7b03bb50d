"""Turns the steps of a `Simulator` into transitions. It is written in tensor operations alone, so
it never waits for a GPU, and is compiled together with a tensor env.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlx.core.spec import IS_TRANSITION, Array
from rlx.envs.adapter import ObsSettings, SpaceAdapter
from rlx.envs.batched.conversion import BatchActions, BatchObservations, is_finite
from rlx.envs.batched.faults import Faults
from rlx.envs.batched.reading import Observed
from rlx.envs.batched.simulator import Simulator, Stepped
from rlx.envs.batched.tally import EpisodeTally
from rlx.utils.device import RandomStreams
from rlx.utils.errors import RlxError, RunError, UsageError, say

Write = Callable[[str, Tensor], object]  # Takes one field of every env's transition.
SeedOf = Callable[[int, int], int]  # From an env's index and the number of its episode.

NO_LAST_OBS = (
    "an episode has ended, and its last observation is lost. An env that resets within a step must "
    "put a copy of it in info['final_obs'] (for SB3, terminal_observation). In Isaac Lab, set "
    "compute_final_obs=True. If the env resets later, correct its autoreset_mode."
)
_OTHER_MODES = (
    "If the env resets within a step, declare AutoresetMode.SAME_STEP, and if never, DISABLED."
)


class Stepper:
    """It begins the first episodes at once, since only a reset shows the env's device and mask."""

    def __init__(
        self,
        simulator: Simulator,
        settings: Callable[[], ObsSettings],
        info_keys: Sequence[str],
        clips_reward: bool,
        seed_of: SeedOf,
    ) -> None:
        self.simulator, self.seed_of, self._clips_reward = simulator, seed_of, clips_reward
        simulator.reader.info_keys, count = info_keys, simulator.num_envs
        first = self._reset([seed_of(row, 0) for row in range(count)])
        self.device = device = simulator.device
        self.adapter = SpaceAdapter(simulator.observation_space, simulator.action_space, settings())
        self._can_branch = device.type == "cpu" and not simulator.is_traceable
        self.faults = Faults(simulator.config.id, is_deferred=not self._can_branch)
        self.observations = BatchObservations(self.adapter, count, device, self.faults)
        self.actions = BatchActions(self.adapter, device)
        self.tally = EpisodeTally(count, device, info_keys, simulator.config.success)
        self.first = torch.ones(count, dtype=torch.bool, device=device)
        self.episode = torch.zeros(count, dtype=torch.int64, device=device)  # Each env's number.
        self.is_resetting = torch.zeros_like(self.first)  # With `next_step`: in its next step.
        self._has_doubted_mode = False
        self._start_from(first, seed_of(0, 0))

    def begin(self, seeds: Sequence[int]) -> None:
        """Drop every env's episode, and begin another."""
        self._start_from(self._reset(seeds), seeds[0])

    def step(
        self, action: Tensor, write: Write, is_counted: Tensor | None = None, cut: bool = False
    ) -> Tensor:
        """Returns which episodes have ended. For the tally, all that are counted do if `cut`."""
        observations, is_late = self.observations, self.simulator.autoreset == "next_step"
        for name, field in {"action": action, "first": self.first, **observations.current}.items():
            write(name, field)
        with self._locating("at a step"):
            stepped = self.simulator.step(self.actions.decode(action))
        reward, terminated, truncated, last = stepped[:4]
        if is_late:
            self._check_reset_step(stepped)
            is_live = ~self.is_resetting
            reward = torch.where(is_live, reward, 0)
            is_counted = is_live if is_counted is None else is_counted & is_live
            write(IS_TRANSITION, is_live)
        ended, reward = terminated | truncated, reward.double()
        self.faults.require(is_finite(reward), "the reward is NaN or infinite.", RunError)
        if stepped.lacks_last:
            self.faults.require(~ended, NO_LAST_OBS)

        following = observations.after(last, action, reward, terminated)
        write("reward", reward.clamp(-1, 1) if self._clips_reward else reward)
        write("terminated", terminated)
        write("truncated", truncated)
        for name, array in following.items():
            write(f"next_{name}", array)

        self.tally.add_step(reward, last.info, is_counted)
        has_ends = not self._can_branch or bool(ended.any())
        if has_ends or cut:
            rows = ended if is_counted is None else is_counted & (ended | cut)
            self.tally.end_episodes(rows, last.info)
        starts = self.is_resetting if is_late else ended
        if (is_late and starts.any()) or (has_ends and not is_late):
            self.episode += starts
            first = observations.at_start(self._first_observed(stepped, starts), ~starts)
            observations.move_to(following, starts, first)
        else:
            observations.move_to(following)
        self.first.copy_(starts)
        if is_late:
            self.is_resetting.copy_(ended)
        return ended

    def seeds_of(self, rows: Array) -> list[int]:
        """Those of the present episodes, where `rows` is true."""
        episodes = self.episode.tolist()
        return [self.seed_of(row, episodes[row]) for row in np.flatnonzero(rows).tolist()]

    def state_dict(self) -> dict[str, Any]:
        return self._tensors() | {"tally": self.tally.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(state[name])
        self.tally.load_state_dict(state["tally"])

    def _tensors(self) -> dict[str, Tensor]:
        own = {"first": self.first, "episode": self.episode, "is_resetting": self.is_resetting}
        return own | self.observations.current

    def _reset(self, seeds: Sequence[int]) -> Observed:
        with self._locating("at reset"), RandomStreams(self.simulator.device).preserved(seeds[0]):
            return self.simulator.reset(seeds)

    def _start_from(self, first: Observed, seed: int) -> None:
        self.first.fill_(True)
        self.is_resetting.fill_(False)
        self.tally.drop_episodes()
        with RandomStreams(self.device).preserved(seed):  # For the skills.
            self.observations.move_to(self.observations.at_start(first, ~self.first))
        self.faults.check()

    def _first_observed(self, stepped: Stepped, starts: Tensor) -> Observed:
        if self.simulator.autoreset != "never":
            return stepped.first or stepped.last
        if not (rows := starts.numpy(force=True)).any():
            return stepped.last
        with self._locating("at reset"):
            first = self.simulator.reset_rows(rows, self.seeds_of(rows))
        return stepped.last.with_rows_of(first, starts)

    def _check_reset_step(self, stepped: Stepped) -> None:
        self.faults.require(
            ~((stepped.terminated | stepped.truncated) & self.is_resetting),
            "an episode has ended in the step after another, which by the env's autoreset_mode "
            f"only resets. {_OTHER_MODES}",
        )
        # A wrapper may add to every reward, so this proves nothing.
        if not self._has_doubted_mode and ((stepped.reward != 0) & self.is_resetting).any():
            self._has_doubted_mode = True
            say(
                f"{self.simulator.config.id} gave a reward in the step after an episode's end. By "
                f"its autoreset_mode, that step only resets, so rlx leaves it out. {_OTHER_MODES}"
            )

    @contextmanager
    def _locating(self, moment: str) -> Iterator[None]:
        try:
            yield
        except RlxError as error:
            kind = RunError if isinstance(error, RunError) else UsageError
            raise kind(f"In {self.simulator.config.id}, {moment}: {error}") from None
        except Exception as error:
            error.add_note(f"Raised by {self.simulator.config.id}, {moment}.")
            raise


def play_episodes(
    stepper: Stepper, seeds: Sequence[int], act: Callable[[Array], Array], cap: int | None
) -> tuple[Array, Array, int]:
    """An episode for each seed: their returns and lengths, and how many were cut off at `cap`.

    Each round begins with a reset of all envs, and counts one episode of each. So short episodes
    are not favoured. `act` gets the index of each env's episode, or -1 if that is over.
    """
    count, device = stepper.simulator.num_envs, stepper.device
    returns, lengths, capped = np.zeros(len(seeds)), np.zeros(len(seeds), np.int64), 0
    for begin in range(0, len(seeds), count):
        own = seeds[begin : begin + count]
        stepper.begin([own[row % len(own)] for row in range(count)])
        playing = np.where(np.arange(count) < len(own), begin + np.arange(count), -1)
        fields: dict[str, Tensor] = {}
        while (is_playing := playing >= 0).any():
            episodes = playing[is_playing]
            lengths[episodes] += 1
            is_cut = bool(lengths[episodes[0]] == cap)
            action, is_counted = (
                torch.tensor(x, device=device) for x in (act(playing), is_playing)
            )
            ended = stepper.step(action, fields.__setitem__, is_counted, is_cut).numpy(force=True)
            stepper.faults.check()
            returns[episodes] += fields["reward"].numpy(force=True)[is_playing]
            capped += int((is_playing & ~ended).sum()) * is_cut
            playing[ended | is_cut] = -1
    return returns, lengths, capped
