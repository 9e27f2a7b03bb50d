"""Runs a sweep's jobs through a Hydra launcher, and follows them through their folders."""

import os
import signal
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from rlx.config import launchers
from rlx.runs.folder import RunFolder
from rlx.sweeps.progress_table import ProgressTable
from rlx.sweeps.task import ERROR_FILE, Task, note_failure, run_task
from rlx.utils.breakpoints import refusing_breakpoints
from rlx.utils.errors import RunError, say
from rlx.utils.local_ray import ray_running, restore_home
from rlx.utils.signals import StopRequest, catching_signals

_POLL_SECONDS = 1.0  # The folders are usually on a network file system.


def run_all(
    messages: Mapping[str, Any],
    settings: Mapping[str, Any],
    folder: Path,
    table: ProgressTable,
    stop: StopRequest,
) -> None:
    if busy := [name for name in messages if RunFolder(folder / name).is_in_use()]:
        raise RunError(
            f"Job {busy[0]} is still running. Wait for the submitted jobs, or cancel them."
        )
    errors: list[Exception] = []

    def submit() -> None:
        try:
            run = partial(_run_remotely, list(messages.values()))
            for number, error in launchers.launch(settings, folder, len(messages), run).items():
                task, parent = Task.read(list(messages.values())[number])
                job = RunFolder(parent / task.name)
                if not (job.is_in_use() or task.is_finished(parent)):  # The launcher can be wrong.
                    note_failure(job.path, f"{type(error).__name__}: {error}")
        except Exception as error:
            errors.append(error)

    with ExitStack() as cleanup:
        if uses_ray := "hydra_ray_launcher" in settings["_target_"]:
            # Started here, the launcher finds it running. Ray's own handler would ignore the save.
            handler = signal.getsignal(signal.SIGTERM)
            cleanup.enter_context(ray_running(settings["ray"]["init"]))
            signal.signal(signal.SIGTERM, handler)
        thread = threading.Thread(target=submit, daemon=True)
        thread.start()
        while thread.is_alive() and not stop.signal:
            _follow(messages, table)
            thread.join(_POLL_SECONDS)
        _follow(messages, table)
        if stop.signal:
            if not uses_ray:
                say("Jobs that a scheduler holds go on. Cancel them there before you resume.")
            return
    for error in errors:
        say(f"error: The launcher failed: {type(error).__name__}: {error}")
    for entry in [*table.having("waiting"), *table.having("running")]:
        table.mark(entry.name, "failed" if errors else "stopped")


def _follow(messages: Mapping[str, Any], table: ProgressTable) -> None:
    for entry in [*table.having("waiting"), *table.having("running")]:
        task, parent = Task.read(messages[entry.name])
        if (entry.folder / ERROR_FILE).exists():
            say(f"Job {entry.name} failed: {(entry.folder / ERROR_FILE).read_text().rstrip()}")
            table.mark(entry.name, "failed")
        else:
            status = task.status(parent)
            table.mark(entry.name, status if status in ("running", "finished") else "waiting")
    table.refresh()


def _run_remotely(messages: list[dict[str, Any]], number: int) -> None:
    """Save on any signal, and then let the launcher's own handler decide what follows."""
    restore_home()
    message = messages[number]
    if not Path(message["parent"], "sweep.json").exists():
        raise RunError(f"This node cannot see {message['parent']}. Use a shared file system.")
    _hide_gpus_not_granted(Task.read(message)[0])
    while True:
        advice = "Run it here, with hydra/launcher=basic."
        with catching_signals() as stop, refusing_breakpoints("a launcher's job", advice):
            status = run_task(message, stop, time.monotonic())
        if status <= 128:
            return
        # submitit requeues the job on SIGUSR2. It lets SIGTERM pass, and the run then goes on.
        for received in stop.received:
            signal.raise_signal(received)


def _hide_gpus_not_granted(task: Task) -> None:
    """Ray shows every GPU to a job that has asked for none, so all would take the first."""
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized() and not ray.get_gpu_ids() and task.config().device == "auto":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
