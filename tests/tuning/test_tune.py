import json
import os
import re
import signal
from pathlib import Path

import optuna
import pytest

import rlx
from rlx.config.files import read_config
from rlx.config.ranges import Interval, Range, split_ranges
from rlx.tuning.objectives import Progress, TimeToReach
from tests.helpers import (
    defaults,
    is_offline,
    logged_step,
    process,
    record,
    rows,
    small,
    tiered,
    wait_for,
)

HERE = "hydra.sweep.dir=study"
LOG_LR = "algo.lr=tag(log,interval(1e-5,1e-1))"


def trials(folder="study"):
    study = optuna.load_study(study_name="rlx", storage=f"sqlite:///{folder}/study.db")
    return [
        (t.state.name, t.value, t.user_attrs["overrides"], t.intermediate_values)
        for t in study.trials
    ]


def test_ranges_are_read_from_hydras_syntax():
    texts = [LOG_LR, "a=int(interval(1,8))", "b=interval(0,1)", "c=[1,2],[3]", "d=range(2)", "e=1"]
    assert split_ranges(texts) == (
        ["e=1"],
        [
            Range("algo.lr", Interval(1e-5, 0.1, log=True, whole=False)),
            Range("a", Interval(1, 8, log=False, whole=True)),
            Range("b", Interval(0, 1, log=False, whole=False)),
            Range("c", ("[1,2]", "[3]")),
            Range("d", ("0", "1")),
        ],
    )


@pytest.mark.parametrize("algo", tiered("sac"))
def test_every_algorithm_has_a_valid_search_space_less_what_is_fixed(algo, cli):
    has_gamma = "gamma" in defaults(algo)["algo"]
    fixed, free = ("gamma=0.5", "lr") if has_gamma else ("population=8", "sigma")
    fixed, free = ("batch_size=8", "lr") if is_offline(algo) else (fixed, free)
    free = "bc_coef" if algo == "rebrac" else free
    free = "target_kl" if "lr_range" in defaults(algo)["algo"] else free
    fixed_too = [word for word in small(algo) if word.startswith(("env=", "demos=", "teacher="))]
    status, _, err = cli(f"tune algo={algo} algo.{fixed} --dry-run", fixed_too)
    (searched,) = re.findall("Searching (.*)", err)
    assert (status, f"algo.{free}=" in searched, fixed.split("=")[0] in searched) == (
        0,
        True,
        False,
    )
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("algo.gamma=interval(0.9,1.1)", "algo.gamma=1.1"),
        ("algo.epochs=interval(2,20)", "write int(interval"),
        ("minutes=5", "minutes would cut"),
        ("algo.lr=tag(log,interval(0,1))", "above 0"),
        ("algo.lr=interval(1,0)", "low to high"),
        ("algo.lrr=1,2", "Did you mean 'algo.lr'"),
        ("seed=0,1", "seed cannot be searched"),
        ("trials=0", "trials=0"),
        ("preset=fast", "There is for algo=sac"),
        ("eval.every=0", "eval.every cannot be 0"),
        ("hydra/launcher=slurm", "takes no launcher"),
    ],
)
def test_a_bad_study_is_refused_before_it_starts(options, message, cli):
    status, _, err = cli("tune algo=ppo env=CartPole", options)
    assert (status, list(Path().iterdir())) == (2, [])
    assert message in err


@pytest.mark.slow
def test_a_killed_study_goes_on_and_its_best_settings_train(cli, monkeypatch):
    paced = "env.wrappers=[tests.toys:Slow] log.every=20 checkpoint.every=60 algo.lr=1e-9 seed=10"
    arguments = [*small("ppo", paced), LOG_LR, "trials=2", "seeds=2", "rescore=1", "jobs=2", HERE]
    monkeypatch.setenv("TOY_PAUSE", "0.003")
    with process("tune", *arguments) as child:
        wait_for(lambda: logged_step("study/trials/0/10") >= 100, child)
        os.killpg(child.pid, signal.SIGKILL)
    before = trials()
    assert [state for state, *_ in before] == ["RUNNING"] * 2

    monkeypatch.delenv("TOY_PAUSE")
    assert "cannot change" in cli("resume study seeds=3")[2]
    status, out, _ = cli("resume study")
    assert status == 0
    assert record("study/trials/0/10")["resumes"][0]["step"] >= 60
    for number, (state, value, chosen, _) in enumerate(trials()):
        scores = [rows(f"study/trials/{number}/{seed}")[-1]["eval/return"] for seed in (10, 11)]
        assert (state, value, chosen) == (
            "COMPLETE",
            pytest.approx(sum(scores) / 2),
            before[number][2],
        )

    best = max(range(2), key=lambda number: trials()[number][1])
    assert [f"algo.lr={read_config(Path('study/best.yaml'))['algo']['lr']}"] == trials()[best][2]
    again = rlx.train("--config-dir=study", "--config-name=best", "seed=12")
    assert rows(again.path) == rows(f"study/rescore-{best}/best/12")
    assert record(f"study/rescore-{best}/start/12")["config"]["algo"]["lr"] == 1e-9
    assert "ppo (best)" in out


