"""Finds the env that a name refers to."""

import importlib
import re
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import parse_env_id

from rlx.core.run_config import NO_ENV
from rlx.envs import packages
from rlx.utils.errors import UsageError, nearest
from rlx.utils.imports import import_module, refuse_if_from_main, require_extra


def resolve(name: str) -> tuple[str, Callable[..., Any] | None]:
    """The exact id for `name`; and its class or factory, unless it is a registered env."""
    if name == NO_ENV:
        raise UsageError("This run was trained without an env. Name one with env.id=NAME.")
    module_name, _, env_name = name.rpartition(":")
    packages.prepare(env_name, module_name)
    module = import_module(module_name, "env") if module_name else None
    if module and callable(factory := getattr(module, env_name, None)):
        return name, factory
    if not (module or _registered(env_name)):
        packages.register_bare_ids()
    if env_id := _registered(env_name):
        return (f"{module_name}:{env_id}" if module else env_id), None

    known = [*gym.registry, *(_without_version(env_id) for env_id in gym.registry)]
    if module:
        refuse_if_from_main(module_name, env_name, "env")
        own = [key for key, value in vars(module).items() if callable(value)]
        hint = nearest(env_name, [*known, *own])
        raise UsageError(f"env: '{module_name}' neither defines nor registers '{env_name}'.{hint}")
    raise UsageError(
        f"There is no env '{name}'.{nearest(name, known)}\n"
        "`rlx list envs` shows them. Games are named as in ALE/Pong-v5 and MinAtar/Breakout-v1. "
        "For your own env, or another package's, write env=module:Name. For PettingZoo's, "
        "that is env=module:parallel_env."
    )


def exact_id(name: str, backend: str) -> str:
    """The name that means the same env after an upgrade."""
    if name.lower() == NO_ENV:
        return NO_ENV
    if backend != "envpool":
        return resolve(name)[0]
    own = envpool_name(name)
    return f"ALE/{own}" if name.lower().startswith("ale/") else own


def envpool_name(name: str) -> str:
    """The exact id among envpool's, which has no `ALE/` before a game."""
    require_extra("envpool", "env.backend=envpool", "envpool")
    known: list[str] = importlib.import_module("envpool").list_all_envs()
    stems = {own: re.sub(r"-v\d+$", "", own) for own in known}
    wanted = name.lower().removeprefix("ale/")
    if matches := [own for own in known if wanted in (own.lower(), stems[own].lower())]:
        return max(matches, key=lambda own: (len(own), own))
    raise UsageError(f"envpool has no env '{name}'.{nearest(name, [*known, *stems.values()])}")


def creator_of(name: str) -> Any:
    """The env's class or factory. For a registered env, it may be the text `module:Name`."""
    env_id, factory = resolve(name)
    return factory or gym.spec(env_id.rpartition(":")[2]).entry_point


def module_of(name: str) -> str:
    """The module that defines the env."""
    creator = creator_of(name)
    if isinstance(creator, str):
        return creator.partition(":")[0]
    return str(getattr(creator, "__module__", None) or name.rpartition(":")[0])


def _registered(name: str) -> str | None:
    if name in gym.registry:
        return name
    spellings = {name.lower()}
    matches = [i for i in gym.registry if spellings & {i.lower(), _without_version(i).lower()}]
    return max(matches, key=lambda env_id: gym.registry[env_id].version or 0, default=None)


def _without_version(env_id: str) -> str:
    namespace, name, _ = parse_env_id(env_id)
    return f"{namespace}/{name}" if namespace else name
