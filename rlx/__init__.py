"""Deep reinforcement learning from Hydra configs: compiled updates, exact resume.

Importing this module is instant: torch loads when it is first needed.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlx.utils.errors import RlxError, RunError, UsageError
from rlx.utils.version import __version__

if TYPE_CHECKING:
    import gymnasium

    from rlx.demos.recorder import Recorder
    from rlx.jobs.plan import Run
    from rlx.jobs.policy import TrainedPolicy

__all__ = ["RlxError", "RunError", "UsageError", "__version__", "load", "record", "train"]


def train(*arguments: str, callback: Callable[[dict[str, float]], Any] | None = None) -> Run:
    """Train one run in this process, from the arguments that `rlx train` takes.

    `callback` sees each metrics row; if it returns False, the run saves and stops. After Ctrl-C
    the run saves, and KeyboardInterrupt is raised; after another signal, SystemExit.
    """
    began = time.monotonic()
    from rlx.config.compose import TrainCommand
    from rlx.jobs.training import train_one
    from rlx.utils.signals import Signalled

    if not all(isinstance(argument, str) for argument in arguments):
        raise UsageError("rlx.train takes one string for each argument: 'algo=sac', 'seed=1'.")
    try:
        return train_one(TrainCommand(arguments), began, callback)
    except Signalled as stopped:
        if stopped.number == signal.SIGINT:
            raise KeyboardInterrupt from None
        raise


def load(path: str | os.PathLike[str], checkpoint: int | str = "latest") -> TrainedPolicy:
    """The policy of a run, on the CPU. `checkpoint` is "latest", "best" or a step.

    This imports modules that the run's config names, so load only runs that you trust.
    """
    from rlx.jobs.policy import SavedAgent, TrainedPolicy

    return TrainedPolicy(SavedAgent(Path(path), checkpoint))


def record(
    env: gymnasium.Env[Any, Any], out: str | os.PathLike[str], overwrite: bool = False
) -> Recorder:
    """`env`, wrapped so that closing it saves all that was played as demonstrations."""
    from rlx.demos.recorder import Recorder

    return Recorder(env, out, overwrite)
