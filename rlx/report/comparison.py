"""Sorts runs into tasks and groups, and scores each group."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np

from rlx.core.spec import Array
from rlx.report import stats
from rlx.report.runs import RunData, read_runs
from rlx.report.stats import Estimate
from rlx.runs.folder import natural_order

MOST_COMPARED = 10  # Of a task's groups, the best are drawn and compared pair by pair.
_ABOUT_THE_AGENT = {"env.num_envs", "env.frame_stack", "env.images", "env.action_mask"}
_ABOUT_THE_AGENT |= {"env.observe_last_step", "env.clip_reward", "env.mask_from"}


@dataclass(frozen=True)
class Group:
    """Runs that differ in nothing but their seed."""

    label: str
    runs: list[RunData]
    scores: list[Array]  # Of the finished runs: one array, or one for each task in a summary.
    mean: Estimate | None = None
    iqm: Estimate | None = None
    against_best: Estimate | None = None  # The chance that it beats the section's first group.

    def counted(self) -> list[RunData]:
        return _counted(self.runs)

    def steps(self) -> int | None:
        """Where its scores were taken, unless that differs from task to task."""
        ends = {run.step for run in self.counted()}
        return ends.pop() if len(ends) == 1 else None

    def left_out(self) -> str:
        statuses = Counter(run.status for run in self.runs if run.status != "finished")
        return ", ".join(f"{count} {status}" for status, count in sorted(statuses.items()))


@dataclass(frozen=True)
class Section:
    """One task's groups, or the summary over all tasks; the highest IQM first."""

    title: str
    groups: list[Group]
    pairs: list[tuple[str, str, Estimate]]  # The chance that the first beats the second.


@dataclass(frozen=True)
class Comparison:
    metric: str
    tasks: list[Section]
    overall: Section | None
    warnings: Sequence[str] = ()

    def sections(self) -> list[Section]:
        return [*self.tasks, self.overall] if self.overall else self.tasks


def compare(roots: Sequence[Path], metric: str | None = None) -> Comparison:
    runs, metric = read_runs(roots, metric)
    by_task = _split(runs, _is_about_the_task, "env.id")
    tasks = []
    for title, members in by_task.items():
        groups = []
        for label, seeds in _split(
            members, lambda k: not _is_about_the_task(k), "algo.name"
        ).items():
            marked = _marked(seeds)
            scores = np.array([run.score for run in _counted(marked)])
            groups.append(Group(label, marked, [scores] if len(scores) else []))
        tasks.append(_section(title, groups))
    warnings = [text for run in runs for text in run.warnings]
    for title, members in by_task.items():
        warnings += [f"{title}: {text}" for text in _warnings(members, metric)]
    return Comparison(metric, tasks, _overall(tasks), warnings)


def _warnings(runs: Sequence[RunData], metric: str) -> Iterator[str]:
    """What makes the scores of one task's runs less comparable than their settings show."""
    if metric.startswith("eval/") and len(runs) > 1 and any(r.scores_training_state for r in runs):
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


def _is_about_the_task(key: str) -> bool:
    is_env = key.startswith(("env.", "eval.env")) and key not in _ABOUT_THE_AGENT
    return is_env or key == "eval.max_steps"


def _split(
    runs: Iterable[RunData], concerns: Callable[[str], bool], name_key: str
) -> dict[str, list[RunData]]:
    """Runs by their settings of one kind: a name, and what tells those of that name apart."""
    by_settings: dict[frozenset[tuple[str, str]], list[RunData]] = defaultdict(list)
    for run in runs:
        by_settings[frozenset(item for item in run.settings.items() if concerns(item[0]))].append(
            run
        )
    variants = [dict(settings) for settings in by_settings]
    namesakes = Counter(own[name_key] for own in variants)
    having = Counter((own[name_key], *item) for own in variants for item in own.items())
    labelled = {}
    for own, members in zip(variants, by_settings.values(), strict=True):
        name = own[name_key]
        telling = sorted(key for key in own if having[name, key, own[key]] < namesakes[name])
        label = " ".join([own[name_key], *(f"{key}={own[key]}" for key in telling)])
        while label in labelled:  # Values with spaces in them can read alike.
            label += "'"
        labelled[label] = members
    return dict(sorted(labelled.items(), key=lambda item: natural_order(item[0])))


def _marked(runs: Iterable[RunData]) -> list[RunData]:
    """A seed counts once: its repeat is the same run, and would only narrow the interval."""
    seen, result = set(), []
    for run in runs:
        if run.status == "finished" and not run.is_measured_at_end:
            run = replace(run, status="without a final value")
        elif run.status == "finished" and run.seed in seen:
            run = replace(run, status="repeated seed")
        elif run.status == "finished":
            seen.add(run.seed)
        result.append(run)
    return result


def _counted(runs: Iterable[RunData]) -> list[RunData]:
    return sorted((run for run in runs if run.status == "finished"), key=lambda run: run.seed)


def _section(title: str, groups: Sequence[Group]) -> Section:
    scored = [
        replace(g, mean=stats.mean(g.scores), iqm=stats.iqm(g.scores)) for g in groups if g.scores
    ]
    scored.sort(key=lambda group: -group.iqm.value if group.iqm else 0)
    scored[1:] = [
        replace(group, against_best=stats.improvement(group.scores, scored[0].scores))
        for group in scored[1:]
    ]
    pairs = [
        (ours.label, theirs.label, stats.improvement(ours.scores, theirs.scores))
        for ours, theirs in combinations(scored[:MOST_COMPARED], 2)
    ]
    return Section(title, scored + [group for group in groups if not group.scores], pairs)


def _overall(tasks: Sequence[Section]) -> Section | None:
    """The groups that every task has, with each task's scores scaled from its worst to its best."""
    by_label: list[Mapping[str, Group]] = [
        {g.label: g for g in t.groups if g.scores} for t in tasks
    ]
    labels = [label for label in by_label[0] if all(label in groups for groups in by_label)]
    if len(tasks) < 2 or len(labels) < 2:
        return None
    scaled: dict[str, list[Array]] = {label: [] for label in labels}
    for groups in by_label:
        pooled = np.concatenate([groups[label].scores[0] for label in labels])
        for label in labels:
            scaled[label].append((groups[label].scores[0] - pooled.min()) / (np.ptp(pooled) or 1))
    summary = [
        Group(label, [run for groups in by_label for run in groups[label].runs], scaled[label])
        for label in labels
    ]
    return _section(f"All {len(tasks)} tasks, each scaled to 0-1", summary)
