"""Rebuilds the tables and the figure of docs/results.md from the files in docs/results/.

With names of experiments, it first trains them in outputs/results/, and rewrites their files.
A run that is already there is resumed, or taken as it is.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any

from matplotlib.figure import Figure
from suite_tables import listed, other_rows, summary_rows, task_rows

from rlx.runs.folder import RunFolder

ROOT = Path(__file__).absolute().parent.parent
PAGE, FILES = ROOT / "docs" / "results.md", ROOT / "docs" / "results"
USUAL, NO_CACHE = (0, 1, 2), (10, 11, 12)  # The study for preset=fast used 0 and 1.
WITH_WARM_UP = "steps=110000 eval.every=10000"  # Tianshou's 100,000 steps leave it out.
BUDGETS = {"sac": WITH_WARM_UP, "td3": WITH_WARM_UP, "ppo": "steps=1000000"}
NO_FORCES = "env.kwargs.include_cfrc_ext_in_observation=false"
FROM_STATES = {
    "sac-HalfCheetah": ("algo=sac env=HalfCheetah steps=100000 eval.every=10000", USUAL),
    "td3-HalfCheetah": ("algo=td3 env=HalfCheetah steps=100000 eval.every=10000", USUAL),
    "td7-HalfCheetah": ("algo=td7 env=HalfCheetah steps=50000 eval.every=5000", USUAL),
    "ppo-HalfCheetah": ("algo=ppo env=HalfCheetah steps=1000000", USUAL),
    "fast-HalfCheetah": ("algo=sac env=HalfCheetah preset=fast", NO_CACHE),
    "sac-Hopper": (
        "algo=sac env=Hopper algo.learn_alpha=true algo.learning_starts=5000 steps=100000 "
        "eval.every=10000",
        USUAL,
    ),
    "sac_fixed-Hopper": (
        "algo=sac env=Hopper algo.learn_alpha=false algo.learning_starts=10000 steps=110000 "
        "eval.every=10000",
        USUAL,
    ),
    "ppo-Hopper": ("algo=ppo env=Hopper steps=1000000", USUAL),
    "fast-Hopper": ("algo=sac env=Hopper preset=fast", NO_CACHE),
    **{
        f"{algo}-{env}": (f"algo={algo} env={env} {budget}", USUAL)
        for env in ("Walker2d", "Ant")
        for algo, budget in BUDGETS.items()
    },
    **{
        f"{algo}-Ant_no_forces": (f"algo={algo} env=Ant {NO_FORCES} {budget}", USUAL)
        for algo, budget in (BUDGETS | {"ppo": "steps=1000000 eval.every=100000"}).items()
    },
}
FROM_PIXELS = {
    "ppo-Pong": ("algo=ppo env=ALE/Pong-v5 env.backend=native threads=2", (0,)),
    "raw-Pong": (  # The first half of that run, without normalised pixels.
        "algo=ppo env=ALE/Pong-v5 env.backend=native model.vision.normalize=false steps=500000 "
        "algo.lr=linear:7e-4:3.5e-4",
        (0,),
    ),
    "drqv2-cartpole_balance": (
        "algo=drqv2 env=dm_control/cartpole-balance env.pixels=64 model.hidden=[256,256] "
        "model.vision.strides=[2,2,2,1] algo.batch_size=64 algo.lr=3e-4 "
        "algo.noise_std=linear:1:0.1:20000 steps=30000 compile=true eval.every=5000 "
        "eval.episodes=5",
        USUAL,
    ),
}
EXPERIMENTS = FROM_STATES | FROM_PIXELS
RACE, GOAL, PEER_UPDATES = "fast-HalfCheetah", 5000, 60_000

Result = dict[str, Any]


def train(name: str) -> None:
    arguments, seeds = EXPERIMENTS[name]
    runs, peer_speeds = [], []
    for seed in seeds:
        folder = RunFolder(ROOT / "outputs" / "results" / name / str(seed))
        rlx = [sys.executable, "-m", "rlx"]
        if not folder.exists():
            own = f"threads=1 {arguments} seed={seed} wandb.mode=offline".split()
            subprocess.run([*rlx, "train", *own, f"hydra.run.dir='{folder.path}'"], check=True)
        elif folder.record()["status"] != "finished":
            subprocess.run([*rlx, "resume", str(folder.path)], check=True)
        rows = list(folder.metrics.rows(having="eval/return"))
        keys = {"steps": "step", "returns": "eval/return", "seconds": "time/elapsed"}
        runs.append(
            {"seed": seed} | {k: [round(row[v], 1) for row in rows] for k, v in keys.items()}
        )
        if name == RACE:  # Between the runs, so that both meet the same machine.
            from bench import MOST_THREADS, measure

            peer_speeds.append(
                round(measure("sb3", sys.executable, "sac", str(MOST_THREADS), "cpu")[0], 1)
            )
    record = folder.record()
    head = {"arguments": arguments, "hardware": record["hardware"], "versions": record["versions"]}
    head |= {"peer_steps_per_second": peer_speeds} if peer_speeds else {}
    lines = ",\n".join(json.dumps(run) for run in runs)
    (FILES / f"{name}.json").write_text(f'{json.dumps(head)[:-1]}, "runs": [\n{lines}\n]}}\n')


def load(name: str) -> Any:
    return json.loads((FILES / f"{name}.json").read_text())


def returns_at(result: Result, step: int) -> list[float]:
    """Each run's first evaluation from `step` on."""
    pairs = (zip(run["steps"], run["returns"], strict=True) for run in result["runs"])
    return [next(value for at, value in run if at >= step) for run in pairs]


