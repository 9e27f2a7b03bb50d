"""Batched envs of each family that count. An observation is [env, episode, step].

Episode k of env i has `length(i, k)` steps. Odd episodes end by a time limit. A step pays
10 * step + action. The info has the step, and an even episode succeeds.
"""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

import rlx

OBSERVATIONS = spaces.Box(0, np.inf, (3,), np.float32)


def length(env, episode):
    return 2 + env % 3 + (env * episode) % 4


def allowed(step):
    """One of the three actions is forbidden at each step."""
    return step[..., None] % 3 != _options(step)


def _options(like):
    return torch.arange(3) if torch.is_tensor(like) else np.arange(3)


def actions(continuous):
    return spaces.Box(0, 2, (1,), np.float32) if continuous else spaces.Discrete(3)


class Counting(VectorEnv):
    """It writes every step into the same array, and ignores `reset_mask` unless it never resets."""

    def __init__(self, num_envs, mode="NextStep", continuous=False, masks=False):
        self.num_envs, self.mode, self.masks = num_envs, AutoresetMode(mode), masks
        self.metadata = {"autoreset_mode": self.mode}
        self.single_observation_space, self.single_action_space = OBSERVATIONS, actions(continuous)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.obs, self.ended = np.zeros((num_envs, 3), np.float32), np.zeros(num_envs, bool)
        self.obs[:, 0], self.bonus = np.arange(num_envs), 0.0

    def reset(self, *, seed=None, options=None):
        if self.mode is AutoresetMode.DISABLED and options:
            self._begin(options.pop("reset_mask"))
        else:
            self.obs[:, 1:], self.ended[:] = 0, False
        return self.obs, self._info()

    def step(self, action):
        action, resets = np.reshape(action, self.num_envs), self.ended.copy()
        assert self.mode is AutoresetMode.NEXT_STEP or not resets.any()
        if self.masks:
            assert (resets | (action != self.obs[:, 2] % 3)).all()
        self.obs[:, 2] += 1
        self._begin(resets)
        env, episode, step = self.obs.T
        self.ended = ended = step == length(env, episode)
        reward = np.where(resets, 0, 10 * step + action + self.bonus)
        flags, info = (ended & (episode % 2 == 0), ended & (episode % 2 == 1)), self._info()
        if self.mode is AutoresetMode.SAME_STEP and ended.any():
            final = np.full(self.num_envs, None)
            for row in np.flatnonzero(ended):
                final[row] = self.obs[row].copy()
            extra = {"final_obs": final, "_final_obs": ended.copy(), "final_info": info}
            self._begin(ended.copy())
            info = self._info() | extra
        return self.obs, reward, *flags, info

    def _begin(self, rows):
        self.obs[rows, 1] += 1
        self.obs[rows, 2], self.ended = 0, self.ended & ~rows

    def _info(self):
        _, episode, step = self.obs.T.copy()
        info = {"counts": {"step": step, "_step": step > 0}, "note": np.full(self.num_envs, "x")}
        info |= {"is_success": episode % 2 == 0, "_is_success": self.ended.copy()}
        return info | ({"action_mask": allowed(step)} if self.masks else {})


class Saved(Counting):
    def state_dict(self):
        return {"obs": self.obs, "ended": self.ended}

    def load_state_dict(self, state):
        self.obs[:], self.ended = state["obs"], state["ended"]


class HalfSaved(Counting):
    def state_dict(self):
        return {"bonus": self.bonus}

    def load_state_dict(self, state):
        self.bonus = state["bonus"]


class Alone(Saved):
    """Only one can be open at a time."""

    is_open = False

    def __init__(self, num_envs, saves=True):
        if Alone.is_open:
            raise OSError("the simulator is in use")
        super().__init__(num_envs, "SameStep")
        Alone.is_open, self.saves = True, saves

    def state_dict(self):
        return super().state_dict() if self.saves else {}

    def load_state_dict(self, state):
        if self.saves:
            super().load_state_dict(state)

    def close(self):
        Alone.is_open = False


