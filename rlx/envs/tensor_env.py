"""The base class of an env that is written in torch, so that rlx can compile it."""

from abc import ABC, abstractmethod
from typing import Any

from gymnasium import spaces


class TensorEnv(ABC):
    """A batch of envs as three functions of a state. rlx keeps that state, and resets each env.

    The state is a tensor, or a dict or tuple of them, each [env, ...]. Observations and actions
    have that first axis too. Draw random numbers with `torch.rand` and its like. The run's device
    is torch's default in every method, `__init__` included.

    An env may also define `action_masks(state)`, [env, options], and `render(state)`, which gets
    the state of one env and returns a uint8 array of [height, width, 3].
    """

    observation_space: spaces.Space[Any]  # Of one env.
    action_space: spaces.Space[Any]
    max_episode_steps: int | None = None

    @abstractmethod
    def reset(self, count: int) -> Any:
        """The first states of `count` new episodes."""

    @abstractmethod
    def step(self, state: Any, action: Any) -> tuple[Any, ...]:
        """The next state, the reward and whether the episode has terminated; then any info."""

    def observe(self, state: Any) -> Any:
        return state
