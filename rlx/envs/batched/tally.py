"""Counts the returns, lengths, successes and info of a batch of envs, on their device."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rlx.core.episode_stats import EpisodeStats
from rlx.envs.batched.conversion import is_finite
from rlx.envs.info import keys_for
from rlx.envs.success import ONLY_MID_EPISODE
from rlx.utils.errors import say


class EpisodeTally:
    """Each env has its own totals, so a step adds up nothing across envs."""

    def __init__(
        self, num_envs: int, device: torch.device, info_keys: Sequence[str], counted_step: str
    ) -> None:
        self._info_keys, self._counts_any_step = info_keys, counted_step == "any"
        self._shape, self._device = (num_envs,), device
        self._running: dict[str, Tensor] = {}  # Of each env's episode so far.
        self._sums: dict[str, Tensor] = {}
        self._counts: dict[str, Tensor] = {}
        self._watches_success = True

    @property
    def returns(self) -> Tensor:
        return self._tensor(self._running, "return")

    @property
    def lengths(self) -> Tensor:
        return self._tensor(self._running, "length")

    def add_step(self, reward: Tensor, info: dict[str, Tensor], is_counted: Tensor | None) -> None:
        def counted(values: Tensor) -> Tensor:
            return values if is_counted is None else torch.where(is_counted, values, 0)

        self.returns.add_(counted(reward))
        self.lengths.add_(1 if is_counted is None else is_counted)
        if (flag := _success_flag(info)) is not None:
            self._tensor(self._running, "has_succeeded").add_(counted(flag.nan_to_num() != 0))
        for name, values in self._logged(info).items():
            is_present = is_finite(values) if is_counted is None else is_finite(values) & is_counted
            self._add(f"info/{name}", values, is_present)
            self._tensor(self._running, f"info_sum/{name}").add_(torch.where(is_present, values, 0))

    def end_episodes(self, ended: Tensor, info: dict[str, Tensor]) -> None:
        for name, values in self._logged(info).items():
            self._add(f"final_info/{name}", values, ended & is_finite(values))
        if (so_far := self._running.get("has_succeeded")) is not None:
            flag = _success_flag(info)
            flag = torch.full_like(so_far, torch.nan) if flag is None else flag
            if self._counts_any_step:
                flag = torch.where((so_far > 0) & (flag.nan_to_num() == 0), 1, flag)
            self._add("success", flag, ended & ~flag.isnan())
        for name, values in self._running.items():
            self._add(name, values, ended)
            values.masked_fill_(ended, 0)

    def drop_episodes(self) -> None:
        for values in self._running.values():
            values.zero_()

    def move_into(self, stats: EpisodeStats) -> None:
        """All that was counted since the last call. This waits for the device."""
        if not self._sums or self._device.type == "meta":
            return
        names = sorted(self._sums)
        pairs = torch.stack([torch.stack([self._sums[k], self._counts[k]]) for k in names])
        totals = dict(zip(names, pairs.cpu().numpy().sum(-1).tolist(), strict=True))
        totals = {name: [total, round(count)] for name, (total, count) in totals.items() if count}
        for tensor in (*self._sums.values(), *self._counts.values()):
            tensor.zero_()
        if totals.pop("has_succeeded", [0])[0] and self._watches_success:
            self._watches_success = False
            if not totals.get("success", [0])[0]:
                say(ONLY_MID_EPISODE)
        stats.merge({"episodes": totals.get("return", [0, 0])[1], "totals": totals})

    def state_dict(self) -> dict[str, Any]:
        return {"running": self._running, "sums": self._sums, "counts": self._counts}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for key, tensors in self.state_dict().items():
            for tensor in tensors.values():
                tensor.zero_()
            for name, saved in state[key].items():
                self._tensor(tensors, name).copy_(saved)

    def _logged(self, info: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: values for name, values in info.items() if keys_for(name, self._info_keys)}

    def _add(self, name: str, values: Tensor, rows: Tensor) -> None:
        self._tensor(self._sums, name).add_(torch.where(rows, values, 0))
        self._tensor(self._counts, name).add_(rows)

    def _tensor(self, tensors: dict[str, Tensor], name: str) -> Tensor:
        if name not in tensors:
            tensors[name] = torch.zeros(self._shape, dtype=torch.float64, device=self._device)
        return tensors[name]


def _success_flag(info: dict[str, Tensor]) -> Tensor | None:
    return info.get("is_success", info.get("success"))
