"""Atari games with the standard preprocessing (Machado et al. 2018)."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec

from rlx.core.run_config import EnvConfig
from rlx.envs.spaces import Env
from rlx.utils.errors import UsageError
from rlx.utils.imports import require_extra

STACKED_FRAMES = 4
_SKIPPED_FRAMES = 4
_MOST_NOOPS = 30


class QuickReset(gym.Wrapper[Any, Any, Any, Any]):
    """Restores the console as it was at power-on. ALE's own seeded reset reloads the ROM."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        env.reset(seed=0)
        self._console = env.get_wrapper_attr("ale")
        self._power_on = self._console.cloneState(include_rng=True)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        gym.Env.reset(self.unwrapped, seed=seed)
        self._console.restoreState(self._power_on)
        return self.env.reset(options=options)


def takes_preprocessing(spec: EnvSpec, config: EnvConfig) -> bool:
    settings = spec.kwargs | config.kwargs
    is_atari = spec.entry_point == "ale_py.env:AtariEnv"
    return is_atari and config.preprocess and settings.get("obs_type") != "ram"


def preprocessed(spec: EnvSpec, config: EnvConfig, make: Callable[..., Env]) -> Env:
    """The emulator runs frame by frame and draws nothing, so an episode's seed decides it all."""
    require_extra("atari", spec.id, "cv2")
    settings = spec.kwargs | config.kwargs
    skip, stickiness = settings.get("frameskip", 4), settings.get("repeat_action_probability", 0.25)
    if skip == 1 and "frameskip" not in config.kwargs:
        skip = _SKIPPED_FRAMES  # The NoFrameskip ids leave it to this wrapper.
    if type(skip) is not int or skip < 1 or settings.get("sound_obs"):
        raise UsageError(
            f"{spec.id} is preprocessed, which needs a fixed frameskip and no sound_obs. Choose "
            "the game's ALE/...-v5 id, or set env.preprocess=false."
        )
    if (colours := config.kwargs.get("obs_type", "grayscale")) not in ("grayscale", "rgb"):
        raise UsageError(f"env.kwargs.obs_type={colours}: should be grayscale, rgb or ram.")
    own = {"frameskip": 1, "repeat_action_probability": 0.0, "max_episode_steps": -1}
    env: Env = QuickReset(make(config.kwargs | own | {"obs_type": colours}))
    if stickiness:
        env = wrappers.StickyAction(env, stickiness)
    # Without sticky actions, only a random start keeps the episodes from being all alike.
    can_idle = env.get_wrapper_attr("get_action_meanings")()[0] == "NOOP"
    noops = _MOST_NOOPS if can_idle and not (stickiness or settings.get("continuous")) else 0
    env = wrappers.AtariPreprocessing(env, noops, skip, grayscale_obs=colours == "grayscale")
    frames = settings.get("max_num_frames_per_episode")
    limit = config.max_episode_steps or (frames and -(-frames // skip))
    return wrappers.TimeLimit(env, limit) if limit else env
