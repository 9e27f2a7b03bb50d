"""What the training envs hand on: transitions, seeds and episode statistics."""

import numpy as np
import pytest

import rlx
from rlx.envs.actions import ActionWriter
from tests import toys
from tests.helpers import built, rows, small, train

COUNTING = "env=tests.toys:Counting"


def experience(*options, steps=7):
    with built(small("ppo", COUNTING, f"algo.rollout_steps={steps}", *options)) as parts:
        chunk = parts.collector.collect(parts.learner.clock)
    return {name: column[:, 1].tolist() for name, column in chunk.items()}


def test_no_transition_crosses_an_episode_though_the_env_reuses_its_array():
    chunk = experience()
    assert chunk["obs"] == [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2], [2, 0]]
    assert chunk["next_obs"] == [[0, 1], [0, 2], [0, 3], [1, 1], [1, 2], [1, 3], [2, 1]]
    assert chunk["reward"] == [1, 2, 3, 1, 2, 3, 1]
    assert chunk["terminated"] == [0, 0, 1, 0, 0, 1, 0]
    assert chunk["first"] == [1, 0, 0, 1, 0, 0, 1]
    assert not any(chunk["truncated"])


def test_a_time_limit_truncates_on_its_last_step():
    chunk = experience("env.max_episode_steps=2", steps=5)
    assert (chunk["truncated"], chunk["terminated"]) == ([0, 1, 0, 1, 0], [0] * 5)


def test_stacked_frames_start_afresh_with_each_episode():
    chunk = experience("env.frame_stack=2", steps=4)
    assert chunk["obs"][2:] == [[[0, 1], [0, 2]], [[1, 0], [1, 0]]]
    assert chunk["next_obs"][2:] == [[[0, 2], [0, 3]], [[1, 0], [1, 1]]]


def test_returns_lengths_and_successes_are_logged():
    last = rows(train("ppo", COUNTING, "steps=60 eval.episodes=4").path)[-1]
    expected = {"return": 6, "length": 3, "success": 0.5}
    assert {key: last[f"train/{key}"] for key in expected} == expected
    assert {key: last[f"eval/{key}"] for key in expected} == expected
    assert last["train/episodes"] == 20


def test_adjacent_runs_envs_and_evaluation_share_no_seed(monkeypatch):
    monkeypatch.setattr(toys.Counting, "seeds", seeds := [])
    for seed in range(3):
        train("ppo", COUNTING, f"seed={seed} steps=60 eval.episodes=5", folder=seed)
    assert len(set(seeds)) == len(seeds) == 3 * (22 + 5)


def test_each_action_dimension_gets_its_own_range():
    decode = ActionWriter(toys.ACTION_SPACES["lopsided"]()).decode
    assert decode(np.float32([-1, 0, 1, 0.5])).tolist() == [[0, 2], [5, 100.75]]
    assert decode(np.float32([9, -9, 0, 1])).tolist() == [[1, -3], [5, 101]]


def test_continuous_parts_come_first_and_choices_keep_their_start():
    action = ActionWriter(toys.ACTION_SPACES["hybrid"]()).decode(np.float32([-1, 0.5, 3]))
    assert (action["move"].tolist(), action["tool"]) == ([0, 1.5], 4)


def test_chosen_info_keys_are_averaged_over_steps_and_over_episode_ends(capsys):
    last = rows(train("ppo", COUNTING, "steps=60 log.info=[arm.height,arm.hight]").path)[-1]
    for section in ("train", "eval"):
        assert (last[f"{section}/info/arm.height"], last[f"{section}/final_info/arm.height"]) == (
            20,
            30,
        )
    assert (
        "'arm.hight' was not in the info of the first episode. Did you mean 'arm.height'"
        in capsys.readouterr().err
    )
    with pytest.raises(rlx.UsageError, match="'mood' must be a single number"):
        train("ppo", COUNTING, "log.info=mood", folder="other")


@pytest.mark.parametrize("env", ["Walk", "Walk env.kwargs.source=python", "Forgetful"])
def test_an_env_that_ignores_its_seed_still_repeats_with_it(env):
    options = f"env=tests.toys:{env} steps=60"
    runs = [train("ppo", options, f"seed={n // 2}", folder=n).path for n in range(3)]
    assert rows(runs[0]) == rows(runs[1]) != rows(runs[2])
