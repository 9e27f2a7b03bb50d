"""Asks Optuna for trials, runs each one's seeds in turn, and tells it how they went."""

import sqlite3
import statistics
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import optuna
from optuna.trial import TrialState

from rlx.config.compose import Job
from rlx.config.ranges import Interval, Range
from rlx.runs.folder import RunFolder
from rlx.sweeps.pool import POLL_SECONDS, Pool, Worker
from rlx.sweeps.progress_table import Entry, ProgressTable
from rlx.sweeps.repair import command_for
from rlx.sweeps.task import Task
from rlx.tuning.objectives import Decision, FinalReturn, Objective, Progress, TimeToReach
from rlx.utils.errors import RunError, UsageError, say
from rlx.utils.signals import StopRequest

if TYPE_CHECKING:
    from rlx.tuning.study import Study

_RANDOM_TRIALS = 5  # Before the sampler models anything, or the pruner ends any.
_STATUS = {TrialState.COMPLETE: "finished", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


@dataclass(kw_only=True)
class _Running(Progress):
    job: Job
    label: str
    bytes_seen: int = -1
    decision: Decision = "go on"


class Search:
    def __init__(self, study: "Study", table: ProgressTable) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._study, self._table, self._path = study, table, study.folder.path
        _require_readable(self._path)
        self._storage = optuna.storages.RDBStorage(
            f"sqlite:///{quote(str(self._path / 'study.db'))}"
        )
        self._optuna = optuna.create_study(
            storage=self._storage,
            study_name="rlx",
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(_RANDOM_TRIALS),
            load_if_exists=True,
        )
        self._running: dict[Worker, tuple[_Running, Task]] = {}
        settings = study.settings
        self.objective: Objective = (
            FinalReturn(settings.seeds, study.config.eval.every, settings.prune)
            if settings.reach is None
            else TimeToReach(settings.reach, settings.prune)
        )

    def run(self, stop: StopRequest) -> None:
        """Trials that a signal cuts short stay open in the database, and go on after a resume."""
        settings, open_trials = self._study.settings, self._earlier_trials()
        asked = len(self._optuna.get_trials(deepcopy=False))
        with closing(Pool(settings.jobs, self._table.stop_refreshing)) as self._pool:
            while True:
                while self._pool.has_room() and not stop.signal:
                    if open_trials:
                        self._begin(open_trials.pop(0))
                    elif asked < settings.trials:
                        asked += 1
                        self._begin(self._optuna.ask())
                    else:
                        break
                if not self._pool.is_busy():
                    return
                time.sleep(POLL_SECONDS)
                if stop.signal:
                    self._pool.stop()
                for worker, (running, task) in self._running.items():
                    if self._decision(running, task) != "go on":
                        worker.stop()
                for worker in self._pool.reap():
                    self._after(worker, stop)
                self._table.refresh()

    def best(self) -> tuple[int, float, list[str]]:
        """The best complete trial's number, score and overrides."""
        if not self._optuna.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
            raise RunError(f"No trial of {self._path} was completed.")
        trial = self._optuna.best_trial
        assert trial.value is not None
        return trial.number, trial.value, trial.user_attrs["overrides"]

    def close(self) -> None:
        self._storage.remove_session()
        self._storage.engine.dispose()

    def _earlier_trials(self) -> list[optuna.Trial]:
        """Add the ended trials to the table, and return the open ones."""
        study_id, open_trials = self._storage.get_study_id_from_name("rlx"), []
        for frozen in self._optuna.get_trials(deepcopy=False):
            if frozen.state in _STATUS:
                label = " ".join(frozen.user_attrs.get("overrides", ()))
                folder = self._path / f"trials/{frozen.number}/{self._study.config.seed}"
                budget, status = self._study.config.steps, _STATUS[frozen.state]
                self._table.add(Entry(str(frozen.number), label, folder, budget, status))
            else:
                key = self._storage.get_trial_id_from_study_id_trial_number(study_id, frozen.number)
                open_trials.append(optuna.Trial(self._optuna, key))
        return open_trials

    def _begin(self, trial: optuna.Trial) -> None:
        # Seeded by the trial, so that a resumed study asks what an unbroken one would.
        seed = (self._study.config.seed * 1_000_003 + trial.number) % 2**32
        self._optuna.sampler = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=seed
        )
        chosen = [f"{searched.key}={_suggest(trial, searched)}" for searched in self._study.ranges]
        trial.set_user_attr("overrides", chosen)
        name, label = str(trial.number), " ".join(chosen)
        self._table.add(Entry(name, label, self._path / "trials" / name, self._study.config.steps))
        try:
            job = self._study.job(chosen)
        except UsageError as error:  # Values that are each allowed, but not together.
            say(f"Trial {name} is not valid: {error}")
            self._end(trial, TrialState.FAIL)
        else:
            self._start_seed(_Running(trial, job=job, label=label))

    def _start_seed(self, running: _Running) -> None:
        name = str(running.trial.number)
        task = self._study.task(running.job, len(running.scores), f"trials/{name}", running.label)
        running.bytes_seen, running.decision = -1, "go on"
        worker = self._pool.start(name, task.message(self._path, self._study.record))
        self._running[worker] = running, task
        label = f"seed={task.values['seed']} {running.label}"
        self._table.add(Entry(name, label, self._path / task.name, task.budget()))
        self._table.mark(name, "running")

    def _decision(self, running: _Running, task: Task) -> Decision:
        metrics = RunFolder(self._path / task.name).metrics
        size = metrics.path.stat().st_size if metrics.path.exists() else 0
        if running.decision == "go on" and size != running.bytes_seen:
            running.bytes_seen = size
            running.decision = self.objective.decide(running, list(metrics.rows()), task.budget())
        return running.decision

    def _after(self, worker: Worker, stop: StopRequest) -> None:
        running, task = self._running.pop(worker)
        outcome, decision = worker.outcome(), self._decision(running, task)
        if decision == "prune":
            self._end(running.trial, TrialState.PRUNED)
        elif stop.signal:
            self._table.mark(worker.name, "stopped")
        elif outcome != "finished" and decision != "done":
            self._end(running.trial, TrialState.FAIL)
        else:
            rows = list(RunFolder(self._path / task.name).metrics.rows())
            running.scores.append(self.objective.score(rows))
            if len(running.scores) < self._study.settings.seeds:
                self._start_seed(running)
            else:
                self._end(running.trial, TrialState.COMPLETE, statistics.fmean(running.scores))

    def _end(self, trial: optuna.Trial, state: TrialState, score: float | None = None) -> None:
        self._optuna.tell(trial, score, state)
        self._table.mark(str(trial.number), _STATUS[state])


def _suggest(trial: optuna.Trial, searched: Range) -> object:
    name, values = searched.key.lstrip("+"), searched.values
    if not isinstance(values, Interval):
        return trial.suggest_categorical(name, values)
    if values.whole:
        return trial.suggest_int(name, int(values.low), int(values.high), log=values.log)
    value = trial.suggest_float(name, values.low, values.high, log=values.log)
    return min(max(float(f"{value:.4g}"), values.low), values.high)


def _require_readable(folder: Path) -> None:
    """The trials' runs cannot stand in for the database, which alone knows how they were chosen."""
    file, answer = folder / "study.db", "it is missing"
    if not any(folder.glob("trials/*/*/run.json")):
        return
    try:
        if file.exists():
            with closing(sqlite3.connect(file)) as database:
                database.execute("SELECT count(*) FROM trials")
                (answer,) = database.execute("PRAGMA quick_check").fetchone()
    except sqlite3.DatabaseError as error:
        answer = str(error)
    if answer != "ok":
        command = command_for(folder, folder.with_name(f"{folder.name}-again"))
        raise UsageError(
            f"{file} is damaged: {answer}. The trials' runs are whole, and rlx report reads them. "
            f"To search again, in a new folder: {command}"
        )
