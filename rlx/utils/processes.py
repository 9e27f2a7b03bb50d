"""The signals that stop a run, and what only POSIX systems can do."""

import os
import signal

from rlx.utils.errors import UsageError

_STOP_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
STOP_SIGNALS = tuple(getattr(signal, name) for name in _STOP_NAMES if hasattr(signal, name))


def block_stop_signals() -> None:
    """In this thread, and so in the threads and programs that it starts."""
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def is_posix() -> bool:
    return os.name == "posix"


def require_posix(feature: str) -> None:
    if not is_posix():
        raise UsageError(f"{feature} needs Linux or macOS. On Windows, run rlx in WSL.")
