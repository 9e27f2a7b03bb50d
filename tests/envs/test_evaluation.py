import pytest

from rlx.envs import evaluation
from tests.helpers import ROOT, rows, saved, train

ENDLESS = "env=tests.toys:Constant env.kwargs.ending=never env.max_episode_steps=null steps=20"


@pytest.mark.parametrize(("option", "cap"), [("", 30), ("eval.max_steps=12", 12)])
def test_an_endless_episode_stops_at_a_stated_cap(option, cap, capsys, monkeypatch):
    monkeypatch.setattr(evaluation, "DEFAULT_CAP", 30)
    last = rows(train("ppo", ENDLESS, option).path)[-1]
    assert (last["eval/return"], last["eval/capped"]) == (cap, 2)
    assert f"cut 2 episodes off at {cap} steps" in capsys.readouterr().err


def test_every_evaluation_plays_the_same_episodes():
    returns = [row.get("eval/return") for row in rows(train("sac", "algo.lr=0").path)]
    assert len([value for value in returns if value]) == 3
    assert len(set(returns) - {None}) == 1


def test_eval_env_changes_evaluation_alone():
    last = rows(train("ppo", "env=tests.toys:Counting eval.env.kwargs.length=5").path)[-1]
    assert (last["train/length"], last["eval/length"]) == (3, 5)


def test_evaluation_sees_a_wrappers_state_and_leaves_it_alone():
    options = "env=tests.toys:Constant steps=20 env.wrappers=[tests.toys:Curriculum]"
    level = saved(train("ppo", options).path)["env"]["Curriculum#0"]["level"]
    assert level == pytest.approx(10 * 0.01)


def test_best_holds_the_highest_scoring_evaluation():
    run = train("sac", "eval.every=20 algo.lr=0.05")
    best = max(rows(run.path), key=lambda row: row["eval/return"])
    assert best["step"] < run.step
    assert saved(run.path, "best")["step"] == best["step"]


def test_an_env_with_other_kwargs_keeps_its_own_state_and_says_so(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "docs" / "examples")
    corridor = "env=corridor:Corridor eval.env_state=train"
    train("sac", corridor)
    assert "constructor's state" not in capsys.readouterr().err
    train("sac", corridor, "eval.env.kwargs.length=5", folder="other")
    assert capsys.readouterr().err.count("constructor's state") == 1
