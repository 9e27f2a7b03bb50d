"""Stored evaluations as runs, so that they are grouped and scored as training's are."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rlx.reports.runs import RunData
from rlx.reports.settings import texts_of
from rlx.runs.evaluations import StoredEvaluation
from rlx.runs.folder import RunFolder

NOT_SCORED = "not scored"


def evaluated_runs(
    runs: Sequence[RunData], evaluations: Mapping[Path, Sequence[StoredEvaluation]], metric: str
) -> Iterator[RunData]:
    """One for each run and variant. `evaluations` has each run's, by its path."""
    key = metric.removeprefix("eval/")
    by_run = {
        path: {_name(own): own for own in stored if key in own.summary}
        for path, stored in evaluations.items()
    }
    for name in dict.fromkeys(name for own in by_run.values() for name in own):
        for run in runs:
            unscored = replace(run, variant=dict(name), status=NOT_SCORED, curve=np.zeros((0, 4)))
            if (own := by_run.get(run.path, {}).get(name)) is None:
                yield unscored
            elif own.is_outdated(RunFolder(run.path)):
                yield replace(unscored, status="trained on since")
            else:
                yield _scored(unscored, own, key, is_finished=run.status == "finished")


def _scored(run: RunData, evaluation: StoredEvaluation, key: str, is_finished: bool) -> RunData:
    unfinished = {} if is_finished else {"unfinished_at": str(evaluation.run_step)}
    return replace(
        run,
        status="finished",
        step=evaluation.step,
        settings=run.settings | unfinished,
        is_measured_at_end=True,
        curve=np.array([[evaluation.step, math.nan, evaluation.summary[key], math.nan]]),
        episodes=tuple(evaluation.returns) if key == "return" else (),
    )


def _name(evaluation: StoredEvaluation) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(texts_of(evaluation.variant).items()))
