"""Metrics and scheduled values. Both are tensors, because a compiled step sees nothing else."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rlx.core.protocols import Clock, MetricsRow
from rlx.core.schedule import Schedule, parse_schedule
from rlx.utils.errors import UsageError, nearest

_HELD = "__held__"


class Metrics:
    """Means of scalars since the last report. Adding never waits for the device."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._dtype = torch.float32 if device.type == "mps" else torch.float64
        self._sum_and_count: dict[str, Tensor] = {}

    def add(self, name: str, value: Tensor | float) -> None:
        """Count the mean of `value` toward `name`."""
        total = self._total(name)
        if not isinstance(value, Tensor):
            value = torch.tensor(value, dtype=self._dtype, device=self._device)
        value = value.detach().to(self._dtype).mean()
        total.add_(torch.stack([value, torch.ones_like(value)]))

    def first_not_finite(self) -> str | None:
        broken = [name for name, mean in self._means().items() if not math.isfinite(mean)]
        return min(broken, key=lambda name: (not name.startswith("loss/"), name), default=None)

    def totals(self) -> dict[str, list[float]]:
        """The sum and the count of each name."""
        return {name: total.tolist() for name, total in self._sum_and_count.items()}

    def report(self) -> MetricsRow:
        """Return the means and reset them. A name with no new value is left out."""
        means = self._means()
        self._clear()
        return means

    def state_dict(self) -> dict[str, Any]:
        return dict(self._sum_and_count)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._clear()
        for name, saved in state.items():
            self._total(name).copy_(saved.to(self._dtype))

    def _clear(self) -> None:
        for total in self._sum_and_count.values():
            total.zero_()

    def _total(self, name: str) -> Tensor:
        if name not in self._sum_and_count:
            self._sum_and_count[name] = torch.zeros(2, dtype=self._dtype, device=self._device)
        return self._sum_and_count[name]

    def _means(self) -> MetricsRow:
        return {name: total / count for name, (total, count) in self.totals().items() if count}


class Rates:
    """Scheduled values, as tensors that change in place."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._tensors: dict[str, Tensor] = {}
        self._schedules: dict[str, Schedule] = {}
        self._written: dict[str, float] = {}
        self._held = set[str]()  # These no longer follow their schedules.

    def add(self, name: str, schedule: Schedule | float) -> Tensor:
        """A scalar that follows `schedule`, and is logged as `rate/<name>`."""
        if name in self._tensors:
            raise ValueError(f"There is already a rate called {name}.")
        self._schedules[name] = schedule = parse_schedule(schedule)
        self._tensors[name] = torch.tensor(schedule.start, device=self._device)
        return self._tensors[name]

    def set(self, name: str, value: float) -> None:
        """From now on, this rate has `value` in place of its schedule."""
        if name not in self._tensors:
            hint = nearest(name, self._tensors) or f" There are {', '.join(self._tensors)}."
            raise UsageError(f"There is no rate '{name}'.{hint}")
        self.hold(name)
        self._tensors[name].fill_(value)

    def hold(self, name: str) -> None:
        """This rate stops following its schedule, so that the agent can change it in place."""
        self._held.add(name)

    def update(self, clock: Clock) -> None:
        for name, schedule in self._schedules.items():
            if (schedule.constant and name in self._written) or name in self._held:
                continue
            value = clock.read(schedule)
            if value != self._written.get(name):
                self._written[name] = value
                self._tensors[name].fill_(value)

    def uses(self, schedule: Schedule) -> bool:
        return any(schedule is own and k not in self._held for k, own in self._schedules.items())

    def tied_to_budget(self) -> list[str]:
        """The names of the schedules whose length is a share of `steps`."""
        return [k for k, s in self._schedules.items() if s.is_tied_to_budget]

    def report(self) -> MetricsRow:
        # Seven digits are all that a float32 has; more would log 3e-4 as 0.00030000001.
        return {f"rate/{k}": float(f"{rate.item():.7g}") for k, rate in self._tensors.items()}

    def state_dict(self) -> dict[str, Any]:
        return self._tensors | ({_HELD: sorted(self._held)} if self._held else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._written.clear()
        self._held = {*state.get(_HELD, ())}
        for name, tensor in self._tensors.items():
            if name in state:  # One that is newer than the checkpoint follows its schedule.
                tensor.copy_(state[name])
