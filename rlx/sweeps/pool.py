"""Runs jobs in processes of their own, with the machine's cores and GPUs divided among them."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from rlx.sweeps.task import ERROR_FILE, Task, note_failure
from rlx.utils.breakpoints import DEBUGGER_LINE
from rlx.utils.errors import say
from rlx.utils.machine import DEFAULT_GPU, granted_cpus
from rlx.utils.processes import is_posix
from rlx.utils.tagged_json import tagged

POLL_SECONDS = 0.05


class Worker:
    """A job's process. What it prints is passed on at once, under the job's name.

    With `on_breakpoint`, a debugger in the job may take over this process's stdin and stdout.
    """

    def __init__(
        self,
        name: str,
        message: Mapping[str, Any],
        share: Mapping[str, str],
        on_breakpoint: Callable[[], None] | None = None,
    ) -> None:
        self.name, self.message, self._on_breakpoint = name, message, on_breakpoint
        terminal = []
        with suppress(OSError):  # stdin may be closed.
            terminal = [os.dup(0), os.dup(1)] if on_breakpoint and is_posix() else []
        # It stays in this process group, so that a signal to the group reaches it.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "rlx.sweeps.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=terminal,
            env=os.environ | dict(share) | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        for descriptor in terminal:
            os.close(descriptor)
        message = {**message, "terminal": terminal or None}
        self._relay = threading.Thread(target=self._pass_on, daemon=True)
        self._relay.start()
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):  # A signal came first; `outcome` will tell.
            self._process.stdin.write(json.dumps(tagged(message)).encode() + b"\n")
            self._process.stdin.flush()
        self.was_stopped = False

    def stop(self) -> None:
        """Ask it to save and exit."""
        if not self.was_stopped:
            self.was_stopped = True
            if is_posix():  # SIGTERM, because a second SIGINT would skip the save.
                self._process.terminate()
                return
            assert self._process.stdin is not None
            with suppress(OSError):  # Windows has no signal that a process can catch.
                self._process.stdin.write(b"\n")
                self._process.stdin.flush()

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def outcome(self) -> str:
        """Wait for its end: `finished`, `stopped` (on request, or by `minutes`) or `failed`."""
        code = self._process.wait()
        self._relay.join(timeout=2)  # A process that the env started may hold the pipe open.
        with suppress(BrokenPipeError):
            self._process.stdin.close()  # type: ignore[union-attr]
        task, parent = Task.read(self.message)
        status = task.status(parent)
        if status == "finished" or (code == 0 and status == "stopped"):
            return status
        if self.was_stopped and (code < 0 or code > 128):
            return "stopped"
        if not (parent / task.name / ERROR_FILE).exists():
            how = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"status {code}"
            say(reason := f"Job {self.name} ended with {how}, before its run had finished.")
            note_failure(parent / task.name, reason)
        return "failed"

    def _pass_on(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                text = line.decode(errors="replace").rstrip()
                if self._on_breakpoint and text.endswith(DEBUGGER_LINE):
                    self._on_breakpoint()
                text = text.removeprefix("rlx: ")
                with suppress(OSError):  # Keep reading, or the job would block on its pipe.
                    sys.stderr.write(f"[{self.name}] {text}\n")


class Pool:
    def __init__(self, size: int, on_breakpoint: Callable[[], None]) -> None:
        import torch

        self._on_breakpoint = on_breakpoint if size == 1 else None
        self._shares = shares(size, granted_cpus(), torch.cuda.device_count())
        self._workers: dict[int, Worker] = {}  # By slot.

    def has_room(self) -> bool:
        return len(self._workers) < len(self._shares)

    def is_busy(self) -> bool:
        return bool(self._workers)

    def start(self, name: str, message: Mapping[str, Any]) -> Worker:
        slot = min(set(range(len(self._shares))) - self._workers.keys())
        self._workers[slot] = Worker(name, message, self._shares[slot], self._on_breakpoint)
        return self._workers[slot]

    def reap(self) -> list[Worker]:
        """The workers that have ended since the last call."""
        ended = [slot for slot, worker in self._workers.items() if worker.has_ended()]
        return [self._workers.pop(slot) for slot in ended]

    def stop(self) -> None:
        for worker in self._workers.values():
            worker.stop()

    def close(self) -> None:
        self.stop()
        while self._workers:
            self._workers.popitem()[1].outcome()


def shares(size: int, cpus: int, gpus: int) -> list[dict[str, str]]:
    """The environment of each slot. All get as many threads, so no result depends on its slot."""
    threads = {"OMP_NUM_THREADS": str(max(1, cpus // size))}
    return [threads | ({DEFAULT_GPU: str(slot % gpus)} if gpus else {}) for slot in range(size)]
