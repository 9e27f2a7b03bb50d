"""Builds one Gymnasium env from the `env` section."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from types import FunctionType
from typing import Any

import gymnasium as gym
from gymnasium import wrappers

from rlx.core.run_config import EnvConfig
from rlx.envs import atari
from rlx.envs.arguments import call, prepared
from rlx.envs.batched.make import is_batched, make_simulator, may_be_batched
from rlx.envs.batched.single import FirstEnv
from rlx.envs.fixes import with_known_fixes
from rlx.envs.horizon import FiniteHorizon
from rlx.envs.masks import with_mask_in_info
from rlx.envs.names import resolve
from rlx.envs.normalizers import keep_raw_return
from rlx.envs.pixels import Pixels, Repeat
from rlx.envs.rendering import cannot_render
from rlx.envs.sampling import unshare_spaces
from rlx.envs.spaces import Env, layers
from rlx.envs.teams.env import TeamEnv
from rlx.envs.teams.parallel import is_parallel_env
from rlx.utils.errors import UsageError, say
from rlx.utils.imports import locate
from rlx.utils.nested import without
from rlx.utils.randomness import Stream, derive_seed, isolated_rngs

DEFAULT_CAP = 10_000  # Steps of an episode that has to end, where the env sets no limit.


def make_env(
    config: EnvConfig,
    seed: int,
    index: int = 0,
    episodes: Stream = Stream.TRAIN_EPISODE,
    render_mode: str | None = None,
    batch: int = 1,
) -> Env:
    """Copy number `index` of a run's env. `episodes` is the seed stream that it will play.

    Of a batched env, this is the `FirstEnv` of `batch` envs.
    """
    if render_mode and config.backend == "native":  # The single env is sure to render.
        config = config.model_copy(update={"backend": "auto"})
    shown = {"render_mode": render_mode} if render_mode else {}
    if may_be_batched(config):
        with creating(config, seed, index, episodes) as added:
            if simulator := make_simulator(config, batch, added | shown):
                return FirstEnv(simulator)
    with creating(config, seed, index, episodes) as added:
        env = _make_unwrapped(config, added, "rgb_array" if config.pixels else render_mode)
        if isinstance(env.unwrapped, TeamEnv):  # It has its wrappers and its masks within.
            return env
        if config.action_repeat > 1:
            env = Repeat(env, config.action_repeat)
        if config.pixels:
            env = Pixels(env, config.pixels, config.kwargs)
        env = _wrapped(env, config)
    _check(env, config)
    if config.time_limit == "terminate":
        env = FiniteHorizon(env)
    if config.reset_options is not None:
        _require_options(env)
    unshare_spaces(list(layers(env)))
    keep_raw_return(list(layers(env)))
    return env if config.action_mask is False else with_mask_in_info(env, config.mask_from)


@contextmanager
def creating(
    config: EnvConfig, seed: int, index: int, episodes: Stream = Stream.TRAIN_EPISODE
) -> Iterator[dict[str, Any]]:
    """Seeds the global streams, which a constructor may draw from. Gives its added arguments."""
    # Evaluation's index follows from the number of training envs, and its scores must not.
    own = (episodes, index) if episodes is Stream.TRAIN_EPISODE else (episodes,)
    scheme = config.seed_scheme
    creation = derive_seed(seed, Stream.ENV_CREATION, *(own if scheme > 1 else ()), scheme=scheme)
    with isolated_rngs(creation):
        try:
            yield {config.index_kwarg: index} if config.index_kwarg else {}
        except UsageError as error:
            if f"takes no '{config.index_kwarg}'" in str(error):
                raise UsageError(f"{error} That name is from env.index_kwarg.") from None
            raise


def has_time_limit(env: Env) -> bool:
    if isinstance(first := env.unwrapped, FirstEnv):
        return first.simulator.has_time_limit
    return any(isinstance(layer, wrappers.TimeLimit) for layer in layers(env))


def is_preprocessed_atari(env: Env) -> bool:
    return any(isinstance(layer, atari.QuickReset) for layer in layers(env))


def _wrapped(env: Any, config: EnvConfig) -> Any:
    for entry in config.wrappers:
        wrapper, key = locate(entry["_target_"], "env.wrappers"), "env.wrappers"
        if wrapper is wrappers.AtariPreprocessing and is_preprocessed_atari(env):
            raise UsageError("rlx preprocesses Atari. To do it yourself: env.preprocess=false.")
        arguments = prepared(without(entry, "_target_"), key, config.build_targets)
        env = call(wrapper, f"{key}: {entry['_target_']}", arguments, env)
    return env


def _make_unwrapped(config: EnvConfig, added: dict[str, Any], render_mode: str | None) -> Env:
    env_id, factory = resolve(config.id)

    def make(more: dict[str, Any]) -> Env:
        kwargs = prepared(config.kwargs, "env.kwargs", config.build_targets) | added | more
        own = config.model_copy(update={"kwargs": kwargs})
        return with_known_fixes(
            _construct(factory, own) if factory else _make_registered(env_id, own)
        )

    if render_mode is None:
        return make({})
    try:
        return make({"render_mode": render_mode})
    except UsageError:
        raise
    except Exception as error:
        with closing(make({})) as env:  # If this fails too, the mode was not the cause.
            raise cannot_render(env, render_mode, error) from None


def _construct(factory: Callable[..., Any], config: EnvConfig) -> Env:
    _quieten_mujoco()
    env = call(factory, "env.kwargs", config.kwargs)
    if is_parallel_env(env):
        if not is_parallel_env(env := _wrapped(env, config)):
            raise UsageError("env.wrappers: around a ParallelEnv, each must give a ParallelEnv.")
        env = TeamEnv(env, config)
    _check(env, config)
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
            return call(partial(gym.make, spec), "env.kwargs", usual | kwargs, described_by=creator)

        if atari.takes_preprocessing(spec, config):
            return atari.preprocessed(spec, config, make)
        return make(config.kwargs)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        entry_point = spec.entry_point
        if not str(getattr(entry_point, "__module__", entry_point)).startswith("gymnasium."):
            raise
        raise UsageError(f"{env_id} cannot be made here: {error}") from None


def _check(env: Any, config: EnvConfig) -> None:
    env_id = config.id
    if is_batched(env):
        if "num_envs" in config.kwargs:
            raise UsageError(f"{env_id} is batched. Set env.num_envs, not env.kwargs.num_envs.")
        raise UsageError(
            f"{env_id} is a batched env, and rlx could not tell it its size. Give it a parameter "
            "num_envs, and set env.num_envs."
        )
    if not isinstance(env, gym.Env):
        raise _not_gymnasium(env_id, type(env))
    for space in ("observation_space", "action_space"):
        if getattr(env, space, None) is None:
            raise UsageError(f"{env_id} has no {space}. Set self.{space} in its __init__.")
    for layer in layers(env):
        if not _reset_takes(layer, "seed"):
            raise UsageError(
                f"{type(layer).__name__}.reset takes no seed, as in the old Gym API. Write "
                "reset(self, *, seed=None, options=None), and call super().reset(seed=seed)."
            )
        if isinstance(layer, wrappers.Autoreset):
            raise UsageError("Remove the Autoreset wrapper: rlx resets envs, each with a seed.")


def _require_options(env: Env) -> None:
    for layer in layers(env):
        if not _reset_takes(layer, "options"):
            raise UsageError(f"env.reset_options: {type(layer).__name__}.reset takes no options.")


def _reset_takes(layer: Env, name: str) -> bool:
    if "reset" not in vars(layer) and type(layer).__module__.startswith("gymnasium."):
        return True  # Reading a signature is slow, with thousands of copies.
    parameters = inspect.signature(layer.reset).parameters.values()
    return any(p.name == name or p.kind is p.VAR_KEYWORD for p in parameters)


def _not_gymnasium(env_id: str, kind: type) -> UsageError:
    if kind in (FunctionType, partial):
        return UsageError(f"{env_id} returns a function. It must return the env itself.")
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
