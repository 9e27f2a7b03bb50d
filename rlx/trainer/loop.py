"""The training loop, with the logging, evaluation and saving between its iterations."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from rlx.core.protocols import Logger, MetricsRow
from rlx.core.run_config import RunConfig
from rlx.core.state import snapshot
from rlx.runs.checkpoints import Checkpoint, write_checkpoint
from rlx.runs.folder import RunFolder
from rlx.runs.metrics_file import RowEntry, RowPosition, checksum_of
from rlx.trainer.best import BestPolicy
from rlx.trainer.callbacks import Callbacks
from rlx.trainer.learner import Learner
from rlx.trainer.stopwatch import Stopwatch
from rlx.utils.errors import RunError, say
from rlx.utils.signals import StopRequest

_LOSS_CHECK_EVERY = 2000  # Env steps; a diverged run stops even when nothing is logged.


class Evaluator(Protocol):
    """Evaluates the agent during training."""

    def evaluate(self, interrupted: Callable[[], bool], video: Path) -> MetricsRow | None:
        """The scores, or None if interrupted. With `eval.video`, it also writes `video`."""

    def would_cut_episode(self) -> bool:
        """Whether evaluation uses a training env that is in the middle of an episode."""

    def env_snapshot(self) -> dict[str, Any]:
        """The env's spaces and persistent state, which a saved policy needs in order to load."""


@dataclass
class Interval:
    """Due after the first iteration that reaches each multiple of `every`. Never, if that is 0."""

    every: int
    last: int = 0

    def is_due(self, step: int) -> bool:
        return self.every > 0 and step // self.every > self.last // self.every


