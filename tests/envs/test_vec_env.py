"""The rest of rlx needs no more of its envs than `VecEnv` says."""

import math

import gymnasium as gym
import numpy as np
import pytest

from rlx.core.episode_stats import EpisodeStats
from rlx.envs.adapter import ObsSettings, SpaceAdapter
from tests.helpers import rows, train


class VectorCartPole:
    """Gymnasium's vector env as a `VecEnv`. It begins new episodes when a run resumes."""

    has_reset_steps = False

    def __init__(self, config, device):
        count, self.seed = config.env.num_envs, config.seed
        self.envs = gym.make_vec(
            "CartPole-v1", count, "sync", {"autoreset_mode": "SameStep"}, max_episode_steps=17
        )
        spaces = self.envs.single_observation_space, self.envs.single_action_space
        self.adapter = SpaceAdapter(*spaces, ObsSettings(1, "auto", False, False))
        self.spec, self.stats = self.adapter.spec(count), EpisodeStats()
        self.obs, self.first = {"obs": np.zeros((count, 4), np.float32)}, np.ones(count, bool)
        self.returns = np.zeros(count)

    def start(self):
        self.obs["obs"][:] = self.envs.reset(seed=self.seed)[0]

    def step(self, actions, into, time):
        obs, reward, terminated, truncated, info = self.envs.step(actions[:, 0].astype(int))
        row = {"obs": self.obs["obs"], "action": actions, "reward": reward, "next_obs": obs}
        row |= {"terminated": terminated, "truncated": truncated, "first": self.first}
        for name, values in row.items():
            into[name][time] = values
        self.obs["obs"][:], self.first[:] = obs, terminated | truncated
        self.returns += reward
        for env in np.flatnonzero(self.first):
            into["next_obs"][time, env] = info["final_obs"][env]
            self.stats.count_episode({"return": float(self.returns[env])})
        self.returns[self.first] = 0

    def goals(self):
        raise AssertionError

    def reward_limit(self):
        return math.inf

    def persistent_state(self):
        return {}

    def unsaved_state(self):
        return []

    def has_mask_outside_info(self):
        return False

    def state_dict(self):
        return {}

    def close(self):
        self.envs.close()


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_a_run_trains_on_another_implementation(algo, monkeypatch):
    monkeypatch.setattr("rlx.builders.run.build_envs", VectorCartPole)
    last = rows(train(algo, "env=CartPole").path)[-1]
    assert last["step"] == 240
    assert last["updates"] > 0
    assert 8 <= last["train/return"] <= 17
    assert "train/length" not in last  # rlx's own envs would have counted it.