class Single(gym.Env):
    observation_space = OBSERVATIONS

    def __init__(self, index=0, continuous=False, masks=False):
        self.index, self.masks, self.episode = index, masks, -1
        self.action_space, self.steps = actions(continuous), 1

    def reset(self, *, seed=None, options=None):
        self.episode += self.steps > 0  # A second reset in a row begins the same episode.
        self.steps = 0
        return self._obs(), self._mask()

    def step(self, action):
        assert not (self.masks and action == self.steps % 3)
        self.steps += 1
        ended, is_even = self.steps == length(self.index, self.episode), self.episode % 2 == 0
        info = {"counts": {"step": self.steps}} | ({"is_success": is_even} if ended else {})
        reward = 10 * self.steps + float(np.sum(action))
        return self._obs(), reward, ended and is_even, ended and not is_even, info | self._mask()

    def _obs(self):
        return np.array([self.index, self.episode, self.steps], np.float32)

    def _mask(self):
        return {"action_mask": allowed(np.array(self.steps))} if self.masks else {}


def _copies(num_envs, kwargs):
    return [lambda index=index: Single(index, **kwargs) for index in range(num_envs)]


def sync(num_envs, mode="NextStep", **kwargs):
    return gym.vector.SyncVectorEnv(_copies(num_envs, kwargs), False, autoreset_mode=mode)


def wrapped_sync(num_envs, mode="NextStep", **kwargs):
    return gym.wrappers.vector.RecordEpisodeStatistics(sync(num_envs, mode, **kwargs))


def asynchronous(num_envs, shared_memory=True, **kwargs):
    return gym.vector.AsyncVectorEnv(_copies(num_envs, kwargs), shared_memory)


def sb3(num_envs, normalized=False, **kwargs):
    from stable_baselines3.common import vec_env

    env = vec_env.VecMonitor(vec_env.DummyVecEnv(_copies(num_envs, kwargs)))
    return vec_env.VecNormalize(env) if normalized else env


def registered(num_envs, name="CartPole-v1", mode="sync", max_episode_steps=None):
    return gym.make_vec(name, num_envs, mode, max_episode_steps=max_episode_steps)


def next_step_cartpole(num_envs):
    """Behind a wrapper, rlx cannot reset its envs, and so must leave out their reset steps."""
    return gym.vector.VectorWrapper(gym.make_vec("CartPole-v1", num_envs, "vector_entry_point"))


def sb3_cartpole(num_envs):
    from stable_baselines3.common.env_util import make_vec_env

    return make_vec_env("CartPole-v1", num_envs)


class Isaac(gym.Env):
    """As Isaac Lab: no `VectorEnv`, tensors that it reuses, and observations in groups."""

    is_vector_env = True

    def __init__(self, num_envs=2, continuous=False, masks=False, final_obs=True, device="cpu"):
        self.num_envs, self.masks, self.gives_final_obs = num_envs, masks, final_obs
        self.single_observation_space = spaces.Dict(policy=OBSERVATIONS)
        self.single_action_space = actions(continuous)
        self.obs, self.extras = torch.zeros(num_envs, 3, device=device), {}
        self.obs[:, 0] = torch.arange(num_envs, device=device)

    def reset(self, *, seed=None, options=None):
        self.obs[:, 1:] = 0
        return {"policy": self.obs}, {}

    def step(self, action):
        assert action.device == self.obs.device
        self.obs[:, 2] += 1
        env, episode, step = self.obs.clone().unbind(1)
        ended, is_even = step == length(env, episode), episode % 2 == 0
        self.extras |= {"counts": {"step": step}, "is_success": is_even & ended}
        if self.gives_final_obs:
            self.extras["final_obs"] = {"policy": self.obs.clone()}
        self.obs[:, 1] += ended
        self.obs[:, 2] *= ~ended
        reward = 10 * step + action.reshape(-1)
        return {"policy": self.obs}, reward, ended & is_even, ended & ~is_even, self.extras


class Tensors(rlx.TensorEnv):
    """Its episodes have random numbers, and every one ends within 5 steps, or at that limit."""

    observation_space, max_episode_steps = OBSERVATIONS, 5

    def __init__(self, continuous=False, masks=False):
        self.action_space, self.bonus, self.weight = actions(continuous), 0.0, torch.ones(())
        if masks:
            self.action_masks = lambda state: allowed(state["step"])

    def reset(self, count):
        return {"length": torch.randint(2, 9, (count,)), "step": torch.zeros(count)}

    def step(self, state, action):
        step = state["step"] + 1
        reward = self.weight * (10 * step + action.reshape(-1)) + self.bonus
        ended = step == state["length"]
        info = {"counts": {"step": step}, "is_success": ended}
        return {"step": step, "length": state["length"]}, reward, ended, info

    def observe(self, state):
        return torch.stack([0 * state["step"], state["length"], state["step"]], 1)

    def render(self, state):
        return np.full((16, 16, 3), 40 * int(state["step"]), np.uint8)
