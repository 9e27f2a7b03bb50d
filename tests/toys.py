"""Envs as people write them. Tests name them as env=tests.toys:Name."""

import ctypes
import os
import random
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from torch import nn

f32 = np.float32

OBSERVATION_SPACES = {
    "vector": lambda: Box(-1, 1, (3,)),
    "everything": lambda: Dict(
        z=Box(-5, 5, (2, 3), np.float64),
        scalar=Box(0, 1, ()),
        camera=Box(0, 1, (7, 8, 2)),
        counts=Box(0, 9, (2,), np.int32),
        inner=Dict(b=Discrete(3, start=-1), a=MultiBinary((2, 2))),
        pair=Tuple([MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, -2]]), Discrete(2)]),
    ),
    "picture": lambda: Box(0, 255, (32, 32, 3), np.uint8),
    "discrete": lambda: Discrete(5, start=10),
    "text": lambda: Dict(name=spaces.Text(4)),
}
ACTION_SPACES = {
    "box": lambda: Box(-1, 1, (2,)),
    "lopsided": lambda: Box(f32([[0, -3], [5, 100]]), f32([[1, 7], [5, 101]])),
    "scalar": lambda: Box(0.1, 0.3, (), np.float64),
    "boxes": lambda: Dict(z=Box(2, 3, (2,)), a=Tuple([Box(-9, -8, (1,), np.float64)])),
    "infinite": lambda: Box(f32([-1, 0]), f32([1, np.inf])),
    "discrete": lambda: Discrete(3, start=-1),
    "choices": lambda: Tuple(
        [MultiDiscrete([[2, 3]], start=[[5, -1]]), MultiBinary(2), Box(1, 2, (1,), np.int16)]
    ),
    "hybrid": lambda: Dict(move=Box(0, 2, (2,)), tool=Discrete(4, start=1)),
    "huge": lambda: MultiBinary(20),
}


class Spaces(gym.Env):
    """Random observations from any space. It insists on actions that are exactly of its own."""

    def __init__(self, obs="vector", action="box", length=7):
        self.observation_space = OBSERVATION_SPACES[obs]()
        self.action_space = ACTION_SPACES[action]()
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert_belongs(action, self.action_space)
        self.t += 1
        reward = -np.abs(spaces.flatten(self.action_space, action)[0])
        return self.observation_space.sample(), reward, self.t == self.length, False, {}


def assert_belongs(action, space):
    if isinstance(space, Dict):
        assert list(action) == list(space)
        for key in space:
            assert_belongs(action[key], space[key])
    elif isinstance(space, Tuple):
        assert type(action) is tuple
        for part, inner in zip(action, space, strict=True):
            assert_belongs(part, inner)
    else:
        assert (action.dtype, action.shape) == (space.dtype, space.shape)
        assert space.contains(action), (action, space)


class Counting(gym.Env):
    """Shows (episode, step) and pays the step, all in one array and one dict that it reuses."""

    observation_space = Box(0, np.inf, (2,))
    action_space = Box(-1, 1, (1,))
    seeds = []

    def __init__(self, length=3):
        self.length, self.array, self.info = length, f32([-1, 0]), {}

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        self.array[:] = self.array[0] + 1, 0
        self.info.clear()
        return self.array, self.info

    def step(self, action):
        self.array[1] += 1
        over = self.array[1] == self.length
        self.info["is_success"] = self.array[0] % 2 == 0
        self.info |= {"arm": {"height": 10 * self.array[1]}, "mood": "fine"}
        return self.array, int(self.array[1]), over, False, self.info


class Constant(gym.Env):
    """Reward 1 in a single state. After five steps it ends as `ending` says, or never."""

    observation_space = Box(-1, 1, (1,))

    def __init__(self, ending="truncated", action="box", length=5):
        self.ending, self.length, self.action_space = ending, length, ACTION_SPACES[action]()

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return [0.5], {}

    def step(self, action):
        self.t += 1
        over = self.t == self.length
        terminated = over and self.ending in ("terminated", "both")
        return [0.5], 1, terminated, over and self.ending in ("truncated", "both"), {}


class Faulty(Spaces):
    """Goes wrong as `fault` says, at its `at`-th step, unless TOY_MENDED is set."""

    def __init__(self, fault, at=1, **kwargs):
        super().__init__(**kwargs)
        self.fault, self.at, self.steps = fault, at, 0

    def reset(self, *, seed=None, options=None):
        obs, info = super().reset(seed=seed)
        return obs if self.fault == "old_reset" else (obs, info)

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        self.steps += 1
        if self.steps < self.at or "TOY_MENDED" in os.environ:
            return obs, reward, terminated, truncated, info
        if self.fault == "raises":
            raise ZeroDivisionError("the simulator fell over")
        if self.fault.startswith(("exit", "die")):
            (sys.exit if self.fault[0] == "e" else os._exit)(int(self.fault.partition("_")[2]))
        if self.fault == "old_step":
            return obs, reward, terminated, info
        obs = {"nan_obs": [0, np.nan, 0], "shape": [0, 0], "range": 99, "none": "x"}.get(
            self.fault, obs
        )
        reward = {"inf_reward": np.inf, "vector": [1.0, 2.0], "vast": 1e30}.get(self.fault, reward)
        return obs, reward, terminated, truncated, info


class NoSeed(Spaces):
    def reset(self):
        return self.observation_space.sample()


class NotAnEnv:
    observation_space = action_space = Box(-1, 1, (1,))


