"""Builds one Gymnasium env from the `env` section."""

import copy
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import gymnasium as gym
from gymnasium import wrappers

from rlx.core.run_config import EnvConfig
from rlx.envs import atari
from rlx.envs.fixes import with_known_fixes
from rlx.envs.names import resolve
from rlx.envs.pixels import Pixels, Repeat
from rlx.envs.sampling import unshare_spaces
from rlx.envs.spaces import Env
from rlx.utils.errors import UsageError, nearest, say
from rlx.utils.imports import locate
from rlx.utils.randomness import Stream, derive_seed, isolated_rngs

DEFAULT_CAP = 10_000  # Steps of an episode that has to end, where the env sets no limit.

# These would give wrong results silently: evaluation and loaded policies would lack their
# statistics.
_REPLACED_WRAPPERS = {
    wrappers.NormalizeObservation: "model.normalize_obs=true",
    wrappers.NormalizeReward: "algo.normalize_reward=true (PPO) or algo.reward_scale (SAC)",
}


def make_env(config: EnvConfig, seed: int) -> Env:
    """Every env of a run is built from the same global seed, in case its constructor draws."""
    env_id, factory = resolve(config.id)
    if config.pixels:
        config = config.model_copy(update={"kwargs": config.kwargs | {"render_mode": "rgb_array"}})
    with isolated_rngs(derive_seed(seed, Stream.ENV_CREATION)):
        env = with_known_fixes(
            _construct(factory, config) if factory else _make_registered(env_id, config)
        )
        if config.action_repeat > 1:
            env = Repeat(env, config.action_repeat)
        if config.pixels:
            env = Pixels(env, config.pixels, config.kwargs)
        for entry in config.wrappers:
            arguments = {key: value for key, value in entry.items() if key != "_target_"}
            wrapper = locate(entry["_target_"], "env.wrappers")
            if wrapper is wrappers.AtariPreprocessing and is_preprocessed_atari(env):
                raise UsageError("rlx preprocesses Atari. To do it yourself: env.preprocess=false.")
            env = _call(wrapper, f"env.wrappers: {entry['_target_']}", arguments, env)
    _check(env, env_id)
    unshare_spaces(list(layers(env)))
    return env


def layers(env: Env) -> Iterator[Env]:
    """The wrappers from the outside in, and then the env itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def has_time_limit(env: Env) -> bool:
    return any(isinstance(layer, wrappers.TimeLimit) for layer in layers(env))


def is_preprocessed_atari(env: Env) -> bool:
    return any(isinstance(layer, atari.QuickReset) for layer in layers(env))


def _construct(factory: Callable[..., Any], config: EnvConfig) -> Env:
    _quieten_mujoco()
    env = _call(factory, "env.kwargs", config.kwargs)
    _check(env, config.id)
    if config.max_episode_steps is None:
        return env
    limits = [layer for layer in layers(env) if isinstance(layer, wrappers.TimeLimit)]
    for limit in limits:  # An outer limit could only shorten the factory's own.
        limit._max_episode_steps = config.max_episode_steps
    return env if limits else wrappers.TimeLimit(env, config.max_episode_steps)


def _make_registered(env_id: str, config: EnvConfig) -> Env:
    spec = gym.spec(env_id.rpartition(":")[2])
    try:
        creator: Any = spec.entry_point
        if isinstance(creator, str):
            creator = gym.envs.registration.load_env_creator(creator)
        if isinstance(creator, type) and not issubclass(creator, gym.Env):
            raise _not_gymnasium(env_id, creator)
        _quieten_mujoco()

        def make(kwargs: dict[str, Any]) -> Env:
            # rlx checks what the env returns by itself, at every step.
            usual = {"max_episode_steps": config.max_episode_steps, "disable_env_checker": True}
            return _call(
                partial(gym.make, spec), "env.kwargs", usual | kwargs, described_by=creator
            )

        if atari.takes_preprocessing(spec, config):
            return atari.preprocessed(spec, config, make)
        return make(config.kwargs)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        entry_point = spec.entry_point
        if not str(getattr(entry_point, "__module__", entry_point)).startswith("gymnasium."):
            raise
        raise UsageError(f"{env_id} cannot be made here: {error}") from None


def _call(
    function: Callable[..., Any],
    key: str,
    kwargs: dict[str, Any],
    *args: Any,
    described_by: Any = None,
) -> Env:
    """Call a constructor, telling arguments that do not fit it from a fault in its code."""
    try:
        return function(*args, **copy.deepcopy(kwargs))
    except TypeError as error:
        reason = str(error).split(" was raised from the environment creator")[0]
        names = list(inspect.signature(described_by or function).parameters)
        for name in kwargs:
            if f"unexpected keyword argument '{name}'" in reason and name == "render_mode":
                raise UsageError(
                    "This env cannot be shown: its constructor takes no render_mode, which "
                    "Gymnasium uses to choose between a window and frames."
                ) from None
            if f"unexpected keyword argument '{name}'" in reason:
                raise UsageError(f"{key} takes no '{name}'.{nearest(name, names)}") from None
        if " required " in reason and any(f"'{name}'" in reason for name in names):
            raise UsageError(f"{key}: {reason}") from None
        raise


def _check(env: Any, env_id: str) -> None:
    if isinstance(env, gym.vector.VectorEnv):
        raise UsageError(f"{env_id} is a vector env. Name a single env, and set env.num_envs.")
    if not isinstance(env, gym.Env):
        raise _not_gymnasium(env_id, type(env))
    for space in ("observation_space", "action_space"):
        if getattr(env, space, None) is None:
            raise UsageError(f"{env_id} has no {space}. Set self.{space} in its __init__.")
    for layer in layers(env):
        parameters = inspect.signature(layer.reset).parameters.values()
        if not any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters):
            raise UsageError(
                f"{type(layer).__name__}.reset takes no seed, as in the old Gym API. Write "
                "reset(self, *, seed=None, options=None), and call super().reset(seed=seed)."
            )
        if isinstance(layer, wrappers.Autoreset):
            raise UsageError("Remove the Autoreset wrapper: rlx resets envs, each with a seed.")
        for wrapper, setting in _REPLACED_WRAPPERS.items():
            if isinstance(layer, wrapper) and not hasattr(layer, "state_dict"):
                raise UsageError(
                    f"Gymnasium's {wrapper.__name__} keeps statistics that checkpoints and "
                    f"evaluation cannot see. Remove it, and set {setting}."
                )


def _not_gymnasium(env_id: str, kind: type) -> UsageError:
    return UsageError(
        f"{env_id} gives a {kind.__name__}, which is not a gymnasium.Env. Derive it from that "
        "class; an env written for the old gym package needs porting, or Shimmy's wrapper."
    )


def _quieten_mujoco() -> None:
    """Without a handler, MuJoCo drops MUJOCO_LOG.TXT into the working directory."""
    if mujoco := sys.modules.get("mujoco"):
        mujoco.set_mju_user_warning(_mujoco_warning)


@cache
def _mujoco_warning(message: str) -> None:
    if "settotalmass" not in message:  # About Gymnasium's own model files; nothing to act on.
        say(f"MuJoCo: {message}")