@pytest.mark.slow
def test_pruning_ends_poor_trials_and_an_interrupted_study_asks_the_same(cli):
    options = "env=tests.toys:Spaces eval.every=60"
    arguments = [*small("ppo", options), LOG_LR, "seeds=2", "rescore=0"]
    assert cli("tune", arguments, "trials=10 hydra.sweep.dir=unbroken")[0] == 0
    with process("tune", *arguments, "trials=8", HERE) as child:
        wait_for(lambda: logged_step("study/trials/6/0") > 0, child)
        os.killpg(child.pid, signal.SIGINT)
        assert child.wait(60) == 130
    assert cli("resume study trials=10")[0] == 0
    assert trials() == trials("unbroken")
    pruned = [(n, points) for n, (state, *_, points) in enumerate(trials()) if state == "PRUNED"]
    assert any(
        max(points) < 10 and not Path(f"study/trials/{n}/1").exists() for n, points in pruned
    )


@pytest.mark.slow
def test_a_trial_that_fails_does_not_end_the_study(cli):
    options = small("sac", "env=tests.toys:Faulty env.kwargs.fault=raises")
    status, _, err = cli("tune", options, "env.kwargs.at=1,2 trials=2 seeds=1", HERE)
    assert (status, [state for state, *_ in trials()]) == (1, ["FAIL", "FAIL"])
    assert "No trial" in err


@pytest.mark.slow
def test_tuning_ppo_from_poor_settings_does_better_on_fresh_seeds(cli):
    poor = "algo=ppo env=CartPole preset=paper steps=10240 algo.rollout_steps=512"
    poor += " algo.lr=1e-6 algo.clip=0.01"
    ranges = "algo.lr=tag(log,interval(1e-6,1e-2)) algo.clip=interval(0.01,0.4)"
    rest = "eval.every=2048 eval.episodes=5 wandb.mode=disabled trials=10 jobs=2"
    assert cli("tune", poor, ranges, rest, HERE)[0] == 0
    (rescored,) = Path("study").glob("rescore-*")
    best, start = json.loads(cli("report --json", rescored)[1])["tasks"][0]["groups"]
    assert (best["settings"], {run["seed"] for run in best["runs"]}) == (
        "ppo (best)",
        {2, 3, 4, 5, 6},
    )
    assert best["mean"]["low"] > start["mean"]["high"]


def laps(*returns):
    """Rows 10 s apart, with an evaluation wherever there is a return."""
    return [
        {"time/training": 10 * index} | ({} if value is None else {"eval/return": value})
        for index, value in enumerate(returns, 1)
    ]


def test_the_time_to_a_return_ranks_misses_last():
    objective = TimeToReach(-10, prunes=True)
    reached = objective.score(laps(None, -30, None, -10, -5))
    near, far = (objective.score(laps(None, best, None, -40, -50)) for best in (-11, -30))
    assert far < near < -1e6
    assert objective.describe(reached) == "40 s to reach -10"
    assert objective.describe((reached + near) / 2) == "a return short of -10"


def test_a_run_ends_on_reaching_the_return_or_when_far_behind_the_best():
    study, objective = optuna.create_study(direction="maximize"), TimeToReach(10, prunes=True)
    first, slow = Progress(study.ask()), laps(1, 2, 3, 4)
    assert objective.decide(first, slow, 1000) == "go on"
    assert objective.decide(first, laps(10), 1000) == "done"
    study.tell(first.trial, -22)
    second = Progress(study.ask())
    assert [objective.decide(second, slow[:count], 1000) for count in (3, 4)] == ["go on", "prune"]
    second.scores.append(-5.0)  # A quick first seed leaves time for the next.
    assert objective.decide(second, slow, 1000) == "go on"


@pytest.mark.slow
def test_a_study_of_the_time_to_a_return(cli):
    paced = "env.wrappers=[tests.toys:Slow] log.every=20 eval.every=40 steps=400"
    study = "reach=-1e9 trials=1 seeds=1 rescore=1"
    status, out, _ = cli("tune", small("ppo", paced), LOG_LR, study, HERE)
    ((state, value, *_),) = trials()
    assert (status, state, -60 < value < 0) == (0, "COMPLETE", True)
    assert len(re.findall(r" s to reach -1e\+09", out)) == 3
