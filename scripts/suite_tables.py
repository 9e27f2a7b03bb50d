"""The tables of the suite in docs/results.md, from the returns that suite.py has stored."""

from statistics import fmean

import numpy as np
from suite_tasks import TASKS

from rlx.reports.stats import iqm

COMPARED = "ppo", "dqn", "sac"
FOR_THE_OTHERS = "acrobot", "cartpole_x100", "pendulum_x0.01", "reacher_bad_obs"

Results = dict[str, dict[str, dict[str, float]]]  # By algorithm, task and seed.
Rows = list[list[str]]


def returns(results: Results, name: str, task: str) -> list[float]:
    return list(results.get(name, {}).get(task, {}).values())


def chance(results: Results, task: str) -> float:
    return fmean(returns(results, "random", task))


def listed(values: list[float]) -> str:
    return ", ".join(f"{value:.0f}" if abs(value) >= 50 else f"{value:.3g}" for value in values)


def task_rows(results: Results) -> Rows:
    rows = [["Task", "Held out", "Random", "Algorithm", "Steps", "rlx", "SB3", "Of RL Zoo's"]]
    for name, task in TASKS.items():
        for algo in COMPARED:
            if not (own := returns(results, algo, name)):
                continue
            steps = task.on_policy_steps if algo == "ppo" else task.off_policy_steps
            share = ""
            if zoo := task.zoo.get(algo):  # Of a negative return, a smaller size is better.
                share = f"{fmean(own) / zoo if zoo > 0 else zoo / fmean(own):.0%} of {zoo:.3g}"
            random = listed([chance(results, name)])
            scores = listed(own), listed(returns(results, f"sb3-{algo}", name)), share
            held_out = "yes" * task.is_held_out
            rows.append([f"`{name}`", held_out, random, f"`{algo}`", f"{steps // 1000}k", *scores])
    return rows


def normalised(results: Results, name: str, task: str) -> np.ndarray:
    zero = chance(results, task)
    return (np.array(returns(results, name, task)) - zero) / (TASKS[task].good - zero)


def summary_rows(results: Results) -> Rows:
    """Over the held-out tasks on which both libraries have three seeds."""
    rows = [["Algorithm", "Held-out tasks", "IQM of rlx", "IQM of SB3"]]
    for algo in COMPARED:
        names = algo, f"sb3-{algo}"
        tasks = [
            task
            for task in TASKS
            if TASKS[task].is_held_out and all(len(returns(results, n, task)) >= 3 for n in names)
        ]
        if tasks:
            estimates = (iqm([normalised(results, n, task) for task in tasks]) for n in names)
            texts = (f"{own.value:.2f} [{own.low:.2f}, {own.high:.2f}]" for own in estimates)
            rows.append([f"`{algo}`", str(len(tasks)), *texts])
    return rows


def other_rows(results: Results) -> Rows:
    rows = [["Recipe", *(f"`{task}`" for task in FOR_THE_OTHERS)]]
    rows.append(["Random play", *(listed([chance(results, task)]) for task in FOR_THE_OTHERS)])
    for name in results:
        if name not in ("random", *COMPARED) and not name.startswith("sb3-"):
            rows.append([f"`{name}`", *(listed(returns(results, name, k)) for k in FOR_THE_OTHERS)])
    return rows