class Walk(gym.Env):
    """A noisy walk, whose noise comes from a global stream or from one that nothing can seed."""

    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, source="numpy", pause=0.0):
        draws = {"numpy": np.random.rand, "python": random.random}
        self.draw, self.pause = draws.get(source, random.SystemRandom().random), pause

    def reset(self, *, seed=None, options=None):
        self.x = self.draw()
        return [self.x], {}

    def step(self, action):
        time.sleep(self.pause)
        self.x += float(action[0]) + self.draw() - 0.5
        return [self.x], -abs(self.x), False, False, {}


class Curriculum(gym.Wrapper):
    """Shifts observations by a level that rises with every step of every episode."""

    def __init__(self, env, pace=0.01):
        super().__init__(env)
        self.pace, self.level = pace, np.zeros(1)

    def step(self, action):
        obs, *rest = self.env.step(action)
        self.level += self.pace
        return obs + self.level, *rest

    def state_dict(self):
        return {"level": self.level}

    def load_state_dict(self, state):
        self.level = state["level"]


class Unsavable(Curriculum):
    def state_dict(self):
        return {"level": object()}


class Slow(gym.Wrapper):
    """Takes TOY_PAUSE seconds a step, so that a test can act in the middle of a run.

    A file called `hurry` ends that, also in a process that has already started.
    """

    def step(self, action):
        if "TOY_PAUSE" in os.environ and not Path("hurry").exists():
            time.sleep(float(os.environ["TOY_PAUSE"]))
        return self.env.step(action)


class Chatty(gym.Wrapper):
    def step(self, action):
        print("a step", flush=True)
        return self.env.step(action)


class Stuck(gym.Wrapper):
    """At its 70th step it does what TOY_STUCK says, after making a file called `stuck`."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 70 and (how := os.environ.get("TOY_STUCK")):
            Path("stuck").touch()
            if how == "segfault":
                ctypes.string_at(0)
            # PyDLL keeps the interpreter's lock, so no Python code runs in any thread.
            library = {"c": ctypes.CDLL, "gil": ctypes.PyDLL}[how](None)
            mutex = ctypes.create_string_buffer(64)
            for _ in range(2):
                library.pthread_mutex_lock(mutex)
        return self.env.step(action)


class Noisy(nn.Sequential):
    """A model that behaves differently in training, and takes none of the usual keys."""

    def __init__(self, in_features, width=8):
        super().__init__(nn.Linear(in_features, width), nn.BatchNorm1d(width), nn.Dropout(0.2))


class CompilableNoisy(Noisy):
    compilable = True


class Spectral(nn.Sequential):
    """Its power iteration runs only in training mode."""

    def __init__(self, in_features):
        super().__init__(nn.utils.parametrizations.spectral_norm(nn.Linear(in_features, 8)))


class Forgetful(Walk):
    """Draws from its own generator, and never passes the seed on to it."""

    def __init__(self):
        super().__init__()
        self.draw = lambda: self.np_random.random()


class Filmed(Counting):
    """Its picture, with an odd side, grows brighter with each step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, render_mode=None, breaks_after=np.inf):
        super().__init__()
        self.render_mode, self.frames_left = render_mode, breaks_after

    def render(self):
        self.frames_left -= 1
        assert self.frames_left >= 0, "the camera broke"
        return np.full((15, 20, 3), 60 * self.array[1], np.uint8)


def factory(length=5):
    return gym.wrappers.TimeLimit(Constant("never"), length)


gym.register("ToyRegistered-v0", Spaces, kwargs={"length": 3})
gym.register("ToyRegistered-v2", Spaces, kwargs={"length": 4})


class BitFlip(gym.Env):
    """Flip bits until they match the goal. Its termination rule, like many, mistakes batches."""

    def __init__(self, bits=10, bonus=0):
        goal = MultiBinary(bits)
        self.observation_space = Dict(achieved_goal=goal, desired_goal=goal)
        self.action_space, self.bits, self.bonus = Discrete(bits), bits, bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.state, self.goal), self.t = self.np_random.integers(2, size=(2, self.bits)), 0
        return {"achieved_goal": self.state, "desired_goal": self.goal}, {}

    def step(self, action):
        self.state[action] ^= 1
        self.t += 1
        reward = self.compute_reward(self.state, self.goal, {}) + self.bonus
        done = self.compute_terminated(self.state, self.goal, {})
        obs = {"achieved_goal": self.state, "desired_goal": self.goal}
        return obs, reward, done, self.t == self.bits, {"is_success": done}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return bool((achieved == desired).all())


class Reach(gym.Env):
    """Move a point to a goal. It ends on arrival, and has no compute_terminated to say so."""

    observation_space = Dict(achieved_goal=Box(-9, 9, (2,)), desired_goal=Box(-9, 9, (2,)))
    action_space = Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        return {"achieved_goal": self.at, "desired_goal": self.goal}, {}

    def step(self, action):
        self.at = self.at + 0.5 * action
        reward = self.compute_reward(self.at, self.goal, {})
        return {"achieved_goal": self.at, "desired_goal": self.goal}, reward, reward == 0, False, {}

    def compute_reward(self, achieved, desired, info):
        return -float(np.linalg.norm(achieved - desired) > 0.5)


class Chain(gym.Env):
    """Ten states in a row. Only the far end pays, and the way on differs from state to state."""

    observation_space, action_space = Discrete(10), Discrete(2)
    ONWARD = (0, 1, 1, 0, 1, 0, 0, 0, 1)

    def reset(self, *, seed=None, options=None):
        self.state = self.t = 0
        return 0, {}

    def step(self, action):
        self.state = max(0, self.state + (1 if action == self.ONWARD[self.state] else -1))
        self.t += 1
        return self.state, float(self.state == 9), self.state == 9, self.t == 18, {}


class Coin(gym.Env):
    """A bandit that pays -10 or 10."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return [1], {}

    def step(self, action):
        return [1], self.np_random.choice([-10, 10]), True, False, {}


class ScaledReward(gym.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward
