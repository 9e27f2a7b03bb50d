"""The size of a SAC checkpoint with a million HalfCheetah transitions, and its time to save."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from parts import add_noise, built

from rlx.runs.checkpoints import Checkpoint, write_checkpoint


def seconds(action: Callable[[], Any]) -> str:
    times = []
    for _ in range(5):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return f"{statistics.median(times):.2f} s"


def megabytes(checkpoint: Checkpoint) -> str:
    return f"{sum(file.stat().st_size for file in checkpoint.path.iterdir()) / 1e6:.1f} MB"


def main() -> None:
    # In the working directory, as /tmp is often memory, not disk.
    with built("algo=sac env=HalfCheetah") as parts, tempfile.TemporaryDirectory(dir=".") as place:
        folder, learner, table = Path(place), parts.learner, parts.learner.buffer.storage
        assert table is not None
        parts.start()

        def save(name: str, previous: Checkpoint | None = None) -> Checkpoint:
            return write_checkpoint(folder / name, 0, learner.state_dict(), table, previous)

        print(f"| Size with an empty buffer | {megabytes(save('empty'))} |")
        add_noise(parts, 1_000_000)
        print(f"| Saving all of it | {seconds(lambda: save('full'))} |")
        full = save("full")
        print(f"| Size with 1M transitions | {megabytes(full)} |")
        add_noise(parts, 50_000)
        print(f"| Saving again, 50k steps later | {seconds(lambda: save('later', full))} |")
        print(f"| Verifying and loading | {seconds(lambda: Checkpoint(full.path).fill(table))} |")


if __name__ == "__main__":
    main()
