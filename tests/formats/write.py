"""Adds the fixtures that the current format version lacks: python -m tests.formats.write

A fixture is a tiny stopped run, with what its policy answered. A released one is never rewritten.
"""

import json
import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import rlx
from rlx.collect import fleet
from rlx.jobs import execute, library
from rlx.trainer.checkpoints import FORMAT_VERSION
from tests.collect.fake_ray import FakeRay
from tests.helpers import source, train

HERE = Path(__file__).parent
TINY = "model.hidden=[4] model.normalize_obs=true eval.every=60"
PIXELS = "env=tests.games:Dot env.kwargs.side=7 model.vision.channels=[2] model.vision.width=2"
ATC = "addon=atc addon.atc.batch_size=4 addon.atc.hidden=[1] addon.atc.embedding_size=1"
BONUSES = "rnd", "ngu"
SLIM = "hidden=[]", "embedding_size=1"
RUNS = {
    "sac": "",
    "td3": "algo.noise=ou",
    "td7": "algo.embedding_size=2",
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
    mask = [1, 0, 1, 1] if policy._boundary.view.has_mask else None
    return [
        policy.act(obs, action_mask=mask, reward=1, skill=skill).tolist() for obs in observations
    ]


def copy_sources(version):
    """What the fixtures learn from, into the working directory."""
    shutil.copy(HERE / str(version) / "demos.npz", ".")
    shutil.copytree(HERE / str(version) / "sac", "teacher")


def main():
    demos = HERE / str(FORMAT_VERSION) / "demos.npz"
    if not demos.exists():
        demos.parent.mkdir(exist_ok=True)
        shutil.copy(source("demos", "env=Pendulum", "env.max_episode_steps=17"), demos)
    fleet.joined_or_started = FakeRay().running
    library.os = SimpleNamespace(fspath=os.path.relpath)  # No fixture names its machine's folders.
    execute.module_folders = list
    for name, options in RUNS.items():
        fixture = HERE / str(FORMAT_VERSION) / name
        if not fixture.exists():
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                if "demos" in options or "teacher" in options:
                    copy_sources(FORMAT_VERSION)
                run = train(name.partition("-")[0], TINY, options, stop_at=1).path
                shutil.copytree(run, fixture, ignore=shutil.ignore_patterns("*.png", ".lock"))
            (fixture / "answers.json").write_text(json.dumps(answers(fixture)) + "\n")


if __name__ == "__main__":
    main()
