"""rlx from Python: settings as dicts, envs without a module, and the commands as functions."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlx
from rlx.config import overrides
from rlx.config.from_python import command_line
from tests.helpers import assert_same_run, column, record, small, train

USUAL = small("ppo", "env= algo.gamma=")
TEXT = st.text(st.sampled_from("a1 '\"\\,:=[]{}#é"), max_size=6)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT


@given(st.recursive(SCALARS, st.lists, max_leaves=4))
def test_a_python_value_arrives_as_it_is(value):
    (text,) = command_line([{"env.kwargs.x": value}], {})
    assert repr(overrides.parse([text])[0].value()) == repr(value)


def test_dicts_and_keywords_mean_what_strings_do():
    settings = {"env": {"id": "Pendulum", "kwargs": {"g": np.float32(4)}}, "algo.gamma": 0.5}
    run = rlx.train(*USUAL, settings, {"hydra.run.dir": Path("a")}, seed=3)
    assert_same_run(run, train("ppo", "env.kwargs.g=4.0 algo.gamma=0.5 seed=3"))
    opened = rlx.open_run("a")
    assert (opened.status, opened.step, opened.config["algo"]["gamma"]) == ("finished", 240, 0.5)
    assert opened.metrics() == run.metrics()


def pendulum(g):
    return lambda: gym.make("Pendulum-v1", g=g)


@pytest.mark.extended
def test_envs_from_lambdas_are_told_apart_resume_and_evaluate():
    runs = [
        rlx.train(*USUAL, f"hydra.run.dir=r/{g}", env=pendulum(g), callback=lambda row: False)
        for g in (2, 9)
    ]
    runs = [rlx.train(resume=run) for run in runs]
    assert_same_run(runs[0], train("ppo", "env.kwargs.g=2"))
    assert rlx.evaluate(runs[0])["return_mean"] == column("r/2", "eval/return")[-1]
    tables = rlx.report(runs, labels={"ppo": "<Ours>"}, out=Path("out"))
    assert [task["groups"][0]["settings"] for task in tables["tasks"]] == ["<Ours>"] * 2
    assert "&lt;Ours&gt;" in tables._repr_html_()
    assert Path("out/results.tex").exists()


@pytest.mark.slow
def test_a_run_from_a_notebook_goes_on_when_the_notebook_runs_again():
    start = "import gymnasium as gym, rlx\ng = 2\nmake = lambda: gym.make('Pendulum-v1', g=g)\n"
    call = (
        f"rlx.train(*{USUAL}, 'hydra.run.dir=a', env=make, callback=lambda row: row['step'] > 60)"
    )
    for step in (60, 240):
        subprocess.run([sys.executable, "-c", start + call], check=True)
        assert record("a")["step"] == step
    assert_same_run("a", train("ppo", "env.kwargs.g=2"))
    done = subprocess.run(
        [sys.executable, "-m", "rlx", "eval", "a"], capture_output=True, text=True
    )
    assert (done.returncode, "notebook" in done.stderr) == (2, True)
    subprocess.run([sys.executable, "-c", start + "rlx.evaluate('a', env=make)"], check=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": gym.make("Pendulum-v1")}, "Give its class, or a function"),
        ({"algo": dict}, "set 'algo._target_'"),
        ({"algo.gama": 1}, "Did you mean"),
        ({"callback": dict}, r"callbacks=\[MyCallback\]"),
    ],
)
def test_what_a_config_cannot_hold_is_refused(settings, message):
    with pytest.raises(rlx.UsageError, match=message):
        rlx.train(**settings)
