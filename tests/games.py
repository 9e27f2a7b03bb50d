"""Envs that need eyes, memory or action masks. Tests name them as env=tests.games:Name."""

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

MOVES = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])
# Each way of writing an RGB picture, from uint8 with its channels last.
LAYOUTS = {
    "last": lambda picture: picture,
    "first": lambda picture: picture.transpose(2, 0, 1),
    "unit": lambda picture: picture.astype(np.float32) / 255,
    "unit_first": lambda picture: picture.transpose(2, 0, 1) / 255.0,
    "wide_floats": lambda picture: picture.astype(np.float32),
    "grey": lambda picture: picture[..., 0],
    "grey_last": lambda picture: picture[..., :1],
    "grey_first": lambda picture: picture[None, ..., 0],
    "grey_flags": lambda picture: picture[..., 0] > 0,
    "dark": lambda picture: np.full_like(picture, picture.min()),
}


class Dot(gym.Env):
    """Move a dot to the middle of a picture. If `mixed`, a vector says to flee it instead."""

    def __init__(self, side=8, layout="last", continuous=False, mixed=False, masked=False):
        self.side, self.write, self.mixed, self.masked = side, LAYOUTS[layout], mixed, masked
        brightest = self.write(np.full((side, side, 3), 255, np.uint8))
        space = Box(0, brightest.max().item() * 1, brightest.shape, brightest.dtype)
        self.observation_space = Dict(camera=space, sign=Box(-1, 1, (1,))) if mixed else space
        self.action_space = Box(-1, 1, (2,)) if continuous else Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.t = self.np_random.uniform(-1, 1, 2), 0
        self.sign = self.np_random.choice([-1, 1]) if self.mixed else 1
        return self.shown()

    def step(self, action):
        before = abs(self.at).sum()
        move = MOVES[action] if isinstance(self.action_space, Discrete) else action
        self.at, self.t = np.clip(self.at + 0.2 * move, -1, 1), self.t + 1
        obs, info = self.shown()
        return obs, 5 * self.sign * (before - abs(self.at).sum()), False, self.t == 4, info

    def shown(self):
        picture = np.zeros((self.side, self.side, 3), np.uint8)
        size = max(1, self.side // 8)
        row, column = np.rint((self.at + 1) / 2 * (self.side - size)).astype(int)
        picture[row : row + size, column : column + size] = 255, 77, 10 * self.t
        obs = self.write(picture)
        info = {"action_mask": np.arange(4) != self.t % 4} if self.masked else {}
        return ({"camera": obs, "sign": [self.sign]} if self.mixed else obs), info


class Picky(gym.Env):
    """Allows a few random options at a time, shows them, and insists on them."""

    def __init__(self, action="one", form="flat"):
        self.form = form
        self.action_space, self.counts = {
            "one": (Discrete(5, start=2), [5]),
            "several": (MultiDiscrete([2, 3]), [2, 3]),
            "hybrid": (Dict(z=Discrete(3), move=Box(-1, 1, (1,)), a=Discrete(2)), [2, 3]),
        }[action]
        self.observation_space = Box(0, 1, (5,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        obs, info = self.shown()
        return obs, {} if self.form == "late" else info

    def step(self, action):
        picks = [action["a"], action["z"]] if isinstance(action, dict) else np.ravel(action)
        picks = picks - getattr(self.action_space, "start", np.zeros(2, int))
        if self.form not in ("late", "ignored"):
            assert all(mask[pick] for mask, pick in zip(self.masks, picks, strict=True))
        self.t += 1
        obs, info = self.shown()
        if self.t == 6 or self.form == "empty":  # Nothing is legal once the game is over.
            info = {"action_mask": np.zeros(5)} if self.form in ("flat", "empty") else {}
        is_over, is_cut = self.t == 6, self.form == "cut"
        ends = is_over and not is_cut, is_over and is_cut
        return obs, picks[0], *ends, {} if self.form == "missing" else info

    def shown(self):
        draws = [self.np_random.random(count) for count in self.counts]
        self.masks = [(draw >= min(0.6, draw.max())).astype(np.int8) for draw in draws]
        flat = np.concatenate(self.masks)
        mask = {
            "tuple": tuple(self.masks),
            "dict": {"z": self.masks[-1], "move": None, "a": self.masks[0]},
            "short": flat[1:],
            "logits": np.where(flat, 0, -1e9),
        }.get(self.form, flat)
        return flat, {"action_mask": mask}


def misspelt_mask():
    env = Picky(form="ignored")
    shown = env.shown
    env.shown = lambda: (shown()[0], {"action_masks": np.ones(5)})
    return env


class Tempting(gym.Env):
    """Action 1 pays 10 on the first of two steps, and is forbidden on the second; 0 pays 1."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return [0], {"action_mask": [1, 1]}

    def step(self, action):
        self.t += 1
        return [1], 10 if action else 1, self.t == 2, False, {"action_mask": [1, 0]}


class Cue(gym.Env):
    """Shows a bit, hides it for `delay` steps, and pays for naming it at the end."""

    observation_space = Box(-1, 1, (2,))

    def __init__(self, delay=3, continuous=False):
        self.delay, self.action_space = delay, Box(-1, 1, (1,)) if continuous else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.t = self.np_random.integers(2), 0
        return [2 * self.bit - 1, 0], {}

    def step(self, action):
        self.t += 1
        is_over, named = self.t > self.delay, np.sum(action) > 0
        return [0, self.t == self.delay], is_over and named == self.bit, is_over, False, {}


def blind_cartpole():
    """CartPole without its velocities."""
    env = gym.wrappers.TimeLimit(CartPoleEnv(), 500)
    return gym.wrappers.TransformObservation(env, lambda obs: obs[::2], Box(-5, 5, (2,)))


class Grid(gym.Env):
    """An empty room that pays nothing. `info` counts the cells that this episode has visited."""

    observation_space, action_space = Box(0, 1, (2,)), Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.at, self.t, self.visited = np.zeros(2, int), 0, {(0, 0)}
        return self.at / 11, {}

    def step(self, action):
        self.at, self.t = np.clip(self.at + MOVES[action], 0, 11), self.t + 1
        self.visited.add(tuple(self.at))
        return self.at / 11, 0, False, self.t == 40, {"cells": len(self.visited)}


class Lock(gym.Env):
    """A chain of 20 states that pays nothing, where a wrong action leads back to the start."""

    observation_space, action_space = Discrete(20), Discrete(2)
    ONWARD = np.random.default_rng(0).integers(2, size=20)

    def reset(self, *, seed=None, options=None):
        self.state = self.deepest = self.t = 0
        return 0, {}

    def step(self, action):
        self.state = min(19, self.state + 1) if action == self.ONWARD[self.state] else 0
        self.deepest, self.t = max(self.deepest, self.state), self.t + 1
        return self.state, 0, False, self.t == 20, {"cells": self.deepest + 1}


class PaidLock(Lock):
    """Each episode that gets to the chain's end earns 1."""

    def step(self, action):
        state, _, *rest = super().step(action)
        return state, float(self.t == 19 and state == 19), *rest


def blind_pendulum():
    """Pendulum without its velocity."""
    env = gym.make("Pendulum-v1")
    return gym.wrappers.TransformObservation(env, lambda obs: obs[:2], Box(-1, 1, (2,)))


def badly_scaled_pendulum():
    """Pendulum, with its angle in units that are too large, and its velocity in too small ones."""
    env, units = gym.make("Pendulum-v1"), np.array([0.01, 0.01, 100], np.float32)
    space = Box(-np.inf, np.inf, (3,))
    return gym.wrappers.TransformObservation(env, lambda obs: obs * units, space)


class Delayed(gym.Env):
    """Shows one of 8 cues. If the first action is the cue's parity, that pays 30 steps later.

    Each cue and first action has states of its own, so no value generalises to another.
    """

    observation_space, action_space = Discrete(31 * 16 + 16), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = self.np_random.integers(8), 0
        return self.cue, {}

    def step(self, action):
        self.first, self.t = self.first if self.t else action, self.t + 1
        obs, is_over = 16 * self.t + 8 * self.first + self.cue, self.t > 30
        return obs, is_over and self.first == self.cue % 2, is_over, False, {}


class Gamble(gym.Env):
    """A negative first action takes 0.5. A positive one leads to a second, which is its own reward.

    So going on is worth 1 with a good second action, and 0 with those in random data.
    """

    observation_space = action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return [0], {}

    def step(self, action):
        self.t += 1
        if self.t == 1:
            return [1], 0.5 * (action[0] < 0), action[0] < 0, False, {}
        return [1], action[0], True, False, {}
