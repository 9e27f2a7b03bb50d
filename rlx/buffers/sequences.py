"""Overlapping sequences with stored state and burn-in (Kapturowski et al. 2019).

A sequence lies within one episode. The steps that have a loss begin at a multiple of the stride
from the episode's start. So an episode's first steps are learned from too, with a shorter burn-in.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlx.buffers.batch_builder import ONE_STEP
from rlx.buffers.storage import ReplayStorage
from rlx.buffers.windows import n_step_return, windows
from rlx.core.batch import Sequences, obs_from
from rlx.core.data_spec import SequenceSpec
from rlx.core.spec import Array, Columns, EnvSpec
from rlx.utils.transfers import all_to_device


class SequenceSampler:
    def __init__(
        self,
        storage: ReplayStorage,
        spec: EnvSpec,
        layout: SequenceSpec,
        n_step: int,
        gamma: float,
        has_one_step: bool = False,
    ) -> None:
        self._has_one_step = has_one_step
        self._storage, self._layout, self._n_step = storage, layout, n_step
        self._gamma, self._leaves = gamma, [leaf.name for leaf in spec.obs]

    def annotate(self, chunk: Columns) -> Columns:
        """`chunk`, with each step's age, and whether a sequence or its burn-in begins there."""
        storage, layout, first = self._storage, self._layout, chunk["first"]
        held, times = storage.transitions(), np.arange(len(first))[:, None]
        before = np.full(storage.num_envs, -1)
        if held:
            before = storage.host["age"][np.array(held[-storage.num_envs :]) % storage.cells]
        age = times - np.maximum.accumulate(np.where(first, times, -1 - before))
        has_carry = (age % layout.stride == 0) | ((age + layout.burn_in) % layout.stride == 0)
        return chunk | {"age": age, "has_carry": has_carry}

    def begin_at(self, cells: Array) -> Array:
        """Whether a sequence's learned steps begin in each of `cells`."""
        return self._storage.host["age"][cells] % self._layout.stride == 0

    def batch(self, start: Array, weight: Tensor, device: torch.device) -> Sequences:
        storage, layout, envs = self._storage, self._layout, self._storage.num_envs
        # Steps past a sequence's end repeat its last, so that all that is read is real.
        inside = windows(storage, start, layout.length + self._n_step - 1).inside.T
        steps = start + envs * (inside.cumsum(0) - 1)
        learned = steps[: layout.length]

        burn_in = np.minimum(storage.host["age"][start % storage.cells], layout.burn_in)
        burn_in[start - envs * burn_in < storage.transitions().start] = 0  # Overwritten since.
        back = np.arange(layout.burn_in, -1, -1)[:, None]
        before = self._gather(self._leaves, start - envs * np.minimum(back, burn_in))
        after = self._gather([f"next_{name}" for name in self._leaves], steps)
        fields = {name: torch.cat([before[name], after[f"next_{name}"]]) for name in self._leaves}
        fields |= self._gather(["action"], learned)
        fields |= {"carry": storage.carries.at(start - envs * burn_in), "weight": weight}
        arrays = {"inside": inside[: layout.length], "is_burn_in": back[:-1] <= burn_in}
        arrays |= self._outcome(start, learned, self._n_step)
        if self._has_one_step:
            arrays |= {ONE_STEP + k: array for k, array in self._outcome(start, learned, 1).items()}
        fields |= {name: torch.tensor(array, device="cpu") for name, array in arrays.items()}
        fields = all_to_device({k: tensor.contiguous() for k, tensor in fields.items()}, device)
        parts: dict[str, Any] = {name: fields.get(name) for name in Sequences._fields}
        parts["obs"] = obs_from(fields)
        batch = Sequences(**parts)
        short: dict[str, Any] = {
            k.removeprefix(ONE_STEP): field for k, field in fields.items() if k.startswith(ONE_STEP)
        }
        return batch._replace(one_step=batch._replace(**short)) if short else batch

    def _outcome(self, start: Array, learned: Array, n_step: int) -> Columns:
        storage = self._storage
        reward, discount, last = n_step_return(
            windows(storage, learned.ravel(), n_step), self._gamma
        )
        ahead = (storage.numbers_in(last).reshape(learned.shape) - start) // storage.num_envs + 1
        shape = learned.shape
        return {
            "reward": reward.reshape(shape),
            "discount": discount.reshape(shape),
            "ahead": ahead,
        }

    def _gather(self, names: list[str], numbers: Array) -> dict[str, Tensor]:
        fields = self._storage.gather(names, numbers.ravel() % self._storage.cells)
        return {name: field.unflatten(0, numbers.shape) for name, field in fields.items()}
