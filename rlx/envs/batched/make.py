"""Builds a `Simulator` from the `env` section, if that names a batched env."""

import inspect
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import gymnasium as gym
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from rlx.core.run_config import EnvConfig
from rlx.envs.arguments import call, prepared
from rlx.envs.batched.native import ALESimulator, CartPoleSimulator, make_native
from rlx.envs.batched.pool import PoolSimulator
from rlx.envs.batched.sb3 import SB3Simulator, is_sb3
from rlx.envs.batched.simulator import Simulator, layers_of
from rlx.envs.batched.tensors import TensorSimulator
from rlx.envs.batched.vector import SyncOrAsyncSimulator, VectorSimulator, autoreset_of
from rlx.envs.names import resolve
from rlx.envs.tensor_env import TensorEnv
from rlx.utils.errors import UsageError
from rlx.utils.imports import locate
from rlx.utils.nested import without

_CPU = torch.device("cpu")
# Exactly these classes, since a subclass may do anything.
_KNOWN: dict[str, type[VectorSimulator]] = {
    f"{SyncVectorEnv.__module__}:SyncVectorEnv": SyncOrAsyncSimulator,
    f"{AsyncVectorEnv.__module__}:AsyncVectorEnv": SyncOrAsyncSimulator,
    "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv": CartPoleSimulator,
    "ale_py.vector_env:AtariVectorEnv": ALESimulator,
}
_NORMALIZERS = {"NormalizeObservation", "NormalizeReward", "VecNormalize"}
# The keys that only copies of a single env can obey, with the values that ask for nothing.
_FOR_SINGLE_ENVS = {
    "time_limit": "truncate",
    "workers": 0,
    "action_repeat": 1,
    "pixels": None,
    "reset_options": None,
}

_gives_single_env: set[tuple[Any, str, int]] = set()  # Creators, their arguments and `num_envs`.


def may_be_batched(config: EnvConfig) -> bool:
    """Only a call shows whether something with a `num_envs` parameter is."""
    return config.backend != "auto" or _creator(config) is not None


def make_simulator(
    config: EnvConfig, num_envs: int, added: dict[str, Any], device: torch.device = _CPU
) -> Simulator | None:
    """None for a single env. `added` are further arguments. `device` is for a tensor env."""
    if not may_be_batched(config):
        return None
    with device:
        kwargs = prepared(config.kwargs, "env.kwargs", config.build_targets) | added
    if config.backend == "envpool":
        _refuse_single_keys(config, "wrappers")
        return PoolSimulator(config, kwargs, num_envs)
    if config.backend == "native":
        _refuse_single_keys(config, "wrappers")
        env_id, factory = resolve(config.id)
        if factory:
            raise UsageError(f"env.backend=native needs a registered id, and {env_id} is not one.")
        env = make_native(gym.spec(env_id.rpartition(":")[2]), config, kwargs, num_envs)
    elif (env := _created(config, kwargs, num_envs, device)) is None:
        return None
    try:
        return _adapted(env, config, num_envs, device)
    except BaseException:
        with suppress(Exception):
            env.close()
        raise


def is_batched(env: Any) -> bool:
    if isinstance(env, VectorEnv | TensorEnv) or is_sb3(env):
        return True
    inner = layers_of(env)[-1]
    has_single_space = hasattr(inner, "single_action_space")
    return hasattr(inner, "num_envs") and (has_single_space or hasattr(inner, "is_vector_env"))


def _creator(config: EnvConfig) -> tuple[Callable[..., Any], dict[str, Any]] | None:
    """The class or factory, if it may give a batched env, and its registered arguments."""
    env_id, creator = resolve(config.id)
    registered: dict[str, Any] = {}
    if creator is None:
        spec = gym.spec(env_id.rpartition(":")[2])
        entry: Any = spec.entry_point or spec.vector_entry_point
        if isinstance(entry, str) and entry.startswith(("gymnasium.", "ale_py.")):
            return None
        creator = gym.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
        registered = dict(spec.kwargs)
    assert creator is not None
    takes_count = "num_envs" in _parameters(creator) and "num_envs" not in config.kwargs
    return (creator, registered) if takes_count or _is_tensor_class(creator) else None


