"""Collects from the envs of this process."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlx.collect.action_selector import ActionSelector
from rlx.collect.transition_queue import TransitionQueue
from rlx.core.agent import Agent
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import Clock, MetricsRow
from rlx.core.spec import MASK, NEXT_CARRY, Columns
from rlx.envs.vec_env import VecEnv

_OUTCOMES = "first", "reward", "terminated", "truncated"


class LocalCollector:
    """Implements `Collector`. It owns the agent's carry, and acts at random during warm-up."""

    def __init__(self, envs: VecEnv, agent: Agent, data_spec: DataSpec, warmup_seed: int) -> None:
        self._envs, self._agent, self._act = envs, agent, ActionSelector(envs, agent)
        self.random_until = data_spec.warmup
        self._rng = np.random.default_rng(warmup_seed)
        self._chunk = envs.spec.columns(data_spec.chunk_steps, envs.spec.num_envs)
        self._initial_carry = agent.initial_carry(envs.spec.num_envs)
        self._carry = agent.initial_carry(envs.spec.num_envs)
        for name, size in agent.stored_carry_sizes().items():
            self._chunk[name] = np.zeros((*self._chunk["first"].shape, size), np.float32)
        is_on_policy = data_spec.keeps_only_latest_chunk
        self._queue = TransitionQueue(self._chunk, is_on_policy) if envs.has_reset_steps else None
        self.steps_taken: Columns | None = None

    def start(self) -> None:
        self._envs.start()

    def collect(self, clock: Clock) -> Columns:
        """The chunk's arrays are reused by the next call."""
        envs, queue = self._envs, self._queue
        envs.clock = clock
        self._act.bind()
        taken: list[Columns] = []
        for time in range(len(self._chunk["reward"])):
            if clock.between_episodes and not envs.would_wait_for_episode():
                clock.between_episodes()
                self._act.bind()
            if queue is None:
                self._step(clock, self._chunk, time)
            else:
                while not queue.has_row():
                    self._step(clock, queue.step, 0)
                    taken.append({name: queue.step[name][0].copy() for name in _OUTCOMES})
                    queue.push_step()
                queue.pop_row(self._chunk, time)
            clock.step += envs.spec.num_envs // envs.spec.agents
        if queue is not None:
            queue.drop_surplus()
            self.steps_taken = {k: np.array([step[k] for step in taken]) for k in _OUTCOMES}
        return self._chunk

    def report(self) -> MetricsRow:
        return self._envs.stats.report()

    def state_dict(self) -> dict[str, Any]:
        return {
            "envs": self._envs.state_dict(),
            "carry": self._carry,
            "random_until": self.random_until,
            "rng": self._rng.bit_generator.state,
        } | ({"queue": self._queue.state_dict()} if self._queue else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._envs.load_state_dict(state["envs"])
        self._carry = None if state["carry"] is None else state["carry"].to(self._agent.device)
        self.random_until = state["random_until"]
        if "rng" in state:  # On a GPU, the run may have had a `TensorCollector`.
            self._rng.bit_generator.state = state["rng"]
        if self._queue:
            self._queue.load_state_dict(state["queue"])

    def _step(self, clock: Clock, into: Columns, time: int) -> None:
        envs = self._envs
        if self._carry is not None:
            self._restart_carry(self._carry)
            self._record("carry", into, time)
        if clock.step < self.random_until:
            actions = envs.spec.action.uniform(envs.spec.num_envs, self._rng, envs.obs.get(MASK))
        else:
            actions, self._carry = self._act(self._carry)
        if self._carry is not None:
            self._record(NEXT_CARRY, into, time)
        envs.step(actions, into, time)

    def _restart_carry(self, carry: Tensor) -> None:
        if self._initial_carry is not None and self._envs.first.any():
            first = torch.tensor(self._envs.first, device=carry.device)
            first = first.view(-1, *[1] * (carry.ndim - 1))
            self._carry = torch.where(first, self._initial_carry, carry).detach()

    def _record(self, name: str, into: Columns, time: int) -> None:
        if name in into and self._carry is not None and not self._carry.is_meta:
            into[name][time] = self._carry.numpy(force=True)
