"""Each recipe's speed on one thread, eager and compiled: bench_algos.py [RECIPE ...]"""

import sys
import tempfile
import time
from contextlib import chdir, redirect_stdout
from statistics import median
from typing import Any

from parts import built

import rlx
from rlx.builders.agents import agent_class
from rlx.compiler import backends
from rlx.compiler.steps import Compiler
from rlx.config.compose import TrainCommand
from rlx.core.agent import Student
from rlx.core.run_config import RunConfig
from rlx.envs.make import make_env
from rlx.jobs import catalog
from rlx.trainer.learner import Learner
from rlx.utils.nested import dotted

LAP_SECONDS = 0.5
# For the recipes that have the key. Each brings a run to its steady state at once.
STEADY = {
    "algo.learning_starts": 300,
    "algo.replay_starts": 300,
    "algo.pretrain_steps": 0,
    "algo.assessment_episodes": 0,
    "algo.teacher_steps": 1000,
    "ray.actors": 0,
}


def arguments_for(entry: dict[str, Any]) -> tuple[str, str]:
    """The env, and all overrides. It writes what the recipe learns from into this folder."""
    algo = entry["name"]
    own = dotted(TrainCommand([f"algo={algo}", "preset=paper"]).job().values)
    is_continuous = entry["actions"][0] == "bounded Box" and "algo.population" not in own
    env = "HalfCheetah-v5" if is_continuous else "CartPole-v1"
    env = "MinAtar/Breakout-v1" if "addon.atc.lr" in own else env
    arguments = [f"algo={algo}", f"env={env}", "preset=paper"]
    arguments += [f"{key}={value}" for key, value in STEADY.items() if key in own]
    values = TrainCommand(arguments).job().values
    if issubclass(agent_class(values["algo"]), Student):
        quick = f"env={env} steps=300 eval.every=0 wandb.mode=disabled hydra.run.dir={algo}"
        with redirect_stdout(sys.stderr):
            rlx.train("algo=sac" if is_continuous else "algo=dqn", *quick.split())
        arguments.append(f"teacher={algo}")
    elif entry["demos"] == "needed":
        with rlx.record(make_env(RunConfig.parse(values).env, 0), f"{algo}.npz") as recorder:
            recorder.play(lambda obs: recorder.action_space.sample(), 3 if is_continuous else 100)
        arguments.append(f"demos={algo}.npz")
    return env, " ".join(arguments)


def speed(learner: Learner) -> float:
    """The median of three laps, after one that warms up."""
    laps = []
    for _ in range(4):
        began, step, updates = time.perf_counter(), learner.clock.step, learner.agent.updates
        while time.perf_counter() - began < LAP_SECONDS or learner.agent.updates < updates + 2:
            learner.run_iteration()
        laps.append((learner.clock.step - step) / (time.perf_counter() - began))
    return median(laps[1:])


def measure(entry: dict[str, Any]) -> str:
    env, arguments = arguments_for(entry)
    with built(arguments) as parts:
        parts.start()
        eager = speed(parts.learner)
    with built(arguments) as parts:  # Anew, as a collector keeps the `act` that it first used.
        parts.start()
        compiler = Compiler(backends.cpp)
        for part in parts.learner.agent_and_addons:
            compiler.attach(part)
        compiled = speed(parts.learner)
    if compiler.eager:
        raise SystemExit(f"{entry['name']} did not compile {sorted(compiler.eager)}.")
    cells = [f"{value:,.{value < 100:d}f}" for value in (eager, compiled)]
    return f"| `{entry['name']}` | {env} | {' | '.join(cells)} | {compiled / eager:.1f}x |"


def main() -> None:
    entries = {entry["name"]: entry for entry in catalog.algos()}
    print("| `algo=` | Env | Eager | Compiled | Gain |", "| --- " * 5 + "|", sep="\n")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in sys.argv[1:] or entries:
            print(measure(entries[name]), flush=True)


if __name__ == "__main__":
    main()
