"""Copies what a batched env returns into tensors, whichever way its family lays that out."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlx.envs import success
from rlx.envs.info import keys_for, number_in
from rlx.envs.masks import INFO_KEY, mask_values
from rlx.envs.spaces import Path, at, label, leaves
from rlx.utils.errors import UsageError
from rlx.utils.nested import dotted

FINAL_OBS_KEYS = "final_obs", "final_observation"  # Before Gymnasium 1.0, and in ManiSkill.
_NOT_ABOUT_THE_STEP = {*FINAL_OBS_KEYS, "final_info", "terminal_observation"}


class Observed(NamedTuple):
    """Every env's observation and info. Each tensor is [env, ...]. NaN marks an absent value."""

    obs: dict[Path, Tensor]
    info: dict[str, Tensor]  # Only the numbers that rlx needs, by their dotted names.
    mask: Tensor | None

    def with_rows_of(self, other: "Observed", rows: Tensor) -> "Observed":
        def mixed(ours: Tensor | None, theirs: Tensor | None) -> Any:
            if ours is None or theirs is None:
                if (like := theirs if ours is None else ours) is None:
                    return None
                absent = torch.full_like(like, math.nan)
                ours, theirs = (absent, like) if ours is None else (like, absent)
            return where_rows(rows, theirs, ours)

        obs = {path: mixed(array, other.obs[path]) for path, array in self.obs.items()}
        info = {k: mixed(self.info.get(k), other.info.get(k)) for k in self.info | other.info}
        return Observed(obs, info, mixed(self.mask, other.mask))


def where_rows(rows: Tensor, chosen: Tensor, others: Tensor) -> Tensor:
    return torch.where(rows.view(-1, *[1] * (max(chosen.ndim, others.ndim) - 1)), chosen, others)


