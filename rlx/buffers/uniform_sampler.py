"""Samples single transitions from storage, for add-ons and offline agents."""

import numpy as np
import torch
from torch import Tensor

from rlx.buffers.storage import ReplayStorage
from rlx.buffers.windows import windows
from rlx.core.batch import Obs, Transitions, obs_from
from rlx.core.spec import Array, EnvSpec
from rlx.ops.images import shifted
from rlx.utils.transfers import all_to_device, to_device


class UniformSampler:
    """Implements `TransitionSampler`, over all of `storage` or only the transitions `among`."""

    def __init__(
        self,
        storage: ReplayStorage,
        spec: EnvSpec,
        device: torch.device,
        among: Array | None = None,
    ) -> None:
        self._storage, self._device, self._among = storage, device, among
        self._leaves = [leaf.name for leaf in spec.obs]
        self._names = [
            *self._leaves,
            *(f"next_{name}" for name in self._leaves),
            "action",
            "reward",
            "terminated",
        ]

    def sample(self, count: int) -> Transitions:
        return as_transitions(self.fields(self.pick(count)))

    def pairs(self, count: int, gap: int) -> tuple[Obs, Obs, Tensor]:
        start = self.pick(count)
        is_whole = windows(self._storage, start, gap + 1).inside[:, -1]
        later = np.where(is_whole, start + gap * self._storage.num_envs, start)
        before, after = (obs_from(self.fields(at, self._leaves)) for at in (start, later))
        return before, after, to_device(torch.tensor(is_whole, device="cpu"), self._device)

    def pick(self, count: int) -> Array:
        held = self._storage.transitions()
        size = len(held if self._among is None else self._among)
        picks = torch.randint(size, (count,), device="cpu").numpy()
        return held.start + picks if self._among is None else self._among[picks]

    def fields(self, numbers: Array, names: list[str] | None = None) -> dict[str, Tensor]:
        fields = self._storage.gather(names or self._names, numbers % self._storage.cells)
        return all_to_device(fields, self._device)


def as_transitions(fields: dict[str, Tensor]) -> Transitions:
    obs, next_obs = obs_from(fields), obs_from(fields, "next_obs")
    return Transitions(
        obs,
        fields["action"],
        fields["reward"],
        next_obs,
        fields.get("label"),
        fields.get("terminated"),
    )


def shift_images(fields: dict[str, Tensor], most: int) -> None:
    """Shift every image at random, in place. Only images are uint8."""
    for name, field in fields.items():
        if field.dtype is torch.uint8:
            fields[name] = shifted(field, most)
