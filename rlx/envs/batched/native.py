"""`env.backend=native`: the vector env that is registered for an id."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlx.core.run_config import EnvConfig
from rlx.core.spec import Array
from rlx.envs import atari
from rlx.envs.arguments import call
from rlx.envs.batched.reading import Observed
from rlx.envs.batched.simulator import Stepped
from rlx.envs.batched.vector import VectorSimulator
from rlx.utils.errors import UsageError
from rlx.utils.machine import granted_cpus

_ALE_DIFFERS = "With this backend, an Atari episode's last frame is not the maximum of two."


def make_native(spec: EnvSpec, config: EnvConfig, kwargs: dict[str, Any], num_envs: int) -> Any:
    creator: Any = spec.vector_entry_point
    if creator is None:
        raise UsageError(
            f"env.backend=native: {spec.id} has no vector env of its own. CartPole-v1 and the "
            "ALE/...-v5 games have. Try env.backend=envpool, or leave env.backend unset."
        )
    creator = load_env_creator(creator) if isinstance(creator, str) else creator
    if spec.entry_point == atari.ENTRY_POINT:
        kwargs = _ale_arguments(spec, config, kwargs)
    elif config.max_episode_steps:
        kwargs = kwargs | {"max_episode_steps": config.max_episode_steps}
    make = partial(gym.make_vec, spec, num_envs, "vector_entry_point")
    return call(make, "env.kwargs", kwargs, described_by=creator)


class CartPoleSimulator(VectorSimulator):
    """Gymnasium's `CartPoleVectorEnv`. It cannot reset only some of its envs, so rlx does."""

    has_time_limit = True

    def __init__(self, env: Any, config: EnvConfig, num_envs: int) -> None:
        super().__init__(env, config, num_envs)
        self.autoreset = "same_step"

    def step(self, action: Any) -> Stepped:
        env, stepped = self.env, super().step(action)
        if not len(ended := np.flatnonzero(env.prev_done)):
            return stepped
        env.state[:, ended] = env.np_random.uniform(env.low, env.high, (4, len(ended)))
        env.steps[ended], env.prev_done[ended] = 0, False
        first = torch.from_numpy(env.state.T.astype(np.float32, order="C"))
        return stepped._replace(first=Observed({(): first}, {}, None))

    def state_dict(self) -> dict[str, Any]:
        env = self.env
        arrays = {"state": env.state.copy(), "steps": env.steps.copy()}
        return arrays | {"np_random": env.np_random.bit_generator.state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.env.state, self.env.steps = state["state"].copy(), state["steps"].copy()
        self.env.np_random.bit_generator.state = state["np_random"]


class ALESimulator(VectorSimulator):
    """ALE's `AtariVectorEnv`. An episode depends only on its seed and its actions."""

    has_time_limit, takes_commands = True, False

    def __init__(self, env: Any, config: EnvConfig, num_envs: int) -> None:
        super().__init__(env, config, num_envs)
        self.autoreset = "never"  # A masked reset replaces the automatic one.
        self.is_atari = self.observation_space.shape[0] == 1  # type: ignore[index]
        if self.is_atari:  # rlx stacks the frames, so that replay stores each once.
            frame = gym.spaces.Box(0, 255, env.single_observation_space.shape[1:], np.uint8)
            self.observation_space, self.reader.shapes = frame, {(): frame.shape}
        self.notices.append(atari.OWN_PREPROCESSING if config.backend == "auto" else _ALE_DIFFERS)

    def reset(self, seeds: Sequence[int]) -> Observed:
        return self._reset(seed=np.array(seeds))

    def reset_rows(self, rows: Array, seeds: Sequence[int]) -> Observed:
        return self._reset(seed=np.array(seeds), options={"reset_mask": rows})

    def is_replayable(self) -> bool:
        return True


def _ale_arguments(spec: EnvSpec, config: EnvConfig, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Those that give rlx's own preprocessing, which ALE's defaults do not."""
    settings = atari.preprocessing_of(spec.kwargs, config.model_copy(update={"kwargs": kwargs}))
    return (
        {"num_threads": granted_cpus()}
        | settings.others
        | {
            "frameskip": settings.skip,
            "repeat_action_probability": settings.stickiness,
            "max_num_frames_per_episode": settings.most_steps * settings.skip,
            "grayscale": settings.is_grey,
            "noop_max": settings.noops,
            "stack_num": 1,
            "reward_clipping": False,
            "use_fire_reset": False,
        }
    )
