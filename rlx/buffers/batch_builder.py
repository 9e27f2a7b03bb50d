"""Builds a batch from sampled transitions: HER's relabelling, a reward model, n-step returns."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from rlx.buffers.hindsight import Hindsight
from rlx.buffers.storage import ReplayStorage
from rlx.buffers.tensor_cache import NO_CACHE, TensorCache
from rlx.buffers.uniform_sampler import UniformSampler, as_transitions
from rlx.buffers.windows import Windows, discounts, n_step_return, windows
from rlx.core.addon import Addon
from rlx.core.batch import Batch, obs_from
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import BufferContext
from rlx.core.spec import Array
from rlx.utils.transfers import all_to_device

ONE_STEP = "one_step:"  # The prefix of the fields of `Batch.one_step`.


class BatchBuilder:
    """Reads one storage. Rewards are replaced before the n-step return sums them."""

    def __init__(
        self,
        storage: ReplayStorage,
        hindsight: Hindsight | None,
        n_step: int,
        data_spec: DataSpec,
        context: BufferContext,
    ) -> None:
        self.storage = storage
        self.hindsight = hindsight
        self._n_step = n_step
        self._data_spec = data_spec
        self._device, self._reward_model = context.device, context.reward_model
        self._cache = TensorCache(context.reuses_batches)
        self._uploads = context.device.type != "cpu"
        self.sampler = UniformSampler(storage, context.spec, context.device)
        self._at_start = [leaf.name for leaf in context.spec.obs] + ["action"]
        self._at_end = [f"next_{leaf.name}" for leaf in context.spec.obs]
        self._stored = [*self._at_start, *self._at_end, "reward"]
        changes_rewards = hindsight or context.reward_model or "bonus" in storage.host
        self._has_one_step = data_spec.fills_one_step(n_step)
        needs_more = self._has_one_step or data_spec.needs_next_action
        self._is_as_stored = n_step == 1 and not (changes_rewards or needs_more)

    def read(self, start: Array) -> dict[str, Tensor]:
        """The fields of the transitions numbered `start`, on the run's device."""
        if self._is_as_stored:
            return self._as_stored(start)
        storage, window = self.storage, windows(self.storage, start, self._n_step)
        goals = self.hindsight and self.hindsight.relabel(start, window)
        if self._reward_model:
            cells = np.where(window.inside, window.cells, window.cells[:, :1])
            # The demonstrations' share of a batch varies, so pad it: each new shape would be
            # compiled.
            rows = max(len(start), self._data_spec.batch_size + self._data_spec.demo_batch_size)
            steps = as_transitions(self.sampler.fields(np.resize(cells, rows * self._n_step)))
            reward = Addon.to_numpy(self._reward_model(steps))[: cells.size]
            window = replace(window, reward=reward.reshape(cells.shape))
        fields = storage.gather(self._at_start, window.cells[:, 0], self._cache)
        fields |= self._outcome(window, self._cache)
        short = self._outcome(window.first_step(), NO_CACHE) if self._has_one_step else {}
        if goals:
            goals.write_to(fields)
            goals.write_to(short)
        if short:
            fields |= {ONE_STEP + name: field for name, field in short.items()}
        return all_to_device(fields, self._device) if self._uploads else fields

    def _as_stored(self, start: Array) -> dict[str, Tensor]:
        """The usual batch, in a third of the time that windows of one step would take."""
        cells, cache = start % self.storage.cells, self._cache
        fields = self.storage.gather(self._stored, cells, cache)
        terminated = self.storage.host["terminated"].take(cells)
        fields["discount"] = cache.take("discount", discounts(self._data_spec.gamma), terminated)
        return all_to_device(fields, self._device) if self._uploads else fields

    def _outcome(self, window: Windows, cache: TensorCache) -> dict[str, Tensor]:
        reward, discount, last = n_step_return(window, self._data_spec.gamma)
        fields = self.storage.gather(self._at_end, last, cache)
        fields["reward"] = cache.put("reward", reward)
        fields["discount"] = cache.put("discount", discount)
        if self._data_spec.needs_next_action:
            fields |= self._next_action(last, cache)
        return fields

    def _next_action(self, cells: Array, cache: TensorCache) -> dict[str, Tensor]:
        """Of the steps after those in `cells`. At an episode's end, it repeats their own."""
        window = windows(self.storage, self.storage.numbers_in(cells), 2)
        has_next = window.inside[:, 1].copy()
        after = np.where(has_next, window.cells[:, 1], cells)
        return {
            "next_action": self.storage.gather(["action"], after)["action"],
            "has_next_action": cache.put("has_next_action", has_next),
        }


def as_batch(fields: dict[str, Tensor], weight: Tensor, is_demo: Tensor | None) -> Batch:
    def horizon(prefix: str) -> Batch:
        reward, discount = fields[prefix + "reward"], fields[prefix + "discount"]
        next_obs = obs_from(fields, prefix + "next_obs")
        after = fields.get(prefix + "next_action"), fields.get(prefix + "has_next_action")
        own = obs_from(fields), fields["action"], reward, next_obs, discount, weight, is_demo
        return Batch(*own, None, *after)

    if ONE_STEP + "reward" in fields:
        return horizon("")._replace(one_step=horizon(ONE_STEP))
    return horizon("")
