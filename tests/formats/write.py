"""Adds the fixtures that the current format version lacks: python -m tests.formats.write

A fixture is a tiny stopped run, with what its policy answered. A released one is never rewritten.
"""

import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

import rlx
from rlx.trainer.checkpoints import FORMAT_VERSION
from tests.helpers import train

HERE = Path(__file__).parent
TINY = "model.hidden=[4] model.normalize_obs=true eval.every=60"
RUNS = {
    "sac": "",
    "td3": "algo.noise=ou",
    "dqn": "",
    "rainbow": "algo.atoms=3 algo.stream_width=2",
    "sac_discrete": "",
    "ppo": "algo.normalize_reward=true",
}


def answers(run):
    policy = rlx.load(run)
    size = policy.observation_space.shape[0]
    observations = np.sin(np.arange(8 * size)).reshape(8, size)
    return [policy.act(observation).tolist() for observation in observations]


def main():
    for algo, options in RUNS.items():
        fixture = HERE / str(FORMAT_VERSION) / algo
        if not fixture.exists():
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                run = train(algo, TINY, options, stop_at=1).path
                shutil.copytree(run, fixture, ignore=shutil.ignore_patterns("*.png", ".lock"))
            (fixture / "answers.json").write_text(json.dumps(answers(fixture)) + "\n")


if __name__ == "__main__":
    main()