class Trainer:
    def __init__(
        self,
        learner: Learner,
        evaluator: Evaluator,
        callbacks: Callbacks,
        folder: RunFolder,
        config: RunConfig,
        provenance: Callable[[], dict[str, Any]],
        began: float,
        compiling: Callable[[], float],
    ) -> None:
        self.learner, self._evaluator, self._folder = learner, evaluator, folder
        self._callbacks, self._config, self._provenance = callbacks, config, provenance
        self._log, self._eval = Interval(config.log.every), Interval(config.eval.every)
        self._save = Interval(config.checkpoint.every)
        # A check waits for the device, so with many envs it must not come at every step.
        self._check = Interval(max(_LOSS_CHECK_EVERY, 32 * config.total_envs))
        # While `step` does not move, as in pretraining, the same intervals count offline updates.
        self._offline_log = Interval(config.log.every)
        self._offline_save = Interval(config.checkpoint.every)
        self._best = BestPolicy(folder.best)
        self._rows: list[RowEntry] | None = []  # All that it has logged. rlx 0.1 kept no such list.
        self._waiting_since: int | None = None  # The step at which a postponed evaluation was due.
        self._failure: BaseException | None = None  # Of an evaluation. It is raised after a save.
        self._latest: Checkpoint | None = None
        self._began, self._saved_at = began, time.monotonic()
        self._stopwatch = Stopwatch(began, compiling)
        self.stop_asked_by_callback = False
        self.loggers: Sequence[Logger] = ()
        self.callback: Callable[[MetricsRow], Any] | None = None

    def restore(self, checkpoint: Checkpoint, state: dict[str, Any]) -> None:
        """Load a checkpoint into memory. Nothing on disk changes until `rewind_folder`."""
        has_buffer, is_whole = self._restore_buffer(checkpoint)
        if not is_whole:
            state = state | {"buffer": state["buffer"] | {"rows_moved": True}}
        self.learner.load_state_dict(state, with_buffer=has_buffer)
        self._callbacks.load_state_dict(state)
        own = state["trainer"]
        self.learner.clock.finished_by = own.get("finished_by")
        self._log.last, self._eval.last = own["logged_at"], own["evaluated_at"]
        self._save.last = self._check.last = checkpoint.step
        self._offline_log.last = own["paused_at"]
        self._offline_save.last = self.learner.clock.offline_updates
        self._best.state, self._waiting_since = own["best"], own.get("waiting_since")
        self._rows = (
            [(step, line) for step, line in own["rows"].tolist()] if "rows" in own else None
        )
        self._latest = checkpoint if is_whole else None  # Otherwise its rows have moved.
        self._stopwatch.load_state_dict(own)

    def _restore_buffer(self, checkpoint: Checkpoint) -> tuple[bool, bool]:
        """Returns whether the buffer's state is to be loaded too, and whether no row is lost."""
        storage, damaged = self.learner.buffer.storage, checkpoint.damaged_segments()
        if storage is None:
            return True, True
        if not checkpoint.has_buffer or (damaged and len(damaged) == len(checkpoint.segments)):
            say(
                f"The checkpoint has no {'whole ' * bool(damaged)}buffer, so the resume is not "
                "exact. The loaded policy refills it, and replay begins again after as many "
                "steps as it first did."
            )
            return False, False
        checkpoint.fill(storage, without=damaged)
        if damaged:
            lost = sum(len(checkpoint.segments[name]) for name in damaged)
            say(
                f"The resume is not exact: the buffer goes on without the {lost:,} rows of "
                f"{', '.join(damaged)}."
            )
        return True, not damaged

    def rewind_folder(self, has_history: bool) -> None:
        """Set aside the metrics, checkpoints and best policy that are later than the state.

        A fork of a checkpoint that stood alone has no history of metrics.
        """
        metrics, last_step = self._folder.metrics, self.last_row[0]
        metrics.rewind(self.last_row)
        if self._rows is None or not has_history:
            self._rows = metrics.entries()
            if has_history and (step := self._rows[-1][0] if self._rows else 0) < last_step:
                say(f"{metrics.path} has lost the rows after step {step:,}, up to {last_step:,}.")
        elif losses := metrics.describe_losses(self._rows):
            say(losses)
        self._folder.set_aside_after(self.learner.clock.step)
        self._best.rewind(has_checkpoint=self._save.last > 0)

    @property
    def metrics_checksum(self) -> int:
        return checksum_of(self._rows or ())

    @property
    def last_row(self) -> RowPosition:
        return max(self._log.last, self._eval.last), self._offline_log.last

    def run(self, stop: StopRequest) -> bool:
        """Train until the budget is spent, or something asks to stop. Returns whether finished."""
        clock, minutes = self.learner.clock, self._config.minutes
        deadline = self._began + 60 * minutes if minutes else float("inf")
        clock.is_stopping = lambda: stop.signal is not None
        self._stopwatch.start(clock.step)
        has_iterated = False
        try:
            while self._report_if_due(stop) and not clock.done:
                now = time.monotonic()
                # Iterate at least once, or a limit shorter than start-up would never progress.
                out_of_time = now >= deadline and has_iterated
                if stop.signal or out_of_time or self.stop_asked_by_callback:
                    break
                if self._save_is_due(now):
                    self.save()
                self.learner.run_iteration()
                has_iterated = True
            self.save()
            if self._failure is not None:
                say(f"Evaluation failed. The run is saved at step {clock.step:,}.")
                raise self._failure
        except RunError as error:
            raise RunError(f"{error}\nThis happened at step {clock.step:,} of the run.") from None
        return clock.done and self._log.last == clock.step

    def save(self) -> None:
        self.learner.check_losses()
        self.learner.check_weights()
        self._folder.metrics.sync()
        step, settings = self.learner.clock.step, self._config.checkpoint
        storage = self.learner.buffer.storage if settings.buffer else None
        path = self._folder.checkpoint_path(step)
        self._latest = write_checkpoint(path, step, self.state(), storage, self._latest)
        self._folder.prune(settings.keep)
        self._save.last, self._saved_at = step, time.monotonic()
        self._offline_save.last = self.learner.clock.offline_updates

    def state(self) -> dict[str, Any]:
        own = {
            "logged_at": self._log.last,
            "evaluated_at": self._eval.last,
            "paused_at": self._offline_log.last,
            "best": self._best.state,
            "waiting_since": self._waiting_since,
            "finished_by": self.learner.clock.finished_by,
            "rows": np.array(self._rows or [], np.int64),
        } | self._stopwatch.state_dict()
        parts = self.learner.state_dict() | self._callbacks.state_dict()
        return parts | self._context() | {"trainer": own}

    def _context(self) -> dict[str, Any]:
        """The config, runtime and spaces, so that a checkpoint loads without its run."""
        return self._provenance() | self._evaluator.env_snapshot()

    def _save_is_due(self, now: float) -> bool:
        minutes = self._config.checkpoint.minutes
        overdue = minutes is not None and now - self._saved_at >= 60 * minutes
        clock = self.learner.clock
        return (
            overdue
            or self._save.is_due(clock.step)
            or self._offline_save.is_due(clock.offline_updates)
        )

    def _report_if_due(self, stop: StopRequest) -> bool:
        """Write a metrics row if one is due. False if a signal or a failure prevented that."""
        learner, step = self.learner, self.learner.clock.step
        if self._failure is not None:
            return False
        is_last = learner.clock.done and self._log.last < step
        logs = is_last or self._log.is_due(step)
        evaluates = self._eval.is_due(step) or (is_last and self._eval.every > 0)
        offline = learner.clock.offline_updates
        if offline > self._offline_log.last:
            has_ended = not learner.is_in_offline_phase
            logs |= self._offline_log.is_due(offline) or (has_ended and self._log.every > 0)
            evaluates |= has_ended and step == 0 and self._eval.every > 0  # After pretraining.
        if evaluates and not is_last and self._postpones_evaluation():
            evaluates = False
        if logs or evaluates or self._check.is_due(step + offline):
            learner.check_losses()
            self._check.last = step + offline
        if not (logs or evaluates):
            return True
        return self._write_row(logs, evaluates, lambda: stop.signal is not None)

    def _postpones_evaluation(self) -> bool:
        """In the training env, it waits for an episode's end, but no longer than `eval.every`."""
        clock = self.learner.clock
        since = clock.step if self._waiting_since is None else self._waiting_since
        if not self._evaluator.would_cut_episode() or clock.step - since >= self._eval.every:
            return False
        self._waiting_since = since
        # A run cannot be saved in the middle of an iteration, so no signal interrupts this one.
        clock.between_episodes = partial(
            self._write_row, False, True, lambda: False, may_be_last=False
        )
        return True

    def _write_row(
        self, logs: bool, evaluates: bool, interrupted: Callable[[], bool], may_be_last: bool = True
    ) -> bool:
        learner, clock = self.learner, self.learner.clock
        row: MetricsRow = {"step": clock.step, "updates": learner.agent.updates}
        row |= {"offline_updates": clock.offline_updates} if clock.offline_updates else {}
        with learner.streams.preserved():
            if not self._measure(row, logs, evaluates, interrupted):
                return False
            if clock.finished_by and may_be_last:  # The last row has both kinds of metrics.
                evaluates = not evaluates and self._eval.every > 0
                if not self._measure(row, not logs, evaluates, lambda: False):
                    assert self._failure is not None
                    raise self._failure  # With no save, since the row is only half made.
            self._offline_log.last = clock.offline_updates
            self._publish({"step": clock.step} | dict(sorted(row.items())))
        return True

    def _measure(
        self, row: MetricsRow, logs: bool, evaluates: bool, interrupted: Callable[[], bool]
    ) -> bool:
        """Add to `row`, and let the callbacks see it. False if the evaluation did not end."""
        clock, target = self.learner.clock, self._config.eval.stop_at
        if evaluates:
            with self._stopwatch.paused():
                scores = self._evaluate(interrupted)
            if scores is None:
                return False
            row |= scores
            if target is not None and scores["eval/return"] >= target:
                clock.finished_by = clock.finished_by or "eval.stop_at"
        if logs:
            row |= self.learner.report() | self._stopwatch.lap(clock.step)
            for name, schedule in self._config.env.parsed_schedules().items():
                row[f"rate/env.{name}"] = clock.read_whole_run(schedule)
            self._log.last = clock.step
        row |= self._stopwatch.totals()
        self._callbacks.notify(row, evaluates, logs)
        return True

    def _evaluate(self, interrupted: Callable[[], bool]) -> MetricsRow | None:
        step, self.learner.clock.between_episodes = self.learner.clock.step, None
        self.learner.check_weights()
        try:
            scores = self._evaluator.evaluate(interrupted, self._folder.video(step))
        except (Exception, SystemExit) as error:
            scores, self._failure = None, error
        if scores is None:
            return None
        self._eval.last, self._waiting_since = step, None
        if self._best.is_beaten_by(scores["return"]):
            policy = {"agent": self.learner.agent.state_dict()} | self._context()
            self._best.replace(snapshot(policy | {"step": step, "return": scores["return"]}))
        return {f"eval/{name}": value for name, value in scores.items()}

    def _publish(self, row: MetricsRow) -> None:
        entry = self._folder.metrics.append(row)
        if self._rows is not None:
            self._rows.append(entry)
        for logger in self.loggers:
            logger.log(row)
        if self.callback is not None:
            answer = self.callback(dict(row))
            self.stop_asked_by_callback |= answer is not None and not answer
