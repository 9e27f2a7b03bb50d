"""Logs the metrics to TensorBoard."""

from collections.abc import Iterable
from pathlib import Path

from rlx.core.protocols import MetricsRow, RunOutcome


class TensorBoardLogger:
    """Starts from the whole record, so a resumed or forked run shows one history."""

    def __init__(self, folder: Path, history: Iterable[MetricsRow]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        for earlier in folder.glob("events.out.tfevents.*"):
            earlier.unlink()
        self._writer = SummaryWriter(str(folder), max_queue=1000, flush_secs=10)
        for row in history:
            self.log(row)

    def log(self, row: MetricsRow) -> None:
        for key, value in row.items():
            if key != "step":
                self._writer.add_scalar(key, value, row["step"])

    def close(self, outcome: RunOutcome) -> None:
        self._writer.close()
