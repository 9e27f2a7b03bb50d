"""Adds the fixtures that the current format version lacks: python -m tests.formats.write

A fixture is a tiny stopped run with what its policy answered, a sweep or a study. A released one is
never rewritten.
"""

import json
import os
import shutil
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import rlx
from rlx.cli.main import main as run_command
from rlx.collect import actor_pool
from rlx.jobs import execute, launch, records, source_resolver
from rlx.jobs.plan import Caller
from rlx.runs.checkpoints import FORMAT_VERSION
from rlx.sweeps.sweep import SweepFolder, tasks_of
from rlx.utils.signals import StopRequest
from tests.collect.fake_ray import FakeRay
from tests.helpers import small, source, train

HERE = Path(__file__).parent
_NOT_KEPT = shutil.ignore_patterns("*.png", ".lock")
TINY = "model.hidden=[4] model.normalize_obs=true eval.every=60"
PIXELS = "env=tests.games:Dot env.kwargs.side=7 model.vision.channels=[2] model.vision.width=2"
ATC = "addon=atc addon.atc.batch_size=4 addon.atc.hidden=[1] addon.atc.embedding_size=1"
BONUSES = "rnd", "ngu"
SLIM = "hidden=[]", "embedding_size=1"
RUNS = {
    "sac": "",
    "td3": "algo.noise=ou",
    "td3-callbacks": "env.schedules.g=linear:2:10 callbacks=[own_callback:Heavier]",
    "td7": "algo.embedding_size=2",
    "td7-updated": "algo.embedding_size=2 env.max_episode_steps=5",
    "tqc": "algo.quantiles=3",
    "dqn": "",
    "rainbow": "algo.atoms=3 algo.stream_width=2",
    "sac_discrete": "",
    "ppo": "algo.normalize_reward=true",
    "r2d1": "model.core.width=2 algo.stream_width=2",
    "ppo_kl": "algo.share_layers=true",
    "a2c": "addon=[rnd,ngu] " + " ".join(f"addon.{name}.{key}" for name in BONUSES for key in SLIM),
    "acer": "",
    "option_critic": "algo.options=2",
    **dict.fromkeys(["cem", "cmaes", "openai_es"], "env.max_episode_steps=15"),
    "apex": "ray.actors=1 ray.chunk_steps=5 algo.stream_width=2",
    "bc": "demos=demos.npz",
    "sacfd": "demos=demos.npz algo.pretrain_steps=5",
    "gail": "demos=demos.npz addon.gail.hidden=[]",
    "distill": "demos=demos.npz teacher=teacher",
    "distill_q": "teacher=teacher",
    "sac_v": "algo.components=2",
    "droq": "",
    "diayn": "env.skills=2 addon.diayn.hidden=[2] eval.episodes=1",
    "clad": "env.skills=2 addon.clad.hidden=[2] addon.clad.widths=[1] eval.episodes=1",
    "sac-pixels": f"{PIXELS} env.kwargs.continuous=true {ATC}",
    "ppo-pixels": f"model=[cnn,lstm] model.core.width=2 {PIXELS} env.kwargs.masked=true",
    "dqn-pixels": f"env.frame_stack=2 {PIXELS}",
}


def answers(run):
    policy = rlx.load(run)
    space = policy.observation_space
    waves = np.sin(np.arange(8 * np.prod(space.shape))).reshape(8, *space.shape)
    observations = (255 * abs(waves)).astype(np.uint8) if space.dtype == np.uint8 else waves
    skill = 1 if policy.skills else None
    mask = [1, 0, 1, 1] if policy._adapter.obs_settings.has_mask else None
    return [
        policy.act(obs, action_mask=mask, reward=1, skill=skill).tolist() for obs in observations
    ]


def copy_sources(version):
    """What the fixtures learn from, into the working directory."""
    shutil.copy(HERE / str(version) / "demos.npz", ".")
    shutil.copytree(HERE / str(version) / "sac", "teacher")
    shutil.copytree(HERE / str(version) / "code", ".", dirs_exist_ok=True)


def stored_runs():
    """Each as `version/name`."""
    return sorted(file.parent.relative_to(HERE).as_posix() for file in HERE.glob("*/*/run.json"))


def copy_run(name):
    """Into `run` in the working directory, with its sources."""
    shutil.copytree(HERE / name, "run")
    copy_sources(name.split("/")[0])


def _train(name):
    if name == "own":  # A user's algorithm.
        copy_sources(FORMAT_VERSION)
        arguments = ["--config-dir=.", *small("ddpg", TINY), "hydra.run.dir=run"]
        arguments = [word.replace("algo=ddpg", "algo=own") for word in arguments]
        return rlx.train(*arguments, callback=lambda row: False).path
    options = RUNS[name]
    if any(word in options for word in ("demos", "teacher", "callbacks")):
        copy_sources(FORMAT_VERSION)
    run = train(name.partition("-")[0], TINY, options, stop_at=1)
    if name == "td3-callbacks":
        rlx.evaluate(run, "env.kwargs.g=8,12")
    return run.path


def _sweep():
    """One job has finished, one was stopped, and one has not begun."""
    arguments = small("dqn", TINY, "steps=120 seed=0,1,2")
    run_command(["train", "-m", *arguments, "hydra.sweep.dir=sweep"])
    for job in ("1", "2"):
        shutil.rmtree(f"sweep/{job}")
    task = tasks_of(SweepFolder(Path("sweep")).record())[1]
    launch.start(task.job(Path("sweep")), Caller("rlx train -m", StopRequest(), lambda row: False))
    return Path("sweep")


def _study():
    arguments = small("dqn", TINY, "steps=60 algo.lr=tag(log,interval(1e-4,1e-2))")
    run_command(["tune", *arguments, "trials=2", "seeds=1", "rescore=1", "hydra.sweep.dir=study"])
    return Path("study")


def main():
    demos = HERE / str(FORMAT_VERSION) / "demos.npz"
    if not demos.exists():
        demos.parent.mkdir(exist_ok=True)
        shutil.copy(source("demos", "env=Pendulum", "env.max_episode_steps=17"), demos)
    actor_pool.joined_or_started = FakeRay().running
    source_resolver.os = SimpleNamespace(
        fspath=os.path.relpath
    )  # No fixture names its machine's folders.
    execute.module_folders = records.module_folders = list
    makers = {name: partial(_train, name) for name in (*RUNS, "own")}
    for name, make in (makers | {"sweep": _sweep, "study": _study}).items():
        fixture = HERE / str(FORMAT_VERSION) / name
        if not fixture.exists():
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                shutil.copytree(made := make(), fixture, ignore=_NOT_KEPT)
                if name in makers:
                    (fixture / "answers.json").write_text(json.dumps(answers(made)) + "\n")


if __name__ == "__main__":
    main()
