"""What there is: algorithms, envs and runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlx.core.errors import UsageError, say
from rlx.trainer.folder import RunFolder

_ACTION_NAMES = {"bounded": "bounded Box", "unbounded": "unbounded Box", "discrete": "discrete"}


def algos(flags: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Every recipe that `rlx train FLAGS` would find."""
    from rlx.build import agent_class
    from rlx.config.compose import TrainCommand

    entries = []
    for name in TrainCommand(flags).options("algo"):
        values = TrainCommand([*flags, f"algo={name}", "preset=none"]).job().values
        kind = agent_class(values["algo"])
        entries.append(
            {
                "name": name,
                "actions": [_ACTION_NAMES[action] for action in kind.actions],
                "observations": "any but images",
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
    for root in roots:
        if not root.is_dir():
            raise UsageError(f"There is no folder {root}.")
    found = {file.parent for root in roots or [Path("outputs")] for file in root.rglob("run.json")}
    entries = []
    for path in sorted(found):
        try:
            entries.append(_summary(RunFolder(path)))
        except UsageError as error:
            say(f"Skipped {path}: {error}")
    return entries


def _summary(folder: RunFolder) -> dict[str, Any]:
    record, latest = folder.record(), {}
    for row in folder.metrics.rows():
        latest.update(row)
    config, status = record["started_with"], record["status"]
    return {
        "path": str(folder.path),
        "algo": config["algo"]["name"],
        "env": config["env"]["id"],
        "seed": config["seed"],
        "status": "killed" if status == "running" and not folder.is_in_use() else status,
        "step": max(latest.get("step", 0), record["step"]),
        "steps": record["budget"],
        "eval_return": latest.get("eval/return"),
        "train_return": latest.get("train/return"),
    }
