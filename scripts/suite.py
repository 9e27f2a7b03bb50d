"""Trains algorithms with their defaults on the tasks of suite_tasks.py, and scores them.

A name is one of rlx's recipes, such as `ppo`; one of Stable-Baselines3's algorithms, such as
`sb3-ppo`; or `random`. Returns go to docs/results/suite.json, from which results.py makes the
tables. With --set, they are only printed.
"""

import argparse
import importlib
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from suite_tasks import TASKS, make

import rlx
from rlx.builders.agents import agent_class, data_spec_of
from rlx.config.compose import TrainCommand
from rlx.core.run_config import RunConfig

FILE = Path(__file__).absolute().parent.parent / "docs" / "results" / "suite.json"
EPISODES, FIRST_SEED = 20, 1000  # Every policy is scored on the same episodes.

Policy = Callable[[Any, float | None], Any]  # It gets the last reward, or None in a new episode.


def budget(name: str, task: str) -> int | None:
    """The env steps that this algorithm gets. None if it does not take the task's actions."""
    if name == "random":
        return 0
    algo, own = name.removeprefix("sb3-"), TASKS[task]
    config = RunConfig.parse(TrainCommand([f"algo={algo}", "preset=none"]).job().values)
    if ("discrete" if own.is_discrete else "bounded") not in agent_class(config.algo).actions:
        return None
    data_spec = data_spec_of(config)
    if data_spec.has_population:  # An episode gives evolution one number to learn from.
        return 10 * own.on_policy_steps
    return own.off_policy_steps if data_spec.is_off_policy else own.on_policy_steps


def train(name: str, task: str, steps: int, seed: int, overrides: Sequence[str]) -> Policy:
    if name == "random":
        space = make(task).action_space
        space.seed(seed)
        return lambda obs, reward: space.sample()
    if name.startswith("sb3-"):
        kind = getattr(importlib.import_module("stable_baselines3"), name[4:].upper())
        model = kind("MlpPolicy", make(task), seed=seed, device="cpu").learn(steps)
        return lambda obs, reward: model.predict(obs, deterministic=True)[0]
    with tempfile.TemporaryDirectory() as folder:
        run = rlx.train(
            *(f"algo={name}", "env=suite_tasks:make", f"env.kwargs.name={task}", "preset=none"),
            *(f"steps={steps}", f"seed={seed}", "threads=1", "eval.every=0", "wandb.mode=disabled"),
            *(f"log.every={steps // 10}", "checkpoint.every=0", f"hydra.run.dir={folder}/run"),
            *overrides,
        )
        loaded = rlx.load(run.path)

    def act(obs: Any, reward: float | None) -> Any:
        if reward is None:
            loaded.reset()
        return loaded.act(obs, reward=reward)

    return act


def mean_return(policy: Policy, task: str) -> float:
    """In the units of the original env."""
    env, total = make(task), 0.0
    for seed in range(FIRST_SEED, FIRST_SEED + EPISODES):
        (obs, _), last, is_over = env.reset(seed=seed), None, False
        while not is_over:
            obs, reward, terminated, truncated, _ = env.step(policy(obs, last))
            last, is_over = float(reward), terminated or truncated
            total += last
    return total / EPISODES / TASKS[task].reward_scale


def store(name: str, task: str, seed: int, score: float) -> None:
    with FileLock(Path(tempfile.gettempdir(), "rlx-suite.lock")):  # For one process on each core.
        results = json.loads(FILE.read_text()) if FILE.exists() else {}
        results.setdefault(name, {}).setdefault(task, {})[str(seed)] = float(f"{score:.5g}")
        FILE.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, help="by default, the tuning tasks")
    parser.add_argument("--held-out", action="store_true", help="the other tasks")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="to try these")
    options = parser.parse_args()
    tasks = options.tasks or [k for k in TASKS if TASKS[k].is_held_out == options.held_out]
    if options.set and any(TASKS[task].is_held_out for task in tasks):
        parser.error("settings are never tried on the held-out tasks")
    if options.set and any(name.startswith(("sb3-", "random")) for name in options.names):
        parser.error("--set is for rlx's recipes")
    torch.set_num_threads(1)
    for name in options.names:
        for task in tasks:
            if (steps := budget(name, task)) is None:
                continue
            for seed in options.seeds:
                began = time.monotonic()
                score = mean_return(train(name, task, steps, seed, options.set), task)
                seconds = time.monotonic() - began
                print(f"{name} on {task}, seed {seed}: {score:.4g}, in {seconds:.0f} s", flush=True)
                if not options.set:
                    store(name, task, seed, score)


if __name__ == "__main__":
    main()
