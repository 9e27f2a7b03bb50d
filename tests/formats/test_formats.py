"""Runs stored in any format version open whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rlx
from rlx.reports.runs import read_runs
from rlx.runs.checkpoints import FORMAT_VERSION
from rlx.runs.upgrade import upgraded
from tests.formats.write import HERE, answers, copy_run, stored_runs
from tests.golden.trajectory import assert_follows
from tests.golden.write import HERE as GOLDEN
from tests.helpers import column, record, resume, rows
from tests.tuning.test_tune import trials

FIXTURES = stored_runs()
VERSIONS = range(1, FORMAT_VERSION + 1)
QUICK = ("sac", "ppo-pixels", "r2d1", "sacfd", "distill_q", "own")
TIERED = [
    pytest.param(name, marks=[] if name.split("/")[1] in QUICK else pytest.mark.slow)
    for name in FIXTURES
]


def test_every_version_has_fixtures():
    assert {int(name.split("/")[0]) for name in FIXTURES} == set(VERSIONS)


@pytest.mark.parametrize("name", TIERED)
def test_a_stored_run_loads_scores_and_resumes(name, cli):
    copy_run(name)
    *_, before = earlier = rows("run")
    expected = json.loads((HERE / name / "answers.json").read_text())
    np.testing.assert_allclose(answers("run"), expected, atol=1e-5)
    score = json.loads(cli("eval run checkpoint=best --json")[1])["return_mean"]
    best = max(row["eval/return"] for row in earlier if "eval/return" in row)
    assert score == pytest.approx(best, rel=1e-4)
    assert json.loads(cli("list runs run --json")[1])[0]["step"] == 60

    assert_follows(resume("run", stop_at=120).path, GOLDEN / "resumed" / f"{name}.npz")
    assert resume("run").status == "finished"
    assert record("run")["resumes"][0]["step"] == 60
    assert rows("run")[: len(earlier)] == earlier
    assert rows("run")[len(earlier)]["updates"] > before["updates"]
    # That one was stored during its first assessment, before any update.
    assert (before["updates"] > 0) == (name != "1/td7")
    assert rlx.train("--config-dir=run", "--config-name=config", "steps=1").status == "finished"


@pytest.mark.parametrize("version", VERSIONS)
def test_stored_evaluations_and_a_callbacks_state_open(version):
    copy_run(f"{version}/td3-callbacks")
    (stored,) = rlx.report("run")["evaluations"]
    again = rlx.evaluate("run", "env.kwargs.g=8,12")
    assert len(stored["tasks"]) == 2
    for old, new in zip(stored["tasks"], again["tasks"], strict=True):
        assert old["groups"][0]["mean"] == pytest.approx(new["groups"][0]["mean"], rel=1e-4)
    assert column(resume("run").path, "mass") == [1.25, 1.5, 1.75, 2]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.extended
def test_a_stored_sweep_is_reported_and_finished(version, cli):
    shutil.copytree(HERE / str(version) / "sweep", "sweep")
    listed = json.loads(cli("list runs sweep --json")[1])
    assert [(run["status"], run["step"]) for run in listed] == [("finished", 120), ("stopped", 60)]
    before = rows("sweep/0"), rows("sweep/1")
    assert cli("resume sweep jobs=2")[0] == 0
    assert [record(f"sweep/{job}")["status"] for job in range(3)] == ["finished"] * 3
    assert (rows("sweep/0"), rows("sweep/1")[:1]) == before
    # The first job is from the release and the last is new, and they are seeds of one setting.
    assert (
        len({repr(sorted(run.settings.items())) for run in read_runs([Path("sweep")], None)[0]})
        == 1
    )


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.slow
def test_a_stored_study_takes_more_trials_and_its_best_config_trains(version, cli):
    shutil.copytree(HERE / str(version) / "study", "study")
    assert rlx.train("--config-dir=study", "--config-name=best").status == "finished"
    before = trials()
    assert cli("resume study trials=3")[0] == 0
    assert (trials()[:2], [state for state, *_ in trials()]) == (before, ["COMPLETE"] * 3)


@pytest.mark.extended
def test_a_sweep_from_before_the_general_defaults_grows_with_its_own(cli):
    shutil.copytree(HERE / "1" / "sweep", "sweep")
    command = json.loads(Path("sweep/sweep.json").read_text())["command"]
    command = command.removeprefix("rlx ").replace("'", "").replace("seed=0,1,2", "seed=0,1,2,3")
    assert cli(command)[0] == 0
    old, new = (upgraded(record(f"sweep/{job}")["config"]) for job in (0, 3))
    assert [new[key] for key in ("model", "buffer")] == [old[key] for key in ("model", "buffer")]
    assert not new["model"]["layer_norm"]
    assert cli(command.replace(" algo.target_every=5", ""))[0] == 2
