"""A run's folder: its lock, its record, and its checkpoints."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rlx.core.errors import UsageError, say
from rlx.core.files import json_bytes, recover_folders, remove_folder, replace_file
from rlx.trainer.checkpoints import Checkpoint, DamagedCheckpoint, require_known_format
from rlx.trainer.metrics_file import MetricsFile


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / "config.yaml"
        self.record_file = path / "run.json"
        self.curve_file = path / "curve.png"
        self.checkpoints = path / "checkpoints"
        self.best = path / "best"
        self.metrics = MetricsFile(path / "metrics.jsonl")

    def is_run(self) -> bool:
        return self.record_file.is_file()

    def require_unused(self) -> None:
        """Other files may be there, as a scheduler's logs are; none that a run would overwrite."""
        own = self.config_file, self.curve_file, self.checkpoints, self.best, self.metrics.path
        if taken := [path.name for path in (self.record_file, *own) if path.exists()]:
            raise UsageError(f"{self.path} already holds {taken[0]}. Choose another hydra.run.dir.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its holder dies, so none goes stale."""
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0.5)  # Outlasts `is_in_use`.
        except Timeout:
            raise UsageError(f"Another process is training in {self.path}.") from None
        except OSError as error:
            raise UsageError(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def is_in_use(self) -> bool:
        try:
            with FileLock(self.path / ".lock", timeout=0):
                return False
        except Timeout:
            return True
        except OSError:
            return False

    def record(self) -> dict[str, Any]:
        try:
            record = json.loads(self.record_file.read_bytes())
            require_known_format(record["format"], self.record_file)
        except (OSError, ValueError, KeyError, TypeError):
            raise UsageError(
                f"{self.record_file} is not the readable record of an rlx run. A checkpoint "
                f"resumes without it: rlx resume {self.checkpoints}/STEP"
            ) from None
        return record

    def write_record(self, record: dict[str, Any]) -> None:
        replace_file(self.record_file, json_bytes(record))

    def update_record(self, **changes: Any) -> None:
        self.write_record(self.record() | changes)

    def steps(self) -> list[int]:
        """The steps that have a checkpoint, oldest first."""
        return sorted(int(path.name) for path in self.checkpoints.glob("*") if path.name.isdigit())

    def checkpoint_path(self, step: int) -> Path:
        return self.checkpoints / str(step)

    def latest_whole(self, *files: str) -> Checkpoint | None:
        """The newest checkpoint whose named files, or all, pass their checksums."""
        damage: list[str] = []
        for step in reversed(self.steps()):
            try:
                checkpoint = Checkpoint(self.checkpoint_path(step))
                checkpoint.verify(*files)
            except DamagedCheckpoint as error:
                damage.append(str(error))
                continue
            if damage:
                say(" ".join([*damage, f"Falling back to step {step}."]))
            return checkpoint
        if damage:
            advice = f"None is whole. To start the run again, remove {self.checkpoints}."
            raise UsageError("\n".join([*damage, advice]))
        return None

    def recover(self) -> None:
        """Clear away what a killed save left. Call it with the lock held."""
        recover_folders(self.checkpoints)

    def set_aside_after(self, step: int) -> None:
        """Later checkpoints were found damaged; they are kept, under a name that is ignored."""
        for later in self.steps():
            if later > step:
                names = (self.checkpoints / f"{later}.damaged-{n}" for n in count(1))
                self.checkpoint_path(later).rename(next(n for n in names if not n.exists()))

    def prune(self, keep: int | None) -> None:
        for step in self.steps()[:-keep] if keep else []:
            remove_folder(self.checkpoint_path(step))
