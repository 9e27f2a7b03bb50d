"""Checks the jobs of a sweep or study before any of them starts."""

from collections.abc import Iterable, Sequence
from typing import Any

from rlx.config import overrides
from rlx.config.compose import Job
from rlx.jobs.launch import values_of
from rlx.jobs.plan import Plan
from rlx.jobs.spellings import check_spellings
from rlx.runs.folder import RunFolder
from rlx.utils.errors import UsageError, with_progress
from rlx.utils.nested import dotted, without

_MOST_DRY_RUNS = 40


def check(jobs: Iterable[Job], runs_here: bool = True) -> None:
    """Refuse now whatever one of `jobs` would refuse at its start. Nothing is written.

    Each job's values are checked. Of very many different jobs, only some are built too.
    """
    from rlx.jobs.execute import check_settings, dry_run  # Imports torch.

    unlike = {repr(job.values | {"seed": None}): job for job in reversed(list(jobs))}
    distinct = list(reversed(unlike.values()))
    built = {id(job) for job in _worth_building(distinct)}
    for job in with_progress(distinct, "Checked", "different jobs"):
        values = values_of(job)
        try:
            if id(job) in built:
                check_spellings(values["env"], job.overrides)
                plan = Plan(
                    values, RunFolder(job.folder), True, typed=overrides.keys_of(job.overrides)
                )
                dry_run(plan, runs_here)
            else:
                check_settings(values)
        except UsageError as error:
            raise UsageError(f"{error}\nThis is the job with {' '.join(job.overrides)}") from None


def _worth_building(jobs: Sequence[Job]) -> Sequence[Job]:
    """Jobs that between them have each value, or for a number its lowest and highest."""
    if len(jobs) <= _MOST_DRY_RUNS:
        return jobs
    having: dict[tuple[str, str], tuple[Any, int]] = {}
    for index, job in enumerate(jobs):
        for key, value in dotted(without(job.values, "seed")).items():
            if type(value) in (int, float):
                having[key, "low"] = min(having.get((key, "low"), (value, index)), (value, index))
                having[key, "high"] = min(
                    having.get((key, "high"), (-value, index)), (-value, index)
                )
            else:
                having.setdefault((key, repr(value)), (value, index))
    return [jobs[index] for index in sorted({index for _, index in having.values()})][
        :_MOST_DRY_RUNS
    ]
