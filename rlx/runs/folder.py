"""A run's folder: its lock, its record, and its checkpoints."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from operator import itemgetter
from pathlib import Path
from typing import Any, ClassVar

from filelock import Timeout

from rlx.runs.checkpoints import Checkpoint, DamagedCheckpoint, require_known_format
from rlx.runs.metrics_file import MetricsFile
from rlx.runs.upgrade import upgraded
from rlx.utils.errors import UsageError, say
from rlx.utils.files import json_bytes, recover_folders, remove_folder, replace_file
from rlx.utils.locks import is_locked, locked


class Folder:
    """A folder that one process at a time works in, described by a JSON record."""

    kind: ClassVar[str]  # `run`, `sweep` or `study`.
    keys: ClassVar[tuple[str, ...]]  # Of the record; a file without them is another program's.

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_file = path / f"{self.kind}.json"

    def exists(self) -> bool:
        return self.record_file.is_file()

    @contextmanager
    def locked(self) -> Iterator[None]:
        with ExitStack() as held:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                held.enter_context(locked(self.path / ".lock", 0.5))  # Outlasts `is_in_use`.
            except Timeout:
                raise UsageError(f"Another process is training in {self.path}.") from None
            except OSError as error:
                raise UsageError(f"Cannot write to {self.path}: {error.strerror}.") from None
            yield

    def is_in_use(self) -> bool | None:
        """None on a file system without locks."""
        return is_locked(self.path / ".lock")

    def record(self) -> dict[str, Any]:
        try:
            record = json.loads(self.record_file.read_bytes())
            require_known_format(record["format"], self.record_file)
            itemgetter(*self.keys)(record)
            self.upgrade(record)
        except (OSError, ValueError, KeyError, TypeError):
            raise UsageError(
                f"{self.record_file} is not the readable record of an rlx {self.kind}. "
                "A checkpoint resumes without it: rlx resume RUN/checkpoints/STEP"
            ) from None
        return record

    def upgrade(self, record: dict[str, Any]) -> None:
        """Replace each config in a record that was just read by its `upgraded` copy."""
        raise NotImplementedError

    def write_record(self, record: dict[str, Any]) -> None:
        replace_file(self.record_file, json_bytes(record))

    def update_record(self, **changes: Any) -> None:
        self.write_record(self.record() | changes)


class RunFolder(Folder):
    kind = "run"
    keys = ("status", "step", "config", "started_with", "resumes")

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.config_file = path / "config.yaml"
        self.curve_file = path / "curve.png"
        self.checkpoints = path / "checkpoints"
        self.best = path / "best"
        self.tensorboard = path / "tensorboard"
        self.wandb_progress = path / "wandb.json"
        self.metrics = MetricsFile(path / "metrics.jsonl")

    def upgrade(self, record: dict[str, Any]) -> None:
        record |= {key: upgraded(record[key]) for key in ("config", "started_with")}

    def status(self, record: Mapping[str, Any]) -> str:
        """`running`, `finished`, `stopped`, `failed`, or `killed` if it never said."""
        is_dead = record["status"] == "running" and self.is_in_use() is False
        return "killed" if is_dead else str(record["status"])

    def require_unused(self) -> None:
        """Other files may be there, as a scheduler's logs are; none that a run would overwrite."""
        own = self.config_file, self.curve_file, self.checkpoints, self.best, self.metrics.path
        if taken := [path.name for path in (self.record_file, *own) if path.exists()]:
            raise UsageError(f"{self.path} already holds {taken[0]}. Choose another hydra.run.dir.")

    def steps(self) -> list[int]:
        """The steps that have a checkpoint, oldest first."""
        return sorted(int(path.name) for path in self.checkpoints.glob("*") if path.name.isdigit())

    def checkpoint_path(self, step: int) -> Path:
        return self.checkpoints / str(step)

    def video(self, step: int) -> Path:
        return self.path / "videos" / f"{step}.mp4"

    def latest_intact(self, *files: str) -> Checkpoint | None:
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
            advice = f"All are damaged. To start the run again, remove {self.checkpoints}."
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


def find_runs(roots: Sequence[Path]) -> Iterator[tuple[RunFolder, dict[str, Any]]]:
    """Each run at or under `roots` once, with its record."""
    for root in roots:
        if not root.is_dir():
            raise UsageError(f"There is no folder {root}.")
    files = {file.resolve(): file for root in roots for file in root.rglob("run.json")}
    for file in sorted(files.values(), key=lambda file: natural_order(str(file))):
        folder = RunFolder(file.parent)
        try:
            yield folder, folder.record()
        except UsageError as error:
            say(f"Skipped {folder.path}: {error}")


def natural_order(text: str) -> list[Any]:
    """A sort key that puts job 2 before job 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", text))]
