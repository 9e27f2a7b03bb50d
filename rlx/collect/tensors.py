"""Collects from envs whose tensors are on the agent's device, and never leave it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rlx.compiler.steps import for_acting, repeat, step
from rlx.core.agent import Agent
from rlx.core.batch import obs_from
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import Clock, MetricsRow
from rlx.core.spec import MASK, NEXT_CARRY, Columns
from rlx.envs.vec_env import TensorVecEnv


class TensorCollector:
    """Implements `Collector`. With a tensor env, the policy and the env are compiled as one step.

    If it `keeps_on_device`, its chunks hold tensors. Otherwise each is copied to the host.
    """

    def __init__(
        self, envs: TensorVecEnv, agent: Agent, data_spec: DataSpec, keeps_on_device: bool
    ) -> None:
        self._envs, self._agent, self._keeps_on_device = envs, agent, keeps_on_device
        self.random_until = data_spec.warmup
        self.steps_taken: Columns | None = None
        # The objects whose code `act_and_step` runs. Without any, it is not to be compiled.
        self.traced = [*envs.traced, agent] if envs.traced and hasattr(agent.act, "is_step") else []
        shape, device = (data_spec.chunk_steps, envs.spec.num_envs), envs.device
        self._chunk = {
            name: torch.zeros(shape + blank.shape, dtype=torch.tensor(blank).dtype, device=device)
            for name, blank in envs.spec.columns().items()
        }
        for name, size in agent.stored_carry_sizes().items():
            self._chunk[name] = torch.zeros(*shape, size, device=device)
        self._time = torch.zeros(1, dtype=torch.int64, device=device)
        self._obs = obs_from(envs.obs_tensors)
        self._initial_carry = agent.initial_carry(envs.spec.num_envs)
        self._carry = None if self._initial_carry is None else self._initial_carry.detach().clone()

    def start(self) -> None:
        self._envs.start()

    def collect(self, clock: Clock) -> Columns:
        """The chunk's tensors are reused by the next call."""
        envs, count, left = self._envs, self._envs.spec.num_envs, len(self._chunk["first"])
        envs.clock = clock
        self._time.zero_()
        while left:
            envs.follow_schedules()
            is_random = clock.step < self.random_until
            steps = 1 if is_random or envs.follows_schedules else left
            with torch.no_grad():
                self._step_at_random() if is_random else repeat(self.act_and_step, steps)
            clock.step, left = clock.step + steps * count, left - steps
        if self._keeps_on_device:
            return self._chunk  # type: ignore[return-value]
        envs.check()
        return {name: tensor.numpy(force=True) for name, tensor in self._chunk.items()}

    @step
    def act_and_step(self) -> None:
        self._restart_carry()
        action, carry = for_acting(self._agent.act)(self._obs, self._carry)
        shape = self._chunk["action"].shape[1:]
        if action.shape != shape or action.dtype is not torch.float32:
            got = f"{action.dtype} {tuple(action.shape)}"
            raise TypeError(f"The agent's actions must be torch.float32 {tuple(shape)}, not {got}.")
        if self._carry is not None and carry is not None:
            self._carry.copy_(carry)
        self._step(action)

    def report(self) -> MetricsRow:
        return self._envs.stats.report()

    def state_dict(self) -> dict[str, Any]:
        own = {"carry": self._carry, "random_until": self.random_until}
        return own | {"envs": self._envs.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._envs.load_state_dict(state["envs"])
        self.random_until = state["random_until"]
        if self._carry is not None:
            self._carry.copy_(state["carry"])

    def _step_at_random(self) -> None:
        envs, spec = self._envs, self._envs.spec.action
        draws = torch.rand(envs.spec.num_envs, spec.encoded_size, device=envs.device)
        continuous, scores = draws.split([spec.continuous, sum(spec.choices)], 1)
        if (mask := envs.obs_tensors.get(MASK)) is not None:
            scores = torch.where(mask, scores, -1)
        parts = scores.split(list(spec.choices), 1) if spec.choices else []
        self._restart_carry()
        self._step(torch.cat([2 * continuous - 1, *(x.argmax(1, keepdim=True) for x in parts)], 1))

    def _restart_carry(self) -> None:
        if self._carry is not None and self._initial_carry is not None:
            first = self._envs.first_tensor.view(-1, *[1] * (self._carry.ndim - 1))
            self._carry.copy_(torch.where(first, self._initial_carry, self._carry))
            self._write("carry", self._carry)

    def _step(self, action: Tensor) -> None:
        if self._carry is not None:
            self._write(NEXT_CARRY, self._carry)
        self._envs.step_tensors(action, self._write)
        self._time.add_(1)

    def _write(self, name: str, field: Tensor) -> None:
        if (column := self._chunk.get(name)) is not None:
            column.index_put_((self._time,), field.to(column.dtype)[None])
