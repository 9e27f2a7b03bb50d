"""The examples in the docs run, with all that rlx promises code from outside the package."""

import re
import subprocess
import sys

import pytest

import rlx
from rlx.compiler import backends
from tests.helpers import RLX, ROOT, assert_same_run, record, resume, rows, saved, train

EXAMPLES = ROOT / "docs" / "examples"
REINFORCE = f"--config-dir={EXAMPLES}", "algo=reinforce", "env=CartPole", "wandb.mode=disabled"


def reinforce(folder, options, **kwargs):
    return rlx.train(*REINFORCE, *options.split(), f"hydra.run.dir={folder}", **kwargs)


@pytest.mark.slow
def test_an_outside_algorithm_resumes_sweeps_and_traces(cli, monkeypatch):
    options = "steps=300 algo.rollout_steps=50 log.every=100 eval.episodes=1"
    reinforce("eager", options, callback=lambda row: False)
    resume("eager")
    monkeypatch.setattr(backends, "cpp", backends.interpret)
    monkeypatch.setattr(backends, "has_cpp_compiler", lambda: True)
    reinforce("traced", f"{options} compile=true")
    assert (record("traced")["compile"], record("traced")["eager_steps"]) == (True, [])
    assert_same_run("eager", "traced")
    assert cli("train -m", [*REINFORCE], options, "hydra.sweep.dir=s")[0] == 0
    assert_same_run("eager", "s/0")
    assert rlx.load("s/0").act([0, 0, 0, 0]) in (0, 1)
    subprocess.run([*RLX, "train", "--config-dir=eager", "--config-name=config"], check=True)
    assert "reinforce" in cli(f"list algos --config-dir={EXAMPLES}")[1]


@pytest.mark.slow
@pytest.mark.parametrize(("options", "learns"), [("", True), ("algo.gamma=0", False)])
def test_the_outside_algorithm_learns(options, learns):
    run = reinforce("run", f"steps=100_000 compile=true {options}")
    assert (rows(run.path)[-1]["eval/return"] > 200) == learns
    assert record("run")["eager_steps"] == []


def test_an_outside_env_keeps_its_curriculum_across_a_resume(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    train("sac", "env=corridor:Corridor", stop_at=1)
    assert_same_run(resume("run").path, train("sac", "env=corridor:Corridor", folder="whole").path)
    assert saved("run")["env"]["env#0"]["reach"] > 1


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_every_link_in_the_docs_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_results_page_says_what_its_files_say():
    script = ROOT / "scripts" / "results.py"
    assert subprocess.run([sys.executable, script, "--check"]).returncode == 0