class BatchReader:
    """It always copies, since many envs write each step into the same arrays."""

    def __init__(self, space: spaces.Space[Any], num_envs: int) -> None:
        self.num_envs = num_envs
        self.shapes = {path: tuple(leaf.shape or ()) for path, leaf in leaves(space, "observation")}
        self.device = torch.device("cpu")
        self.info_keys: Sequence[str] = ()  # Of `log.info`.
        self.names: dict[str, None] = {}  # Of all that the info has held.
        self.not_numbers: dict[str, Any] = {}  # An example of each such value of `info_keys`.

    def tensor(self, value: Any, name: str, shape: tuple[int, ...] = ()) -> Tensor:
        """`shape` is that of one env's value."""
        if isinstance(value, Tensor):
            tensor = value.detach().to(self.device, copy=True)
        elif (array := _numbers(value)) is None:
            raise UsageError(f"{name} is a {type(value).__name__}, not an array of numbers.")
        else:
            tensor = torch.from_numpy(array).to(self.device)
        wanted = (self.num_envs, *shape)
        if tensor.shape == wanted:
            return tensor
        if [n for n in tensor.shape if n != 1] != [n for n in wanted if n != 1]:
            hint = " Give the space of a single env." * (bool(shape) and tensor.shape == shape)
            raise UsageError(
                f"{name} has shape {tuple(tensor.shape)}. It should be {wanted}, with one row for "
                f"each env.{hint}"
            )
        return tensor.reshape(wanted)

    def obs(self, observation: Any, what: str = "observation") -> dict[Path, Tensor]:
        return self._obs(lambda path: at(observation, path), what)

    def is_overwritten(self, last: Any, observation: Any, row: int | None = None) -> bool:
        """Whether `last`, of all envs or of one `row`, lies in the very arrays of `observation`."""

        def is_shared(path: Path) -> bool:
            batch = at(observation, path)
            address = _address(at(last, path))
            return bool(address) and address == _address(batch if row is None else batch[row])

        return all(map(is_shared, self.shapes))

    def obs_by_row(self, rows: Mapping[int, Any], others: dict[Path, Tensor]) -> dict[Path, Tensor]:
        """`others`, with some envs' observations replaced."""

        def joined(path: Path) -> Tensor:
            array = others[path].clone()
            values = [torch.as_tensor(at(own, path)) for own in rows.values()]
            array[list(rows)] = torch.stack(values).to(array).reshape(-1, *array.shape[1:])
            return array

        return self._obs(joined, "final_obs") if rows else others

    def info(self, info: Any) -> tuple[dict[str, Tensor], Tensor | None]:
        """The numbers and the action mask, from a dict of arrays or a list of each env's dict."""
        if not isinstance(info, Mapping):
            return self._info_by_row([own or {} for own in info])
        numbers, mask = {}, None
        for name, value, is_present in _columns(info, ""):
            self.names[name] = None
            if name == INFO_KEY:
                mask = self._absent_unless(is_present, self.mask(value))
            elif self._is_wanted(name) and (column := self._column(name, value)) is not None:
                numbers[name] = self._absent_unless(is_present, column)
        return numbers, mask

    def mask(self, value: Any) -> Tensor:
        if isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object):
            rows = [mask_values(own) for own in value]
            absent = np.full(max(map(len, rows)), math.nan)
            value = [row if len(row) else absent for row in rows]
        shape = tuple(value.shape[1:]) if isinstance(value, Tensor) else np.shape(value[0])
        if len(value) != self.num_envs and shape:
            raise UsageError(
                f"The action_mask has shape {(len(value), *shape)}. It needs a row of flags for "
                f"each of the {self.num_envs} envs."
            )
        return self.tensor(value, "The action_mask", shape).reshape(self.num_envs, -1).float()

    def _obs(self, value_at: Callable[[Path], Any], what: str) -> dict[Path, Tensor]:
        obs = {}
        for path, shape in self.shapes.items():
            name = label(what, path)
            try:
                value = value_at(path)
            except (KeyError, IndexError, TypeError):
                raise UsageError(f"{name} is in the space, but not in the observation.") from None
            obs[path] = self.tensor(value, name, shape)
        return obs

    def _info_by_row(self, infos: list[Any]) -> tuple[dict[str, Tensor], Tensor | None]:
        columns: dict[str, Any] = {}
        for row, own in enumerate(infos):
            flat = dotted({k: v for k, v in own.items() if k not in _NOT_ABOUT_THE_STEP})
            self.names |= dict.fromkeys(flat)
            for name in filter(self._is_wanted, flat):
                if (number := number_in(flat[name])) is not None:
                    columns.setdefault(name, np.full(self.num_envs, math.nan))[row] = number
                elif flat[name] is not None:
                    self.not_numbers[name] = flat[name]
        masks = [own.get(INFO_KEY) for own in infos]
        mask = self.mask(masks) if any(own is not None for own in masks) else None
        return {name: self.tensor(column, name) for name, column in columns.items()}, mask

    def _is_wanted(self, name: str) -> bool:
        return name in success.KEYS or bool(self.info_keys and keys_for(name, self.info_keys))

    def _column(self, name: str, value: Any) -> Tensor | None:
        """One number for each env. A single number counts for all."""
        if getattr(value, "dtype", None) == np.dtype(object):
            value = [math.nan if own is None else own for own in value]
        array = value if isinstance(value, Tensor) else _numbers(value)
        if array is None or math.prod(array.shape) not in (1, self.num_envs):
            self.not_numbers[name] = value
            return None
        column = torch.as_tensor(array).detach().to(self.device, torch.float64, copy=True)
        return column.reshape(-1).expand(self.num_envs)

    def _absent_unless(self, is_present: Any, values: Tensor) -> Tensor:
        if is_present is None:
            return values
        rows = self.tensor(is_present, "A mask of the info").bool()
        return where_rows(rows, values, torch.full_like(values, math.nan))


def _address(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    return value.data_ptr() if isinstance(value, Tensor) else 0


def _numbers(value: Any) -> np.ndarray | None:
    try:
        array = np.array(value, order="C")
    except ValueError:  # A ragged list.
        return None
    if array.dtype.kind == "u" and array.itemsize > 1:  # torch has few operators for these.
        return array.astype(np.int64)
    return array if array.dtype.kind in "biuf" else None


def _columns(info: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any, Any]]:
    """Each value's dotted name, the value, and Gymnasium's flags for the envs that have it."""
    for key, value in info.items():
        name = str(key)
        if name in _NOT_ABOUT_THE_STEP or (name.startswith("_") and name[1:] in info):
            continue
        if isinstance(value, Mapping):
            yield from _columns(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, value, info.get(f"_{name}")
