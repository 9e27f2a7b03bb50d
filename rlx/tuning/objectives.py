"""A study's objective: a score to maximise, and whether to prune a run."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import optuna
from optuna.trial import TrialState

from rlx.core.protocols import MetricsRow

_UNPRUNED_SHARE = 0.25  # Of each run: early scores say little.
_STEPS_PER_SEED = 10**6  # The pruner compares trials at seed * this + the evaluation's number.
_PATIENCE = 1.5  # Times the best trial's seconds.
_NEVER = 1e12  # Seconds, for a run that ends short of the return.

Decision = Literal["go on", "prune", "done"]


@dataclass
class Progress:
    """Of a trial."""

    trial: optuna.Trial
    scores: list[float] = field(default_factory=list)  # Of the seeds that have finished.
    reported: set[int] = field(default_factory=set)


class Objective(Protocol):
    def decide(self, progress: Progress, rows: Sequence[MetricsRow], budget: int) -> Decision:
        """Decide for the seed that is running, from its rows so far."""

    def score(self, rows: Sequence[MetricsRow]) -> float: ...

    def describe(self, score: float) -> str: ...


@dataclass(frozen=True)
class FinalReturn:
    seeds: int
    eval_every: int
    prunes: bool

    def decide(self, progress: Progress, rows: Sequence[MetricsRow], budget: int) -> Decision:
        """Report each new evaluation, averaged with the trial's finished seeds."""
        for row in _evaluations(rows) if self.prunes else ():
            point = len(progress.scores) * _STEPS_PER_SEED + int(row["step"] // self.eval_every)
            is_last = row["step"] >= budget and len(progress.scores) + 1 == self.seeds
            if point in progress.reported or row["step"] < _UNPRUNED_SHARE * budget or is_last:
                continue
            progress.reported.add(point)
            if _is_below_the_median(progress, point, row["eval/return"]):
                return "prune"
        return "go on"

    def score(self, rows: Sequence[MetricsRow]) -> float:
        return _evaluations(rows)[-1]["eval/return"]

    def describe(self, score: float) -> str:
        return f"{score:.6g}"


@dataclass(frozen=True)
class TimeToReach:
    """Minus the seconds of training to `target`. Runs that fall short rank by how far."""

    target: float
    prunes: bool

    def decide(self, progress: Progress, rows: Sequence[MetricsRow], budget: int) -> Decision:
        returns = [row["eval/return"] for row in _evaluations(rows)]
        if not returns or max(returns) >= self.target:
            return "done" if returns else "go on"
        complete = progress.trial.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        if not (self.prunes and complete):
            return "go on"
        best = -max(trial.value or 0.0 for trial in complete)
        seconds = rows[-1]["time/training"] - sum(progress.scores)
        if seconds <= _PATIENCE * best * (1 + len(progress.scores)):
            return "go on"
        progress.trial.report(max(returns), len(progress.scores))  # The sampler ranks these too.
        return "prune"

    def score(self, rows: Sequence[MetricsRow]) -> float:
        for row in _evaluations(rows):
            if row["eval/return"] >= self.target:
                return -row["time/training"]
        return -_NEVER + max(row["eval/return"] for row in _evaluations(rows)) - self.target

    def describe(self, score: float) -> str:
        if -score >= _NEVER / 1000:  # Also as a mean or median over seeds.
            return f"a return short of {self.target:g}"
        return f"{-score:.3g} s to reach {self.target:g}"


def _evaluations(rows: Sequence[MetricsRow]) -> list[MetricsRow]:
    return [row for row in rows if "eval/return" in row]


def _is_below_the_median(progress: Progress, point: int, value: float) -> bool:
    trial = progress.trial
    known = trial.study.get_trials(deepcopy=False)[trial.number].intermediate_values
    if point not in known:
        trial.report(statistics.fmean([*progress.scores, value]), point)
    # An earlier point was checked before the study was interrupted.
    return point >= max(known, default=point) and trial.should_prune()
