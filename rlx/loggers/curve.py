"""curve.png, drawn from the metrics file."""

import io
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from rlx.core.protocols import MetricsRow, RunOutcome
from rlx.utils.files import replace_file

_REDRAW_SECONDS = 60
_MOST_POINTS = 400


class CurveLogger:
    def __init__(self, path: Path, title: str, rows: Callable[[], Iterable[MetricsRow]]) -> None:
        self._path, self._title, self._rows = path, title, rows
        self._drawn_at = time.monotonic()

    def log(self, row: MetricsRow) -> None:
        if time.monotonic() - self._drawn_at >= _REDRAW_SECONDS:
            self._draw()

    def close(self, outcome: RunOutcome) -> None:
        self._draw()

    def _draw(self) -> None:
        from matplotlib.figure import Figure  # No pyplot: it would pick a GUI backend.
        from matplotlib.ticker import EngFormatter

        training, evaluation = [], []
        for row in self._rows():
            if "train/return" in row:
                training.append((row["step"], row["train/return"]))
            if "eval/return" in row:
                evaluation.append((row["step"], row["eval/return"], row["eval/return_std"]))

        figure = Figure(figsize=(7, 4), dpi=120, layout="constrained")
        axes = figure.add_subplot()
        if training:
            groups = np.array_split(np.array(training), min(len(training), _MOST_POINTS))
            steps, returns = np.array([group.mean(0) for group in groups]).T
            marker = "." if len(steps) == 1 else None
            axes.plot(steps, returns, color="0.55", linewidth=1, marker=marker, label="training")
        if evaluation:
            steps, mean, std = np.array(evaluation).T
            axes.plot(steps, mean, "o-", color="C0", markersize=3, label="evaluation, mean ± std")
            axes.fill_between(steps, mean - std, mean + std, color="C0", alpha=0.2, linewidth=0)
        if training or evaluation:
            axes.legend(frameon=False)
        else:
            axes.text(0.5, 0.5, "No episode has ended yet", ha="center", transform=axes.transAxes)
        axes.set_title(self._title, parse_math=False)
        axes.set(xlabel="steps", ylabel="episode return", xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)

        image = io.BytesIO()
        figure.savefig(image, format="png")
        replace_file(self._path, image.getvalue())
        self._drawn_at = time.monotonic()
