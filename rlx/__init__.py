"""Deep reinforcement learning from Hydra configs: compiled updates, exact resume.

Importing this module is instant: torch loads when it is first needed.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from rlx.utils.errors import RlxError, RunError, UsageError
from rlx.utils.version import __version__

if TYPE_CHECKING:
    import gymnasium

    from rlx.demos.recorder import Recorder
    from rlx.envs.tensor_env import TensorEnv
    from rlx.jobs.plan import Run
    from rlx.jobs.trained_policy import TrainedPolicy

__all__ = [
    "RlxError",
    "RunError",
    "TensorEnv",
    "UsageError",
    "__version__",
    "evaluate",
    "load",
    "open_run",
    "record",
    "report",
    "train",
]


def __getattr__(name: str) -> Any:
    if name != "TensorEnv":
        raise AttributeError(f"module 'rlx' has no attribute '{name}'")
    from rlx.envs.tensor_env import TensorEnv

    return TensorEnv


def train(
    *arguments: str | Mapping[str, Any],
    callback: Callable[[dict[str, float]], Any] | None = None,
    **settings: Any,
) -> Run:
    """Train one run in this process. Settings are strings as for `rlx train`, dicts, or keywords.

    `callback` sees each metrics row; if it returns False, the run saves and stops. After Ctrl-C
    the run saves, and KeyboardInterrupt is raised; after another signal, SystemExit.
    """
    began = time.monotonic()
    from rlx.config.compose import TrainCommand
    from rlx.config.from_python import command_line
    from rlx.jobs.training import train_one
    from rlx.utils.signals import Signalled

    if callback is not None and (isinstance(callback, type) or not callable(callback)):
        raise UsageError("callback takes a function of a row. For a class: callbacks=[MyCallback].")
    try:
        return train_one(TrainCommand(command_line(arguments, settings)), began, callback)
    except Signalled as stopped:
        if stopped.number == signal.SIGINT:
            raise KeyboardInterrupt from None
        raise


def load(path: str | os.PathLike[str], checkpoint: int | str = "latest") -> TrainedPolicy:
    """The policy of a run, on the CPU. `checkpoint` is "latest", "best" or a step.

    This imports modules that the run's config names, so load only runs that you trust.
    """
    from rlx.jobs.policy import SavedAgent
    from rlx.jobs.team_policy import TeamPolicy
    from rlx.jobs.trained_policy import TrainedPolicy

    saved = SavedAgent(Path(path), checkpoint)
    # Typed as the usual case, so that a program for one agent needs no cast.
    return cast(TrainedPolicy, TeamPolicy(saved)) if saved.adapter.team else TrainedPolicy(saved)


def open_run(path: str | os.PathLike[str]) -> Run:
    """A stored run's status, config and metrics. This imports none of its modules."""
    from rlx.jobs import plan

    return plan.open_run(Path(path))


def evaluate(*arguments: Any, **settings: Any) -> dict[str, Any]:
    """`rlx eval`, on runs or their paths. Returns what that prints with `--json`."""
    from rlx.cli.evaluate import evaluated
    from rlx.config.from_python import command_line
    from rlx.reports.notebook import Tables
    from rlx.reports.terminal import say_warnings

    document, shown = evaluated(command_line(_flat(arguments), settings, has_config=True))
    say_warnings(document.get("warnings", ()))
    return document if isinstance(shown, str) else Tables(document, [shown])


def report(*arguments: Any, **options: Any) -> dict[str, Any]:
    """`rlx report`, on runs or folders. It writes its files, and returns what `--json` prints."""
    from rlx.cli.report import write_report
    from rlx.reports.notebook import Tables
    from rlx.reports.terminal import say_warnings

    words = [os.fspath(own) for own in _flat(arguments) if not isinstance(own, Mapping)]
    given = {
        k: v for own in (*arguments, options) if isinstance(own, Mapping) for k, v in own.items()
    }
    given |= {"out": os.fspath(given["out"])} if given.get("out") else {}
    made, out, _ = write_report(words, {k: v for k, v in given.items() if v is not None})
    say_warnings(made.warnings())
    return Tables(made.as_json() | {"out": str(out)}, made.comparisons())


def _flat(arguments: tuple[Any, ...]) -> list[Any]:
    """A list of runs counts as its items."""
    return [x for own in arguments for x in (own if isinstance(own, list | tuple) else [own])]


def record(
    env: gymnasium.Env[Any, Any], out: str | os.PathLike[str], overwrite: bool = False
) -> Recorder:
    """`env`, wrapped so that closing it saves all that was played as demonstrations."""
    from rlx.demos.recorder import Recorder

    return Recorder(env, out, overwrite)
