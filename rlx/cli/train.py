"""`rlx train` and `rlx resume`: a run, a sweep, a study to continue, or a query."""

from collections.abc import Sequence

from rlx.config.compose import TrainCommand
from rlx.jobs.training import train_one


def train(arguments: Sequence[str], began: float) -> None:
    command = TrainCommand(arguments)
    path = command.resume and command.resume.absolute()
    if command.is_query:
        command.answer_query()
    elif path and (path / "study.json").exists():
        from rlx.tuning import study

        study.resume(study.StudyFolder(path), command.overrides, command.is_dry_run)
    elif path and (path / "sweep.json").exists():
        from rlx.sweeps import sweep

        sweep.resume(sweep.SweepFolder(path), command.overrides, command.is_dry_run)
    elif not path and command.is_sweep():
        grid = command.grid()
        from rlx.sweeps import sweep

        sweep.start(grid, command.line, command.is_dry_run)
    else:
        train_one(command, began, None)
