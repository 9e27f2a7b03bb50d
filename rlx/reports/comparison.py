"""Scores each group of runs, within each task and over all tasks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np

from rlx.core.spec import Array
from rlx.reports import atari, stats
from rlx.reports.grouping import Grouping, Task
from rlx.reports.options import ReportOptions
from rlx.reports.runs import RunData, read_runs
from rlx.reports.stats import Estimate
from rlx.reports.variants import NOT_SCORED, evaluated_runs
from rlx.runs.evaluations import StoredEvaluation

MOST_COMPARED = 10  # Of a task's groups, the best are drawn and compared pair by pair.


@dataclass(frozen=True)
class Group:
    """Runs that differ in nothing but their seed."""

    label: str
    runs: list[RunData]
    scores: list[Array]  # Of the finished runs: one array, or one for each task in a summary.
    mean: Estimate | None = None
    iqm: Estimate | None = None
    against_best: Estimate | None = None  # The chance that it beats the section's first group.
    human_normalized: float | None = None  # Its mean, on an Atari game.
    paths: stats.Runs = ()  # In a summary: the run of each score.

    def counted(self) -> list[RunData]:
        return _counted(self.runs)

    def seeds(self) -> int:
        """In a summary, a run counts once, however many variants it was scored on."""
        return len({run.path for run in self.counted()})

    def steps(self) -> int | None:
        """Where its scores were taken; the mean, if some runs finished early. None if it varies."""
        if taken := self.steps_taken():
            return round(taken.value)
        ends = {run.step for run in self.counted()}
        return ends.pop() if len(ends) == 1 else None

    def steps_taken(self) -> Estimate | None:
        """Only on one task, and if some of its runs finished early."""
        if len(self.scores) != 1 or not self.finished_early():
            return None
        return stats.mean([np.array([run.step for run in self.counted()], float)])

    def finished_early(self) -> int:
        return len({run.path for run in self.counted() if run.finished_early})

    def interval_over(self) -> str:
        return "episodes" if self.episodes() else "runs"

    def episodes(self) -> tuple[float, ...]:
        """The returns that its mean's interval is over, if it is one stored evaluation."""
        counted = self.counted()
        return counted[0].episodes if len(counted) == 1 else ()

    def left_out(self) -> str:
        statuses = Counter(run.status for run in self.runs if run.status != "finished")
        return ", ".join(f"{count} {status}" for status, count in sorted(statuses.items()))


@dataclass(frozen=True)
class Section:
    """One task's groups, or a summary over tasks; the highest IQM first."""

    title: str
    groups: list[Group]
    pairs: list[tuple[str, str, Estimate]]  # The chance that the first beats the second.
    human_range: tuple[float, float] | None = None  # On Atari: a random and a human player's score.


@dataclass(frozen=True)
class Comparison:
    metric: str
    tasks: list[Section]
    overall: Section | None
    warnings: Sequence[str] = ()
    human_normalized: Section | None = None
    is_from_training: bool = True  # Otherwise it is of the evaluations that `rlx eval` stored.

    def sections(self) -> list[Section]:
        return [*self.tasks, *filter(None, [self.overall, self.human_normalized])]


def compare(roots: Sequence[Path], metric: str | None = None) -> Comparison:
    """With the default options."""
    runs, metric = read_runs(roots, metric)
    return compare_runs(runs, metric, Grouping(runs, ReportOptions()))


def compare_runs(runs: Sequence[RunData], metric: str, grouping: Grouping) -> Comparison:
    tasks = grouping.tasks(runs, metric.startswith("eval/"))
    warnings = [text for run in runs for text in run.warnings]
    for task in tasks:
        warnings += [f"{task.title}: {text}" for text in _warnings(task, metric, grouping)]
    sections = [_task_section(task, metric) for task in tasks]
    return Comparison(
        metric,
        sections,
        _overall(sections),
        list(dict.fromkeys(warnings)),
        _human_normalized(sections),
    )


def compare_evaluations(
    runs: Sequence[RunData],
    evaluations: Mapping[Path, Sequence[StoredEvaluation]],
    metric: str,
    grouping: Grouping,
) -> Comparison | None:
    if not (
        metric.startswith("eval/") and (scored := list(evaluated_runs(runs, evaluations, metric)))
    ):
        return None
    sections, warnings = [], [text for run in runs for text in run.warnings]
    for task in grouping.tasks(scored, is_evaluation=True):
        groups = {label: own for label, all_ in task.groups.items() if (own := _with_scores(all_))}
        if groups:
            sections.append(_task_section(task := replace(task, groups=groups), metric))
            warnings += [f"{task.title}: {text}" for text in _warnings(task, metric, grouping)]
    summaries = _overall(sections), list(dict.fromkeys(warnings)), _human_normalized(sections)
    return Comparison(metric, sections, *summaries, is_from_training=False)


def _with_scores(runs: Sequence[RunData]) -> list[RunData]:
    """Each run that lacks a score is listed once, and only beside runs that have one."""
    scored = [run for run in runs if run.status != NOT_SCORED]
    paths = {run.path for run in scored}
    lacking = {run.path: run for run in runs if run.path not in paths}
    return scored and [*scored, *lacking.values()]


