"""Frames stored once and sequences, with each other and the rest, against plain lists."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rlx.buffers.replay import Replay, ReplayConfig
from rlx.buffers.storage import row_bytes
from rlx.core.data_spec import DataSpec, SequenceSpec
from rlx.core.protocols import BufferContext, Clock
from rlx.core.spec import ActionSpec, EnvSpec, ObsLeaf
from tests.buffers.test_replay import GAMMA, film, history, make


def leaves_of(frames):
    image = (2, 1, 3) if frames == 1 else (frames, 2, 1, 3)
    return ObsLeaf("obs/camera", image, "uint8"), ObsLeaf("obs/where", (2,), "float32")


def reloaded(replay, fresh, segment):
    """`fresh`, holding what a checkpoint of `replay` in segments of this many rows would give."""
    held = replay.storage.span()
    fresh.storage.seek(held.start)
    for start in held[::segment]:
        fresh.storage.load(replay.storage.read(range(start, min(start + segment, held.stop))))
    fresh.load_state_dict(replay.state_dict())
    return fresh


@given(
    envs=st.integers(1, 3),
    capacity=st.integers(3, 30),
    frames=st.integers(1, 4),
    chunks=st.lists(st.integers(1, 15), min_size=1, max_size=6),
    segment=st.integers(1, 9),
    seed=st.integers(0, 1000),
)
def test_stacks_come_back_as_they_went_in_also_after_a_reload(
    envs, capacity, frames, chunks, segment, seed
):
    spec, replay = make(envs, capacity, leaves=leaves_of(frames))
    # The buffer begins in the middle of an episode, as after a resume without one.
    everything = {k: v[3:] for k, v in film(history(spec, 3 + sum(chunks), seed), spec).items()}
    for stop, length in zip(np.cumsum(chunks), chunks, strict=True):
        replay.add({name: array[stop - length : stop] for name, array in everything.items()})
        if length % 2:
            replay = reloaded(replay, make(envs, capacity, leaves=leaves_of(frames))[1], segment)
        batch, held = replay.batch(np.array(replay.storage.transitions())), replay.storage.span()
        for field, name in ((batch.obs, "obs/camera"), (batch.next_obs, "next_obs/camera")):
            expected = everything[name][held.start : held.stop]
            assert np.array_equal(field["camera"], np.concatenate(expected))


def test_a_million_atari_steps_are_estimated_at_their_frames_and_little_more():
    spec = EnvSpec((ObsLeaf("obs", (4, 1, 84, 84), "uint8"),), ActionSpec(0, (6,)), 1)
    assert 84 * 84 < row_bytes(spec) < 7100


def sequence_replay(spec, capacity, n_step, length, stride, burn_in, **options):
    data_spec = DataSpec(
        source="envs",
        batch_kind="sequences",
        batch_size=12 * length,
        gamma=GAMMA,
        sequences=SequenceSpec(length, stride, burn_in),
    )
    context = BufferContext(spec, torch.device("cpu"), 0, Clock(10**6), None, carry_size=2)
    return Replay(ReplayConfig(capacity=capacity, n_step=n_step, **options), data_spec, context)


def ages(first):
    found = []
    for is_first in first:
        found.append(0 if is_first or not found else found[-1] + 1)
    return found


@settings(max_examples=100)
@given(
    envs=st.integers(1, 3),
    spare_rows=st.integers(0, 15),
    frames=st.integers(1, 3),
    n_step=st.integers(1, 3),
    stride=st.integers(1, 3),
    overlap=st.integers(0, 3),
    burn_in=st.integers(0, 4),
    prioritized=st.booleans(),
    chunks=st.lists(st.integers(1, 12), min_size=1, max_size=4),
    seed=st.integers(0, 1000),
)
def test_sequences_equal_a_list_based_model(
    envs, spare_rows, frames, n_step, stride, overlap, burn_in, prioritized, chunks, seed
):
    spec, length = EnvSpec(leaves_of(frames), ActionSpec(2, ()), envs), stride + overlap
    arguments = spec, (length + spare_rows) * envs, n_step, length, stride, burn_in
    options = {"alpha": 0.5, "beta": 1} if prioritized else {}
    replay, everything = sequence_replay(*arguments, **options), history(spec, sum(chunks), seed)
    film(everything, spec)["action"][..., 0] = np.arange(sum(chunks) * envs).reshape(-1, envs)
    everything["carry"] = everything["action"] + 0.5
    priority, top = {}, 1.0
    for stop, count in zip(np.cumsum(chunks), chunks, strict=True):
        replay.add({name: array[stop - count : stop] for name, array in everything.items()})
        priority |= dict.fromkeys(range((stop - count) * envs, stop * envs), top)
        if count % 2:
            replay = reloaded(replay, sequence_replay(*arguments, **options), 4)
        held, batch = range(max(0, stop - length - spare_rows), stop), next(replay.batches_due())
        numbers = batch.action[0, :, 0].long().tolist()
        for index, (row, env) in enumerate(divmod(number, envs) for number in numbers):
            column = {name: array[:stop, env] for name, array in everything.items()}
            age = ages(column["first"])
            assert row in held
            assert age[row] % stride == 0
            end = next((t for t in range(row + 1, stop) if column["first"][t]), stop)
            begin = row - min(age[row], burn_in)
            begin = begin if begin in held else row
            assert np.array_equal(batch.carry[index], column["carry"][begin])
            assert batch.is_burn_in[:, index].tolist() == [
                time >= begin for time in range(row - burn_in, row)
            ]
            assert batch.inside[:, index].tolist() == [t < end for t in range(row, row + length)]
            for key in ("camera", "where"):
                seen = [*column[f"obs/{key}"][begin : row + 1], *column[f"next_obs/{key}"][row:end]]
                given_obs = batch.obs[key][burn_in - (row - begin) :, index][: len(seen)]
                assert np.array_equal(given_obs, seen[: len(given_obs)])
            for time, at in enumerate(range(row, min(row + length, end))):
                window = range(at, min(at + n_step, end))
                reward = sum(GAMMA**k * column["reward"][t] for k, t in enumerate(window))
                discount = 0 if column["terminated"][window[-1]] else GAMMA ** len(window)
                folded = batch.reward[time, index], batch.discount[time, index]
                assert folded == pytest.approx((reward, discount), rel=1e-5)
                assert batch.ahead[time, index] == time + len(window)
                assert np.array_equal(batch.action[time, index], column["action"][at])
        assert batch.ahead.max() < len(batch.obs["where"]) - burn_in == length + n_step

        drawn = np.array([priority[number] ** 0.5 for number in numbers])
        expected = drawn.min() / drawn if prioritized else 1
        assert batch.weight.numpy() == pytest.approx(expected, rel=1e-4)
        errors = {number: number % 7 + 0.5 for number in numbers}
        replay.update_priorities(torch.tensor([errors[number] for number in numbers]))
        priority, top = priority | errors, max(top, *errors.values())


def test_every_sequence_is_drawn_equally_often():
    spec = EnvSpec(leaves_of(1), ActionSpec(2, ()), 1)
    replay, columns = sequence_replay(spec, 12, 1, 4, 2, 1), spec.columns(9, 1)
    columns["first"][[0, 5]], columns["action"][:, 0, 0] = True, range(9)
    replay.add(columns | {"carry": columns["action"]})
    starts = torch.cat([batch.action[0, :, 0] for batch in replay.batches_due()])
    values, counts = starts.unique(return_counts=True)
    assert values.tolist() == [0, 2, 4, 5, 7]
    assert counts / len(starts) == pytest.approx([0.2] * 5, abs=0.04)
