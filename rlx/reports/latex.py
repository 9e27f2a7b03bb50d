"""LaTeX tables that need no package, and use booktabs' rules if the paper has loaded it."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from itertools import groupby
from statistics import fmean

from rlx.reports.comparison import Comparison, Group, Section
from rlx.reports.options import ReportOptions
from rlx.reports.stats import Estimate

_INCHES_PER_COLUMN = 1.6
Block = list[tuple[str, ...]]  # A row of headings, and a row for each group.
_DAGGER = r"$^\dagger$"
_START = r"""% Written by rlx report. \input this in a table environment, or compile it by itself.
% It has means over runs, with 95% intervals. The highest of a task is bold.
\expandafter\ifx\csname @nodocument\endcsname\relax\def\rlxEnd{}\else
  \documentclass{article}\usepackage{graphicx}\textwidth 7.5in\oddsidemargin -0.5in
  \def\rlxEnd{\end{document}}\begin{document}\fi
\begingroup
\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}\providecommand{\bottomrule}{\hline}
% A table that is wider than the line is scaled down, if graphicx is loaded.
\def\rlxFit#1{\noindent\setbox0\hbox{\small#1}\ifdim\wd0>\linewidth
  \ifdefined\resizebox\resizebox{\linewidth}{!}{\box0}\fi\fi\box0\relax}
"""
_SYMBOLS = {letter: f"\\{letter}" for letter in "#$%&_{}"} | {
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"},
    **{"`": r"\textasciigrave{}", "[": "{[}", "]": "{]}", "*": "{*}", "-": "{-}"},
    **{"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "ł": r"\l{}", "Ł": r"\L{}"},
    **{"\N{EN DASH}": "--", "\N{EM DASH}": "---", "\N{RIGHT SINGLE QUOTATION MARK}": "'"},
    **{"±": r"$\pm$", "\N{MULTIPLICATION SIGN}": r"$\times$", "→": r"$\to$", "°": r"$^\circ$"},
    **{"≤": r"$\leq$", "≥": r"$\geq$", "≈": r"$\approx$", "∞": r"$\infty$", "·": r"$\cdot$"},
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_GREEK_CAPITAL = re.compile("Gamma|Delta|Theta|Lambda|Xi|Pi|Sigma|Upsilon|Phi|Psi|Omega")


def document(comparisons: Sequence[Comparison], options: ReportOptions) -> str:
    """Blocks with the same number of columns share a table, so that they line up."""
    blocks = [block for own in comparisons for block in _blocks(own, options, len(comparisons) > 1)]
    tables = [_table(list(same)) for _, same in groupby(blocks, lambda block: len(block[0]))]
    return _START + "\n\\par\\bigskip\n".join(tables) + "\n\\endgroup\n\\rlxEnd\n"


def escaped(text: str) -> str:
    """A letter that LaTeX's default fonts lack is written as its code point, such as U+4E2D."""
    return "".join(map(_letter, unicodedata.normalize("NFC", " ".join(text.split()))))


def _letter(letter: str) -> str:
    if letter in _SYMBOLS or " " <= letter <= "~":
        return _SYMBOLS.get(letter, letter)
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    name = unicodedata.name(unicodedata.normalize("NFKC", letter)[0], "").replace("LAMDA", "LAMBDA")
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", name):
        macro = greek[2].lower() if greek[1] == "SMALL" else greek[2].title()
        if _GREEK_CAPITAL.fullmatch(macro) or (
            macro.islower() and "\u03b1" <= letter <= "\u03c9" and macro != "omicron"
        ):
            return f"$\\{macro}$"
    return f"U+{ord(letter):04X}"


