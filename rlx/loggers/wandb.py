"""Logs the metrics to Weights & Biases. Whenever it connects, it sends the rows that W&B lacks.

A segment is what one `wandb.init` logs. All of a run's segments have its one id.
"""

import os
import shlex
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlx.core.protocols import MetricsRow, RunOutcome
from rlx.core.run_config import WandbConfig
from rlx.loggers.wandb_mode import server_fault, summary_on_server, wanted_mode
from rlx.loggers.wandb_progress import SUMMARY_KEY, Progress
from rlx.utils.errors import say

_PATIENCE = 30  # Seconds to wait for the server, at the start and at the end.
_TRIES_AT_THE_START = 3
_SECONDS_TO_CONFIRM = 10  # The server may show a summary a little after it has taken it.
_SECONDS_BETWEEN_RECONNECTS = 300


@dataclass(frozen=True)
class Source:
    """The run that is logged."""

    id: str
    name: str  # Unless the settings give one.
    config: dict[str, Any]
    folder: Path
    best: Path
    rows: Callable[[], Iterable[MetricsRow]]
    video_at: Callable[[int], Path]
    progress: Progress


class WandbLogger:
    def __init__(self, settings: WandbConfig, source: Source) -> None:
        self._settings, self._source, self._progress = settings, source, source.progress
        self._root = Path(os.environ.get("WANDB_DIR") or source.folder).absolute()
        self._progress.write()  # So that a resume sends the rows, if W&B fails to start.
        self._wants_server = wanted_mode(settings.mode) == "online"
        self._progress.is_unconfirmed = self._wants_server
        if not self._wants_server:  # Or W&B would still set up its own telemetry.
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        self._run: Any = None
        self._rows = 0  # Of metrics.jsonl, that W&B has been given.
        self._open(_TRIES_AT_THE_START)

    def log(self, row: MetricsRow) -> None:
        """`row` is in metrics.jsonl already, so a new segment sends it with the others."""
        try:
            self._send(row)
        except Exception:
            self._abandon()
            self._open()
        if time.monotonic() >= self._reconnect_at:
            self._reconnect()

    def close(self, outcome: RunOutcome) -> None:
        if self._run is None:
            return
        try:
            self._reconnect()
            self._finish(outcome)
        except Exception:  # As when a scheduler's SIGTERM has killed W&B's own process.
            self._abandon()
            self._open()
            self._finish(outcome)

    def _open(self, tries: int = 1) -> None:
        import wandb  # Takes over a second.

        self._reconnect_at = time.monotonic() + _SECONDS_BETWEEN_RECONNECTS
        fault = server_fault(tries) if self._wants_server else None
        if self._wants_server and not fault:
            try:
                self._open_online()
                return
            except wandb.errors.UsageError:  # A setting is wrong, and would be offline too.
                raise
            except wandb.Error as error:
                fault = " ".join(str(error).split())[:200]
                self._wants_server = not isinstance(error, wandb.errors.AuthenticationError)
                self._abandon()
        if fault:
            say(f"W&B could not be reached: {fault}.")
        self._open_offline()

    def _open_online(self) -> None:
        self._run, rows = self._init("online"), list(self._source.rows())
        summary = dict(self._run.summary) if self._run.resumed else {}
        has = self._progress.on_server(summary, rows)
        self._progress.entity, self._progress.is_unconfirmed = self._run.entity, True
        if has >= self._progress.rows or not self._progress.segments:
            self._progress.rows, self._progress.segments = has, []
        self._progress.write()
        self._send_from(has, rows)
        say(f"W&B: {self._run.url}")

    def _open_offline(self) -> None:
        progress = self._progress
        is_whole = all((self._root / "wandb" / name).exists() for name in progress.segments)
        progress.note(*((progress.rows, progress.segments) if is_whole else (0, [])))
        self._set_aside_other_segments()  # They were cut short, and the new one has their rows.
        self._run = self._init("offline")
        self._send_from(progress.rows, list(self._source.rows()))
        say(f"W&B is offline. To upload: {self._upload_command()}")

    def _upload_command(self) -> str:
        if self._progress.entity:  # It was online before, and only the server knows what arrived.
            return f"rlx resume {shlex.quote(str(self._source.folder))} wandb.mode=online"
        pattern = "" if self._root == self._source.folder.absolute() else f"-{self._source.id}*"
        return f"wandb sync {shlex.quote(str(self._root / 'wandb'))}/offline-run-*{pattern}"

    def _init(self, mode: Any) -> Any:
        import wandb

        settings = self._settings
        run = wandb.init(
            id=self._source.id,
            resume="allow",  # Offline too, or a synced segment would replace those before it.
            mode=mode,
            name=settings.name or self._source.name,
            config=self._source.config,
            dir=self._root,
            project=settings.project or "rlx",
            entity=settings.entity or self._progress.entity,
            group=settings.group or None,
            job_type=settings.job_type or None,
            tags=[tag for tag in settings.tags if tag] or None,
            reinit="create_new",  # Leaves alone any W&B run of the calling program.
            settings=wandb.Settings(
                silent=True,
                console="off",
                init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT") or _PATIENCE),
                finish_timeout=float(os.environ.get("WANDB_FINISH_TIMEOUT") or _PATIENCE),
                finish_timeout_raises=True,
                x_disable_stats=mode != "online",
            ),
        )
        # A resumed run goes back to its checkpoint, and W&B drops rows whose own step goes back.
        run.define_metric("*", step_metric="step")
        return run

    def _send_from(self, start: int, rows: list[MetricsRow]) -> None:
        self._rows = min(start, len(rows))
        for row in rows[start:]:
            self._send(row)

    def _send(self, row: MetricsRow) -> None:
        import wandb

        media = {}
        if "eval/return" in row and (video := self._source.video_at(int(row["step"]))).exists():
            media["eval/video"] = wandb.Video(str(video), format="mp4")
        self._run.log(row | media)
        self._rows += 1
        self._run.summary[SUMMARY_KEY] = self._progress.position(self._rows)

    def _reconnect(self) -> None:
        """Go online, if an outage made this segment an offline one and is over."""
        self._reconnect_at = time.monotonic() + _SECONDS_BETWEEN_RECONNECTS
        if self._wants_server and self._run.offline and not server_fault():
            self._finish("preempted")
            self._open()

    def _finish(self, outcome: RunOutcome) -> None:
        run, progress = self._run, self._progress
        is_offline, segment, path = run.offline, Path(run.dir).parent.name, run.path
        is_whole = outcome not in ("finished", "stopped") or self._upload_best()
        if outcome == "preempted":
            run.mark_preempting()  # With a status other than 0, W&B then shows it as preempted.
        try:
            run.finish(exit_code=int(outcome in ("failed", "preempted")))
        except TimeoutError:
            is_whole = False
        self._run = None
        if not (is_whole and (is_offline or self._is_confirmed(path))):
            command = f"rlx resume {shlex.quote(str(self._source.folder))}"
            say(f"W&B has not confirmed the end of this run. To send it later: {command}")
        elif is_offline:
            progress.note(self._rows, [*progress.segments, segment])
        else:
            progress.is_unconfirmed = False
            progress.note(self._rows, [])
            self._set_aside_other_segments()

    def _is_confirmed(self, path: str) -> bool:
        """After an answer such as 401, W&B's client drops all further rows and still ends well."""
        deadline, rows = time.monotonic() + _SECONDS_TO_CONFIRM, list(self._source.rows())
        while self._rows and (summary := summary_on_server(path)) is not None:
            if self._progress.on_server(summary, rows) >= self._rows:
                return True
            if time.monotonic() >= deadline:
                break
            time.sleep(0.5)
        return not self._rows

    def _upload_best(self) -> bool:
        """False if it is due, and the server is away."""
        if not (self._settings.upload_best and self._source.best.exists()):
            return True
        if not self._run.offline and server_fault():
            return False
        import wandb

        artifact = wandb.Artifact(f"policy-{self._source.id}", type="model")
        artifact.add_dir(str(self._source.best))
        try:
            self._run.log_artifact(artifact, aliases=["best"])
        except (wandb.Error, ValueError) as error:
            say(f"W&B did not take the best policy: {error}")
        return True

    def _abandon(self) -> None:
        """End a segment that has failed, and free its id: W&B keeps even a failed `init`'s."""
        import wandb

        run, self._run = self._run, None
        try:
            if run is not None:
                run.finish(exit_code=1)
            wandb.setup().ensure_service().inform_finish(run_id=self._source.id)
        except Exception:  # W&B's own process is dead, so no other run is lost by starting anew.
            with suppress(Exception, SystemExit):
                wandb.teardown()

    def _set_aside_other_segments(self) -> None:
        """Rename the offline segments that `wandb sync` would only add duplicates from."""
        for folder in (self._root / "wandb").glob(f"offline-run-*-{self._source.id}*"):
            if folder.name not in self._progress.segments:
                with suppress(OSError):
                    folder.rename(folder.with_name(f"replaced-{time.time_ns()}-{folder.name}"))
