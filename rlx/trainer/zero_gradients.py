"""Tells the user about an optimiser whose gradients are always zero."""

from collections import Counter

from rlx.core.meters import Metrics
from rlx.utils.errors import say

_LEAST_UPDATES = 10  # Fewer may be chance, as with a sparse reward.


class ZeroGradientWatch:
    """It reads the `grad_norm/` metrics, so it adds nothing to an update."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._earlier = Counter[str]()  # Updates without a gradient, before the last report.
        self._settled: set[str] = set()  # Those that have had a gradient, or their notice.

    def check(self, is_before_report: bool = False) -> None:
        for key, (total, count) in self._metrics.totals().items():
            if not key.startswith("grad_norm/") or key in self._settled:
                continue
            updates = self._earlier[key] + int(count)
            if total or updates >= _LEAST_UPDATES:
                self._settled.add(key)
            if not total and updates >= _LEAST_UPDATES:
                say(
                    f"The gradient of the optimiser '{key.removeprefix('grad_norm/')}' has been "
                    f"zero in all of its last {updates:,} updates, so it learns nothing. Its loss "
                    "may not depend on its weights: look for a detach(), an argmax, a coefficient "
                    "of 0, or another network's parameters in the optimiser."
                )
            if is_before_report:
                self._earlier[key] = updates
