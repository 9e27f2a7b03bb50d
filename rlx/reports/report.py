"""A whole report: its comparisons, and its files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlx.reports import data_files, figures, latex, page
from rlx.reports.comparison import (
    MOST_COMPARED,
    Comparison,
    Section,
    compare_evaluations,
    compare_runs,
)
from rlx.reports.grouping import Grouping
from rlx.reports.options import ReportOptions
from rlx.reports.runs import read_runs
from rlx.runs import evaluations
from rlx.runs.folder import RunFolder
from rlx.utils.errors import say
from rlx.utils.files import replace_file, reporting_disk_errors


@dataclass(frozen=True)
class Report:
    options: ReportOptions
    training: list[Comparison] = field(default_factory=list)  # One for each metric.
    variants: list[Comparison] = field(default_factory=list)  # Of what `rlx eval` has stored.

    @classmethod
    def of(cls, roots: Sequence[Path], options: ReportOptions) -> "Report":
        read = [read_runs(roots, metric, options.x) for metric in options.metric or [None]]
        stored = {run.path: list(evaluations.stored(RunFolder(run.path))) for run in read[0][0]}
        report, grouping = cls(options), Grouping(read[0][0], options)
        for runs, metric in read:
            report.training.append(compare_runs(runs, metric, grouping))
            report.variants.extend(
                filter(None, [compare_evaluations(runs, stored, metric, grouping)])
            )
        grouping.require_labels_used([metric for _, metric in read])
        return report

    def comparisons(self) -> list[Comparison]:
        return [*self.training, *self.variants]

    def warnings(self) -> list[str]:
        return list(dict.fromkeys(text for own in self.comparisons() for text in own.warnings))

    def as_json(self) -> dict[str, Any]:
        first, *others = map(data_files.as_json, self.training)
        stored = list(map(data_files.as_json, self.variants))
        return first | {"other_metrics": others, "evaluations": stored, "warnings": self.warnings()}

    def write(self, folder: Path) -> list[str]:
        """Returns the names of the files."""
        with reporting_disk_errors(f"make {folder}"):
            folder.mkdir(parents=True, exist_ok=True)
        files = dict(self._files())
        for name, content in files.items():
            replace_file(
                folder / name,
                content if isinstance(content, bytes) else content.encode(errors="replace"),
            )
        return list(files)

    def _files(self) -> Iterator[tuple[str, bytes | str]]:
        options, training = self.options, self.training
        images = {"curves.png": figures.overview(training, options)}
        if profiled := self._profiled():
            images["profiles.png"] = figures.profiles(*profiled, options, "png")
        yield "report.html", page.html(self.comparisons(), self.warnings(), options, images)
        yield from images.items()
        for kind in options.format:
            yield f"curves.{kind}", figures.paper_curves(training, options, kind)
            if profiled and kind != "png":
                yield f"profiles.{kind}", figures.profiles(*profiled, options, kind)
        panels = figures.panels_of(training)
        labels = {group.label for _, task in panels for group in task.groups}
        if len(panels) > figures.MOST_PANELS:
            say(f"Only {figures.MOST_PANELS} of {len(panels)} panels are drawn.")
        if options.format and len(labels) > MOST_COMPARED:
            say(f"Only {MOST_COMPARED} of {len(labels)} groups are drawn.")
        yield "curves.csv", data_files.curves_csv(training, options)
        yield "results.csv", data_files.results_csv(self.comparisons())
        yield "results.tex", latex.document(training, options)
        if self.variants:
            yield "variants.tex", latex.document(self.variants, options)

    def _profiled(self) -> tuple[Section, str] | None:
        """The section whose scores are on one scale, and the name of that scale."""
        first = self.training[0]
        if first.human_normalized and all(task.human_range for task in first.tasks):
            return first.human_normalized, "human-normalised score"
        if first.overall:
            return first.overall, "normalised score"
        is_alone = len(first.tasks) == 1 and any(group.scores for group in first.tasks[0].groups)
        name = self.options.ylabel or figures.metric_name(first.metric, self.options)
        return (first.tasks[0], name) if is_alone else None
