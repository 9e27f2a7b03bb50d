import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rlx
from rlx.agents.dqn import DQN
from rlx.buffers.sum_tree import SumTree
from tests.buffers.test_replay import history, make
from tests.helpers import built, resume, rows, small, train, train_to_budget


@given(size=st.integers(1, 300) | st.integers(4000, 200_000), seed=st.integers(0, 1000))
def test_the_tree_finds_what_a_running_sum_finds(size, seed):
    rng, tree, weights = np.random.default_rng(seed), SumTree(size), np.zeros(size)
    for count in (size // 2 + 1, 3, 40):
        positions = rng.integers(size, size=count)
        weights[positions] = rng.integers(1, 100, count) ** 3
        tree.set(positions, weights[positions])
        shares = rng.random(50)
        expected = np.searchsorted(weights.cumsum(), shares * weights.sum(), side="right")
        assert tree.find(shares).tolist() == expected.tolist()
        assert weights[tree.find(np.array([0.0, 1.0]))].all()


def prioritized(capacity=4, batch_size=3000, **settings):
    spec, replay = make(1, capacity, batch_size=batch_size, alpha=0.5, beta=0.5, **settings)
    return spec, replay, replay._priorities


def shares_and_weights(priorities):
    numbers, weights = priorities.select(3000, 0.5, np.random.default_rng(0))
    held, first, counts = np.unique(numbers, return_index=True, return_counts=True)
    return held.tolist(), counts / 3000, weights[first]


def test_rows_are_drawn_by_priority_to_the_alpha_and_weighed_against_it():
    spec, replay, priorities = prioritized()
    replay.add(history(spec, 3))
    priorities.update_priorities(np.arange(3), np.float32([1, -16, 81]))
    replay.add(history(spec, 1))
    held, shares, weights = shares_and_weights(priorities)
    # The new row gets the top priority, 81, raised to alpha once.
    assert (held, shares) == ([0, 1, 2, 3], pytest.approx(np.array([1, 4, 9, 9]) / 23, abs=1e-3))
    assert weights == pytest.approx([1, 1 / 2, 1 / 3, 1 / 3], rel=1e-5)


def test_feedback_for_an_overwritten_row_or_a_nan_is_dropped_and_zero_stays_drawable():
    spec, replay, priorities = prioritized()
    replay.add(history(spec, 5))
    priorities.update_priorities(np.array([0, 1, 2]), np.float32([1e6, np.nan, 0]))
    assert priorities.state_dict()["weights"] == pytest.approx([1, 1e-3, 1, 1])


def test_beta_follows_its_schedule():
    spec, replay = make(1, 4, batch_size=64, alpha=1, beta="linear:0:1")
    replay.add(history(spec, 2))
    replay._priorities.update_priorities(np.arange(2), np.float32([1, 4]))
    batches = replay.batches_due()
    assert next(batches).weight.min() == 1
    replay._clock.step = replay._clock.budget // 2
    assert next(batches).weight.min() == pytest.approx(0.5)


def test_beta_is_logged_stretched_with_a_notice_and_can_be_set_on_resume(capsys):
    train("dqn", "buffer=prioritized")
    assert 0.4 < rows(resume("run", "steps=480", stop_at=1).path)[-1]["rate/beta"] < 0.8
    assert "epsilon, beta" in capsys.readouterr().err
    assert rows(resume("run", "buffer.beta=0.25").path)[-1]["rate/beta"] == 0.25


def test_the_loop_feeds_errors_back():
    with built(small("td3", "buffer=prioritized")) as parts:
        train_to_budget(parts.learner)
    assert len(set(parts.learner.buffer.state_dict()["priorities"]["weights"])) > 40


class Silent(DQN):
    reports_errors = False


class Boastful(DQN):
    def update(self, batch):
        return torch.zeros(())


@pytest.mark.parametrize(
    ("name", "message"),
    [("Silent", "cannot use priorities"), ("Boastful", "one error for each row")],
)
def test_an_agent_without_errors_is_refused_by_name(name, message):
    with pytest.raises(rlx.UsageError, match=message):
        train("dqn", f"buffer=prioritized algo._target_={__name__}:{name}")
