"""Small continuous tasks with known answers. Tests name them as env=tests.landscapes:Name."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

CORNERS = 0.6 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])


class Peaks(gym.Env):
    """A bandit that pays `height` near two opposite corners."""

    observation_space, action_space = Box(0, 1, (1,)), Box(-1, 1, (2,))

    def __init__(self, height=1.0):
        self.height = height

    def reset(self, *, seed=None, options=None):
        return [1], {}

    def step(self, action):
        return [1], self.height * max(closeness(action, 0), closeness(action, 3)), True, False, {}


class Corners(Peaks):
    """Pick one of four corners, and move there. Only the first and the last pay."""

    action_space = Dict(corner=Discrete(4), move=Box(-1, 1, (2,)))

    def step(self, action):
        corner = action["corner"]
        return [1], (corner in (0, 3)) * closeness(action["move"], corner), True, False, {}


def closeness(point, corner):
    return float(np.exp(-np.square(point - CORNERS[corner]).sum() / 0.3))


class Point(gym.Env):
    """A point that starts near the middle of a square, and is paid for its place to the right."""

    observation_space, action_space = Box(-1, 1, (2,)), Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.t = self.np_random.uniform(-0.05, 0.05, 2), 0
        return self.at, {}

    def step(self, action):
        self.at, self.t = np.clip(self.at + 0.1 * action, -1, 1), self.t + 1
        return self.at, self.at[0], False, self.t == 25, {}


class FarSide(Point):
    """It is paid only far to the right, which random play hardly ever reaches."""

    def step(self, action):
        at, _, *rest = super().step(0.6 * action)
        return at, float(at[0] > 0.55), *rest


class Reacher(gym.Env):
    """Bring a red dot to a green one, each placed at random. It draws them at 32x32."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = Box(-1, 1, (4,))

    def __init__(self, render_mode=None, discrete=False, dark=False):
        self.render_mode, self.brightness = render_mode, 0 if dark else 255
        self.action_space = Discrete(4) if discrete else Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.at, self.goal), self.t = self.np_random.uniform(-0.9, 0.9, (2, 2)), 0
        return np.concatenate([self.at, self.goal]), {}

    def step(self, action):
        move = CORNERS[action] / 0.6 if np.ndim(action) == 0 else action
        self.at, self.t = np.clip(self.at + 0.2 * move, -1, 1), self.t + 1
        reward = max(0, 1 - np.linalg.norm(self.at - self.goal)) ** 2
        return np.concatenate([self.at, self.goal]), reward, False, self.t == 20, {}

    def render(self):
        picture = np.zeros((32, 32, 3), np.uint8)
        for channel, place in enumerate((self.at, self.goal)):
            row, column = np.rint(14 + 11 * place).astype(int)
            picture[row : row + 4, column : column + 4, channel] = self.brightness
        return picture
