"""Opens the loggers that mirror a run's metrics.jsonl."""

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
from rlx.trainer.folder import RunFolder


def title_of(config: RunConfig) -> str:
    return f"{config.algo['name']} on {config.env.id}, seed {config.seed}"


def open_loggers(
    folder: RunFolder, values: dict[str, Any], console: Callable[[], Logger] | None
) -> list[Logger]:
    config, rows = RunConfig.parse(values), folder.metrics.rows
    mirrors: dict[str, Callable[[], Logger]] = {}
    if asked_mode(config.wandb.mode) != "disabled":
        mirrors["W&B"] = lambda: WandbLogger(config.wandb, _source(folder, values))
    if config.log.tensorboard:
        mirrors["TensorBoard"] = lambda: TensorBoardLogger(folder.tensorboard, rows())
    mirrors["curve.png"] = lambda: CurveLogger(folder.curve_file, title_of(config), rows)
    if console:
        mirrors["The console"] = console
    return [Guarded(name, open_logger) for name, open_logger in mirrors.items()]


def complete_wandb(folder: RunFolder, values: dict[str, Any], is_asked_for: bool) -> None:
    """For a finished run: send what W&B is known to lack, or all that it lacks if asked to."""
    settings = RunConfig.parse(values).wandb
    if asked_mode(settings.mode) == "disabled":
        return
    source = _source(folder, values)
    is_behind = source.progress.is_known and source.progress.rows < len(list(source.rows()))
    if is_behind or is_asked_for:
        Guarded("W&B", lambda: WandbLogger(settings, source)).close("finished")


def _source(folder: RunFolder, values: dict[str, Any]) -> Source:
    record = folder.record()
    return Source(
        id=record["wandb_id"],
        name=", ".join(filter(None, [title_of(RunConfig.parse(values)), record.get("swept")])),
        config=values,
        folder=folder.path,
        best=folder.best,
        rows=folder.metrics.rows,
        video_at=folder.video,
        progress=Progress(folder.wandb_progress, record["resumes"]),
    )
