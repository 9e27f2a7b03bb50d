"""Steps the envs in this process, between rounds of updates."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlx.core.agent import Agent
from rlx.core.batch import obs_from
from rlx.core.errors import RunError
from rlx.core.protocols import Clock, Demand, Envs, Row
from rlx.core.randomness import Stream, derive_seed
from rlx.core.spec import MASK, Array, Columns, all_finite


class LocalCollector:
    """Implements `Collector`. It owns the agent's carry, and acts at random during warm-up."""

    def __init__(self, envs: Envs, agent: Agent, demand: Demand, seed: int) -> None:
        self._envs, self._agent = envs, agent
        self.random_until = demand.warmup
        self._rng = np.random.default_rng(derive_seed(seed, Stream.WARMUP))
        self._chunk = envs.spec.columns(demand.chunk_steps, envs.spec.num_envs)
        self._initial_carry = agent.initial_carry(envs.spec.num_envs)
        self._carry = agent.initial_carry(envs.spec.num_envs)
        if size := recurrent_size(agent):
            self._chunk["carry"] = np.zeros((*self._chunk["first"].shape, size), np.float32)

        # Observations pass through memory that torch allocated: its alignment is always the same,
        # and BLAS rounds differently when alignment differs.
        staged = {name: torch.tensor(array, device="cpu") for name, array in envs.obs.items()}
        placed = {name: tensor.to(agent.device) for name, tensor in staged.items()}
        self._staging = [(staged[name].numpy(), array) for name, array in envs.obs.items()]
        self._uploads = [(placed[k], staged[k]) for k in staged if placed[k] is not staged[k]]
        self._obs = obs_from(placed)

    def start(self) -> None:
        self._envs.start()

    def collect(self, clock: Clock) -> Iterator[Columns]:
        """The chunk's arrays are reused by the next call."""
        envs, spec = self._envs, self._envs.spec
        with torch.no_grad():
            for time in range(len(self._chunk["reward"])):
                if self._carry is not None:
                    self._prepare_carry(self._carry, time)
                if clock.step < self.random_until:
                    actions = spec.action.uniform(spec.num_envs, self._rng, envs.obs.get(MASK))
                else:
                    actions = self._act()
                envs.step(actions, self._chunk, time)
                clock.step += spec.num_envs
        yield self._chunk

    def report(self) -> Row:
        return self._envs.report()

    def state_dict(self) -> dict[str, Any]:
        return {
            "envs": self._envs.state_dict(),
            "carry": self._carry,
            "random_until": self.random_until,
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._envs.load_state_dict(state["envs"])
        self._carry = None if state["carry"] is None else state["carry"].to(self._agent.device)
        self.random_until = state["random_until"]
        self._rng.bit_generator.state = state["rng"]

    def _prepare_carry(self, carry: Tensor, time: int) -> None:
        if self._initial_carry is not None and self._envs.first.any():
            first = torch.tensor(self._envs.first, device=carry.device)
            first = first.view(-1, *[1] * (carry.ndim - 1))
            self._carry = carry = torch.where(first, self._initial_carry, carry)
        if "carry" in self._chunk and not carry.is_meta:
            self._chunk["carry"][time] = carry.numpy(force=True)

    def _act(self) -> Array:
        for staged, array in self._staging:
            staged[...] = array
        for placed, tensor in self._uploads:
            placed.copy_(tensor)
        action, self._carry = self._agent.act(self._obs, self._carry)
        return checked_actions(action, (len(self._envs.first), self._envs.spec.action.size))


def recurrent_size(agent: Agent) -> int:
    """The width of the carry that learning needs with each step; 0 without a recurrent model."""
    carry = agent.initial_carry(1) if agent.takes_core else None
    return 0 if carry is None else carry.shape[1]


def checked_actions(action: Tensor, shape: tuple[int, int]) -> Array:
    if action.shape != shape or action.dtype is not torch.float32:
        got = f"{action.dtype} {tuple(action.shape)}"
        raise TypeError(f"The agent's actions must be torch.float32 {shape}, and are {got}.")
    is_plain = action.is_cpu and not action.requires_grad
    actions = action.numpy() if is_plain else action.numpy(force=True)
    if not all_finite(actions):
        raise RunError("Training diverged: the policy's action is NaN or infinite. Lower algo.lr.")
    return actions
