"""Envs that sample spaces: each episode still follows from its seed alone."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from rlx.config.compose import TrainCommand
from rlx.core.run_config import RunConfig
from rlx.envs.adapter import ObsSettings
from rlx.envs.episodes import EpisodeRunner
from rlx.envs.make import make_env

UNIT = Box(-1, 1, (2,))


class OnTheClass(gym.Env):
    action_space, observation_space = Discrete(2), Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        return self.observe(), {}

    def step(self, action):
        return self.observe(), 0.0, False, False, {}

    def observe(self):
        return self.observation_space.sample()


class InTheModule(OnTheClass):
    def __init__(self):
        self.observation_space = Dict({"point": UNIT})


class WithAGoal(OnTheClass):
    def __init__(self):
        self.goal_space = Box(-1, 1, (2,))

    def observe(self):
        return self.goal_space.sample()


class OldFashioned(Box):
    def seed(self, seed=None):
        self.state = np.random.RandomState(seed)

    def sample(self):
        return self.state.uniform(-1, 1, 2).astype(np.float32)


class WithItsOwnSpace(OnTheClass):
    def __init__(self):
        self.observation_space = OldFashioned(-1, 1, (2,))


@pytest.mark.parametrize("kind", [OnTheClass, InTheModule, WithAGoal, WithItsOwnSpace])
def test_an_episode_depends_on_its_seed_and_not_on_other_envs(kind):
    values = TrainCommand(["algo=dqn", f"env={__name__}:{kind.__name__}"]).job().values
    config = RunConfig.parse(values).env
    view = ObsSettings(1, "auto", False, False, 0)
    first, second = (EpisodeRunner(make_env(config, 0), view, "env") for _ in range(2))

    def episode(runner, seed, meanwhile=lambda: None):
        runner.reset(seed)
        seen = [runner.obs[0].tolist()]
        for _ in range(3):
            meanwhile()
            runner.step(np.zeros(1, np.float32))
            seen.append(runner.obs[0].tolist())
        return seen

    alone = episode(first, 2)
    assert episode(first, 2, lambda: episode(second, 4)) == episode(second, 2) == alone
    assert len({tuple(obs) for obs in alone + episode(first, 4)}) == 8
