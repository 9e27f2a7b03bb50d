"""Lists the algorithms, envs and runs, for `rlx list`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlx.runs.folder import RunFolder, find_runs
from rlx.utils.errors import say

_ACTION_NAMES = {"bounded": "bounded Box", "unbounded": "unbounded Box"}


def algos(flags: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Every recipe that `rlx train FLAGS` would find."""
    from rlx.builders.addons import addon_classes, addons_for
    from rlx.builders.agents import agent_class, agent_config
    from rlx.builders.sources import use_of_demos
    from rlx.config.compose import TrainCommand
    from rlx.core.run_config import RunConfig

    def config_of(*choices: str) -> RunConfig:
        return RunConfig.parse(TrainCommand([*flags, *choices, "preset=none"]).job().values)

    entries, command = [], TrainCommand(flags)
    addons = addon_classes(config_of(f"addon=[{','.join(command.options('addon'))}]"))
    for name in command.options("algo"):
        config = config_of(f"algo={name}")
        kind = agent_class(config.algo)
        data_spec = agent_config(config).data_spec(config.total_envs)
        actions = _action_names(kind.actions, config.algo.get("components", 1) > 1)
        entries.append(
            {
                "name": name,
                "actions": actions,
                "masks": kind.obeys_masks and not {"discrete", "hybrid"}.isdisjoint(actions),
                "recurrent": kind.supports_recurrence,
                "shared_trunk": kind.shares_trunk,
                "demos": use_of_demos(config, data_spec),
                "addons": addons_for(config, kind, data_spec, addons),
                "buffer": config.buffer["_target_"].rpartition(".")[2],
                "class": config.algo["_target_"],
            }
        )
    return entries


def _action_names(kinds: Sequence[str], is_mixture: bool) -> list[str]:
    kinds = [kind for kind in kinds if not (is_mixture and kind == "hybrid")]
    mixes = "discrete" in kinds and "bounded" in kinds
    return [_ACTION_NAMES.get(kind, kind) for kind in [*kinds, *["hybrid"] * mixes]]


def envs() -> list[dict[str, Any]]:
    import gymnasium

    from rlx.config import presets
    from rlx.config.compose import TrainCommand

    names = TrainCommand([]).options("algo")
    return [
        {
            "id": env_id,
            "max_episode_steps": spec.max_episode_steps,
            "tuned_for": [name for name in names if presets.is_tuned(name, env_id)],
        }
        for env_id, spec in sorted(gymnasium.registry.items())
    ]


def runs(roots: Sequence[Path]) -> list[dict[str, Any]]:
    usual = [Path("outputs")] if Path("outputs").is_dir() else []
    summaries = []
    for folder, record in find_runs(roots or usual):
        try:
            summaries.append(_summary(folder, record))
        except (KeyError, TypeError) as error:
            say(f"Skipped {folder.path}: its run.json is damaged ({error!r}).")
    return summaries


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
