import gc
import inspect
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent

# CMA-ES samples along eigenvectors. Where eigenvalues are equal, those depend on the kernel that
# NumPy's OpenBLAS picks at import. The golden trajectories are from the one for AVX2.
os.environ.setdefault("OPENBLAS_CORETYPE", "Haswell")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Hydra makes much garbage, and each collection would walk all that torch has imported."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def _hermetic(tmp_path_factory):
    """No network, no login and no cache of the developer's, in this process or its children."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "RLX_CACHE_DIR"):
            patch.setenv(name, str(home / name.lower()))
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        patch.delenv("FORCE_COLOR", raising=False)
        yield


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("rlx.utils.imports._searched", [])


@pytest.fixture(autouse=True)
def curve_png(request, monkeypatch):
    """Drawing takes a quarter of a small run, so only a test that asks for this gets the file."""
    if "curve_png" not in inspect.signature(request.function).parameters:
        monkeypatch.setattr("rlx.loggers.curve.CurveLogger.close", lambda *_, **__: None)


@pytest.fixture(autouse=True)
def ray(monkeypatch):
    """Actors in this process are served by a stand-in, so that no test starts Ray by accident."""
    from tests.collect.fake_ray import FakeRay  # Imports NumPy.

    monkeypatch.setattr("rlx.collect.actor_pool.joined_or_started", (fake := FakeRay()).running)
    return fake


@pytest.fixture
def calls(monkeypatch):
    """What the envs of `tests.awkward` note."""
    monkeypatch.setattr("tests.awkward.calls", noted := [])
    return noted


@pytest.fixture
def cli(capsys):
    """Run a command in this process. Returns its status, stdout and stderr."""
    from rlx.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        status = main([word for argument in arguments for word in _words(argument)])
        return status, *capsys.readouterr()

    return run


def _words(argument):
    if isinstance(argument, list):
        return argument
    return argument.split() if isinstance(argument, str) else [str(argument)]
