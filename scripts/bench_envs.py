"""PPO with 400 envs and with 4,096: its start-up, and its time and memory for each env step.

Each measurement is a fresh process on one thread, after one that has filled the compile cache.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from statistics import median

ENVS = {
    "Copies of CartPole-v1": "env=CartPole",
    "`env.backend=native`": "env=CartPole env.backend=native",
    "`env.backend=envpool`": "env=CartPole env.backend=envpool env.kwargs.num_threads=1",
    "`env=TensorCartPole`": "env=TensorCartPole",
}
COUNTS = 400, 4096
ROLLOUT_STEPS, ROLLOUTS = 32, 6
RUN = (
    f"algo=ppo preset=paper algo.rollout_steps={ROLLOUT_STEPS} algo.batch_size=2048 algo.epochs=4 "
    "threads=1 compile=true device=cpu log.every=1 wandb.mode=offline"
)


def child(env: str, count: int, launched: float) -> None:
    import rlx

    times: list[float] = []
    steps = ROLLOUT_STEPS * count

    def note_time(_: object) -> bool:
        times.append(time.time())
        return len(times) < ROLLOUTS

    with tempfile.TemporaryDirectory() as folder:
        rlx.train(
            *f"{env} {RUN} env.num_envs={count} steps={100 * ROLLOUTS * steps}".split(),
            f"eval.every={100 * ROLLOUTS * steps}",
            f"hydra.run.dir={folder}/run",
            callback=note_time,
        )
    rollout = median(after - before for before, after in pairwise(times))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # In kB.
    start_up = times[0] - launched - rollout
    print(json.dumps([start_up, 1e6 * rollout / steps, peak / 1000, peak / steps]))


def measure(env: str, count: int) -> list[float]:
    command = [sys.executable, __file__, env, str(count), str(time.time())]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    if "Compiling" in done.stderr:
        return measure(env, count)
    return list(json.loads(done.stdout.splitlines()[-1]))


def main() -> None:
    columns = "Start-up, s | Time for a step, µs | Peak memory, MB | The same for a step, kB"
    print(f"| Envs | Count | {columns} |", "| --- " * 6 + "|", sep="\n")
    for title, env in ENVS.items():
        for count in COUNTS:
            cells = " | ".join(f"{x:,.{int(x < 100)}f}" for x in measure(env, count))
            print(f"| {title * (count == COUNTS[0])} | {count:,} | {cells} |", flush=True)


if __name__ == "__main__":
    child(sys.argv[1], int(sys.argv[2]), float(sys.argv[3])) if sys.argv[1:] else main()
