"""Atari games with the standard preprocessing (Machado et al. 2018)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec

from rlx.core.run_config import EnvConfig
from rlx.envs.spaces import Env
from rlx.utils.errors import UsageError
from rlx.utils.imports import require_extra
from rlx.utils.nested import without

ENTRY_POINT = "ale_py.env:AtariEnv"
OWN_PREPROCESSING = (
    "This Atari env keeps its own preprocessing, whose defaults clip the scores that are logged. "
    "env=ALE/...-v5 env.backend=native has rlx's."
)
STACKED_FRAMES = 4
_SKIPPED_FRAMES = 4
_MOST_NOOPS = 30
_MOST_FRAMES = 108_000
_READ_KEYS = "frameskip", "repeat_action_probability", "obs_type", "max_num_frames_per_episode"
# A vector env's own arguments for what rlx decides.
_DECIDED = {"stack_num", "reward_clipping", "reward_clip", "use_fire_reset", "noop_max"}
_DECIDED |= {"grayscale", "gray_scale", "frame_skip", "episodic_life", "life_loss_info"}


@dataclass(frozen=True)
class Preprocessing:
    skip: int
    stickiness: float
    noops: int
    is_grey: bool
    most_steps: int
    others: dict[str, Any]  # The rest of `env.kwargs`.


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
    is_atari = spec.entry_point == ENTRY_POINT
    return is_atari and config.preprocess and settings.get("obs_type") != "ram"


def preprocessing_of(registered: dict[str, Any], config: EnvConfig) -> Preprocessing:
    """The same for every backend. `registered` has the arguments that come with the id."""
    settings = registered | config.kwargs
    skip, stickiness = settings.get("frameskip", 4), settings.get("repeat_action_probability", 0.25)
    if skip == 1 and "frameskip" not in config.kwargs:
        skip = _SKIPPED_FRAMES  # The NoFrameskip ids leave it to a wrapper.
    if type(skip) is not int or skip < 1 or settings.get("sound_obs"):
        raise UsageError(
            f"{config.id} is preprocessed, which needs a fixed frameskip and no sound_obs. Choose "
            "the game's ALE/...-v5 id, or set env.preprocess=false."
        )
    colours = config.kwargs.get("obs_type", "grayscale")
    if config.backend != "auto" and (colours == "ram" or not config.preprocess):
        raise UsageError(f"env.backend={config.backend} gives only preprocessed Atari frames.")
    if colours not in ("grayscale", "rgb"):
        raise UsageError(f"env.kwargs.obs_type={colours}: should be grayscale, rgb or ram.")
    if config.backend != "auto" and (keys := config.kwargs.keys() & _DECIDED):
        raise UsageError(
            f"env.kwargs.{min(keys)} cannot be set: rlx preprocesses Atari alike on every backend. "
            "See env.frame_stack, env.clip_reward, env.kwargs.frameskip and env.kwargs.obs_type."
        )
    # Without sticky actions, only a random start keeps the episodes from being all alike.
    noops = 0 if stickiness or settings.get("continuous") else _MOST_NOOPS
    frames = settings.get("max_num_frames_per_episode", _MOST_FRAMES) or 0
    most_steps = config.max_episode_steps or -(-frames // skip)
    others = without(config.kwargs, *_READ_KEYS)
    return Preprocessing(skip, stickiness, noops, colours == "grayscale", most_steps, others)


def preprocessed(spec: EnvSpec, config: EnvConfig, make: Callable[..., Env]) -> Env:
    """The emulator runs frame by frame and draws nothing, so an episode's seed decides it all."""
    require_extra("atari", spec.id, "cv2")
    own = preprocessing_of({"max_num_frames_per_episode": None} | spec.kwargs, config)
    plain = {"frameskip": 1, "repeat_action_probability": 0.0, "max_episode_steps": -1}
    colours = "grayscale" if own.is_grey else "rgb"
    env: Env = QuickReset(make(config.kwargs | plain | {"obs_type": colours}))
    if own.stickiness:
        env = wrappers.StickyAction(env, own.stickiness)
    can_idle = env.get_wrapper_attr("get_action_meanings")()[0] == "NOOP"
    env = wrappers.AtariPreprocessing(
        env, own.noops * can_idle, own.skip, grayscale_obs=own.is_grey
    )
    return wrappers.TimeLimit(env, own.most_steps) if own.most_steps else env
