"""One image of the observation, with each frame stored once and stacked on reading."""

import numpy as np
import torch
from torch import Tensor

from rlx.buffers.rows import CircularRows, SparseColumn
from rlx.core.spec import Array, Columns, ObsLeaf
from rlx.utils.transfers import to_device


class Frames:
    """Stores the newest frame of each `next_obs`, and the first frame of each episode.

    It is longer than the replay storage by one stack, so that the oldest transition has all its
    frames.
    """

    def __init__(
        self, leaf: ObsLeaf, num_envs: int, length: int, device: torch.device, has_breaks: bool
    ) -> None:
        self._leaf, self._envs, self._frame = leaf, num_envs, leaf.shape[-3:]
        self._depth = leaf.shape[0] if len(leaf.shape) == 4 else 1
        # Frames kept of a stack that is marked `first`. At a true episode start, they are all the
        # same.
        self._kept = self._depth if has_breaks else 1
        self._keys = f"next_{leaf.name}", f"starts/{leaf.name}", f"head/{leaf.name}"
        blank = {"frame": np.zeros((num_envs, *self._frame), np.uint8)}
        blank["first"] = np.zeros(num_envs, bool)
        self._rows = CircularRows(blank, length + self._depth, device, on_host=("first",))
        self._starts = SparseColumn((self._kept, *self._frame), torch.uint8, device)
        self.seek(0)

    def seek(self, row: int) -> None:
        self._rows.seek(row - self._depth)
        self._starts.clear()

    def pack(self, chunk: Columns) -> Columns:
        """The arrays to store: each transition's new frame, the first frame of each new episode,
        and the whole stack at the start of the chunk.
        """
        shape = (*chunk["first"].shape, self._depth, *self._frame)
        obs, next_obs = (chunk[k].reshape(shape) for k in (self._leaf.name, self._keys[0]))
        arrays = next_obs[:, :, -1], obs[:, :, -self._kept :][chunk["first"]], obs[0]
        return dict(zip(self._keys, arrays, strict=True))

    def starting_anew(self, packed: Columns) -> Columns:
        """The first frames that `packed` needs if every env's first row is marked `first`."""
        starts, head = (packed[key] for key in self._keys[1:])
        later = starts[packed["first"][0].sum() :]
        return {self._keys[1]: np.concatenate([head[:, -self._kept :], later])}

    def load(self, packed: Columns) -> None:
        rows, first = self._rows, packed["first"]
        frames, starts, head = (packed[key] for key in self._keys)
        if not rows.span():
            before = np.zeros((self._depth, self._envs), bool)
            rows.write({"frame": head.swapaxes(0, 1), "first": before})
        numbers = rows.transitions().stop + np.flatnonzero(first)
        rows.write({"frame": frames, "first": first})
        self._starts.append(numbers, starts, keep_from=rows.transitions().start)

    def read(self, rows: range) -> Columns:
        """As `pack` gave them."""
        start, stop = rows.start * self._envs, rows.stop * self._envs
        stacks = self.stacks(start + np.arange(self._envs), is_next=False)
        head = stacks.reshape(self._envs, self._depth, *self._frame).numpy(force=True)
        arrays = self._rows.read(rows)["frame"], self._starts.between(start, stop), head
        return dict(zip(self._keys, arrays, strict=True))

    def stacks(self, numbers: Array, is_next: bool) -> Tensor:
        """The observation before or after each of these transitions."""
        rows, back = self._rows, self._envs * np.arange(self._depth)
        sources = numbers[:, None] - back[::-1] - (0 if is_next else self._envs)
        stacks = rows.gather(["frame"], sources.ravel() % rows.cells)["frame"]
        # Before its episode began, a stack repeats the first frame.
        begins = rows.host["first"][(numbers[:, None] - back) % rows.cells]
        began = numbers - back[begins.argmax(1)]
        early = np.flatnonzero(begins.any(1, keepdims=True) & (sources < began[:, None]))
        if len(early):
            began = began[early // self._depth]
            within = (self._kept + (sources.ravel()[early] - began) // self._envs).clip(0)
            places = early, np.arange(len(early)), within
            into, *source = (to_device(torch.from_numpy(place), stacks.device) for place in places)
            stacks[into] = self._starts.at(began)[tuple(source)]
        return stacks.view(len(numbers), *self._leaf.shape)
