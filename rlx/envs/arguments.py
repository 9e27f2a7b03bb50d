"""Calls the constructor of an env or a wrapper with the arguments that a config gives it."""

import copy
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from rlx.utils.errors import UsageError, nearest
from rlx.utils.imports import locate
from rlx.utils.nested import without


def with_targets_built(value: Any, key: str) -> Any:
    """`value`, with each mapping that has a `_target_` replaced by the result of that call.

    As in Hydra, `_args_` has positional arguments, and `_partial_` leaves the call to the env.
    """
    if isinstance(value, list):
        return [with_targets_built(item, f"{key}.{index}") for index, item in enumerate(value)]
    if not isinstance(value, Mapping):
        return value
    built = {name: with_targets_built(item, f"{key}.{name}") for name, item in value.items()}
    if "_target_" not in built:
        return built
    function = locate(str(built["_target_"]), key)
    args, kwargs = built.get("_args_", ()), without(built, "_target_", "_args_", "_partial_")
    if not callable(function):
        raise UsageError(f"{key}: {built['_target_']} cannot be called.")
    if built.get("_partial_"):
        return partial(function, *args, **kwargs)
    return call(function, f"{key}: {built['_target_']}", kwargs, *args)


def prepared(arguments: Any, key: str, builds_targets: bool) -> Any:
    """A copy of a mapping of arguments, which the env may keep or change."""
    if not (builds_targets and arguments):
        return copy.deepcopy(arguments)
    return {name: with_targets_built(item, f"{key}.{name}") for name, item in arguments.items()}


def call(
    function: Callable[..., Any],
    key: str,
    kwargs: Mapping[str, Any],
    *args: Any,
    described_by: Any = None,
) -> Any:
    """Call a constructor, telling arguments that do not fit it from a fault in its code."""
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        reason, names = str(error).split(" was raised from the environment creator")[0], []
        with suppress(ValueError):  # A function that is written in C may have no signature.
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
