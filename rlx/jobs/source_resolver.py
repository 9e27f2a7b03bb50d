"""Finds a run's demonstrations and teacher, also after they have moved."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from rlx.buffers.storage import ReplayStorage
from rlx.core.run_config import NO_ENV, RunConfig
from rlx.demos import files
from rlx.demos.arrays import DemoArrays
from rlx.demos.inferred_spaces import adapter_for
from rlx.demos.load import load
from rlx.demos.steps import RequiredFields
from rlx.demos.stored_buffer import has_steps, load_buffer, read_buffer
from rlx.envs.adapter import SpaceAdapter
from rlx.envs.evaluation import EvalRequest, Evaluation, Lender
from rlx.envs.persistent import wrappers_only
from rlx.jobs.policy import SavedAgent, record_demonstrations
from rlx.runs.folder import RunFolder
from rlx.runs.lookup import find_checkpoint, is_checkpoint
from rlx.utils.errors import UsageError, nearest

Found = TypeVar("Found")


class SourceResolver:
    """Implements the builders' `SourceResolver`. `state` is that of a checkpoint to resume from."""

    def __init__(self, config: RunConfig, state: Mapping[str, Any] | None = None) -> None:
        self._config, self._recorded = config, state["sources"] if state else {}
        self._saved_spaces = state["spaces"] if state else None
        self.record: dict[str, dict[str, Any]] = {}

    def demo_spaces(self) -> SpaceAdapter:
        if self._saved_spaces:
            return SpaceAdapter.rebuild(self._saved_spaces)
        path, env = self._demos_path(), self._config.env
        assert path is not None
        with _reporting_unreadable(str(path)):
            if not is_checkpoint(path):
                return adapter_for(files.open_source(path), env)
            saved = SpaceAdapter.rebuild(find_checkpoint(path).state()["spaces"])
        own = saved.obs_settings
        asked = {"frame_stack": own.frames, "action_mask": own.has_mask, "images": own.images}
        changed = [key for key in asked if getattr(env, key) not in ("auto", asked[key])]
        for key in changed + ["kwargs"] * bool(env.kwargs):
            raise UsageError(f"env.{key} cannot change the steps in the buffer of {path}.")
        return saved

    def demos(self, adapter: SpaceAdapter, needs: RequiredFields) -> ReplayStorage:
        env_id = None if self._config.env.id == NO_ENV else self._config.env.id

        def read(path: Path) -> tuple[ReplayStorage, str]:
            if is_checkpoint(path):
                return load_buffer(find_checkpoint(path), adapter, needs, env_id)
            return load(files.open_source(path), adapter, needs)

        return self._find("demos", self._demos_path(), read)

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

    def _demos_path(self) -> Path | None:
        """For a run, it is its latest checkpoint. None only if a resume can look elsewhere."""
        name = str(self._config.demos)
        with _reporting_unreadable(name):
            path = files.locate(name)
            # Files that were recorded into a run's folder come first.
            if path and not files.holds_arrays(path) and RunFolder(path).holds_run():
                return find_checkpoint(path).path
        if path is None and "demos" not in self._recorded:
            beside = [str(other) for other in Path(name).expanduser().parent.glob("*.npz")]
            raise UsageError(
                f"demos={name}: there is no such file, folder or local Minari dataset."
                f"{nearest(name, beside)}"
            )
        return path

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

    def addons(self) -> list[tuple[Any, Any]]:
        state = self._saved.checkpoint.state()
        return [(own, state[f"addon.{name}"]) for name, own in self._saved.config.addon.items()]

    def stored_steps(self) -> ReplayStorage:
        if not has_steps(checkpoint := self._saved.checkpoint):
            raise UsageError(
                f"The teacher's checkpoint, {checkpoint.path}, has no buffer."
                + " Record some steps with rlx collect, and pass demos= too."
                * (not self._student.env.skills)
            )
        return read_buffer(checkpoint, self.agent.spec)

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
