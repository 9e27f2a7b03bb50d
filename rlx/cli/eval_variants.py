"""`rlx eval` for several runs, or several variants of the env."""

import shlex
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlx.cli.eval_options import KEYS_FOR_MANY, EvalChoice, choose, given_settings
from rlx.config import overrides
from rlx.config.expansion import choices_of_jobs
from rlx.reports.comparison import Comparison, compare_evaluations
from rlx.reports.grouping import Grouping
from rlx.reports.options import ReportOptions
from rlx.reports.runs import read_runs
from rlx.runs.evaluations import StoredEvaluation, latest_step, store
from rlx.runs.folder import RunFolder
from rlx.runs.lookup import is_checkpoint
from rlx.utils.errors import RunError, UsageError, say, saying_each_once, with_progress
from rlx.utils.nested import without

if TYPE_CHECKING:
    from rlx.jobs.policy import SavedAgent


def asks_for_many(paths: Sequence[Path], changes: Sequence[str]) -> bool:
    path, parsed = paths[0], overrides.parse(changes)
    is_one = is_checkpoint(path) or RunFolder(path).holds_run() or not any(path.rglob("run.json"))
    return len(paths) > 1 or not is_one or any(own.is_sweep_override() for own in parsed)


@saying_each_once()
def evaluate_many(paths: Sequence[Path], changes: Sequence[str]) -> Comparison:
    """Score each run on each variant, and store the scores with the runs."""
    if checkpoint := next(filter(is_checkpoint, paths), None):
        raise UsageError(
            f"Scores on variants are stored with a run, and {checkpoint} is a checkpoint. Name "
            "its run, with checkpoint=best or checkpoint=STEP."
        )
    variants = _variants(changes)
    runs, metric = read_runs(paths, "eval/return", must_be_logged=False)
    folders = [RunFolder(run.path) for run in runs]
    for folder in (folder for folder in folders if not folder.steps()):
        say(f"Left out {folder.path}, which has no checkpoint.")
    pairs = [(folder, texts) for folder in folders if folder.steps() for texts in variants]
    if not pairs:
        raise UsageError(f"No run in {', '.join(map(str, paths))} has a checkpoint.")

    from rlx.jobs.policy import SavedAgent  # Imports torch.

    scored: dict[Path, list[StoredEvaluation]] = {}
    saved, loaded, unwritable = None, None, set[Path]()
    for folder, texts in with_progress(pairs, "Scored", "pairs of a run and a variant"):
        choice, given = choose(texts)
        try:
            with redirect_stdout(sys.stderr):  # An env may print.
                if saved is None or loaded != (folder.path, choice.checkpoint):
                    saved, loaded = (
                        SavedAgent(folder.path, choice.checkpoint),
                        (folder.path, choice.checkpoint),
                    )
                evaluation = _score(saved, folder, texts, choice, given)
        except UsageError as error:
            command = shlex.join(["rlx", "eval", str(folder.path), *texts])
            raise UsageError(f"{error}\nThis happened in: {command}") from None
        scored.setdefault(folder.path, []).append(evaluation)
        try:
            store(folder, evaluation)
        except RunError as error:
            if folder.path not in unwritable:
                say(f"{error} This run's scores are shown, but not stored.")
            unwritable.add(folder.path)
    comparison = compare_evaluations(runs, scored, metric, Grouping(runs, ReportOptions()))
    assert comparison is not None
    return comparison


def _variants(changes: Sequence[str]) -> list[list[str]]:
    """The overrides of each."""
    parsed = overrides.parse([change.removeprefix("eval.") for change in changes])
    for override in (override for override in parsed if override.is_sweep_override()):
        if override.key_or_group == "episodes" or not override.is_discrete_sweep():
            raise UsageError(f"rlx eval cannot sweep {override.input_line}.")
    variants = [
        [choice.text.lstrip("+") for choice in own]
        for own in choices_of_jobs(parsed, lambda key: False)
    ]
    for texts in variants:
        choose(texts)
        if keys := given_settings(texts).keys() - {*KEYS_FOR_MANY, "env"}:
            raise UsageError(f"{min(keys)}= is for one run on one variant.")
    return variants


def _score(
    saved: "SavedAgent",
    folder: RunFolder,
    texts: Sequence[str],
    choice: EvalChoice,
    given: dict[str, Any],
) -> StoredEvaluation:
    saved.check_spellings(texts)
    seed = saved.config.seed if choice.seed is None else choice.seed
    run_step = saved.step if choice.checkpoint == "latest" else latest_step(folder)
    scores = saved.score(saved.settings_with(given), seed, {}, False, choice.skill)
    variant = without(given, "episodes") | choice.model_dump(exclude_defaults=True)
    return StoredEvaluation(variant, saved.step, run_step, scores.summary(), scores.returns)
