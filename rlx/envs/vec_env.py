"""The interface of a run's training envs. `builders/envs.py` chooses the implementation."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch
from torch import Tensor

from rlx.core.episode_stats import EpisodeStats
from rlx.core.protocols import Clock, Goals, Savable
from rlx.core.spec import Array, Columns, EnvSpec
from rlx.envs.adapter import SpaceAdapter
from rlx.envs.changes import Command
from rlx.envs.spaces import Env


class VecEnv(Savable, Protocol):
    """Several envs that step together. Observations and actions are in the agent's format.

    `load_state_dict` continues the saved episodes. If it cannot, it begins new ones and says that
    the resume is not exact.
    """

    spec: EnvSpec
    adapter: SpaceAdapter  # Converts between the env's own spaces and `spec`.
    obs: Columns  # Each env's current observation, [env, ...]. The arrays change in place.
    first: Array  # Which envs are at the start of an episode.
    clock: Clock | None  # `env.schedules` follow it. A collector sets it.
    has_reset_steps: (
        bool  # Whether an env takes a step of its own to reset, which is no transition.
    )

    @property
    def stats(self) -> EpisodeStats: ...

    def start(self) -> None:
        """Begin the first episodes of a new run."""

    def step(self, actions: Array, into: Columns, time: int) -> None:
        """Step every env, and write the transitions to row `time` of the chunk `into`.

        An env whose episode ends is reset in the same call. `next_obs` gets the episode's last
        observation, and `obs` then holds the first of the next. With `has_reset_steps`, it is
        reset in the next call instead, and the field `IS_TRANSITION` says so.
        """

    def play(self, seeds: Sequence[int], act: Callable[[Array], Array]) -> tuple[Array, Array]:
        """For a population: play one episode for each seed. Returns their returns and lengths.

        `act` is given the index of the episode that each env is playing, or -1 for an idle env.
        """

    def command(self, command: Command) -> list[Any]:
        """Call a method of every env, or set an attribute, in a way that a resume repeats."""

    def goals(self) -> Goals:
        """The reward and termination functions, for HER. Refuses an env that has none."""

    def reward_limit(self) -> float:
        """Rewards are clipped to plus or minus this for learning. It may be infinite."""

    def persistent_state(self) -> dict[str, Any]:
        """What the first env keeps from one episode to the next, such as a curriculum."""

    def load_persistent_state(self, state: Mapping[str, Any]) -> None:
        """Give that state to every env."""

    def unsaved_state(self) -> list[dict[str, int]]:
        """For each env, checksums of what it has changed and `state_dict` does not hold."""

    def compare_unsaved_state(self, saved: Sequence[Mapping[str, int]]) -> None:
        """After `load_state_dict`: tell the user what has not come back as `saved` had it."""

    def has_mask_outside_info(self) -> bool:
        """Whether `env.mask_from` makes a difference."""

    def would_wait_for_episode(self) -> bool:
        """Whether an evaluation in the training env should wait until an episode has ended."""

    def lend_first(self) -> AbstractContextManager[Env]:
        """The first env, for an evaluation. Afterwards, its episode is rebuilt as in a resume."""

    def close(self) -> None: ...


class TensorVecEnv(VecEnv, Protocol):
    """A `VecEnv` that can also be stepped with tensors, with no wait for their device."""

    device: torch.device
    obs_tensors: dict[str, Tensor]  # As `obs` and `first`, which `step_tensors` may leave behind.
    first_tensor: Tensor
    traced: list[Any]  # If `step_tensors` can be compiled: the user's objects whose code it runs.
    follows_schedules: bool

    def follow_schedules(self) -> None:
        """Before each `step_tensors`."""

    def step_tensors(self, action: Tensor, write: Callable[[str, Tensor], object]) -> None:
        """As `step`. `write` gets each field of the transitions, and must copy it."""

    def check(self) -> None:
        """Raise any fault that the steps so far have met. This waits for the device."""
