"""Seconds from launching a compiled run to the end of its first update, with its usual warm-up."""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median

RUNS = [
    "algo=sac env=HalfCheetah steps=5001",
    "algo=ppo env=HalfCheetah steps=1",
    "algo=dqn env=CartPole preset=none steps=1004",
]
CHILD = """
import sys, time, rlx
note = lambda row: print("UPDATED", time.time()) if row["updates"] else None
rlx.train(*sys.argv[1:], callback=note)
"""


def seconds(arguments: str, cache: str) -> float:
    own = f"{arguments} compile=true eval.every=0 wandb.mode=offline".split()
    with tempfile.TemporaryDirectory() as folder:
        launched = time.time()
        child = subprocess.run(
            [sys.executable, "-c", CHILD, *own],
            capture_output=True,
            text=True,
            cwd=folder,
            env=os.environ | {"RLX_CACHE_DIR": cache},
        )
    if "UPDATED" not in child.stdout or "runs eagerly" in child.stderr:
        raise SystemExit(f"{arguments} took no compiled update:\n{child.stderr}")
    return float(child.stdout.partition("UPDATED")[2].split()[0]) - launched


def main() -> None:
    print("| Run | Cold cache | Warm cache |", "| --- " * 3 + "|", sep="\n")
    for arguments in RUNS:
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (seconds(arguments, cache) for _ in range(4))
        name = arguments.rpartition(" steps")[0]
        print(f"| `{name}` | {cold:.0f} s | {median(warm):.1f} s |", flush=True)


if __name__ == "__main__":
    main()
