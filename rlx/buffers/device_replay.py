"""Uniform replay for envs on a GPU. Nothing that it stores or samples passes through the host."""

import torch
from torch import Tensor

from rlx.buffers.storage import ReplayStorage
from rlx.buffers.uniform_sampler import UniformSampler
from rlx.core.protocols import BufferContext
from rlx.core.spec import Array
from rlx.utils.transfers import to_device


class DeviceBatchBuilder:
    """As `BatchBuilder`, whose windows and n-step returns are computed on the host."""

    hindsight = None

    def __init__(
        self, storage: ReplayStorage, n_step: int, gamma: float, context: BufferContext
    ) -> None:
        self.storage, self._device, self._gamma = storage, context.device, gamma
        self.sampler = UniformSampler(storage, context.spec, context.device)
        self._leaves = [leaf.name for leaf in context.spec.obs]
        self._ahead = torch.arange(n_step, device=context.device)

    def read(self, start: Array) -> dict[str, Tensor]:
        storage, column = self.storage, self.storage.column
        first = to_device(torch.from_numpy(start), self._device)
        steps = first[:, None] + storage.num_envs * self._ahead
        cells = steps % storage.cells
        # A window ends before the next episode's first step, or with the newest transition.
        is_beyond = (steps >= storage.transitions().stop) | column("first")[cells]
        inside = (is_beyond & (self._ahead > 0)).cumsum(1) == 0
        count = inside.sum(1)
        last = cells.gather(1, count[:, None] - 1)[:, 0]
        rewards = torch.where(inside, column("reward")[cells], 0) * self._gamma**self._ahead
        fields = {name: column(name)[cells[:, 0]] for name in (*self._leaves, "action")}
        fields |= {f"next_{name}": column(f"next_{name}")[last] for name in self._leaves}
        discount = self._gamma**count * ~column("terminated")[last]
        return fields | {"reward": rewards.sum(1), "discount": discount}
