"""A run's folder: its lock, its record, and its checkpoints."""

import hashlib
import json
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any, ClassVar

from filelock import Timeout

from rlx.runs.checkpoints import Checkpoint, DamagedCheckpoint, require_known_format
from rlx.runs.metrics_file import MetricsFile
from rlx.runs.salvage import with_intact_weights
from rlx.runs.upgrade import upgraded
from rlx.utils.errors import UsageError, say
from rlx.utils.files import json_bytes, recover_folders, remove_folder, replace_file, set_aside
from rlx.utils.locks import is_locked, locked
from rlx.utils.tagged_json import tagged, untagged


class DamagedRecord(UsageError):
    """A folder's record is missing, unreadable, or not as rlx wrote it."""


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
    def locked(self, advice: str = "") -> Iterator[None]:
        """`advice` ends the error about a folder that cannot be written to."""
        with ExitStack() as held:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                held.enter_context(locked(self.path / ".lock", 0.5))  # Outlasts `is_in_use`.
            except Timeout:
                raise UsageError(f"Another process is training in {self.path}.") from None
            except OSError as error:
                raise UsageError(
                    f"Cannot write to {self.path}: {error.strerror}.{advice}"
                ) from None
            yield

    def is_in_use(self) -> bool | None:
        """None on a file system without locks."""
        return is_locked(self.path / ".lock")

    def record(self, must_be_intact: bool = False) -> dict[str, Any]:
        try:
            record = json.loads(self.record_file.read_bytes(), object_hook=untagged)
            require_known_format(record["format"], self.record_file)
            checksum = record.pop("checksum", None)  # rlx 0.1 wrote none.
            if must_be_intact and checksum not in (None, _checksum(record)):
                raise DamagedRecord(f"{self.record_file} is damaged, or has been edited.")
            itemgetter(*self.keys)(record)
            self.upgrade(record)
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise DamagedRecord(
                f"{self.record_file} is not the readable record of an rlx {self.kind}."
            ) from None
        return record

    def has_intact_record(self) -> bool:
        try:
            self.record(must_be_intact=True)
        except DamagedRecord:
            return False
        return True

    def upgrade(self, record: dict[str, Any]) -> None:
        """Replace each config in a record that was just read by its `upgraded` copy."""
        raise NotImplementedError

    def write_record(self, record: dict[str, Any]) -> None:
        replace_file(self.record_file, json_bytes(tagged(record) | {"checksum": _checksum(record)}))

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
        self.evaluations = path / "evaluations"
        self.tensorboard = path / "tensorboard"
        self.wandb_progress = path / "wandb.json"
        self.metrics = MetricsFile(path / "metrics.jsonl")

    def upgrade(self, record: dict[str, Any]) -> None:
        record |= {key: upgraded(record[key]) for key in ("config", "started_with")}

    def holds_run(self) -> bool:
        """Also if its record is gone."""
        return self.exists() or any(self.checkpoints.glob("*/state.pt"))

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

    def latest_intact(self) -> Checkpoint | None:
        """To resume from: the newest whole checkpoint, or else the newest with whole weights."""
        return self._newest(_whole)[0] or self.latest_weights()

    def latest_weights(self) -> Checkpoint | None:
        """The newest checkpoint whose weights are whole. Its buffer may not be."""
        checkpoint, damage = self._newest(with_intact_weights)
        if damage and checkpoint is None:
            advice = f"All are damaged. {self.advice_on_starting_over()}"
            raise UsageError("\n".join([*damage, advice]))
        return checkpoint

    def _newest(self, open_: Callable[[Path], Checkpoint]) -> tuple[Checkpoint | None, list[str]]:
        """The first that opens, and what is wrong with the later ones."""
        damage: list[str] = []
        for step in reversed(self.steps()):
            try:
                checkpoint = open_(self.checkpoint_path(step))
            except DamagedCheckpoint as error:
                damage.append(str(error))
                continue
            if damage:
                say(" ".join([*damage, f"Falling back to step {step}."]))
            return checkpoint, damage
        return None, damage

    def advice_on_starting_over(self) -> str:
        """For a run that has no checkpoint to resume from."""
        where = shlex.quote(str(self.path))
        again = f"rlx train --config-dir {where} --config-name config"
        try:
            with_intact_weights(self.best)
        except DamagedCheckpoint:
            return f"To train it again, in a new folder: {again}"
        return (
            f"Its best policy is whole.\nTo score that: rlx eval {where} checkpoint=best\n"
            f"To train on from it, in a new folder: {again} {shlex.quote(f'init_from={self.best}')}"
        )

    def recover(self) -> None:
        """Clear away what a killed save left. Call it with the lock held."""
        recover_folders(self.checkpoints)
        recover_folders(self.path, self.best.name)

    def set_aside_after(self, step: int) -> None:
        """Later checkpoints were found damaged; they are kept, under a name that is ignored."""
        for later in self.steps():
            if later > step:
                set_aside(self.checkpoint_path(later), "damaged")

    def prune(self, keep: int | None) -> None:
        for step in self.steps()[:-keep] if keep else []:
            remove_folder(self.checkpoint_path(step))


def find_runs(roots: Sequence[Path]) -> Iterator[tuple[RunFolder, dict[str, Any]]]:
    """Each run at or under `roots` once, with its record."""
    for root in roots:
        if not root.is_dir():
            raise UsageError(f"There is no folder {root}.")
    files = [file for root in roots for file in root.rglob("run.json")]
    files += [
        file.with_name("run.json")
        for root in roots
        for file in root.rglob("metrics.jsonl")
        if RunFolder(file.parent).holds_run()
    ]
    distinct = {file.resolve(): file for file in files}
    for file in sorted(distinct.values(), key=lambda file: natural_order(str(file))):
        folder = RunFolder(file.parent)
        try:
            record = folder.record()
        except UsageError as error:
            is_ours = isinstance(error, DamagedRecord) and folder.steps()
            advice = f" To rebuild it: rlx resume {shlex.quote(str(folder.path))}"
            say(f"Skipped {folder.path}: {error}{advice if is_ours else ''}")
        else:
            yield folder, record


def _whole(path: Path) -> Checkpoint:
    checkpoint = Checkpoint(path)
    checkpoint.verify()
    return checkpoint


def _checksum(record: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(tagged(record)).encode()).hexdigest()[:16]


def natural_order(text: str) -> list[Any]:
    """A sort key that puts job 2 before job 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", text))]
