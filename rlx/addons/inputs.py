"""The inputs of add-ons: standardised observations, in minibatches of a fixed size."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from rlx.core.batch import obs_from
from rlx.core.spec import Columns, EnvSpec
from rlx.core.state import Stateful
from rlx.nn.normalizers import RunningMoments
from rlx.nn.observations import Features

_CLIP = 5  # Standard deviations.


class NormalizedObs(nn.Module):
    """The env's own observation as a vector, with every value standardised, pixels too."""

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        leaves = tuple(leaf for leaf in spec.obs if not leaf.is_added)
        self.names = [leaf.name for leaf in leaves]
        self.features = Features(leaves, normalize=False)
        self.moments = RunningMoments(self.features.size)

    def flatten(self, rows: Columns, field: str) -> Tensor:
        device, prefix = self.moments.mean.device, field.removesuffix("obs")
        columns = {name: torch.tensor(rows[prefix + name], device=device) for name in self.names}
        return self.features(obs_from(columns))

    def forward(self, raw: Tensor) -> Tensor:
        return self.moments.standardize(raw, _CLIP)


class MinibatchQueue(Stateful):
    """Yields each transition once, in shuffled minibatches of a fixed size."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.waiting: list[Columns] = []

    def add(self, rows: Columns) -> Iterator[Columns]:
        self.waiting.append({name: array.copy() for name, array in rows.items()})
        count = sum(len(next(iter(part.values()))) for part in self.waiting)
        if count < self.size:
            return
        joined = {name: np.concatenate([part[name] for part in self.waiting]) for name in rows}
        order, used = torch.randperm(count, device="cpu").numpy(), count - count % self.size
        self.waiting = [{name: array[order[used:]] for name, array in joined.items()}]
        for picks in order[:used].reshape(-1, self.size):
            yield {name: array[picks] for name, array in joined.items()}


class MinibatchReplay(Stateful):
    """Yields as many minibatches as `MinibatchQueue`, drawn from the latest `capacity` rows."""

    def __init__(self, size: int, capacity: int) -> None:
        self.size, self.capacity, self.count = size, capacity, 0
        self.rows: Columns = {}

    def add(self, rows: Columns) -> Iterator[Columns]:
        before, added = self.count, len(next(iter(rows.values())))
        self.count += added
        places = np.arange(before, self.count)[-self.capacity :] % self.capacity
        for name, array in rows.items():
            if name not in self.rows:
                self.rows[name] = np.zeros((self.capacity, *array.shape[1:]), array.dtype)
            self.rows[name][places] = array[-self.capacity :]
        for _ in range(self.count // self.size - before // self.size):
            held = min(self.count, self.capacity)
            picks = torch.randint(held, (self.size,), device="cpu").numpy()
            yield {name: array[picks] for name, array in self.rows.items()}


def flattened(chunk: Columns, names: Iterable[str]) -> Columns:
    """These fields, [time * env, ...]."""
    return {name: chunk[name].reshape(-1, *chunk[name].shape[2:]) for name in names}
