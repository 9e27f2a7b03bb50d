"""IQL and TD3+BC in rlx and in d3rlpy, on one file: the return and the speed of each.

The file is the replay buffer of a SAC run on HalfCheetah. Each measurement is a fresh process on
one thread, and the libraries alternate. d3rlpy has an environment of its own, without rlx, so this
file imports each library only where it needs it.
"""

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium as gym
import numpy as np
import torch

ENV, EPISODES, SOURCE_STEPS = "HalfCheetah-v5", 10, 50_000
UNTIMED = 200  # Updates, which include compilation.
QUIET = "threads=1", "eval.every=0", "wandb.mode=disabled"
FIELDS = {
    "obs": "observations",
    "action": "actions",
    "reward": "rewards",
    "terminated": "terminals",
    "truncated": "timeouts",
}

Policy = Callable[[Any], Any]
Clock = Callable[[int], None]


def write_data(path: Path, source: Path | None) -> None:
    """With D4RL's keys. It has no next observations, which d3rlpy would not read."""
    import rlx
    from rlx.demos.stored_buffer import read_buffer
    from rlx.jobs.policy import SavedAgent

    with tempfile.TemporaryDirectory() as folder:
        if source is None:
            options = f"env={ENV}", f"steps={SOURCE_STEPS}", f"hydra.run.dir={folder}/sac"
            source = rlx.train("algo=sac", *options, *QUIET).path
        saved = SavedAgent(source, "latest")
        storage = read_buffer(saved.checkpoint, saved.agent.spec)
    columns = storage.read(range(*saved.checkpoint.manifest["buffer_rows"]))
    arrays: dict[str, Any] = {key: columns[own][:, 0] for own, key in FIELDS.items()}
    np.savez(path, **arrays)


def train_rlx(algo: str, data: str, updates: int, seed: int, clock: Clock) -> Policy:
    import rlx

    run = rlx.train(
        *f"algo={algo} env={ENV} steps={updates} seed={seed} log.every={UNTIMED}".split(),
        *(f"demos={data}", "compile=true", "hydra.run.dir=run", *QUIET),
        *["algo.initial_std=0.223"] * (algo == "iql"),  # As in d3rlpy.
        callback=lambda row: clock(int(row["step"])),
    )
    return rlx.load(run.path).act


def train_d3rlpy(algo: str, data: str, updates: int, seed: int, clock: Clock) -> Policy:
    """Its defaults, and the scaling and schedule that rlx's recipes take from the papers."""
    d3rlpy = importlib.import_module("d3rlpy")
    d3rlpy.seed(seed)
    torch.set_num_threads(1)
    standardised = d3rlpy.preprocessing.StandardObservationScaler()
    if algo == "iql":
        cosine = d3rlpy.optimizers.CosineAnnealingLRFactory(T_max=updates)
        config = d3rlpy.algos.IQLConfig(
            observation_scaler=standardised,
            reward_scaler=d3rlpy.preprocessing.ReturnBasedRewardScaler(multiplier=1000),
            actor_optim_factory=d3rlpy.optimizers.AdamFactory(lr_scheduler_factory=cosine),
        )
    else:
        config = d3rlpy.algos.TD3PlusBCConfig(observation_scaler=standardised)
    learner = config.create(device="cpu:0")
    learner.fit(
        d3rlpy.dataset.MDPDataset(**np.load(data)),
        n_steps=updates,
        n_steps_per_epoch=UNTIMED,  # It logs after each epoch.
        save_interval=updates,
        show_progress=False,
        callback=lambda _, epoch, step: clock(step),
    )
    return lambda obs: learner.predict(obs[None].astype(np.float32))[0]


LIBRARIES = {"rlx": train_rlx, "d3rlpy": train_d3rlpy}


def mean_return(policy: Policy) -> float:
    """On the same episodes for both libraries."""
    env, total = gym.make(ENV), 0.0
    for seed in range(EPISODES):
        (obs, _), is_over = env.reset(seed=seed), False
        while not is_over:
            obs, reward, terminated, truncated, _ = env.step(policy(obs))
            total, is_over = total + float(reward), terminated or truncated
    return total / EPISODES


def measure_here(library: str, algo: str, data: str, updates: int, seed: int) -> None:
    times: dict[int, float] = {}
    policy = LIBRARIES[library](
        algo, data, updates, seed, lambda step: times.update({step: time.perf_counter()})
    )
    speed = (updates - UNTIMED) / (times[updates] - times[UNTIMED])
    print("\nRESULT", json.dumps([mean_return(policy), speed]), flush=True)


def measure(python: str, *arguments: str | int) -> tuple[float, float]:
    """The return, and the updates per second."""
    command = [python, str(Path(__file__).absolute()), "--one", json.dumps(arguments)]
    with tempfile.TemporaryDirectory() as folder:
        child = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    if child.returncode or "runs eagerly" in child.stderr:
        raise SystemExit(f"{arguments} failed:\n{child.stderr}")
    score, speed = json.loads(child.stdout.rpartition("RESULT")[2].splitlines()[0])
    print(*arguments, f"return {score:.0f}, {speed:.1f} updates/s", file=sys.stderr)
    return score, speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--d3rlpy", type=Path, metavar="PYTHON", help="of its environment")
    parser.add_argument("--source", type=Path, metavar="RUN", help="without it, one is trained")
    parser.add_argument("--algos", nargs="+", choices=["iql", "td3_bc"], default=["iql", "td3_bc"])
    parser.add_argument("--updates", type=int, default=12_000)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--one", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return measure_here(*options.one)
    if options.updates <= UNTIMED or options.updates % UNTIMED:
        parser.error(f"--updates should be a multiple of {UNTIMED}, from {2 * UNTIMED} on")
    pythons = {"rlx": sys.executable}
    pythons |= {"d3rlpy": str(options.d3rlpy.absolute())} if options.d3rlpy else {}

    results = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        write_data(data := Path(folder, "replay.npz"), options.source)
        for algo in options.algos:
            for seed in options.seeds:
                for library, python in pythons.items():
                    arguments = library, algo, str(data), options.updates, seed
                    results[algo, library].append(measure(python, *arguments))
    print("| Algorithm | Library | Returns | Mean | Updates/s |", "| --- " * 5 + "|", sep="\n")
    for (algo, library), pairs in results.items():
        scores, speeds = zip(*pairs, strict=True)
        each = ", ".join(f"{score:.0f}" for score in scores)
        print(f"| `{algo}` | {library} | {each} | {np.mean(scores):.0f} | {median(speeds):.1f} |")


if __name__ == "__main__":
    main()
