"""How collection scales with Ray actors, and how fast one learner can take their steps in.

It starts a local Ray. To be sure that this reaches no network, run it in a namespace without one:
unshare --map-root-user --net sh -c 'ip link set lo up && python scripts/bench_actors.py'
"""

import tempfile
import time
from typing import Any

import gymnasium as gym

import rlx

PAUSE = 0.02


class Sleepy(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        time.sleep(PAUSE)
        return self.env.step(action)


def speed(options: str, skipped: int, timed: int) -> float:
    """Ape-X's env steps per second at its defaults, once it is under way."""
    seen: dict[float, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        rlx.train(
            *f"algo=apex env=CartPole preset=paper compile=true threads=1 {options}".split(),
            *f"algo.learning_starts=100 steps={skipped + timed} log.every={skipped}".split(),
            *("eval.every=0", "wandb.mode=disabled", f"hydra.run.dir={folder}/run"),
            callback=lambda row: seen.update({row["step"]: row["time/elapsed"]}),
        )
    return timed / (seen[skipped + timed] - seen[skipped])


if __name__ == "__main__":
    rows = []
    for actors in (1, 2, 4, 8):
        options = f"ray.actors={actors} env.wrappers=[__main__:Sleepy]"
        rate = speed(options, 250 * actors, 750 * actors)
        rows.append(f"| {actors} | {rate:.0f} | {rate * PAUSE / actors:.0%} |")
    # One actor with many envs outruns the learner, and leaves it a core.
    ceiling = speed("ray.actors=1 env.num_envs=16", 8000, 120_000)
    print(*rows, f"The learner's ceiling: {ceiling:,.0f} steps/s", sep="\n")
