"""What a resume or `init_from` cannot carry over is said."""

import json
import sys
from pathlib import Path

import pytest

import rlx
from tests.helpers import assert_identical, awkward, resume, saved, train

pytestmark = pytest.mark.extended


@pytest.mark.parametrize(
    ("algo", "shows", "stop_at", "notice"),
    [
        ("dqn", "reward", 20, "is not exact"),  # Between two episodes.
        ("dqn", "observation", 20, "is not exact"),
        ("dqn", "observation", 24, "is not exact"),
        ("cem", "reward", 20, "is not exact"),
        ("dqn", "rarely", 20, "may not be exact: Remembering.episodes"),
    ],
)
def test_state_that_outlives_an_episode_is_noticed(algo, shows, stop_at, notice, capsys):
    options = awkward("Remembering", f"env.kwargs.shows={shows} log.every=4")
    assert train(algo, options, stop_at=stop_at).status == "stopped"
    resume("run")
    assert capsys.readouterr().err.count(f"The resume {notice}") == 1


@pytest.mark.parametrize("algo", ["dqn", "cem"])
def test_an_env_that_keeps_nothing_or_saves_it_gets_no_notice(algo, capsys):
    for env in ("Steps", "Levels"):
        train(algo, awkward(env), stop_at=20, folder=env)
        resume(env)
    assert "The resume" not in capsys.readouterr().err


def test_clad_takes_diayns_discriminator_and_lists_what_it_does_not_load(capsys):
    train("diayn", "steps=60 eval.every=0", folder="diayn")
    train("clad", "init_from=diayn steps=2 eval.every=0")
    ours, theirs = saved("run")["addon.clad"], saved("diayn")["addon.diayn"]
    assert_identical(ours["discriminator"], theirs["discriminator"])
    assert "does not load: addon.clad.narrow." in capsys.readouterr().err
    train("sac", "init_from=diayn init_skill=0 steps=2 addon=rnd", folder="other")
    listed = capsys.readouterr().err.partition("does not load: ")[2].splitlines()[0]
    assert "addon.rnd." in listed
    assert "its addon.diayn" in listed


@pytest.fixture
def own_env():
    Path("own_reward.py").write_text("REWARD = 1\n")
    Path("own_env.py").write_text(
        "import sys\nfrom own_reward import REWARD\nfrom tests.awkward import Steps\n"
        "print('imported', file=sys.stderr)\nclass Own(Steps): pass\n"
    )
    yield awkward("Steps", "env=own_env:Own")
    for name in ("own_env", "own_reward"):
        sys.modules.pop(name, None)


def test_resume_eval_and_report_say_that_the_users_code_has_changed(own_env, cli):
    train("ppo", own_env, folder="runs/a")
    train("ppo", own_env, "seed=1", folder="runs/b", stop_at=1)
    Path("own_reward.py").write_bytes(b"REWARD = 1\r\n")
    assert "code of" not in cli("eval runs/a")[2] + cli("report runs")[2]
    Path("own_reward.py").write_text("REWARD = 2\n")
    for command in ("resume runs/b", "eval runs/a"):
        assert "The code of own_reward has changed" in cli(command)[2]
    train("ppo", own_env, "seed=2", folder="runs/c")
    midway, between = json.loads(cli("report runs --json")[1])["warnings"]
    assert "runs/b, the code of own_reward changed at step 20" in midway
    assert "own_reward differs between runs, such as runs/a and runs/c" in between


def test_a_stored_runs_modules_are_named_before_they_are_imported(own_env, cli, capsys):
    wrapper = "env.wrappers=[gymnasium.wrappers:OrderEnforcing]"
    train("ppo", own_env, wrapper, "model._target_=tests.toys:Spectral model.hidden=", stop_at=1)
    line = "code that is not rlx's: gymnasium.wrappers, own_env, tests.toys"
    for command in ("eval run", "collect run episodes=1", "resume run"):
        del sys.modules["own_env"]
        err = cli(command)[2]
        assert 0 < err.find(line) < err.find("imported\n")
    rlx.load("run")
    assert line in capsys.readouterr().err
    train("ppo", "steps=20", folder="plain")
    assert "not rlx's" not in cli("eval plain")[2]