def _created(config: EnvConfig, kwargs: dict[str, Any], num_envs: int, device: torch.device) -> Any:
    found = _creator(config)
    assert found is not None
    creator, kwargs = found[0], found[1] | kwargs
    if (key := (creator, repr(config.kwargs), num_envs)) in _gives_single_env:
        return None
    parameters = _parameters(creator)
    own = {"num_envs": num_envs} if "num_envs" in parameters else {}
    if _is_tensor_class(creator):
        with device:
            return call(creator, "env.kwargs", without(kwargs, "render_mode") | own)
    if config.max_episode_steps and "max_episode_steps" in parameters:
        own["max_episode_steps"] = config.max_episode_steps
    try:
        env = call(creator, "env.kwargs", kwargs | own)
    except Exception as error:  # To a single env, `num_envs` may mean something else.
        try:
            with closing(creator(**kwargs)) as env:
                is_single = isinstance(env, gym.Env) and not is_batched(env)
        except Exception:
            is_single = False
        if not is_single:
            raise error
    else:
        if is_batched(env):
            is_unlimited = config.max_episode_steps and "max_episode_steps" not in own
            if is_unlimited and not isinstance(env, TensorEnv):
                env.close()
                raise UsageError(
                    f"env.max_episode_steps: only {config.id} itself can end its episodes. Give it "
                    "a parameter max_episode_steps, and rlx passes the value on."
                )
            return env
        if not isinstance(env, gym.Env):
            raise UsageError(
                f"{config.id} gives a {type(env).__name__}, which is no env that rlx knows. A "
                "batched one needs num_envs, single_observation_space and single_action_space."
            )
        env.close()
    _gives_single_env.add(key)
    return None


def _adapted(env: Any, config: EnvConfig, num_envs: int, device: torch.device) -> Simulator:
    if isinstance(env, TensorEnv):
        _refuse_single_keys(config, "wrappers")
        return TensorSimulator(env, config, num_envs, device)
    _refuse_single_keys(config)
    for entry in config.wrappers:
        wrapper, key = locate(entry["_target_"], "env.wrappers"), "env.wrappers"
        is_for_one = isinstance(wrapper, type) and issubclass(wrapper, gym.Wrapper)
        if is_for_one and not isinstance(env, gym.Env):
            raise UsageError(
                f"{key}: {entry['_target_']} wraps a single env, and {config.id} is batched. See "
                "gymnasium.wrappers.vector."
            )
        arguments = prepared(without(entry, "_target_"), key, config.build_targets)
        env = call(wrapper, f"{key}: {entry['_target_']}", arguments, env)
    layers = layers_of(env)
    if names := {base.__name__ for x in layers for base in type(x).__mro__} & _NORMALIZERS:
        raise UsageError(
            f"{min(names)} keeps statistics that a saved policy would lack. Remove it, and set "
            "model.normalize_obs=true, or for PPO's rewards algo.normalize_reward=true."
        )
    count = next(layer.num_envs for layer in layers if hasattr(layer, "num_envs"))
    if count != num_envs:
        raise UsageError(f"{config.id} was called with num_envs={num_envs}, and has {count} envs.")
    if getattr(layers[-1], "is_async", False) or _is_asynchronous_ale(layers[-1]):
        raise UsageError("rlx steps all envs at once. Remove batch_size.")
    if _resets_twice(layers[-1]):
        raise UsageError(
            "With shared_memory=False and NEXT_STEP, AsyncVectorEnv resets an env again after rlx "
            "has done so. Give it autoreset_mode=AutoresetMode.SAME_STEP, or shared memory."
        )
    if is_sb3(env):
        return SB3Simulator(env, config, num_envs)
    kind = type(env)
    return _KNOWN.get(f"{kind.__module__}:{kind.__name__}", VectorSimulator)(env, config, num_envs)


def _is_asynchronous_ale(env: Any) -> bool:
    return hasattr(env, "ale") and env.batch_size != env.num_envs


def _resets_twice(env: Any) -> bool:
    """In Gymnasium 1.4, `reset` cancels such an env's automatic reset only with shared memory."""
    is_unshared = isinstance(env, AsyncVectorEnv) and not env.shared_memory
    return is_unshared and autoreset_of(env, "AsyncVectorEnv") == "next_step"


def _refuse_single_keys(config: EnvConfig, *others: str) -> None:
    for key, unset in (_FOR_SINGLE_ENVS | dict.fromkeys(others, ())).items():
        if getattr(config, key) != unset:
            raise UsageError(
                f"env.{key} is for copies of a single env, and here {config.id} is batched. Do "
                "that within the env, or in a factory with a num_envs parameter."
            )


def _is_tensor_class(creator: Any) -> bool:
    return isinstance(creator, type) and issubclass(creator, TensorEnv)


def _parameters(creator: Callable[..., Any]) -> list[str]:
    with suppress(ValueError, TypeError):  # A function that is written in C may have no signature.
        return list(inspect.signature(creator).parameters)
    return []
