import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import rlx
from scripts.support_table import support_table
from tests.helpers import RECIPES, ROOT, record, rows, small, train


@pytest.mark.parametrize(
    ("line", "status", "answer"),
    [
        ("--help", 0, "rlx train algo=sac"),
        ("--version", 0, rlx.__version__),
        ("train --cfg job algo=ppo", 0, "gae_lambda"),
        ("trian", 2, "Did you mean 'train'"),
        ("train algo=sca", 2, "Did you mean 'sac'"),
        ("train algo.gama=1", 2, "Did you mean 'algo.gamma'"),
        ("train env=Hoper", 2, "Did you mean 'Hopper'"),
        ("train -m algo=sac,sca", 2, "Did you mean 'sac'"),
        ("tune trails=3", 2, "Did you mean 'trials'"),
        ("report . ot=x", 2, "Did you mean 'out'"),
        ("export run out=policy.pt", 2, "must end in .onnx or .pt2"),
        ("resume nowhere", 2, "There is no"),
        ("eval run episode=3", 2, "Did you mean 'episodes'"),
    ],
)
def test_help_and_typos_are_answered_without_torch(line, status, answer):
    command = [sys.executable, "-X", "importtime", "-m", "rlx", *line.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    imported = re.findall(r"\| +([\w.]+)$", result.stderr, re.MULTILINE)
    assert "rlx.cli.main" in imported
    assert not {"torch", "wandb"} & set(imported)
    assert result.returncode == status
    assert answer in result.stdout + result.stderr
    assert "Traceback" not in result.stderr


def test_a_run_fills_its_folder(cli, curve_png):
    status, out, err = cli("train", small("sac"))
    (folder,) = Path("outputs/Pendulum/sac").iterdir()
    assert status == 0
    assert re.fullmatch(r"\d{8}-\d{6}-\w{4}", folder.name)
    names = {path.name for path in folder.iterdir()} - {".lock"}
    assert names == {"config.yaml", "run.json", "metrics.jsonl", "curve.png", "checkpoints", "best"}
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert record(folder).keys() >= {"command", "versions", "git_commit", "device", "wandb_id"}
    assert [row["step"] for row in rows(folder)] == [60, 100, 120, 180, 200, 240]
    assert re.search(r"step 240/240 .*steps/s.*train return .*eval return", out)
    assert "\x1b" not in out + err


def test_flags_work_in_any_position(cli):
    status, out, _ = cli("train algo=dqn --cfg job env=CartPole --resolve seed=7")
    config = yaml.safe_load(out)
    assert (status, config["seed"], config["env"]["id"]) == (0, 7, "CartPole-v1")


def test_eval_repeats_the_runs_own_evaluation(cli):
    run = train("sac", "checkpoint.every=100 checkpoint.keep=3 model.normalize_obs=true")
    logged = {row["step"]: row["eval/return"] for row in rows(run.path) if "eval/return" in row}

    def score(options=""):
        status, out, _ = cli(f"eval --json run {options}")
        assert status == 0
        return json.loads(out)

    latest = score()
    assert latest["return_mean"] == logged[240]
    assert score("checkpoint=100")["return_mean"] == logged[100]
    assert score("checkpoint=best")["return_mean"] == max(logged.values())
    assert score("episodes=5")["returns"][:2] == latest["returns"]
    for option in ("seed=1", "deterministic=false", "env.kwargs.g=1"):
        assert score(option) == score(option)
        assert score(option)["returns"] != latest["returns"]
    assert "sac on Pendulum-v1 at step 240: return" in cli("eval run")[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("run checkpoint=7", "no checkpoint '7'; it has latest, 240, best"),
        ("run checkpoint=bset", "Did you mean 'best'"),
        ("run episodes=0", "episodes=0"),
        ("run env.id=CartPole", "other spaces"),
        ("episodes=1", "needs a run's folder"),
    ],
)
def test_eval_refuses_by_name(options, message, cli):
    train("ppo")
    status, out, err = cli("eval", options)
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.slow
def test_list_shows_algorithms_envs_and_runs(cli):
    finished = rows(train("sac", folder="outputs/a").path)[-1]
    train("dqn", "seed=4", folder="outputs/b", stop_at=1)
    killed = train("dqn", folder="outputs/c", stop_at=1).path / "run.json"
    killed.write_text(killed.read_text().replace('"stopped"', '"running"'))

    listed = json.loads(cli("list --json")[1])
    assert [entry["name"] for entry in listed["algos"]] == RECIPES
    assert {e["id"]: e["tuned_for"] for e in listed["envs"]}["MountainCar-v0"] == [
        "bc",
        "dqfd",
        "dqn",
        "gail",
    ]
    assert [(run["status"], run["step"], run["eval_return"]) for run in listed["runs"]] == [
        ("finished", 240, finished["eval/return"]),
        ("stopped", 60, None),
        ("killed", 60, None),
    ]
    assert re.search(r"outputs/b +dqn +CartPole-v1 +4 +stopped", cli("list runs")[1])
    assert support_table(listed["algos"]) in (ROOT / "docs" / "algorithms.md").read_text()
    assert "Did you mean 'algos'" in cli("list algs")[2]


def test_a_folder_of_runs_can_be_evaluated_and_not_exported(cli):
    train("ppo", "steps=20")
    assert "from rlx eval" in cli("eval .")[1]
    status, _, err = cli("export .")
    assert (status, "It holds 1, such as" in err) == (2, True)
