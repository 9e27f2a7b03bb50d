import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlx import UsageError
from rlx.buffers import memory
from rlx.buffers.replay import Replay, ReplayConfig
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import BufferContext, Clock
from rlx.core.spec import ActionSpec, EnvSpec, ObsLeaf

GAMMA = 0.9
LEAVES = ObsLeaf("obs/where", (2,), "float32"), ObsLeaf("obs/kind", (), "int64", (5,))


def make(
    num_envs,
    capacity,
    n_step=1,
    warmup=0,
    update_every=1,
    gradient_steps=1,
    batch_size=4,
    leaves=LEAVES,
    goals=None,
    **settings,
):
    spec = EnvSpec(leaves, ActionSpec(2, ()), num_envs)
    data_spec = DataSpec(
        source="envs",
        batch_kind="transitions",
        batch_size=batch_size,
        warmup=warmup,
        gamma=GAMMA,
        update_every=update_every,
        gradient_steps=gradient_steps,
    )
    config = ReplayConfig(capacity=capacity, n_step=n_step, **settings)
    return spec, Replay(
        config, data_spec, BufferContext(spec, torch.device("cpu"), 0, Clock(10**6), goals)
    )


def history(spec, length, seed=0):
    """Random experience. Some episodes are cut with no flag, as an inexact resume cuts them."""
    rng, columns = np.random.default_rng(seed), spec.columns(length, spec.num_envs)
    for array in columns.values():
        array[...] = (
            rng.random(array.shape) < 0.15 if array.dtype == bool else rng.random(array.shape) * 5
        )
    columns["first"][1:] |= (columns["terminated"] | columns["truncated"])[:-1]
    return columns


def film(columns, spec):
    """Give each image the frames of whole episodes, stacked as an env's are."""
    rng = np.random.default_rng(0)
    for leaf in spec.images:
        depth = leaf.shape[0] if len(leaf.shape) == 4 else 1
        for env in range(spec.num_envs):
            for row, is_first in enumerate(columns["first"][:, env]):
                if is_first or row == 0:
                    frames = [rng.integers(256, size=leaf.shape[-3:])] * depth
                frames = [*frames[-depth:], rng.integers(256, size=leaf.shape[-3:])]
                for name, stack in ((leaf.name, frames[:-1]), (f"next_{leaf.name}", frames[1:])):
                    columns[name][row, env] = np.reshape(stack, leaf.shape)
    return columns


@given(
    num_envs=st.integers(1, 3),
    capacity=st.integers(3, 40),
    n_step=st.integers(1, 6),
    chunks=st.lists(st.integers(1, 15), min_size=1, max_size=6),
    seed=st.integers(0, 1000),
)
def test_batches_equal_a_list_based_model(num_envs, capacity, n_step, chunks, seed):
    spec, replay = make(num_envs, capacity, n_step)
    all_rows, stop = history(spec, sum(chunks), seed), 0
    for length in chunks:
        stop += length
        replay.add({name: array[stop - length : stop] for name, array in all_rows.items()})
        held = range(max(0, stop - capacity // num_envs), stop)
        assert replay.storage.span() == held
        cells = [(row, env) for row in held for env in range(num_envs)]
        batch = replay.batch(np.array([row * num_envs + env for row, env in cells]))
        for index, (row, env) in enumerate(cells):
            column = {name: array[:, env] for name, array in all_rows.items()}
            window = [row]
            while (
                len(window) < n_step
                and window[-1] + 1 < stop
                and not column["first"][window[-1] + 1]
            ):
                window.append(window[-1] + 1)
            reward = sum(GAMMA**k * column["reward"][t] for k, t in enumerate(window))
            discount = 0 if column["terminated"][window[-1]] else GAMMA ** len(window)
            assert batch.reward[index] == pytest.approx(reward, rel=1e-5)
            assert batch.discount[index] == pytest.approx(discount, rel=1e-5)
            assert np.array_equal(batch.action[index], column["action"][row])
            for key in ("where", "kind"):
                assert np.array_equal(batch.obs[key][index], column[f"obs/{key}"][row])
                assert np.array_equal(
                    batch.next_obs[key][index], column[f"next_obs/{key}"][window[-1]]
                )


@pytest.mark.parametrize("num_envs", [1, 3, 8])
def test_the_update_ratio_does_not_depend_on_the_number_of_envs(num_envs):
    spec, replay = make(num_envs, 50, warmup=20, update_every=5, gradient_steps=2)
    served = 0
    for _ in range(120 // num_envs):
        replay.add(history(spec, 1))
        served += len(list(replay.batches_due()))
    assert served == 40


def test_sampling_is_uniform_over_what_the_ring_holds():
    spec, replay = make(2, 10, warmup=15, batch_size=20_000)
    columns = history(spec, 8)
    columns["reward"][...] = np.arange(16).reshape(8, 2)
    replay.add(columns)
    (batch,) = replay.batches_due()
    shares = batch.reward.long().bincount() / 20_000
    assert shares.tolist() == pytest.approx([0] * 6 + [0.1] * 10, abs=0.01)


def test_a_buffer_larger_than_memory_is_refused_with_an_estimate(monkeypatch):
    monkeypatch.setattr(memory, "usable_memory", lambda: 10**9)
    with pytest.raises(UsageError, match=r"need 2\.5 GB.*1\.0 GB.*buffer\.capacity"):
        memory.placement(2_500_000_000, torch.device("cpu"))


@pytest.mark.parametrize(("size", "home"), [(10**8, "cuda"), (9 * 10**8, "cpu")])
def test_replay_lives_on_the_gpu_only_when_it_fits(monkeypatch, size, home):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (10**9, 10**9))
    monkeypatch.setattr(memory, "usable_memory", lambda: 10**9)
    assert memory.placement(size, torch.device("cuda")).type == home
