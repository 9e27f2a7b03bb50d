"""Trains DIAYN on the tests' point toy, and draws docs/skills.png: python -m scripts.draw_skills"""

import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

import rlx
from rlx.utils.imports import locate

ENV = "tests.landscapes:Point"
SETTINGS = (
    "algo=diayn preset=paper env.skills=4 steps=20_000 model.hidden=[64,64] algo.lr=1e-3 "
    "algo.gamma=0.9 "
    "algo.batch_size=128 algo.learning_starts=1000 addon.diayn.hidden=[64,64] addon.diayn.lr=1e-3 "
    "threads=1 wandb.mode=disabled"
)
EPISODES = 5


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = rlx.train(f"env={ENV}", *SETTINGS.split(), f"hydra.run.dir={folder}/run")
        policy = rlx.load(run.path)
    env: gym.Env[np.ndarray, np.ndarray] = locate(ENV, "env")()
    figure = Figure(figsize=(4.6, 3.6), dpi=100, layout="constrained")
    axes = figure.subplots()
    for skill, episode in np.ndindex(policy.skills, EPISODES):
        path, is_over = [env.reset(seed=episode)[0]], False
        while not is_over:
            obs, _, _, is_over, _ = env.step(policy.act(path[-1], skill=skill, deterministic=False))
            path.append(obs)
        label = None if episode else f"skill {skill}"
        axes.plot(*np.transpose(path), color=f"C{skill}", linewidth=1, label=label)
    axes.set(
        xlim=(-1.05, 1.05), ylim=(-1.05, 1.05), aspect="equal", xticks=[-1, 0, 1], yticks=[-1, 0, 1]
    )
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(Path(__file__).parent.parent / "docs" / "skills.png")


if __name__ == "__main__":
    main()