def _blocks(comparison: Comparison, options: ReportOptions, names_metric: bool) -> Iterator[Block]:
    """A row for each group, and a column for as many tasks as fit. The summaries come last."""
    tasks, summaries = comparison.tasks, comparison.sections()[len(comparison.tasks) :]
    count = max(1, int(options.width / _INCHES_PER_COLUMN) - 1)
    corner = escaped(options.name_of(comparison.metric)) if names_metric else "Method"
    for statistic, chosen in (("mean", tasks), ("iqm", summaries)):
        for sections in (chosen[n : n + count] for n in range(0, len(chosen), count)):
            labels = options.ordered({g.label for s in sections for g in s.groups if g.scores})
            if not labels:
                continue
            columns = [[corner, *map(escaped, labels)]]
            columns.append(["Runs", *(_runs(sections, label) for label in labels)])
            columns += [column for own in sections for column in _columns(own, labels, statistic)]
            yield list(zip(*columns, strict=True))


def _table(blocks: Sequence[Block]) -> str:
    count, lines = len(blocks[0][0]), list[str]()
    for block in blocks:
        head, *rows = (" & ".join(row) + r" \\" for row in block)
        lines += [r"\midrule" if lines else r"\toprule", head, r"\midrule", *rows]
    lines.append(r"\bottomrule")
    if any(_DAGGER in line for line in lines):
        note = f"{_DAGGER}One run. The interval is over its episodes."
        lines.append(rf"\multicolumn{{{count}}}{{l}}{{\footnotesize {note}}}")
    start = rf"\rlxFit{{\begin{{tabular}}{{l{'c' * (count - 1)}}}"
    return "\n".join([start, *lines, r"\end{tabular}}"])


def _runs(sections: Sequence[Section], label: str) -> str:
    groups = [group for own in sections for group in own.groups if group.label == label]
    counts = [len(scores) for group in groups for scores in group.scores]
    return "--".join(map(str, dict.fromkeys([min(counts), max(counts)])))


def _columns(section: Section, labels: Sequence[str], statistic: str) -> Iterator[list[str]]:
    groups: dict[str, Group] = {group.label: group for group in section.groups if group.scores}
    estimates = {label: getattr(group, statistic) for label, group in groups.items()}
    best = max((own.value for own in estimates.values()), default=0) if len(groups) > 1 else None
    title = f"IQM, {section.title}" if statistic == "iqm" else section.title
    cells = _cells([estimates.get(label) for label in labels], best)
    marks = [_DAGGER * (label in groups and len(groups[label].episodes()) > 1) for label in labels]
    yield [_heading(title), *map(str.__add__, cells, marks)]
    if statistic == "mean" and any(group.steps_taken() for group in groups.values()):
        steps = {label: _steps(group) for label, group in groups.items()}
        yield ["Steps", *_cells([steps.get(label) for label in labels], None, decimals=0)]


def _steps(group: Group) -> Estimate:
    return group.steps_taken() or Estimate(fmean(run.step for run in group.counted()), None, None)


def _heading(title: str) -> str:
    lines = textwrap.wrap(title, 22, break_long_words=False, break_on_hyphens=False)
    text = r"\\ ".join(map(escaped, lines))
    return rf"\shortstack{{\strut {text}}}" if len(lines) > 1 else text


def _decimals(estimates: Sequence[Estimate]) -> int:
    """Three digits of the smallest that is not tiny, and up to two more for a narrow interval."""
    sizes = [max(abs(x or 0) for x in astuple(own)) for own in estimates]
    sizes = [size for size in sizes if size] or [1.0]
    usual = 2 - math.floor(math.log10(max(min(sizes), max(sizes) / 100)))
    widths = [(own.high or 0) - (own.low or 0) for own in estimates]
    needed = [-math.floor(math.log10(width / 2)) for width in widths if width > 1e-9 * max(sizes)]
    return max(0, usual, min(usual + 2, max(needed, default=usual)))


def _cells(
    estimates: Sequence[Estimate | None], best: float | None, decimals: int | None = None
) -> Iterator[str]:
    if decimals is None:
        decimals = _decimals(list(filter(None, estimates)))
    for own in estimates:
        if own is None:
            yield "--"
            continue
        value, low, high = (f"{x or 0:z.{decimals}f}" for x in (own.value, own.low, own.high))
        text = rf"$\mathbf{{{value}}}$" if own.value == best else f"${value}$"
        yield text if own.low is None else rf"{text} {{\footnotesize $[{low}, {high}]$}}"