def _warnings(task: Task, metric: str, grouping: Grouping) -> Iterator[str]:
    """What makes the scores of one task's runs less comparable than their settings show."""
    runs = [run for members in task.groups.values() for run in members]
    uses_own_state = any(
        r.variant.get("env_state", "train" * r.scores_training_state) == "train" for r in runs
    )
    if metric.startswith("eval/") and len(runs) > 1 and uses_own_state:
        yield (
            "with eval.env_state=train, each run is scored on the state that its own training env "
            "has reached. If the env has a curriculum, these scores do not compare; "
            "`rlx eval RUN env_state=fresh` gives ones that do."
        )
    versions: dict[str, dict[str, Path]] = defaultdict(dict)
    for run in runs:
        for module, checksum in run.code.items():
            versions[module].setdefault(checksum, run.path)
    for module, paths in versions.items():
        if len(paths) > 1:
            first, second, *_ = paths.values()
            yield f"the code of {module} differs between runs, such as {first} and {second}."
    for label, members in task.groups.items():
        if keys := grouping.pooled_keys(members):
            yield f"'{label}' pools runs that differ in {', '.join(keys[:8])}."
        parents = [run.parent.seeds() for run in _counted(_marked(members)) if run.parent]
        if 1 < len(set(parents)) < len(parents):
            yield (
                f"the {len(parents)} runs of '{label}' have only {len(set(parents))} parents, so "
                "its intervals are too narrow."
            )


def _marked(runs: Iterable[RunData]) -> list[RunData]:
    """A seed counts once: its repeat is the same run, and would only narrow the interval."""
    seen, result = set(), []
    for run in runs:
        # With `ignore` or `group_by`, runs of one seed may still be different runs.
        settings = frozenset(
            item for item in run.settings.items() if not item[0].startswith("eval.env")
        )
        identity = run.seed, run.parent and run.parent.seeds(), settings
        if run.status == "finished" and not run.is_measured_at_end:
            run = replace(run, status="without a final value")
        elif run.status == "finished" and identity in seen:
            run = replace(run, status="repeated seed")
        elif run.status == "finished":
            seen.add(identity)
        result.append(run)
    return result


def _counted(runs: Iterable[RunData]) -> list[RunData]:
    return sorted((run for run in runs if run.status == "finished"), key=lambda run: run.seed)


def _task_section(task: Task, metric: str) -> Section:
    ends = atari.human_range(task.settings) if metric in ("eval/return", "train/return") else None
    groups = []
    for label, runs in task.groups.items():
        marked = _marked(runs)
        scores = np.array([run.score for run in _counted(marked)])
        human = float(_scaled(scores, ends).mean()) if ends and len(scores) else None
        groups.append(Group(label, marked, [scores] if len(scores) else [], human_normalized=human))
    return replace(_section(task.title, groups), human_range=ends)


def _section(title: str, groups: Sequence[Group]) -> Section:
    scored = [
        replace(
            g,
            mean=stats.mean([np.array(g.episodes())] if g.episodes() else g.scores, g.paths),
            iqm=stats.iqm(g.scores, g.paths),
        )
        for g in groups
        if g.scores
    ]
    scored.sort(key=lambda group: -group.iqm.value if group.iqm else 0)
    scored[1:] = [
        replace(group, against_best=_improvement(group, scored[0])) for group in scored[1:]
    ]
    pairs = [
        (ours.label, theirs.label, _improvement(ours, theirs))
        for ours, theirs in combinations(scored[:MOST_COMPARED], 2)
    ]
    return Section(title, scored + [group for group in groups if not group.scores], pairs)


def _improvement(ours: Group, theirs: Group) -> Estimate:
    return stats.improvement(ours.scores, theirs.scores, ours.paths, theirs.paths)


def _overall(tasks: Sequence[Section]) -> Section | None:
    """Each task's scores are scaled from its worst to its best."""
    title = f"All {len(tasks)} tasks, each scaled to 0-1"
    summary = _summary(title, tasks, lambda task, scores: (scores.min(), scores.max()))
    return summary if summary and len(tasks) > 1 and len(summary.groups) > 1 else None


def _human_normalized(tasks: Sequence[Section]) -> Section | None:
    games = [task for task in tasks if task.human_range]
    kind = "game" if len({task.human_range for task in games}) == len(games) else "task"
    title = f"{len(games)} Atari {kind}{'s' * (len(games) > 1)}, human-normalised"
    return _summary(title, games, lambda task, scores: task.human_range or (0, 1))


def _summary(
    title: str, tasks: Sequence[Section], ends_of: Callable[[Section, Array], tuple[float, float]]
) -> Section | None:
    """Of the groups that every task has. `ends_of` gives a task's scores that count as 0 and 1."""
    by_label = [{group.label: group for group in task.groups if group.scores} for task in tasks]
    labels = [label for own in by_label[:1] for label in own if all(label in g for g in by_label)]
    if not labels:
        return None
    scaled: dict[str, list[Array]] = {label: [] for label in labels}
    for task, groups in zip(tasks, by_label, strict=True):
        ends = ends_of(task, np.concatenate([groups[label].scores[0] for label in labels]))
        for label in labels:
            scaled[label].append(_scaled(groups[label].scores[0], ends))
    summaries = []
    for label in labels:
        parts = [groups[label] for groups in by_label]
        runs = [replace(run, episodes=()) for part in parts for run in part.runs]
        paths = [[run.path for run in part.counted()] for part in parts]
        summaries.append(Group(label, runs, scaled[label], paths=paths))
    return _section(title, summaries)


def _scaled(scores: Array, ends: tuple[float, float]) -> Array:
    return (scores - ends[0]) / (ends[1] - ends[0] or 1)
