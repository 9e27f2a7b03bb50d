"""A damaged run folder gives the right result, a notice, or a refusal whose advice works."""

import json
import os
import random
import re
import shlex
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

import rlx
from rlx.runs import checkpoints
from rlx.runs.checkpoints import Checkpoint
from tests.helpers import (
    assert_identical,
    assert_same_run,
    awkward,
    built,
    column,
    record,
    resume,
    rows,
    saved,
    small,
    train,
)

pytestmark = pytest.mark.extended
OPTIONS = (
    "steps=180 buffer.capacity=200 checkpoint.every=60 log.every=30 eval.every=60"
    " algo.lr=0.03 env.max_episode_steps=200"  # So that each evaluation has another score.
)
ANNOUNCED = re.compile(r"damaged|not exact|has changed|is ignored|Skipped|Left out")


@pytest.fixture(autouse=True)
def _several_segments(monkeypatch):
    monkeypatch.setattr(checkpoints, "SEGMENT_BYTES", 1500)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A run that was stopped at step 120, and one that never was."""
    folder = tmp_path_factory.mktemp("originals")
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints, "SEGMENT_BYTES", 1500)
        train("dqn", OPTIONS, folder="stopped", stop_at=120)
        train("dqn", OPTIONS, folder="finished")
    return folder


def copy(originals, name="stopped"):
    subprocess.run(["cp", "-a", originals / name, "run"], check=True)  # With its hard links.


def flip(file, position=None, bit=0):
    content = bytearray(Path(file).read_bytes())
    content[len(content) // 2 if position is None else position] ^= 1 << bit
    Path(file).write_bytes(content)


def follow(advice, cli):
    """Run each command that a refusal gives. Returns how many there were."""
    lines = re.findall(r": ((?:rm|rlx) .*)$", advice, re.MULTILINE)
    for command in (part for line in lines for part in line.split(" && ")):
        program, *arguments = shlex.split(command)
        if program == "rm":
            Path(*arguments).unlink()
        else:
            status, _, err = cli(arguments)
            assert status == 0, (advice, err)
    return len(lines)


def random_damage(seed):
    marks = [] if seed < 40 else pytest.mark.slow
    return pytest.param(seed, marks=marks)


@pytest.mark.parametrize("seed", list(map(random_damage, range(200))))
def test_any_one_file_may_be_damaged(seed, originals, cli, monkeypatch):
    monkeypatch.setattr("rlx.reports.figures.overview", lambda *_: b"")
    monkeypatch.setattr("rlx.reports.figures.profiles", lambda *_: b"")
    rng = random.Random(seed)
    start = rng.choice(["stopped", "finished"])
    copy(originals, start)
    # By kind first, or most draws would be of the buffer's files.
    kinds = ["run.json", "config.yaml", "metrics.jsonl", "manifest.json", "state.pt", "*.npz"]
    file = rng.choice(sorted(Path("run").rglob(rng.choice(kinds))))
    how, position = rng.choice(["flip", "cut", "delete"]), rng.randrange(file.stat().st_size)
    if how == "flip":
        flip(file, position, rng.randrange(8))
    else:
        os.truncate(file, position) if how == "cut" else file.unlink()
    weights = {path: path.read_bytes() for path in Path("run").rglob("state.pt")}
    scores = column(originals / start, "eval/return")
    final = column(originals / "finished", "eval/return")[-1]

    def check(command, is_right):
        status, out, err = cli(command)
        assert "Traceback" not in err
        if status:
            assert status == 2
            assert follow(err, cli), err
        elif not ANNOUNCED.search(err):
            is_right(out)

    def score_is(expected):
        return lambda out: np.testing.assert_equal(json.loads(out)["return_mean"], expected)

    def reports(expected):
        def is_right(out):
            (group,) = json.loads(out)["tasks"][0]["groups"]
            assert (group["settings"], group["runs"][0]["score"]) == ("dqn", expected)

        return is_right

    check("eval run --json", score_is(scores[-1]))
    check("eval run checkpoint=best --json", score_is(max(scores)))
    assert weights == {path: path.read_bytes() for path in Path("run").rglob("state.pt")}
    check("report run --json", reports(scores[-1]))
    check(
        "resume run checkpoint.keep=null", lambda _: assert_same_run("run", originals / "finished")
    )
    assert cli("resume run")[0] == 0
    if file.suffix != ".npz" and file.name != "config.yaml":  # Nothing else changes the training.
        check("eval run --json", score_is(final))
        check("report run --json", reports(final))
    assert record("run")["status"] == "finished"
    best = saved(originals / "finished", "best")
    if file.suffix != ".npz" and file.name != "config.yaml":
        assert_identical(saved("run")["agent"], saved(originals / "finished")["agent"])
        assert_identical(saved("run", "best")["agent"], best["agent"])
    assert saved("run", "best")["return"] >= max(scores)


@pytest.mark.parametrize("which", [0, 1, -1])
def test_a_damaged_buffer_file_that_both_checkpoints_share_costs_only_its_rows(
    which, originals, capsys
):
    copy(originals)
    if which:  # The first checkpoint shares only the first file, and would be used instead.
        shutil.rmtree("run/checkpoints/60")
    latest = Checkpoint(Path("run/checkpoints/120"))
    names = sorted(latest.segments, key=lambda name: latest.segments[name].start)
    kept = [np.load(latest.path / name)["obs"] for name in names if name != names[which]]
    flip(latest.path / names[which])
    assert resume("run").status == "finished"
    assert re.search(rf"not exact.*without the \d+ rows of {names[which]}", capsys.readouterr().err)
    assert record("run")["resumes"][0]["step"] == 120
    with built(small("dqn", OPTIONS)) as parts:
        storage = parts.learner.buffer.storage
        Checkpoint(Path("run/checkpoints/180")).fill(storage)
    held = storage.read(storage.span())
    assert np.array_equal(held["obs"][:-30], np.concatenate(kept))
    continues = ~held["first"][1:]
    assert np.array_equal(held["obs"][1:][continues], held["next_obs"][:-1][continues])


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("dqn", "env=tests.games:Dot env.frame_stack=3 buffer=prioritized"),
        ("sac", "buffer=[prioritized,her] env=tests.toys:Reach"),
        ("r2d1", ""),
        ("acer", ""),
    ],
)
def test_every_kind_of_buffer_goes_on_without_a_file(algo, options, capsys):
    train(algo, options, "buffer.capacity=300", stop_at=120)
    files = sorted(
        Path("run/checkpoints/120").glob("*.npz"), key=lambda f: int(f.name.split("-")[1])
    )
    assert len(files) > 2
    files[len(files) // 2].unlink()
    resume("run", stop_at=170)
    assert "goes on without" in capsys.readouterr().err
    assert resume("run").status == "finished"
    assert "exact" not in capsys.readouterr().err


def test_a_checkpoint_without_its_manifest_still_resumes_exactly(originals):
    copy(originals)
    shutil.rmtree("run/checkpoints/60")
    Path("run/checkpoints/120/manifest.json").unlink()
    assert_same_run(resume("run").path, originals / "finished")


def test_a_finished_run_without_checkpoints_keeps_its_best_policy(originals, cli):
    copy(originals, "finished")
    shutil.rmtree("run/checkpoints")
    status, _, err = cli("resume run steps=200")
    assert (status, follow(err, cli)) == (2, 2)
    assert_identical(saved("run", "best"), saved(originals / "finished", "best"))


def test_a_run_that_starts_again_sets_its_best_policy_aside(originals):
    copy(originals)
    shutil.rmtree("run/checkpoints")
    resume("run", "steps=10")
    assert_identical(saved("run/best.abandoned-1"), saved(originals / "stopped", "best"))


@pytest.mark.parametrize("change", ["algo.lr=0.03", "algo.lr=0.01"])
def test_a_best_policy_later_than_the_checkpoint_is_kept_unless_it_is_reached_again(change):
    train("dqn", awkward("Steps", "algo.lr=0.03 eval.every=60 checkpoint.every=40"))
    best = saved("run", "best")  # Any policy ties with it.
    shutil.rmtree("run/checkpoints/60")
    resume("run", change)
    kept = "run/best" if change == "algo.lr=0.03" else "run/best.abandoned-1"
    assert_identical(saved(kept)["agent"], best["agent"])
    assert Path("run/best.abandoned-1").exists() == (kept != "run/best")


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        (lambda lines: lines[:2], "92 to 120"),
        (lambda lines: [], "32 to 120"),
        (lambda lines: [lines[0], lines[1].replace(b"0.", b"1.", 1), *lines[2:]], "60"),
        (lambda lines: [*lines[:-1], lines[-1].rstrip()], None),
        (lambda lines: [line.replace(b"\n", b"\r\n") for line in lines], None),
    ],
)
def test_lost_rows_of_metrics_are_named(change, lost, originals, cli):
    copy(originals)
    file = Path("run/metrics.jsonl")
    file.write_bytes(b"".join(change(file.read_bytes().splitlines(keepends=True))))
    err = cli("resume run")[2]
    assert re.findall("rows of steps (.*) are missing", err) == ([lost] if lost else [])
    assert (rows("run") == rows(originals / "finished")) == (lost is None)
    assert ("metrics.jsonl is damaged" in cli("report run")[2]) == (lost is not None)


def test_a_run_with_a_damaged_key_is_named_and_left_out_of_a_report(originals, cli):
    copy(originals, "finished")
    file = Path("run/metrics.jsonl")
    file.write_text(file.read_text().replace("time/elapsed", "time/elapsec"))
    status, out, err = cli("report run", originals / "finished", "--json out=report")
    assert (status, len(json.loads(out)["tasks"][0]["groups"][0]["runs"])) == (0, 1)
    assert "Left out run:" in err


def test_a_damaged_record_is_rebuilt_with_its_history(originals):
    copy(originals)
    resume("run", "algo.lr=0.02", stop_at=150)
    before = record("run")
    Path("run/run.json").write_text("{")
    train("dqn", OPTIONS)  # As a scheduler repeats the command.
    after = record("run")
    assert all(after[key] == before[key] for key in ("wandb_id", "started_with", "config"))
    assert after["resumes"][:1] == before["resumes"]


@pytest.mark.parametrize("how", ["cut", "flip", "delete"])
@pytest.mark.parametrize("kind", ["sweep", "study"])
def test_the_advice_for_a_damaged_sweep_or_study_works(kind, how, cli):
    command, own = ("train -m", "seed=0,1") if kind == "sweep" else ("tune", "algo.gamma=0.5,0.9")
    own += " trials=1 seeds=1 rescore=0" * (kind == "study")
    assert cli(command, small("dqn", "steps=20", own), "hydra.sweep.dir=all")[0] == 0
    file, runs = Path(f"all/{kind}.json"), {f: f.read_bytes() for f in Path().rglob("state.pt")}
    if how == "flip":
        flip(file, file.read_text().index("CartPole"))
    else:
        os.truncate(file, 99) if how == "cut" else file.unlink()
    status, _, err = cli("resume all")
    assert (status, follow(err, cli), cli("resume all")[0]) == (2, 1, 0)
    assert runs == {file: file.read_bytes() for file in Path().rglob("state.pt")}
    if (kind, how) == ("study", "cut"):
        os.truncate("all/study.db", 99)
        status, _, err = cli("resume all")
        assert (status, follow(err, cli)) == (2, 1)


@pytest.mark.parametrize("source", ["run", "run/checkpoints/60"])
def test_a_run_forks_elsewhere_and_is_left_untouched(source, originals):
    copy(originals)
    before = {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")}
    resume(source, "hydra.run.dir=else where/é", stop_at=150)
    assert_same_run(resume(source, "hydra.run.dir=else where/é").path, originals / "finished")
    assert before == {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")}
    with pytest.raises(rlx.UsageError, match="already holds"):
        resume(
            "run/checkpoints/120" if source != "run" else "run/checkpoints/60",
            "hydra.run.dir=else where/é",
        )


def test_a_deleted_best_folder_is_read_from_the_checkpoint(originals):
    copy(originals)
    shutil.rmtree("run/best")
    assert_identical(saved("run", "best"), saved(originals / "stopped", "best"))
