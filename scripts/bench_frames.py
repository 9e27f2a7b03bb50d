"""The memory that Atari frames take in replay, and the cost of saving and resuming with them.

A thousand real steps of Pong are added over and over. Each part runs in a process of its own.
"""

import copy
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from parts import built

from rlx.runs.checkpoints import Checkpoint, write_checkpoint


def resident() -> int:
    return psutil.Process().memory_info().rss


def measure(part: str, folder: Path) -> None:
    with built("algo=rainbow env=ALE/Pong-v5") as parts:
        learner = parts.learner
        buffer, table = learner.buffer, learner.buffer.storage
        assert table is not None
        if part == "resume":
            before, checkpoint = resident(), Checkpoint(folder / "later")
            checkpoint.fill(table)
            learner.load_state_dict(checkpoint.state())
            peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            print(f"| Peak memory added by resuming from it | {(peak - before) / 1e9:.2f} GB |")
            return

        learner.collector.start()
        chunks: list[Any] = [
            copy.deepcopy(learner.collector.collect(learner.clock)) for _ in range(250)
        ]
        played = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        before = resident()

        def fill_to(frames: int) -> None:
            while table.span().stop < frames:
                buffer.add(played)
                next(buffer.batches_due(), None)

        fill_to(200_000)
        first = write_checkpoint(folder / "first", 0, learner.state_dict(), table)
        fill_to(210_000)
        later = write_checkpoint(folder / "later", 0, learner.state_dict(), table, first)
        sizes = {name: (later.path / name).stat() for name in later.segments}
        written = sum(status.st_size for status in sizes.values() if status.st_nlink == 1)
        whole = sum(status.st_size for status in sizes.values())
        print(f"| Replay in a checkpoint with 210k frames | {whole / 1e9:.2f} GB |")
        print(f"| Of that, written since the one at 200k | {written / 1e6:.0f} MB |")
        fill_to(1_100_000)
        print(f"| Memory with 1M frames | {(resident() - before) / 1e9:.2f} GB |")


def main() -> None:
    if len(sys.argv) > 1:
        return measure(sys.argv[1], Path(sys.argv[2]))
    with tempfile.TemporaryDirectory(dir=".") as folder:  # /tmp is often memory, not disk.
        for part in ("fill", "resume"):
            subprocess.run([sys.executable, __file__, part, folder], check=True)


if __name__ == "__main__":
    main()
