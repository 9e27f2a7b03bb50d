"""Uniform replay with n-step returns."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from rlx.buffers.memory import placement
from rlx.buffers.storage import Ring, row_bytes
from rlx.buffers.windows import fold
from rlx.core.batch import Batch, obs_from
from rlx.core.errors import UsageError
from rlx.core.protocols import ReplayDemand
from rlx.core.randomness import Stream, derive_seed
from rlx.core.settings import Count, Settings
from rlx.core.spec import Array, Columns, EnvSpec


class ReplayConfig(Settings):
    capacity: Count
    n_step: Count


class Replay:
    """Implements `Buffer`."""

    Config = ReplayConfig
    serves = ReplayDemand

    def __init__(
        self,
        config: ReplayConfig,
        spec: EnvSpec,
        demand: ReplayDemand,
        device: torch.device,
        seed: int,
        budget: int,
    ) -> None:
        if config.capacity < spec.num_envs:
            raise UsageError(f"buffer.capacity must be at least env.num_envs, {spec.num_envs}.")
        # A run never fills more than its budget. Sampling does not depend on the ring's length.
        length = min(config.capacity // spec.num_envs, budget // spec.num_envs + demand.chunk_steps)
        home = placement(length * row_bytes(spec), device)
        self.table = Ring(spec, length, home)
        self._config, self._demand, self._device = config, demand, device
        self._rng = np.random.default_rng(derive_seed(seed, Stream.REPLAY))
        self._served = 0
        self._at_start = [leaf.name for leaf in spec.obs] + ["action"]
        self._at_end = [f"next_{leaf.name}" for leaf in spec.obs]

    def add(self, chunk: Columns) -> None:
        self.table.append(chunk)

    def batches_due(self) -> Iterator[Batch]:
        """What the update ratio owes for all that was added, less what has been served."""
        demand, rows, envs = self._demand, self.table.span(), self.table.num_envs
        owed = (rows.stop * envs - demand.warmup) // demand.update_every * demand.gradient_steps
        while self._served < owed:
            self._served += 1
            # Faster than Generator.integers, and uniform to one part in 2^53 / capacity.
            offsets = (self._rng.random(demand.batch_size) * (len(rows) * envs)).astype(np.int64)
            yield self.batch(rows.start * envs + offsets)

    def batch(self, start: Array) -> Batch:
        """The transitions numbered `start`, each row * envs + env."""
        ring = self.table
        reward, discount, last = fold(ring, start, self._config.n_step, self._demand.gamma)
        fields = ring.gather(self._at_start, start % (ring.length * ring.num_envs))
        fields |= ring.gather(self._at_end, last)
        fields |= {"reward": torch.from_numpy(reward), "discount": torch.from_numpy(discount)}
        if self._device.type != "cpu":
            fields = {name: tensor.to(self._device) for name, tensor in fields.items()}
        obs, next_obs = obs_from(fields), obs_from(fields, "next_obs")
        return Batch(obs, fields["action"], fields["reward"], next_obs, fields["discount"])

    def state_dict(self) -> dict[str, Any]:
        return {"served": self._served, "rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._served = state["served"]
        self._rng.bit_generator.state = state["rng"]
