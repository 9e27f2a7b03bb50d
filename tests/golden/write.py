"""Adds the golden trajectories that are missing: python -m tests.golden.write

To change a result on purpose, delete its npz file first, and say why in the commit.
"""

import shutil
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

import rlx
from rlx.collect import actor_pool
from rlx.config.compose import TrainCommand
from rlx.config.files import write_config
from rlx.jobs.launch import pinned
from tests.collect.fake_ray import FakeRay
from tests.formats import write as formats
from tests.golden.trajectory import store
from tests.helpers import RECIPES, resume, small, source_key

HERE = Path(__file__).parent
SHORT = "steps=120 model.hidden=[8] log.every=30 eval.every=60 eval.episodes=1 compile=false"


def train(recipe):
    """In the working directory, from the whole stored config. So no default has a part in it."""
    formats.copy_sources(1)
    if (demos := HERE / "demos" / f"{recipe}.npz").exists():
        shutil.copy(demos, "demos.npz")
    flags = f"--config-dir={HERE / 'recipes'}", f"--config-name={recipe}"
    return rlx.train(*flags, "hydra.run.dir=run").path


def _write_config(recipe, file):
    key = source_key(recipe)
    formats.copy_sources(1)
    arguments = small(recipe, SHORT, "teacher=teacher" * (key == "teacher"))
    values = pinned(TrainCommand(arguments).job().values)
    if key == "demos":
        if values["env"]["id"] != "Pendulum-v1":  # The stored runs have some for that one.
            shutil.copy(values["demos"], HERE / "demos" / f"{recipe}.npz")
        values["demos"] = "demos.npz"
    write_config(file, values)


@contextmanager
def _in_scratch_folder():
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        yield


def main():
    actor_pool.joined_or_started = FakeRay().running
    for name in ("recipes", "demos"):
        (HERE / name).mkdir(exist_ok=True)
    for recipe in RECIPES:
        if not (config := HERE / "recipes" / f"{recipe}.yaml").exists():
            with _in_scratch_folder():
                _write_config(recipe, config)
        if not (file := config.with_suffix(".npz")).exists():
            with _in_scratch_folder():
                store(train(recipe), file)
    for name in formats.stored_runs():
        if not (file := HERE / "resumed" / f"{name}.npz").exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            with _in_scratch_folder():
                formats.copy_run(name)
                store(resume("run", stop_at=120).path, file)


if __name__ == "__main__":
    main()
