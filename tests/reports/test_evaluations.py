"""`rlx eval` on several runs and variants, and what a report shows of it."""

import json
from pathlib import Path

import numpy as np
import pytest

import rlx
from tests.helpers import resume, train

pytestmark = pytest.mark.extended


@pytest.fixture(autouse=True)
def _runs(_in_own_folder):
    for seed in range(2):
        train("ppo", f"seed={seed} steps=40", folder=f"r/{seed}")


def groups(comparison):
    return {task["task"]: task["groups"][0] for task in comparison["tasks"]}


def reported(cli):
    status, out, err = cli("report r --json")
    assert status == 0
    return groups(json.loads(out)["evaluations"][0]), err


def test_each_run_is_scored_on_each_variant_as_it_is_alone_and_a_report_shows_it(cli):
    status, out, _ = cli("eval r env.kwargs.g=8,12 episodes=3 --json")
    scored = groups(json.loads(out))
    assert (status, len(scored)) == (0, 2)
    for g in (8, 12):
        options = f"env.kwargs.g={g}", "episodes=3"
        alone = [rlx.evaluate(f"r/{seed}", *options)["return_mean"] for seed in range(2)]
        group = scored[f"Pendulum-v1 env.kwargs.g={g}"]
        assert [run["score"] for run in group["runs"]] == alone
        expected = {"value": np.mean(alone), "low": min(alone), "high": max(alone)}
        assert group["mean"] == pytest.approx(expected)
    assert reported(cli)[0] == scored
    for name in ("report.html", "results.csv", "variants.tex"):
        assert "env.kwargs.g=12" in Path("r/report", name).read_text()

    assert "env.kwargs.g=8" in cli("eval r/0 r/1 env.kwargs.g=8")[1]
    assert len(list(Path("r/0/evaluations").iterdir())) == 2


def test_the_summary_takes_a_run_on_several_variants_for_one_run():
    for seed in range(2):
        train("ppo", f"seed={seed} steps=40 algo.clip=0.01", folder=f"r/other{seed}")
    summary = rlx.evaluate("r", "env.kwargs.g=10,10.0001,10.0002,10.0003")["overall"]
    means = [group["mean"] for group in summary["groups"]]
    assert [group["seeds"] for group in summary["groups"]] == [2, 2]
    # With two runs, an interval reaches from one to the other.
    ends = min(mean["low"] for mean in means), max(mean["high"] for mean in means)
    assert ends == pytest.approx((0, 1), abs=0.01)


def test_one_run_has_an_interval_over_its_episodes():
    for group in groups(rlx.evaluate("r/0", "env.kwargs.g=8,12", episodes=5)).values():
        assert group["interval_over"] == "episodes"
        assert group["mean"]["low"] < group["mean"]["value"] < group["mean"]["high"]
    rlx.report("r/0", out="o")
    assert Path("o/variants.tex").read_text().count("dagger") == 3
    assert Path("o/results.csv").read_text().count(",episodes") == 2


def test_the_score_of_a_run_that_has_trained_on_is_left_out(cli):
    cli("eval r env.kwargs.g=8")
    for seed in range(2):
        resume(f"r/{seed}", "steps=80")
    cli("eval r/1 env.kwargs.g=8,12")
    group = reported(cli)[0]["Pendulum-v1 env.kwargs.g=8"]
    assert sorted(run["status"] for run in group["runs"]) == ["finished", "trained on since"]
    assert group["seeds"] == 1


@pytest.mark.parametrize(
    "damage", [lambda text: text[:50], lambda text: text.replace("-", ""), lambda text: "[]"]
)
def test_a_damaged_score_is_named_and_left_out(damage, cli):
    cli("eval r env.kwargs.g=8")
    (file,) = Path("r/0/evaluations").iterdir()
    file.write_text(damage(file.read_text()))
    scored, err = reported(cli)
    assert [group["seeds"] for group in scored.values()] == [1]
    assert f"{file.name}, which is damaged" in err


def test_what_cannot_be_scored_is_refused(cli):
    for line, message in {
        "r env.kwargs.gg=1,2": "gg",
        "r episodes=1,2": "cannot sweep",
        "r video=true": "for one run",
        "r/0/checkpoints/40 env.kwargs.g=1,2": "is a checkpoint",
    }.items():
        status, _, err = cli("eval", line)
        assert (status, message in err) == (2, True), err
    assert not list(Path("r").rglob("evaluations"))
