"""`buffer.normalize_reward`."""

import numpy as np
import pytest
import torch

import rlx
from rlx.nn.reward_unit import RangeUnit, RunningUnit
from tests.helpers import assert_same_run, built, resume, small, train, train_to_budget

ON = "buffer.normalize_reward=true"


def test_the_running_unit_by_hand():
    unit, first = RunningUnit(1, 0.5), torch.tensor([[True], [False], [True], [False]])
    reward = torch.tensor([[2.0], [3], [-4], [0]])
    unit.observe(reward[:1], first[:1])
    assert unit.value == pytest.approx(2 / 5)
    unit.observe(reward[1:], first[1:])
    assert unit.value == pytest.approx(np.std([2, 4, -4, -2]))
    unit.observe(torch.zeros(1000, 1), torch.ones(1000, 1).bool())  # Rewards have become rare.
    assert unit.value == pytest.approx(4 / 5)


@pytest.mark.parametrize(
    ("returns", "expected"), [([-500, 0, 1500], 2), ([500, 499], 0.05), ([0, 0], 1)]
)
def test_the_range_unit_by_hand(returns, expected):
    (unit := RangeUnit()).observe_demos(None, None, np.array(returns))
    assert unit.value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("dqn", ON),
        *(
            pytest.param(algo, ON, marks=pytest.mark.extended)
            for algo in ("td3", "r2d1", "sac_recurrent")
        ),
    ],
)
def test_the_rewards_scale_changes_no_weight(algo, options):
    def weights(factor):
        wrapper = f"env.wrappers=[{{_target_:tests.toys.ScaledReward,factor:{factor}}}]"
        with built(small(algo, options, wrapper, "env.observe_last_step=false steps=100")) as parts:
            train_to_budget(parts.learner)
            agent = parts.learner.agent
            return [*agent.policy.parameters()], agent.replay_reward_unit.value / factor

    torch.testing.assert_close(weights(1), weights(1024), rtol=1e-4, atol=1e-5)


def test_both_horizons_of_demonstrations_are_scaled_and_stay_stored_as_they_were():
    def batches(options):
        with built(small("sacfd", options)) as parts:
            buffer, unit = parts.learner.buffer, parts.learner.agent.replay_reward_unit
            drawn = [buffer.batch(-1 - np.arange(8)) for _ in range(2)][-1]
            scale = unit.value if unit else 1
            return drawn.reward * scale, drawn.one_step.reward * scale, float(scale)

    *raw, _ = batches("")
    for setting in ("true", "range"):
        *scaled, scale = batches(f"buffer.normalize_reward={setting}")
        torch.testing.assert_close(scaled, raw)
        assert abs(np.log(scale)) > 1


def test_it_resumes_and_a_loaded_policy_gives_values_in_the_envs_units():
    unbroken = train("dqn", ON, folder="unbroken")
    train("dqn", ON, stop_at=100)
    assert_same_run(resume("run").path, unbroken.path)
    policy, obs = rlx.load("run"), np.zeros(4, np.float32)
    unit = policy.agent.replay_reward_unit.value
    own = policy.agent.q_values(torch.zeros(1, 4))[0].detach()
    assert unit > 2
    np.testing.assert_allclose(policy.q_values(obs), own * unit, rtol=1e-6)


def test_rewards_that_are_replaced_are_not_normalised():
    with pytest.raises(rlx.UsageError, match="an add-on replaces those"):
        train("diayn", ON)
    with pytest.raises(rlx.UsageError, match="should be true, false, auto or range"):
        train("sac", "buffer.normalize_reward=std")
