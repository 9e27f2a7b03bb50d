"""Walks nested spaces, and stores them as plain data so that a policy loads without its env."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlx.utils.errors import UsageError

Env = gym.Env[Any, Any]
Path = tuple[Any, ...]
Leaf = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def layers(env: Env) -> Iterator[Env]:
    """The wrappers from the outside in, and then the env itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def all_layers_of(env: Env) -> list[Any]:
    """`layers`, and then those of the PettingZoo env that the innermost may present."""
    own = list(layers(env))
    return own + vars(own[-1]).get("pettingzoo_layers", [])


def leaves(space: Any, what: str, path: Path = ()) -> Iterator[tuple[Path, Leaf]]:
    """Each array of `space` with the keys that lead to it, in an order fixed by their names."""
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from leaves(space[key], what, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from leaves(part, what, (*path, index))
    elif isinstance(space, Leaf):
        yield path, space
    elif type(space).__module__.startswith("gym."):
        raise UsageError(f"The {what} space is from the old gym package. Use gymnasium.spaces.")
    else:
        raise UsageError(
            f"{label(what, path)} has a {type(space).__name__} space. rlx takes Box, Discrete, "
            "MultiDiscrete and MultiBinary, nested in Dict and Tuple; convert it with a wrapper."
        )


def ordered_leaves(space: Any) -> dict[Path, Leaf]:
    """The same arrays, in the order in which the space itself holds them."""
    by_path, ordered = dict(leaves(space, "space")), {}
    nest(space, lambda path: ordered.update({path: by_path[path]}))
    return ordered


def nest(space: Any, value_at: Callable[[Path], Any], path: Path = ()) -> Any:
    """Dicts and tuples in the structure of `space`, filled with `value_at` each leaf's path."""
    if isinstance(space, spaces.Dict):
        return {key: nest(part, value_at, (*path, key)) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nest(part, value_at, (*path, index)) for index, part in enumerate(space))
    return value_at(path)


def at(nested: Any, path: Path) -> Any:
    for key in path:
        nested = nested[key]
    return nested


def name_of(stem: str, path: Path) -> str:
    """A leaf as files name it: `obs/arm/position`."""
    return "/".join([stem, *map(str, path)])


def label(what: str, path: Path) -> str:
    """A leaf as the user's code would index it: `action['arm']`."""
    return what + "".join(f"[{key!r}]" for key in path)


def categories(space: Leaf) -> tuple[np.ndarray, np.ndarray]:
    """For each element of a discrete space, flattened: its first value, and how many it has."""
    start: np.ndarray
    if isinstance(space, spaces.MultiBinary):
        start, count = np.zeros(space.shape), np.full(space.shape, 2)
    elif isinstance(space, spaces.Box):
        start, count = space.low, space.high.astype(np.float64) - space.low + 1
    else:
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        start, count = np.asarray(space.start), np.asarray(sizes)
    return start.astype(np.int64).ravel(), count.clip(max=2**62).astype(np.int64).ravel()


def bounds_of(space: Any) -> Any:
    """A value that changes when the space does. It is quick enough to compare at every step."""
    if isinstance(space, spaces.Box):
        return space.low.tobytes(), space.high.tobytes()
    if isinstance(space, spaces.Discrete):
        return space.n, space.start
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.tobytes(), space.start.tobytes()
    if isinstance(space, spaces.Dict):
        return {key: bounds_of(part) for key, part in space.items()}
    return list(map(bounds_of, space)) if isinstance(space, spaces.Tuple) else space.shape


def describe(space: Any) -> dict[str, Any]:
    """The inverse of `rebuild`."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": {key: describe(part) for key, part in space.items()}}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [describe(part) for part in space]}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "shape": [int(size) for size in space.shape]}
    if isinstance(space, spaces.Box):
        return {"type": "Box", "low": space.low, "high": space.high}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": space.n, "start": space.start}
    return {"type": "MultiDiscrete", "n": space.nvec, "start": space.start}


def in_one_spelling(space: Any) -> spaces.Space[Any]:
    """For comparing spaces, since MultiBinary(2) != MultiBinary([2])."""
    return rebuild(describe(space))


def rebuild(description: dict[str, Any]) -> spaces.Space[Any]:
    match description:
        case {"type": "Dict", "parts": parts}:
            return spaces.Dict([(key, rebuild(part)) for key, part in parts.items()])
        case {"type": "Tuple", "parts": parts}:
            return spaces.Tuple(map(rebuild, parts))
        case {"type": "MultiBinary", "shape": shape}:
            return spaces.MultiBinary(shape)
        case {"type": "Box", "low": low, "high": high}:
            return spaces.Box(low, high, low.shape, low.dtype)
        case {"type": "Discrete", "n": n, "start": start}:
            return spaces.Discrete(n, start=start, dtype=n.dtype)
        case {"type": "MultiDiscrete", "n": n, "start": start}:
            return spaces.MultiDiscrete(n, n.dtype, start=start)
    raise UsageError(f"The checkpoint holds an unknown kind of space: {description.get('type')}.")
