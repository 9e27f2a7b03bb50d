"""The conventions of other trainers' envs work here too."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import rlx
from rlx.envs import global_draws
from rlx.utils.randomness import Stream, derive_seed
from tests import awkward as envs
from tests.helpers import assert_same_run, awkward, column, resume, rows, saved, small, train

pytestmark = pytest.mark.extended


@pytest.mark.parametrize("algo", ["ppo", "cem"])
def test_an_env_may_compute_gradients(algo):
    assert train(algo, awkward("Learning")).status == "finished"


def test_each_copy_gets_its_own_number_and_evaluation_the_next(calls):
    train("ppo", awkward("Arguments", "env.num_envs=3 env.index_kwarg=rank"))
    assert [call["rank"] for call in calls] == [0, 1, 2, 3, 3]


def test_every_reset_gets_its_own_copy_of_the_options(calls):
    options = "env.reset_options.a=1 env.reset_options.b=2 eval.env.reset_options.b=3"
    train("ppo", awkward("Arguments", options))
    given = [call for call in calls if call]
    assert (given.count({"a": 1, "b": 2}), given.count({"a": 1, "b": 3})) == (14, 6)


def test_a_nested_target_is_built_except_in_a_run_from_before_that(calls):
    array = "{_target_:numpy.array,object:[3]}"
    wrapper = f"{{_target_:gymnasium.wrappers:ClipReward,min_reward:{array}}}"
    kwargs = f"env.kwargs.x=[{{_target_:numpy:ones,_args_:[2]}}] env.kwargs.f={array}"
    train(
        "ppo", awkward("Arguments", kwargs, f"env.kwargs.f._partial_=true env.wrappers=[{wrapper}]")
    )
    assert (calls[0]["x"][0].tolist(), calls[0]["f"]().tolist()) == ([1, 1], [3])
    assert column("run", "eval/return")[-1] == 15
    train("ppo", awkward("Arguments", kwargs, "env.build_targets=false"), folder="old")
    assert calls[-1]["f"] == {"_target_": "numpy.array", "object": [3]}


@pytest.mark.parametrize("source", ["method", "observation"])
def test_a_mask_from_a_method_or_the_observation_is_obeyed(source, cli):
    options = awkward("Masked", f"env.kwargs.source={source} log.info=[allowed]")
    train("dqn", options)
    assert column("run", "train/info/allowed") == column("run", "eval/info/allowed") == [1] * 3
    with rlx.record(envs.Masked(source), "demos.npz") as recorder:
        recorder.play(lambda obs: recorder.unwrapped.t % 3, episodes=2)
    assert train("bc", options, "demos=demos.npz", folder="bc").status == "finished"
    if source == "observation":
        assert rlx.load("run").act({"t": 0, "action_mask": [0, 0, 1]}) == 2
    _, _, err = cli("train", small("dqn", options, "env.mask_from=info hydra.run.dir=old"))
    assert "masks nothing" in err
    assert column("old", "train/info/allowed")[0] < 1


@pytest.mark.parametrize("fails_at", ["construction", "render"])
@pytest.mark.parametrize("option", ["eval.video=true", "env.pixels=16"])
def test_an_env_that_cannot_draw_is_refused(fails_at, option):
    with pytest.raises(rlx.UsageError, match=r"cannot be shown.*modes are: ansi"):
        train("ppo", awkward("Undrawable", f"env.kwargs.fails_at={fails_at}", option))


def test_gymnasiums_normalisers_resume_exactly_and_returns_stay_raw():
    options = awkward("normalized", "env.num_envs=2")
    train("ppo", options, stop_at=1)
    assert_same_run(resume("run").path, train("ppo", options, folder="unbroken").path)
    assert column("run", "train/return") == pytest.approx([500] * 3, abs=5)
    assert saved("run")["env"]["NormalizeObservation#0"]["count"] == pytest.approx(37, abs=0.01)


@pytest.mark.parametrize("exports", [False, pytest.param(True, marks=pytest.mark.extended)])
def test_their_statistics_are_frozen_in_evaluation_and_part_of_the_policy(exports, cli):
    train("ppo", awkward("normalized", "algo.lr=0.03"))
    act, env, total = rlx.load("run").act, envs.Drifting(), 0
    if exports:
        assert cli("export run")[0] == 0
        session = onnxruntime.InferenceSession("run/policy.onnx")

        def act(obs):
            return session.run(None, {"obs": np.float32([obs])})[0][0]

    obs, _ = env.reset(seed=derive_seed(0, Stream.EVAL_EPISODE, 1))
    for _ in range(5):
        obs, reward, *_ = env.step(act(obs))
        total += reward
    score = json.loads(cli("eval run --json")[1])["returns"][1]
    assert abs(score - 500) > 0.01
    assert score == pytest.approx(total, abs=1e-4)


def test_a_run_that_would_lose_their_statistics_is_refused(cli):
    train("sac", awkward("normalized", "steps=30"), folder="source")
    assert "not raw" in cli("collect source episodes=1")[2]
    for algo, options in [
        ("sac", awkward("Drifting", "init_from=source")),
        ("distill", awkward("Drifting", "teacher=source")),
        ("bc", awkward("normalized", "demos=demos.npz")),
    ]:
        with pytest.raises(rlx.UsageError, match="NormalizeObservation"):
            train(algo, options)


def test_a_wrapper_that_a_policy_could_not_repeat_after_them_is_refused():
    with pytest.raises(rlx.UsageError, match="Apply NormalizeObservation last"):
        train("ppo", awkward("normalized", "env.kwargs.outer=tanh"))


def test_every_id_of_an_extra_is_found_without_its_module():
    program = """
import gymnasium as gym
from rlx.envs.names import resolve
assert resolve("Breakout-v4")[0] == "Breakout-v4"
assert resolve("frankakitchen")[0] == "FrankaKitchen-v1"
assert all(resolve(name)[0] == name for name in list(gym.registry))
"""
    subprocess.run([sys.executable, "-c", program], check=True)


MANY = "env.num_envs=6 env.index_kwarg=index steps=120 eval.every=0"


def test_among_many_copies_one_watches_for_global_draws(monkeypatch):
    watched = []
    monkeypatch.setattr(global_draws, "has_drawn_since", lambda seed: bool(watched.append(seed)))
    train("ppo", awkward("Arguments", MANY))
    assert len(watched) == 20 + 5 + 1  # The first copy's steps and resets.


def test_what_it_finds_holds_for_all(capsys):
    options = awkward("LateDraws", MANY, "algo.rollout_steps=4")
    train("ppo", options, stop_at=1)
    assert_same_run(resume("run").path, train("ppo", options, folder="unbroken").path)
    assert "exact for" not in capsys.readouterr().err
    assert rows("run")[-1]["train/return"] > 0
    train("ppo", options, "env.kwargs.copy=3", folder="other")
    assert capsys.readouterr().err.count("before rlx had begun to seed") == 1