def published_for(name: str, published: dict[str, Any]) -> Any:
    return published[name.replace("fast", "sac").replace("raw", "ppo").removesuffix("_no_forces")]


def points_beside(name: str, result: Result, published: dict[str, Any]) -> list[Any]:
    """The published steps, means and deviations, as far as the runs go."""
    last = result["runs"][0]["steps"][-1]
    return [point for point in published_for(name, published)["points"] if point[0] <= last]


def table(*rows: list[str]) -> str:
    return "".join(
        f"| {' | '.join(row)} |\n" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    )


def returns_table(results: dict[str, Result], published: dict[str, Any]) -> str:
    rows = [["Run", "Env", "Steps", "By seed", "Mean", "Published", "Source"]]
    for name, result in results.items():
        label, env = name.split("-")
        source = published_for(name, published)["source"]
        for step, mean, spread in points_beside(name, result, published):
            values = returns_at(result, step)
            own = (
                ", ".join(f"{v:.0f}" for v in values),
                f"{fmean(values):.0f} ± {stdev(values):.0f}",
            )
            theirs = f"{mean}" + (f" ± {spread}" if spread else ""), source
            rows.append([f"`{label}`", env, f"{step:,}", *own, *theirs])
    return table(*rows)


def pixels_table(results: dict[str, Result], published: dict[str, Any]) -> str:
    rows = [["Run", "Env", "Steps", "By seed", "Published"]]
    for name, result in results.items():
        label, env = name.split("-")
        for step, mean, spread in points_beside(name, result, published):
            own = listed(returns_at(result, step))
            rows.append([f"`{label}`", env, f"{step:,}", own, f"{mean} ± {spread}"])
    return table(*rows)


def race_table(result: Result) -> str:
    rows, times = [["Run", f"Env steps to {GOAL}", "Seconds"]], []
    for run in result["runs"]:
        points = zip(run["steps"], run["returns"], run["seconds"], strict=True)
        step, seconds = next(
            ((at, s) for at, value, s in points if value >= GOAL), (0, float("inf"))
        )
        rows.append(
            [f"Seed {run['seed']}", f"{step:,}" if step else "Not reached", f"{seconds:.0f}"]
        )
        times.append(seconds)
    speed = median(result["peer_steps_per_second"])
    rows.append(["Their median", "", f"{median(times):.0f}"])
    peer = f"SB3: {PEER_UPDATES:,} updates, at the {speed:.0f} a second measured"
    rows.append([peer, "", f"{PEER_UPDATES / speed:.0f}"])
    return table(*rows, ["Ratio", "", f"{PEER_UPDATES / speed / median(times):.0f}x"])


def draw(results: dict[str, Result], published: dict[str, Any]) -> None:
    lines = (len(results) + 2) // 3
    figure = Figure(figsize=(12, 2.7 * lines), layout="constrained")
    panels = figure.subplots(lines, 3).flat
    for panel, (name, result) in zip(panels, results.items(), strict=False):
        for index, run in enumerate(result["runs"]):
            label = None if index else "rlx, each seed"
            panel.plot(
                [at / 1000 for at in run["steps"]], run["returns"], "C0", alpha=0.7, label=label
            )
        steps, means, spreads = zip(*points_beside(name, result, published), strict=True)
        panel.errorbar([at / 1000 for at in steps], means, spreads, fmt="oC1", label="Published")
        panel.set(title=name.replace("-", " on "), xlabel="Thousands of env steps", xlim=0)
    for unused in figure.axes[len(results) :]:
        unused.remove()
    figure.axes[0].set_ylabel("Return")
    figure.axes[0].legend()
    figure.savefig(FILES / "curves.png", dpi=80)


def rebuilt_page(results: dict[str, Result], published: dict[str, Any]) -> str:
    page = PAGE.read_text()
    suite = [table(*rows(load("suite"))) for rows in (summary_rows, task_rows, other_rows)]
    states, pixels = ({name: results[name] for name in own} for own in (FROM_STATES, FROM_PIXELS))
    returns = returns_table(states, published), pixels_table(pixels, published)
    for new in (*returns, race_table(results[RACE]), *suite):
        page = re.sub(re.escape(new.partition("\n")[0]) + r"\n(\|.*\n)*", new, page)
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(EXPERIMENTS)}")
    parser.add_argument("--check", action="store_true", help="fail if the page is out of date")
    options = parser.parse_args()
    if unknown := set(options.names) - EXPERIMENTS.keys():
        parser.error(f"there is no experiment {min(unknown)}")
    for name in options.names:
        train(name)
    results, published = {name: load(name) for name in EXPERIMENTS}, load("published")
    page = rebuilt_page(results, published)
    if options.check:
        sys.exit(None if page == PAGE.read_text() else f"{PAGE.name} is out of date.")
    PAGE.write_text(page)
    draw(results, published)


if __name__ == "__main__":
    main()
