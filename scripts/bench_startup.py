"""Seconds from the command to the first updates, with every cache empty and with all of them warm.

`--beside COMMIT` measures that commit of this repository too, in turns with the working tree.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from commits import ROOT, checked_out
from workloads import WORKLOADS

from rlx.utils.machine import cpu_name, usable_cpus

STEPS = {"sac": 1810, "ppo": 4096, "dqn": 1100}  # By then, every step has run compiled.


def start(tree: Path, algo: str, caches: Path, name: str) -> float:
    workload, folder = WORKLOADS[algo], caches / name
    settings = f"{workload.arguments} steps={STEPS[algo]}"
    settings += " device=cpu compile=true eval.every=0 wandb.mode=offline"
    places = {"RLX_CACHE_DIR": caches / "rlx", "TORCHINDUCTOR_CACHE_DIR": caches / "inductor"}
    places |= {"TMPDIR": caches, "PYTHONPATH": tree}
    child = subprocess.run(
        [sys.executable, "-m", "rlx", "train", *settings.split(), f"hydra.run.dir={folder}"],
        env=os.environ | {key: str(path) for key, path in places.items()},
        cwd=caches,
        capture_output=True,
        text=True,
    )
    if child.returncode or "runs eagerly" in child.stderr:
        raise SystemExit(f"{algo} failed:\n{child.stderr}")
    return float(
        json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])["time/elapsed"]
    )


def compare(algo: str, trees: dict[str, Path], repeats: int) -> list[str]:
    seconds: dict[str, list[tuple[float, float]]] = {name: [] for name in trees}
    for _ in range(repeats):
        for name, tree in trees.items():
            with tempfile.TemporaryDirectory() as caches:
                cold, warm = (start(tree, algo, Path(caches), run) for run in ("cold", "warm"))
            seconds[name].append((cold, warm))
            print(f"{algo}, {name}: {cold:.1f} s cold, {warm:.1f} s warm", file=sys.stderr)
    medians = {name: map(median, zip(*pairs, strict=True)) for name, pairs in seconds.items()}
    return [
        f"| {algo.upper()} | {name} | {cold:.1f} s | {warm:.1f} s |"
        for name, (cold, warm) in medians.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algos", nargs="+", choices=list(STEPS), default=list(STEPS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--beside", metavar="COMMIT")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trees = {"This one": ROOT}
        if options.beside:
            trees[options.beside] = checked_out(options.beside, Path(folder))
        rows = [row for algo in options.algos for row in compare(algo, trees, options.repeats)]
    print(f"{cpu_name()}, {usable_cpus()} cores\n")
    print("| Workload | Version | Cold | Warm |", "| --- " * 4 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
