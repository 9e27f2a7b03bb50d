"""Envs with the habits that have made trainers give wrong results. Tests name them as
env=tests.awkward:Name.
"""

import json
import os
import random
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

calls = []  # What the envs of this process were given.


class Steps(gym.Env):
    """Shows its step, pays 1 for each, and ends after five."""

    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.shown(), {}

    def step(self, action):
        self.t += 1
        return self.shown(), self.reward(), self.t == 5, False, self.info()

    def shown(self):
        return [self.t]

    def reward(self):
        return 1.0

    def info(self):
        return {}


class Levels(Steps):
    """Each episode is a level harder than the one before, and pays minus its level in all."""

    def __init__(self, level=0):
        self.level = level

    def reset(self, *, seed=None, options=None):
        self.level += 1
        return super().reset(seed=seed)

    def reward(self):
        return -self.level * (self.t == 5)

    def state_dict(self):
        return {"level": self.level}

    def load_state_dict(self, state):
        self.level = state["level"]


class Counter:
    count = 0

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class Toll(Counter, gym.Wrapper):
    """A curriculum in a wrapper: the first step costs as much as there have been episodes."""

    def reset(self, *, seed=None, options=None):
        self.count += 1
        return self.env.reset(seed=seed, options=options)

    def step(self, action):
        obs, reward, *rest, _ = self.env.step(action)
        return obs, reward - self.count * (obs[0] == 1), *rest, {"count": self.count}


class Centred(Toll):
    """Statistics in a plain wrapper, which its class does not give away."""

    def reset(self, *, seed=None, options=None):
        obs, info = super().reset(seed=seed, options=options)
        return np.subtract(obs, self.count - 1), info


class HeadStart(Toll):
    """A curriculum that changes the first observation, because it moves the env."""

    def reset(self, *, seed=None, options=None):
        _, info = super().reset(seed=seed, options=options)
        self.unwrapped.t = 1
        return [1], info


class DeclaredToll(Toll):
    normalizes = True


class Seeds(Steps):
    def __init__(self, role="train"):
        self.role = role
        calls.append(("made", role, np.random.randint(2**31)))

    def reset(self, *, seed=None, options=None):
        calls.append(("reset", self.role, seed))
        return super().reset(seed=int(np.int32(seed)))


class Arguments(Steps):
    """Notes its arguments and its reset options, also in a file if there is one to append to."""

    def __init__(self, **kwargs):
        calls.append(kwargs)
        if name := os.environ.get("TOY_ARGUMENTS"):
            with Path(name).open("a") as file:
                file.write(json.dumps(repr(kwargs)) + "\n")

    def reset(self, *, seed=None, options=None):
        if options is not None:
            calls.append(dict(options))
            options.clear()
        return super().reset(seed=seed)


class Typed(Steps):
    def __init__(self, flag=True, mode="on", size=None):
        calls.append((flag, mode, size))


class Narrowing(Steps):
    def __init__(self, how):
        self.how = how
        self.action_space = Discrete(3) if how == "discrete" else Box(0, 9, (1,))

    def step(self, action):
        assert self.action_space.contains(action)
        if self.t == 2 and self.how == "in_place":
            self.action_space.high[:] = 1
        elif self.t == 2:
            high = {"new": 1, "equal": 9}.get(self.how)
            self.action_space = Box(0, high, (1,)) if high else Discrete(1)
        return super().step(action)


class Timestamps(Steps):
    observation_space = Dict(clock=Box(0, np.inf, (2,), np.float64))

    def __init__(self, start=1.7e9):
        self.start = start

    def shown(self):
        return {"clock": np.array([0.1, self.start + self.t])}


class Flagged(Steps):
    """It has the success flag at one step, in every other episode."""

    def __init__(self, at=2):
        self.at, self.episodes = at, 0

    def info(self):
        self.episodes += self.t == 1
        return {"success": True} if self.t == self.at and self.episodes % 2 else {}


class Learning(Steps):
    def step(self, action):
        import torch

        torch.ones(1, requires_grad=True).square().sum().backward()
        return super().step(action)


class Masked(Steps):
    """It insists on the one action that its mask allows."""

    action_space = Discrete(3)

    def __init__(self, source):
        self.source = source
        if source == "method":
            self.action_masks = self.mask
        else:
            self.observation_space = Dict(t=Discrete(6), action_mask=Box(0, 1, (3,), np.int8))

    def mask(self):
        assert self.t < 5, "the game is over"
        return np.arange(3) == self.t % 3

    def shown(self):
        if self.source == "method":
            return [self.t]
        return {"t": self.t, "action_mask": np.arange(3) == self.t % 3}

    def step(self, action):
        allowed = bool(self.mask()[action])
        return *super().step(action)[:4], {"allowed": allowed}


