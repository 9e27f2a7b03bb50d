"""`rlx train` and `rlx resume`: a run, a sweep, a study to continue, or a query."""

from collections.abc import Sequence
from pathlib import Path

from rlx.config.compose import TrainCommand
from rlx.jobs.training import train_one


def train(arguments: Sequence[str], began: float) -> None:
    command = TrainCommand(arguments)
    path = command.resume and command.resume.absolute()
    if command.is_query:
        command.answer_query()
    elif path and any((path / name).exists() for name in ("study.json", "study.db")):
        from rlx.tuning import study

        study.resume(study.StudyFolder(path), command.overrides, command.is_dry_run)
    elif path and _is_sweep(path):
        from rlx.sweeps import sweep

        sweep.resume(sweep.SweepFolder(path), command.overrides, command.is_dry_run)
    elif not path and command.is_sweep():
        grid = command.grid()
        from rlx.sweeps import sweep

        sweep.start(grid, command.line, command.is_dry_run)
    else:
        train_one(command, began, None)


def _is_sweep(path: Path) -> bool:
    if (path / "sweep.json").exists() or not any(path.glob("*/run.json")):
        return (path / "sweep.json").exists()
    from rlx.sweeps.repair import recorded_command

    return (path / ".lock").exists() and "train" in recorded_command(path)  # Its record is gone.
