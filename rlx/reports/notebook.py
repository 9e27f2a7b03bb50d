"""The results of `rlx.evaluate` and `rlx.report`."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlx.reports import page
from rlx.reports.comparison import Comparison


class Tables(dict[str, Any]):
    """What the command prints with `--json`. A notebook shows it as tables."""

    def __init__(self, document: Mapping[str, Any], comparisons: Sequence[Comparison]) -> None:
        super().__init__(document)
        self._html = "\n".join(part for own in comparisons for part in page.tables(own))

    def _repr_html_(self) -> str:
        return self._html
