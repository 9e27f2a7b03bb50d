"""Finds a run's demonstrations and teacher, also after they have moved."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch

from rlx.buffers.memory import require_memory
from rlx.buffers.storage import ReplayStorage, row_bytes
from rlx.core.run_config import RunConfig
from rlx.demos import files
from rlx.demos.arrays import DemoArrays
from rlx.demos.load import load
from rlx.demos.steps import RequiredFields
from rlx.envs.adapter import SpaceAdapter
from rlx.envs.evaluation import EvalRequest, Evaluation, Lender
from rlx.envs.persistent import wrappers_only
from rlx.jobs.policy import SavedAgent, record_demonstrations
from rlx.runs.folder import RunFolder
from rlx.utils.errors import UsageError, nearest

Found = TypeVar("Found")


class SourceResolver:
    """Implements the builders' `SourceResolver`. `recorded` is the `record` from a checkpoint."""

    def __init__(self, config: RunConfig, recorded: Mapping[str, Any] | None = None) -> None:
        self._config, self._recorded = config, recorded or {}
        self.record: dict[str, dict[str, Any]] = {}

    def demos(self, adapter: SpaceAdapter, needs: RequiredFields) -> ReplayStorage:
        name = str(self._config.demos)
        with _reporting_unreadable(name):
            path = files.locate(name)
        if path is None and "demos" not in self._recorded:
            beside = [str(other) for other in Path(name).expanduser().parent.glob("*.npz")]
            raise UsageError(
                f"demos={name}: there is no such file, folder or local Minari dataset."
                f"{nearest(name, beside)}"
            )
        return self._find("demos", path, lambda at: load(files.open_source(at), adapter, needs))

    def teacher(self, adapter: SpaceAdapter) -> "Teacher":
        def read(path: Path) -> tuple[SavedAgent, str]:
            saved = SavedAgent(path, "latest")
            return saved, saved.checkpoint.files["state.pt"]

        path = Path(str(self._config.teacher)).expanduser()
        if (earlier := self._recorded.get("teacher")) and RunFolder(path).holds_run():
            path = RunFolder(path).checkpoint_path(earlier["step"])  # It may have trained on.
        saved = self._find("teacher", path, read)
        self.record["teacher"] |= {"path": os.fspath(saved.path), "step": saved.step}
        ours, theirs = f"env={self._config.env.id}", f"the teacher's, {saved.config.env.id}"
        saved.adapter.require_same(adapter, ours, theirs)
        return Teacher(saved, self._config, self)

    def require_same_play(self, checksum: str) -> None:
        if self._recorded.get("teacher", {}).get("played", checksum) != checksum:
            raise UsageError(
                "The teacher plays other episodes than when this run began, so it cannot resume: "
                "the env or the machine does not repeat them. For a run that can, record them "
                "with rlx collect, and pass demos= too."
            )
        self.record["teacher"]["played"] = checksum

    def _find(
        self, key: str, named: Path | None, read: Callable[[Path], tuple[Found, str]]
    ) -> Found:
        """Read the configured path. On resume, fall back to where the run last found it."""
        earlier, faults = self._recorded.get(key), []
        for path in _candidates(named, earlier):
            try:
                with _reporting_unreadable(str(path)):
                    found, checksum = read(path)
            except UsageError as error:
                if not earlier:
                    raise
                faults.append(str(error))
                continue
            if not earlier or checksum == earlier["checksum"]:
                self.record[key] = {"path": os.fspath(path.absolute()), "checksum": checksum}
                return found
            faults.append(f"{path} holds something else, with checksum {checksum[:12]}.")
        assert earlier
        need = (
            f"This run needs its {key}, with checksum {earlier['checksum'][:12]}, last found at "
            f"{earlier['path']}. Say where that is now: rlx resume RUN {key}=PATH"
        )
        if key == "teacher":
            need += (
                f"\nThat is its checkpoint at step {earlier['step']:,}, which may have been pruned."
            )
        raise UsageError("\n".join([*faults, need]))


class Teacher:
    """Implements the builders' `Teacher`."""

    def __init__(self, saved: SavedAgent, student: RunConfig, resolver: SourceResolver) -> None:
        self._saved, self._student, self._resolver = saved, student, resolver
        self.agent, self.wrappers = saved.agent, wrappers_only(saved.env_state)

    def stored_steps(self) -> ReplayStorage:
        checkpoint, config = self._saved.checkpoint, self._saved.config
        start, stop = checkpoint.manifest["buffer_rows"] or (0, 0)
        if start == stop:
            raise UsageError(
                f"The teacher's checkpoint, {checkpoint.path}, has no buffer. Record some steps "
                "with rlx collect, and pass demos= too."
            )
        spec, has_breaks = self.agent.spec, bool(config.ray.actors) and not config.ray.lockstep
        require_memory((stop - start) * row_bytes(spec), "the size of the teacher's buffer")
        storage = ReplayStorage(spec, stop - start, torch.device("cpu"), has_breaks=has_breaks)
        checkpoint.fill(storage)
        return storage

    def played_steps(self, count: int, lender: Lender | None) -> ReplayStorage:
        """Have the teacher play in the student's env. It explores, so the data shows recoveries
        too.
        """
        changes = {"episodes": count, "deterministic": False, "env": {}}
        student, saved = self._student, self._saved
        settings = student.eval.model_copy(update=changes)
        evaluation = Evaluation(
            student.env, settings, student.seed, saved.adapter, (), student.total_envs, lender
        )
        log = record_demonstrations(
            evaluation, EvalRequest(saved.eval_policy, self.wrappers, student.seed), count
        )
        name = "The teacher's play"
        source = files.Source(name, len(log), lambda: iter([DemoArrays(name, log.arrays())]))
        storage, checksum = load(source, saved.adapter, RequiredFields())
        self._resolver.require_same_play(checksum)
        return storage


@contextmanager
def _reporting_unreadable(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror or error}.") from None


def _candidates(named: Path | None, earlier: Mapping[str, Any] | None) -> Iterator[Path]:
    if not earlier:
        assert named is not None
        yield named
        return
    paths = dict.fromkeys(path.absolute() for path in (named, Path(earlier["path"])) if path)
    yield from (path for path in paths if path.exists())
