"""Seeds the spaces that an env may sample from, so that those samples follow the episode's seed."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from gymnasium import Space, Wrapper, spaces

from rlx.envs.spaces import Env
from rlx.utils.randomness import reseed

_BASES = frozenset(Wrapper.__mro__)  # They have many members, and no space.
_taken: WeakValueDictionary[int, Space[Any]] = WeakValueDictionary()  # By id; spaces have no hash.


def unshare_spaces(layers: Sequence[Env]) -> None:
    """Copy any space that another env also has, such as one defined on their class or module."""
    copies: dict[int, Any] = {}
    for layer in layers:
        for name, space in _held_by(layer).items():
            if any(id(part) in _taken for part in _parts(space)):
                vars(layer)[name] = copy.deepcopy(space, copies)
    held = [space for layer in layers for space in _held_by(layer).values()]
    _taken.update({id(part): part for space in held for part in _parts(space)})


class SpaceSeeder:
    def __init__(self, layers: Sequence[Env]) -> None:
        found = [space for e in layers for space in (e.action_space, e.observation_space)]
        found += [space for layer in layers for space in _held_by(layer).values()]
        distinct = {id(space): space for space in found}
        self._spaces = [(space, np.random.default_rng(0)) for space in distinct.values()]

    def seed(self, seed: int) -> None:
        for number, (space, generator) in enumerate(self._spaces, 1):
            reseed(generator, seed + (number << 32))
            if type(space).seed is Space.seed:
                space._np_random = generator
            else:
                space.seed(int(generator.integers(2**31)))


def _held_by(layer: Env) -> dict[str, Space[Any]]:
    owners = *(kind for kind in reversed(type(layer).__mro__) if kind not in _BASES), layer
    members = {name: value for owner in owners for name, value in vars(owner).items()}
    return {
        name: members[name] for name in sorted(k for k in members if isinstance(members[k], Space))
    }


def _parts(space: Space[Any]) -> Iterator[Space[Any]]:
    yield space
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _parts(part)
