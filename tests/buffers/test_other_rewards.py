"""HER keeps the part of a reward that does not depend on the goal."""

import numpy as np
import pytest

import rlx
from tests.helpers import assert_same_run, awkward, built, resume, small, train, train_to_budget

HER = "buffer=her buffer.n_step=1 buffer.capacity=300 buffer.relabel=1 steps=280 eval.every=0"


@pytest.mark.parametrize(
    ("extra", "rest"),
    [
        ("crash", lambda t: -100.0 * (t == 17)),
        ("time", lambda t: -0.25 + 0 * t),
        ("effort", lambda t: -0.01 * t),
    ],
)
def test_a_relabelled_reward_keeps_its_penalty(extra, rest):
    with built(small("sac", awkward("Driving", HER, f"env.kwargs.extra={extra}"))) as parts:
        train_to_budget(parts.learner)
    batch = parts.learner.buffer.batch(np.arange(280))
    achieved, desired = batch.next_obs["achieved_goal"], batch.next_obs["desired_goal"]
    assert (desired != 0.3).all()
    expected = -(achieved - desired).abs()[:, 0].numpy() + rest(np.arange(280) % 17 + 1)
    assert batch.reward.numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_an_action_penalty_beside_a_sparse_reward_is_accepted(seed):
    options = f"env.kwargs={{extra:force,sparse:true}} seed={seed} algo.learning_starts=270"
    assert train("sac", awkward("Driving", HER, options)).status == "finished"


def test_a_run_from_before_the_key_drops_it_as_it_did():
    options = awkward("Driving", HER, "env.kwargs.extra=crash buffer.other_rewards=null")
    with built(small("sac", options)) as parts:
        train_to_budget(parts.learner)
    assert parts.learner.buffer.batch(np.arange(280)).reward.min() > -3


def test_such_a_run_resumes_exactly():
    options = awkward("Driving", HER, "env.kwargs.extra=crash buffer.capacity=50 steps=120")
    train("sac", options, stop_at=70)
    assert_same_run(resume("run").path, train("sac", options, folder="unbroken").path)


@pytest.mark.parametrize(
    "extra", ["factor", "arrival", "progress", "info", "distance env.kwargs.sparse=true"]
)
def test_a_difference_that_depends_on_the_goal_is_refused(extra):
    with pytest.raises(rlx.UsageError, match="does not give the rewards that step returned"):
        train("sac", awkward("Driving", HER, f"env.kwargs.extra={extra}"))
