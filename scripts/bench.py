"""Training speed of rlx and its peers, side by side, and this machine's limits: `make bench`.

Each measurement is a fresh process that runs the whole training loop, with default logging and no
evaluation, and is timed between two steps that lie after warm-up and compilation. Contestants
alternate. The first round finds each one's better thread count, and it gets its median at that.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import gymnasium as gym
import torch
from commits import ROOT, checked_out
from workloads import RELEASE, WORKLOADS

from rlx.utils.machine import cpu_name, usable_cpus

TITLES = {"rlx": "rlx", "sb3": "SB3", "sbx": "SBX", "rltools": "RLtools", "rejax": "rejax"}
TITLES |= {"released": f"rlx 0.1 ({RELEASE})", "sb3_contrib": "sb3-contrib"}
PEERS = "sbx", "rltools", "rejax"
MOST_THREADS = min(usable_cpus(), 8)


def measure(
    name: str, python: str, algo: str, threads: str, device: str, timeout: float | None = None
) -> tuple[float, float]:
    """Env steps per second, and the seconds from launch until timing began."""
    script = Path(__file__).absolute().with_name("contestants.py")
    with tempfile.TemporaryDirectory() as folder:
        command = [python, str(script), name, algo, threads, device]
        environment = os.environ | {"WANDB_ERROR_REPORTING": "false"}
        if name == "released":
            environment["PYTHONPATH"] = str(
                checked_out(RELEASE, Path(tempfile.mkdtemp(dir=folder)))
            )
        launched = time.time()
        child = subprocess.run(
            command, capture_output=True, text=True, cwd=folder, env=environment, timeout=timeout
        )
    if child.returncode or "runs eagerly" in child.stderr:
        raise SystemExit(f"{name} failed on {algo}:\n{child.stderr}")
    began, ended, steps = json.loads(child.stdout.rpartition("TIMES")[2].splitlines()[0])
    return steps / (ended - began), began - launched


def env_speed(env_id: str) -> float:
    """Steps per second with nothing else to do."""
    env, steps = gym.make(env_id), 20_000
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(steps)]
    began = time.perf_counter()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return steps / (time.perf_counter() - began)


def product_speed(device: str) -> float:
    """The GFLOP/s of torch.mm on SAC's 256 x 256 matrices, with all threads."""
    torch.set_num_threads(MOST_THREADS)
    (left, right, out), count = torch.randn(3, 256, 256, device=device), 2000
    began = time.perf_counter()
    for _ in range(count):
        torch.mm(left, right, out=out)
    out.cpu()  # Waits for the device.
    return count * 2 * 256**3 / (time.perf_counter() - began) / 1e9


def limit(algo: str, device: str) -> float | None:
    """By the arithmetic alone, or else by a single env alone."""
    workload = WORKLOADS[algo]
    if workload.gigaflop:
        return product_speed(device) / workload.gigaflop
    return (
        env_speed(workload.env)
        if "sb3" in workload.timed_steps and workload.num_envs == 1
        else None
    )


def compare(algo: str, pythons: dict[str, str], repeats: int, device: str) -> list[str]:
    """A row for each contestant, and one for the limit."""
    names = [name for name in pythons if name in WORKLOADS[algo].timed_steps]
    entries = [(name, threads) for threads in sorted({1, MOST_THREADS}) for name in names]
    results: dict[tuple[str, int], list[float]] = defaultdict(list)
    limits: list[float] = []
    for _ in range(repeats):
        for name, threads in entries:
            speed, lead = measure(name, pythons[name], algo, str(threads), device)
            results[name, threads].append(speed)
            note = f"{algo} {name} threads={threads}: {_rounded(speed)} steps/s after {lead:.1f} s"
            print(note, file=sys.stderr)
        limits += filter(None, [limit(algo, device)])
        entries = [
            max((entry for entry in entries if entry[0] == name), key=results.__getitem__)
            for name in names
        ]

    speeds = {entry: median(results[entry]) for entry in entries}
    own = speeds[entries[0]]
    rows = [
        [TITLES[name], _rounded(speeds[name, n]), str(n), f"{own / speeds[name, n]:.2f}x"]
        for name, n in entries
    ]
    if limits:
        rows.append(["Upper bound", _rounded(median(limits)), "", f"{own / median(limits):.0%}"])
    rows[0][-1], title = "", WORKLOADS[algo].title
    return [f"| {title * (row is rows[0])} | {' | '.join(row)} |" for row in rows]


def _rounded(speed: float) -> str:
    return f"{speed:,.{2 * (speed < 10)}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algos", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    for name in PEERS:
        parser.add_argument(f"--{name}", type=Path, metavar="PYTHON", help="of its environment")
    options = parser.parse_args()
    device = options.device
    if device != "cpu" and not (device.startswith("cuda") and torch.cuda.is_available()):
        parser.error(f"there is no device {device} to measure")
    if options.rltools and device != "cpu":
        parser.error("RLtools' Python package runs only on the CPU")
    peers = {name: getattr(options, name) for name in PEERS}
    pythons = dict.fromkeys(("rlx", "released", "sb3", "sb3_contrib"), sys.executable)
    pythons |= {name: str(path.absolute()) for name, path in peers.items() if path}
    if not (ROOT / ".git").exists():
        del pythons["released"]
    rows = [
        row for algo in options.algos for row in compare(algo, pythons, options.repeats, device)
    ]
    hardware = "no GPU" if device == "cpu" else torch.cuda.get_device_name(device)
    print(f"{cpu_name()}, {usable_cpus()} cores, {hardware}, {product_speed(device):.0f} GFLOP/s\n")
    print("| Workload | Library | Steps/s | Threads | rlx against it |")
    print("| --- " * 5 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
