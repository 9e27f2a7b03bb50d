"""Training speed of rlx and Stable-Baselines3, side by side: `make bench`.

Each measurement is a fresh process that runs the whole training loop, with default logging and no
evaluation, and is timed between two steps that lie after warm-up and compilation. Contestants
alternate, and each is credited with the median at its better thread count.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from typing import Any

from rlx.core.machine import cpu_name, usable_cpus


@dataclass(frozen=True)
class Workload:
    env: str
    timed_from: int  # Env steps.
    timed_steps: dict[str, int]  # For each contestant, a few seconds' worth.
    rlx: str
    sb3: dict[str, Any]


WORKLOADS = {
    "sac": Workload(
        "HalfCheetah-v5",
        timed_from=2000,
        timed_steps={"rlx": 2000, "sb3": 1000},
        rlx="model.hidden=[256,256] algo.batch_size=256 algo.learning_starts=1800",
        sb3={"batch_size": 256, "learning_starts": 1800, "policy_kwargs": {"net_arch": [256, 256]}},
    ),
    "ppo": Workload(
        "HalfCheetah-v5",
        timed_from=2 * 2048,
        timed_steps={"rlx": 30 * 2048, "sb3": 6 * 2048},
        rlx="model.hidden=[64,64] algo.rollout_steps=2048 algo.batch_size=64 algo.epochs=10",
        sb3={"n_steps": 2048, "batch_size": 64, "n_epochs": 10},
    ),
    "dqn": Workload(
        "CartPole-v1",
        timed_from=5000,
        timed_steps={"rlx": 100_000, "sb3": 15_000},
        # Both explore 5% of the time while timed, and neither uses double Q, which SB3 lacks.
        rlx="model.hidden=[64,64] algo.batch_size=64 algo.update_every=4 algo.double=false "
        "algo.lr=1e-4 algo.learning_starts=1000 algo.target_every=2500 "
        "algo.epsilon=linear:1:0.05:2000",
        sb3={"batch_size": 64, "train_freq": 4, "learning_starts": 1000},
    ),
}


def time_rlx(algo: str, threads: int, device: str, start: int, stop: int) -> tuple[float, float]:
    import rlx

    workload, seen = WORKLOADS[algo], {}

    def note_time(row: dict[str, float]) -> None:
        seen[int(row["step"])] = time.time()

    with tempfile.TemporaryDirectory() as folder:
        rlx.train(
            *f"algo={algo} env={workload.env} preset=none {workload.rlx} steps={stop}".split(),
            *f"device={device} threads={threads} compile=true eval.every=0".split(),
            "wandb.mode=offline",
            f"hydra.run.dir={folder}/run",
            callback=note_time,
        )
    return seen[start], seen[stop]


def time_sb3(algo: str, threads: int, device: str, start: int, stop: int) -> tuple[float, float]:
    import stable_baselines3 as sb3
    import torch

    torch.set_num_threads(threads)
    workload = WORKLOADS[algo]
    exploration = {"exploration_fraction": 2000 / start} if algo == "dqn" else {}
    model = getattr(sb3, algo.upper())(
        "MlpPolicy", workload.env, device=device, seed=0, verbose=1, **workload.sb3, **exploration
    )
    model.learn(start)
    model.exploration_schedule = lambda _: 0.05
    began = time.time()
    model.learn(stop - start, reset_num_timesteps=False)
    return began, time.time()


def measure(contestant: str, algo: str, threads: int, device: str) -> tuple[float, float]:
    """Env steps per second, and the seconds from launch until timing began."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--child", contestant, algo, str(threads), device]
        environment = os.environ | {"WANDB_ERROR_REPORTING": "false"}
        launched = time.time()
        child = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=environment)
    if child.returncode or "runs eagerly" in child.stderr:
        raise SystemExit(f"{contestant} failed on {algo}:\n{child.stderr}")
    began, ended = json.loads(child.stdout.splitlines()[-1])
    return WORKLOADS[algo].timed_steps[contestant] / (ended - began), began - launched


def compare(algo: str, repeats: int, device: str) -> str:
    counts = sorted({1, min(usable_cpus(), 8)})
    entries = [(contestant, threads) for threads in counts for contestant in ("rlx", "sb3")]
    results: dict[tuple[str, int], list[tuple[float, float]]] = {entry: [] for entry in entries}
    for _ in range(repeats):
        for contestant, threads in entries:
            speed, lead = measure(contestant, algo, threads, device)
            results[contestant, threads].append((speed, lead))
            note = f"{algo} {contestant} threads={threads}: {speed:,.0f} steps/s after {lead:.1f} s"
            print(note, file=sys.stderr)

    cells, speeds = [], []
    for contestant in ("rlx", "sb3"):
        medians = {n: statistics.median(s for s, _ in results[contestant, n]) for n in counts}
        threads = max(medians, key=medians.__getitem__)
        lead = statistics.median(lead for _, lead in results[contestant, threads])
        speeds.append(medians[threads])
        cells.append(f"{medians[threads]:,.0f} | {threads} | {lead:.0f} s")
    name = f"{algo.upper()}, {WORKLOADS[algo].env}"
    return f"| {name} | {cells[0]} | {cells[1]} | {speeds[0] / speeds[1]:.1f}x |"


def main() -> None:
    if sys.argv[1:2] == ["--child"]:
        contestant, algo, threads, device = sys.argv[2:]
        workload, timer = WORKLOADS[algo], {"rlx": time_rlx, "sb3": time_sb3}[contestant]
        stop = workload.timed_from + workload.timed_steps[contestant]
        print(json.dumps(timer(algo, int(threads), device, workload.timed_from, stop)))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algos", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    rows = [compare(algo, options.repeats, options.device) for algo in options.algos]
    print(f"{cpu_name()}, {usable_cpus()} cores, device {options.device}\n")
    print(
        "| Workload | rlx steps/s | threads | start-up | SB3 steps/s | threads | start-up | Ratio |"
    )
    print("| --- " * 8 + "|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
