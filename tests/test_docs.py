"""The manual is current: its commands run, its links resolve, and its generated parts are new."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from scripts import config_reference, migration_page
from tests.helpers import RECIPES, ROOT, assert_same_run, examples_of, record

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.glob("*.md"))]


def run_examples(page, after=""):
    """Run a page's commands and programs in order. Returns what they printed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = ""
    for language, code in examples_of(page, after):
        command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        environment = os.environ | {"PATH": path, "WANDB_MODE": "disabled"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, code + done.stderr
        printed += done.stdout
    return printed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "runs"),
    [
        ("changing-an-algorithm.md", 6),
        ("callbacks.md", 2),
        ("python.md", 1),
        ("batched-envs.md", 2),
        ("offline.md", 4),
    ],
)
def test_a_pages_examples_work_as_written(page, runs):
    run_examples(page)
    statuses = [record(file.parent)["status"] for file in Path().rglob("run.json")]
    assert statuses == ["finished"] * runs


@pytest.mark.extended
def test_the_tutorial_works_as_written():
    """All but the installation, which test_packaging covers."""
    printed = run_examples("tutorial.md", after="## 2.")
    first, harder, second = map(float, re.findall(r"return (\S+) ± \S+ over 100", printed))
    assert harder < first == second
    assert -3 < first < -1.5
    assert len(record("runs/second")["resumes"]) == 1
    assert_same_run("runs/second", "runs/first")
    assert len(json.loads(Path("runs/sweep/sweep.json").read_text())["tasks"]) == 6
    assert "td3" in Path("runs/sweep/report/report.html").read_text()
    assert "Reached the origin: True" in printed
    x, y = map(float, re.search(r"The action: \[(.*)\]", printed)[1].split())
    assert x < 0 < y


def test_the_config_reference_is_current():
    assert config_reference.PAGE.read_text() == config_reference.page(), (
        "Run python scripts/config_reference.py"
    )


def test_the_migration_page_is_current():
    assert migration_page.PAGE.read_text() == migration_page.page(), (
        "Run python scripts/migration_page.py"
    )


@pytest.mark.parametrize("page", ["choosing.md", "reference.md"])
def test_every_recipe_is_described(page):
    named = re.findall(r"`(?:algo=)?(\w+)`", (DOCS / page).read_text())
    assert set(RECIPES) <= set(named)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_key_that_a_page_names_is_in_the_reference(page):
    keys = re.findall(r"^\| `([\w.]+)` \|", config_reference.PAGE.read_text(), re.MULTILINE)
    sections = "algo|env|eval|log|model|buffer|checkpoint|wandb|ray|addon"
    for key in re.findall(rf"`((?:{sections})\.[\w.]*\w)[`=]", page.read_text()):
        is_open = key.startswith(
            ("env.kwargs.", "env.images.", "env.reset_options.", "env.schedules.", "eval.env.")
        ) or key.startswith("algo.optimizers.")
        is_known = any(f"{known}.".startswith(f"{key}.") for known in keys)
        assert is_known or is_open or key in ("wandb.json", "algo._target_", "algo.name"), key


def test_the_readme_links_to_every_page():
    linked = re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text())
    assert set(linked) == {page.name for page in DOCS.glob("*.md")}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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
