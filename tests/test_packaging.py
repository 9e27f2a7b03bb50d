"""rlx as users install it."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest

from tests.helpers import ROOT, rows

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
FOR_DEVELOPERS = {"all", "bench", "dev"}


def test_the_extra_all_holds_every_run_time_extra():
    extras = PROJECT["project"]["optional-dependencies"]
    (listed,) = extras["all"]
    assert set(re.fullmatch(r"rlx\[(.*)\]", listed)[1].split(",")) == extras.keys() - FOR_DEVELOPERS


@pytest.fixture
def source():
    """A copy of the project, so that building leaves nothing in the checkout."""
    for name in ("rlx", "conf"):
        shutil.copytree(ROOT / name, Path("source", name), ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    return Path("source").absolute()


def call(*command, **kwargs):
    result = subprocess.run(command, capture_output=True, text=True, **kwargs)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel_of(source):
    call(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir=dist", source)
    return next(Path("dist").glob("*.whl"))


def test_the_wheel_holds_every_module_and_config(source):
    files = [path for path in source.rglob("*") if path.suffix in (".py", ".h", ".yaml", ".typed")]
    expected = {re.sub("^conf/", "rlx/conf/", str(path.relative_to(source))) for path in files}
    with zipfile.ZipFile(wheel_of(source)) as wheel:
        assert {name for name in wheel.namelist() if "dist-info" not in name} == expected


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_trains_outside_the_checkout(origin, source, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    if origin == "git":
        identity = "-c", "user.name=rlx", "-c", "user.email=rlx@localhost"
        for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
            call("git", *command, cwd=source)
    requirement = wheel_of(source) if origin == "wheel" else f"git+{source.as_uri()}"

    # It borrows this environment's dependencies, so that nothing is downloaded.
    venv.create("env")
    site = next(Path("env").glob("lib/*/site-packages"))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"
    call("env/bin/python", "-m", "pip", "install", *offline, requirement)
    shutil.rmtree(source)
    found = call("env/bin/python", "-c", "import rlx.conf; print(rlx.conf.__file__)")
    assert Path(found.strip()).is_relative_to(site.absolute())

    short = "steps=300", "algo.learning_starts=200", "eval.episodes=1", "hydra.run.dir=run"
    call("env/bin/rlx", "train", "algo=sac", "env=HalfCheetah", *short)
    assert rows("run")[-1]["updates"] == 100
