"""The throughput of one sweep with `jobs=1 threads=1` and with a job for each core.

The whole command is timed, start-up included, once the compile cache is warm.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time

from rlx.utils.machine import cpu_name, usable_cpus

WORKLOAD = "algo=ppo env=HalfCheetah compile=true threads=1 wandb.mode=disabled"


def seconds(jobs: int, runs: int, steps: int) -> float:
    arguments = [*WORKLOAD.split(), f"steps={steps}", f"seed=range({runs})", f"jobs={jobs}"]
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        command = [sys.executable, "-m", "rlx", "train", "-m", *arguments]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--steps", type=int, default=100_000)
    options, cores = parser.parse_args(), usable_cpus()
    seconds(jobs=1, runs=1, steps=1)
    times: dict[int, list[float]] = {1: [], cores: []}
    for _ in range(options.repeats):
        for jobs, taken in times.items():
            taken.append(seconds(jobs, 2 * cores, options.steps))
            print(f"jobs={jobs}: {taken[-1]:.1f} s", file=sys.stderr)
    alone, together = (statistics.median(times[jobs]) for jobs in (1, cores))
    print(f"{cpu_name()}, {2 * cores} runs of {options.steps:,} steps: {WORKLOAD}")
    print(f"jobs=1: {alone:.1f} s; jobs={cores}: {together:.1f} s; {alone / together:.2f}x")


if __name__ == "__main__":
    main()
