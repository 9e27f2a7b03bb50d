"""What there is: algorithms, envs and runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlx.trainer.folder import RunFolder, find_runs

_ACTION_NAMES = {"bounded": "bounded Box", "unbounded": "unbounded Box", "discrete": "discrete"}


def algos(flags: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Every recipe that `rlx train FLAGS` would find."""
    from rlx.build.agents import agent_class
    from rlx.config.compose import TrainCommand

    entries = []
    for name in TrainCommand(flags).options("algo"):
        values = TrainCommand([*flags, f"algo={name}", "preset=none"]).job().values
        kind = agent_class(values["algo"])
        entries.append(
            {
                "name": name,
                "actions": [_ACTION_NAMES[action] for action in kind.actions],
                "masks": kind.obeys_masks,
                "recurrent": kind.takes_core,
                "buffer": values["buffer"]["_target_"].rpartition(".")[2],
                "class": values["algo"]["_target_"],
            }
        )
    return entries


def envs() -> list[dict[str, Any]]:
    import gymnasium

    from rlx.config.compose import TrainCommand
    from rlx.config.source import tuned_settings

    names = TrainCommand([]).options("algo")
    return [
        {
            "id": env_id,
            "max_episode_steps": spec.max_episode_steps,
            "tuned_for": [name for name in names if tuned_settings("auto", name, env_id)],
        }
        for env_id, spec in sorted(gymnasium.registry.items())
    ]


def runs(roots: Sequence[Path]) -> list[dict[str, Any]]:
    usual = [Path("outputs")] if Path("outputs").is_dir() else []
    return [_summary(folder, record) for folder, record in find_runs(roots or usual)]


def _summary(folder: RunFolder, record: dict[str, Any]) -> dict[str, Any]:
    latest = {}
    for row in folder.metrics.rows():
        latest.update(row)
    config = record["config"]
    return {
        "path": str(folder.path),
        "algo": config["algo"]["name"],
        "env": config["env"]["id"],
        "seed": config["seed"],
        "status": folder.status(record),
        "step": max(latest.get("step", 0), record["step"]),
        "steps": record["budget"],
        "eval_return": latest.get("eval/return"),
        "train_return": latest.get("train/return"),
    }
