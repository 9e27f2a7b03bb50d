"""Time and peak memory at the usual buffer, steps or envs, and at ten times as many.

Each measurement is a fresh process on one thread, after one that has filled the compile cache.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from parts import add_noise, built

import rlx
from rlx.compiler import backends
from rlx.compiler.steps import Compiler
from rlx.runs.checkpoints import write_checkpoint

RUN = "preset=paper threads=1 compile=true wandb.mode=offline"
# What grows, its usual size, and a run with that size as {0}.
CASES = {
    "buffer": (1_000_000, "algo=sac env=HalfCheetah buffer.capacity={0} steps={0}"),
    "priorities": (
        1_000_000,
        "algo=sac env=HalfCheetah buffer=prioritized buffer.capacity={0} steps={0}",
    ),
    "steps": (100_000, f"algo=dqn env=CartPole steps={{0}} algo.epsilon=1 eval.episodes=1 {RUN}"),
    "envs": (
        8,
        f"algo=ppo env=HalfCheetah env.num_envs={{0}} algo.rollout_steps=256 eval.every=0 {RUN}",
    ),
}
UPDATES, ROLLOUTS = 300, 10


def with_full_buffer(arguments: str, size: int, folder: Path) -> dict[str, float]:
    with built(arguments) as parts:
        learner = parts.learner
        parts.start()
        add_noise(parts, size)
        Compiler(backends.cpp).attach(learner.agent)
        batches = learner.buffer.batches_due()
        for update in range(1 + UPDATES):
            if update == 1:
                began = time.perf_counter()
            learner.buffer.update_priorities(learner.agent.update(next(batches)))
        learned = time.perf_counter()
        write_checkpoint(folder / "all", 0, learner.state_dict(), learner.buffer.storage)
    return {f"{UPDATES} updates": learned - began, "Saving it all": time.perf_counter() - learned}


def whole_run(arguments: str, folder: Path) -> dict[str, float]:
    """From the first logged update on, so that start-up does not flatter the larger run."""
    rows: list[dict[str, float]] = []
    rlx.train(*arguments.split(), f"hydra.run.dir={folder}/run", callback=rows.append)
    first = next(row for row in rows if row["updates"])
    seconds, steps = (rows[-1][key] - first[key] for key in ("time/elapsed", "step"))
    return {"The run": seconds * rows[-1]["step"] / steps}


def child(case: str, size: int) -> None:
    arguments = CASES[case][1].format(size)
    with tempfile.TemporaryDirectory(dir=".") as folder:  # /tmp is often memory, not disk.
        if "buffer.capacity" in arguments:
            seconds = with_full_buffer(arguments, size, Path(folder))
        else:
            budget = f" steps={ROLLOUTS * 256 * size}" if case == "envs" else ""
            seconds = whole_run(arguments + budget, Path(folder))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(json.dumps({f"{name}, s": value for name, value in seconds.items()} | {"Peak MB": peak}))


def measure(case: str, size: int) -> dict[str, float]:
    done = subprocess.run(
        [sys.executable, __file__, case, str(size)], capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    if "Compiling" in done.stderr:
        return measure(case, size)
    return dict(json.loads(done.stdout.splitlines()[-1]))


def main() -> None:
    print("| What grows | Measure | Usual | Ten times | Ratio |", "| --- " * 5 + "|", sep="\n")
    for case, (size, _) in CASES.items():
        usual, large = measure(case, size), measure(case, 10 * size)
        for name in usual:
            cells = [f"{found[name]:,.{2 * (found[name] < 100)}f}" for found in (usual, large)]
            ratio = f"{large[name] / usual[name]:.1f}"
            print(f"| {case}, from {size:,} | {name} | {' | '.join(cells)} | {ratio} |", flush=True)


if __name__ == "__main__":
    child(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
