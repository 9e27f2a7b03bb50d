"""An env that can be changed from outside, and callbacks that change it."""

import random
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box

seen = []  # What the envs and callbacks of this process have met.


class Windy(gym.Env):
    """The wind acts at each step, the start at each reset, and a gust on the episode at hand."""

    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, wind=0.25):
        self.wind, self.start, self.goals = wind, 0.0, [0.0]
        self.costs = SimpleNamespace(effort=0.0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.start + self.np_random.normal()
        return [self.x], {}

    def step(self, action):
        self.x += float(action[0]) + self.wind
        parts = {"distance": -abs(self.x - self.goals[-1]), "effort": -self.costs.effort}
        return [self.x], sum(parts.values()), False, False, {"parts": parts, "wind": self.wind}

    def gust(self, size):
        self.x += size * self.np_random.normal() + np.random.normal()
        return self.x

    def add_goal(self, step):
        self.goals.append(self.goals[-1] + step)


class Busy:
    """Does all that a callback can, by its own state and by chance."""

    def __init__(self):
        self.returns, self.evaluations = [], 0

    def on_log(self, run, row):
        self.returns += [row["train/return"]] if "train/return" in row else []
        run.envs.set_attr("start", len(self.returns) * random.random())
        run.log("gust", np.sum(run.envs.call("gust", size=np.random.rand())))
        run.log("remembered", sum(self.returns))

    def on_eval(self, run, row):
        self.evaluations += 1
        run.envs.call("add_goal", torch.rand(()).item())
        run.log("goals", len(run.envs.call("goals")[0]))
        if self.evaluations == 1 and hasattr(run.agent, "critic"):
            run.agent.reset_network(run.agent.critic)
            run.agent.rates.set("actor_lr", 0.002)


class Watching:
    def on_log(self, run, row):
        seen.append(("log", run.step, row))
        row["train/return"] = random.random() + np.random.rand() + torch.rand(()).item()

    def on_eval(self, run, row):
        seen.append(("eval", run.step, row))


class Finishing:
    def __init__(self, at):
        self.at = at

    def on_log(self, run, row):
        if run.step >= self.at:
            run.finish()
