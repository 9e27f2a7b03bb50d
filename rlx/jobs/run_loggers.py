"""Opens the loggers, which each get a copy of every row of metrics.jsonl."""

import shlex
from collections.abc import Callable
from typing import Any

from rlx.core.protocols import Logger
from rlx.core.run_config import RunConfig
from rlx.loggers.curve import CurveLogger
from rlx.loggers.guard import Guarded
from rlx.loggers.tensorboard import TensorBoardLogger
from rlx.loggers.wandb import Source, WandbLogger
from rlx.loggers.wandb_mode import asked_mode
from rlx.loggers.wandb_progress import Progress
from rlx.runs.folder import RunFolder


def title_of(config: RunConfig) -> str:
    return f"{config.algo['name']} on {config.env.id}, seed {config.seed}"


def open_loggers(
    folder: RunFolder, values: dict[str, Any], console: Callable[[], Logger] | None
) -> list[Logger]:
    config, rows = RunConfig.parse(values), folder.metrics.rows
    openers: dict[str, Callable[[], Logger]] = {}
    if config.log.tensorboard:
        openers["TensorBoard"] = lambda: TensorBoardLogger(folder.tensorboard, rows())
    openers["curve.png"] = lambda: CurveLogger(folder.curve_file, title_of(config), rows)
    if console:
        openers["The console"] = console
    to_wandb = [] if asked_mode(config.wandb.mode) == "disabled" else [_open_wandb(folder, values)]
    return [*to_wandb, *(Guarded(name, open_logger) for name, open_logger in openers.items())]


def complete_wandb(folder: RunFolder, values: dict[str, Any], is_asked_for: bool) -> None:
    """For a finished run: send what W&B is known to lack, or all that it lacks if asked to."""
    if asked_mode(RunConfig.parse(values).wandb.mode) == "disabled":
        return
    progress = _source(folder, values).progress
    is_behind = progress.is_known and progress.rows < len(list(folder.metrics.rows()))
    if is_behind or progress.is_unconfirmed or is_asked_for:
        _open_wandb(folder, values).close("finished")


def _open_wandb(folder: RunFolder, values: dict[str, Any]) -> Logger:
    settings = RunConfig.parse(values).wandb
    advice = f" To send them once that is fixed: rlx resume {shlex.quote(str(folder.path))}"
    return Guarded("W&B", lambda: WandbLogger(settings, _source(folder, values)), advice)


def _source(folder: RunFolder, values: dict[str, Any]) -> Source:
    record = folder.record()
    fork = f"from step {record['forked_at']:,}" if "forked_at" in record else None
    return Source(
        id=record["wandb_id"],
        name=", ".join(
            filter(None, [title_of(RunConfig.parse(values)), record.get("swept"), fork])
        ),
        config=values,
        folder=folder.path,
        best=folder.best,
        rows=folder.metrics.rows,
        video_at=folder.video,
        progress=Progress(folder.wandb_progress, record["resumes"]),
    )
