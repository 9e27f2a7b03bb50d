"""The tasks on which the defaults are tuned, and those on which they are only scored."""

from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from rlx.envs.names import resolve


@dataclass(frozen=True)
class Task:
    env: str
    is_discrete: bool
    on_policy_steps: int
    off_policy_steps: int
    good: float  # A return that is normalised to 1. That of random play is 0.
    is_held_out: bool = False
    reward_scale: float = 1.0
    has_bad_obs: bool = False
    # The tuned returns in benchmark.md of DLR-RM/rl-baselines3-zoo, at commit 22e3ff2.
    zoo: dict[str, float] = field(default_factory=dict)


TASKS = {
    "acrobot": Task("Acrobot-v1", True, 100_000, 60_000, -75, zoo={"ppo": -73.5, "dqn": -76.6}),
    "cartpole_x100": Task(
        "CartPole-v1", True, 60_000, 50_000, 500, reward_scale=100, zoo={"ppo": 500, "dqn": 500}
    ),
    "breakout": Task("MinAtar/Breakout-v1", True, 200_000, 100_000, 10),
    "empty_room": Task(
        "minigrid:MiniGrid-Empty-Random-6x6-v0", True, 50_000, 30_000, 0.96, reward_scale=0.01
    ),
    "pendulum_x0.01": Task(
        "Pendulum-v1", False, 100_000, 10_000, -150, reward_scale=0.01,
        zoo={"ppo": -172.2, "sac": -157.0},
    ),
    "hopper": Task("Hopper-v5", False, 200_000, 30_000, 3000),
    "swingup": Task("dm_control/cartpole-swingup-v0", False, 150_000, 20_000, 850),
    "reacher_bad_obs": Task("Reacher-v5", False, 100_000, 10_000, -4, has_bad_obs=True),
    "lander": Task(
        "LunarLander-v3", True, 300_000, 100_000, 250, is_held_out=True,
        zoo={"ppo": 242.1, "dqn": 154.4},
    ),
    "door_key": Task(
        "minigrid:MiniGrid-DoorKey-5x5-v0", True, 100_000, 100_000, 0.965, is_held_out=True,
        zoo={"ppo": 0.964},
    ),
    "lander_continuous": Task(
        "LunarLanderContinuous-v3", False, 300_000, 40_000, 270, is_held_out=True,
        zoo={"ppo": 270.9, "sac": 260.4},
    ),
    "double_pendulum_bad_obs": Task(
        "InvertedDoublePendulum-v5", False, 100_000, 20_000, 9360, is_held_out=True,
        reward_scale=100, has_bad_obs=True,
    ),
}  # fmt: skip


def make(name: str) -> gym.Env[Any, Any]:
    """The env that every library gets. Its name matches no preset."""
    task = TASKS[name]
    env = gym.make(resolve(task.env)[0])
    if task.env.startswith("minigrid:"):  # Its mission is text, and never changes.
        env = wrappers.FilterObservation(env, ["image"])
    if isinstance(env.observation_space, gym.spaces.Dict):
        env = wrappers.FlattenObservation(env)
    if task.has_bad_obs:
        env = _badly_scaled(env)
    return wrappers.TransformReward(env, lambda reward: task.reward_scale * float(reward))


def _badly_scaled(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """Each value gets its own unit, from 0.01 to 1000, and an offset of 5 such units."""
    (size,) = env.observation_space.shape or ()
    units = np.resize([1000, 0.01, 1, 100, 0.1], size)
    space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)
    return wrappers.TransformObservation(env, lambda obs: np.float32(units * (obs + 5)), space)