class Undrawable(Steps):
    metadata = {"render_modes": ["ansi"]}

    def __init__(self, render_mode=None, fails_at="construction"):
        assert render_mode is None or fails_at != "construction"

    def render(self):
        raise AssertionError


class Exclusive(Steps):
    """Only one can be open at a time."""

    is_open = False

    def __init__(self, g=0):
        if Exclusive.is_open:
            raise OSError("the device is busy")
        Exclusive.is_open = True

    def reset(self, *, seed=None, options=None):
        calls.append(getattr(self, "t", 0))
        return super().reset(seed=seed)

    def close(self):
        Exclusive.is_open = False


class OneWorld(Steps):
    """All instances move one simulator. With `disconnects`, closing any of them ends it."""

    world = {}

    def __init__(self, disconnects=False):
        self.disconnects = disconnects
        self.world["t"] = 0

    t = property(lambda self: self.world["t"], lambda self, t: self.world.update(t=t))

    def close(self):
        if self.disconnects:
            del self.world["t"]


class FailsInEvaluation(Steps):
    def __init__(self, is_evaluation=False):
        self.is_evaluation = is_evaluation

    def reward(self):
        if self.is_evaluation and "TOY_MENDED" not in os.environ:
            raise ZeroDivisionError
        return 1.0


class Remembering(Steps):
    """It counts its episodes, and has no state_dict. The count shows as `shows` says."""

    def __init__(self, shows):
        self.shows, self.episodes = shows, 0

    def step(self, action):
        self.episodes += self.t == 0
        return super().step(action)

    def shown(self):
        return [self.episodes * (self.shows == "observation" and self.t == 2)]

    def reward(self):
        return {"reward": self.episodes, "rarely": self.episodes // 1000}.get(self.shows, 0)


class LateDraws(Steps):
    """It draws from a global stream at step 3, and with `copy` only in that copy."""

    def __init__(self, index, copy=None):
        self.draws = copy in (None, index)

    def reward(self):
        return random.random() if self.draws and self.t == 3 else 0.0


class Drifting(gym.Env):
    """Observations far from 0, and large rewards."""

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.np_random.normal(50, 9, 2), {}

    def step(self, action):
        self.t += 1
        obs = self.np_random.normal(50, 9, 2) * (9 if self.t == 3 else 1)
        return obs, 100 + float(action[0]), self.t == 5, False, {}


def normalized(outer="clip"):
    """As CleanRL's factories wrap an env."""
    env = gym.wrappers.NormalizeObservation(Drifting())
    change = {"clip": lambda obs: np.clip(obs, -1.5, 1.5), "tanh": np.tanh}[outer]
    env = gym.wrappers.TransformObservation(env, change, env.observation_space)
    return gym.wrappers.ClipReward(gym.wrappers.NormalizeReward(env), -10, 10)


class Driving(gym.Env):
    """A goal env whose step adds to, or changes, what compute_reward gives."""

    observation_space = Dict(achieved_goal=Box(-99, 99, (1,)), desired_goal=Box(-99, 99, (1,)))
    action_space = Box(-1, 1, (1,))

    def __init__(self, extra, sparse=False):
        self.extra, self.sparse = extra, sparse

    def reset(self, *, seed=None, options=None):
        self.t, self.at = 0, np.zeros(1, np.float32)
        return {"achieved_goal": self.at, "desired_goal": [0.3]}, {}

    def step(self, action):
        before = self.compute_reward(self.at, 0.3, {})
        self.t, self.at = self.t + 1, action
        reward = self.compute_reward(self.at, 0.3, {})
        reward = {
            "crash": reward - 100 * (self.t == 17),
            "time": reward - 0.25,
            "effort": reward - 0.01 * self.t,
            "progress": 2 * reward - before,
            "force": reward - 0.1 * float(action[0]) ** 2,
            "distance": reward - abs(self.at[0] - 0.3),
            "factor": 0.1 * reward,
            "arrival": reward + 10 * (reward > -0.2),
            "info": -abs(self.at[0] - 0.3),
        }[self.extra]
        obs = {"achieved_goal": self.at, "desired_goal": [0.3]}
        return obs, reward, self.t == 17, False, {}

    def compute_reward(self, achieved, desired, info):
        distance = float(np.abs(achieved - desired).sum()) * (self.extra != "info")
        return -float(distance > 0.001) if self.sparse else -distance
