"""Runs stored in any format version open whole."""

import json
import shutil

import numpy as np
import pytest

import rlx
from rlx.trainer.checkpoints import FORMAT_VERSION
from tests.formats.write import HERE, answers, copy_sources
from tests.helpers import record, resume, rows

FIXTURES = sorted(str(file.parent.relative_to(HERE)) for file in HERE.glob("*/*/run.json"))


QUICK = ("sac", "ppo-pixels", "r2d1", "sacfd", "distill_q")
TIERED = [
    pytest.param(name, marks=[] if name.split("/")[1] in QUICK else pytest.mark.slow)
    for name in FIXTURES
]


def test_every_version_has_fixtures():
    assert {int(name.split("/")[0]) for name in FIXTURES} == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize("name", TIERED)
def test_a_stored_run_loads_scores_and_resumes(name, cli):
    shutil.copytree(HERE / name, "run")
    copy_sources(name.split("/")[0])
    *_, before = earlier = rows("run")
    expected = json.loads((HERE / name / "answers.json").read_text())
    np.testing.assert_allclose(answers("run"), expected, atol=1e-5)
    score = json.loads(cli("eval run checkpoint=best --json")[1])["return_mean"]
    best = max(row["eval/return"] for row in earlier if "eval/return" in row)
    assert score == pytest.approx(best, rel=1e-4)
    assert json.loads(cli("list runs run --json")[1])[0]["step"] == 60

    assert resume("run").status == "finished"
    assert record("run")["resumes"][0]["step"] == 60
    assert rows("run")[: len(earlier)] == earlier
    assert rows("run")[len(earlier)]["updates"] > before["updates"] > 0
    assert rlx.train("--config-dir=run", "--config-name=config", "steps=1").status == "finished"
