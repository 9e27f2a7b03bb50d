"""Checkpoints on disk: their cost, and what happens when they are damaged."""

import errno
import json
import os
import pickle
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import rlx
from rlx.buffers.storage import ReplayStorage
from rlx.core.spec import ActionSpec, EnvSpec, ObsLeaf
from rlx.runs import checkpoints
from rlx.runs.checkpoints import Checkpoint, write_checkpoint
from rlx.utils import files
from tests.helpers import assert_identical, assert_same_run, built, record, resume, small, train

CHEETAH = EnvSpec((ObsLeaf("obs", (17,), "float32"),), ActionSpec(6, ()), num_envs=1)
CPU = torch.device("cpu")
TWO_SAVES = "checkpoint.every=100"


def add_rows(storage, count):
    columns = CHEETAH.columns(count, 1)
    columns["reward"][:, 0] = np.arange(count) + storage.span().stop
    storage.append(columns)


def size(folder):
    return sum(path.stat().st_size for path in Path(folder).iterdir())


def test_a_million_transitions_take_under_200_mb_and_a_few_almost_nothing():
    storage = ReplayStorage(CHEETAH, 1_000_000, CPU)
    add_rows(storage, 100)
    assert size(write_checkpoint(Path("few"), 1, {}, storage).path) < 30_000
    add_rows(storage, 1_000_000)
    networks = train("sac", "env=HalfCheetah model.hidden=[256,256]").path / "checkpoints/240"
    assert size(write_checkpoint(Path("full"), 2, {}, storage).path) + size(networks) < 200e6


@pytest.mark.parametrize("can_link", [True, False])
def test_a_save_writes_what_is_new_and_each_checkpoint_stands_alone(can_link, monkeypatch):
    def cannot_link(*_):
        raise OSError(errno.EXDEV, "no links here")

    storage, previous = ReplayStorage(CHEETAH, 95, CPU), None
    monkeypatch.setattr(checkpoints, "SEGMENT_BYTES", 10 * storage.row_bytes)
    if not can_link:
        monkeypatch.setattr(os, "link", cannot_link)
    for number, count in enumerate([7, 88, 12, 1, 200, 13]):
        add_rows(storage, count)
        written = write_checkpoint(Path(str(number)), number, {}, storage, previous)
        fresh = [name for name in written.segments if (written.path / name).stat().st_nlink == 1]
        if can_link:
            assert sum(len(written.segments[name]) for name in fresh) < count + 10
        if previous:
            files.remove_folder(previous.path)
        previous, loaded = written, ReplayStorage(CHEETAH, 95, CPU)
        Checkpoint(written.path).fill(loaded)
        assert loaded.span() == storage.span()
        assert_identical(loaded.read(storage.span()), storage.read(storage.span()))


@pytest.mark.slow
def test_memory_stays_flat_once_the_buffer_is_full():
    used = {}

    def measure(row):
        used[row["step"]] = psutil.Process().memory_info().rss

    options = "env=HalfCheetah env.max_episode_steps=null steps=200_000 buffer.capacity=20_000"
    intervals = "log.every=1000 eval.every=20_000 checkpoint.every=10_000"
    rlx.train(*small("sac", options, intervals, "algo.update_every=20"), callback=measure)
    # The transitions that were played meanwhile come to 25 MB.
    assert used[200_000] - used[50_000] < 3e6


@pytest.mark.parametrize(
    "damage",
    ["flipped", *(pytest.param(d, marks=pytest.mark.slow) for d in ("truncated", "missing"))],
)
@pytest.mark.parametrize("pattern", ["manifest.json", "state.pt", "*.npz"])
def test_resume_falls_back_from_a_damaged_checkpoint(pattern, damage, capsys):
    train("dqn", TWO_SAVES, stop_at=170)
    (file,) = Path("run/checkpoints/180").glob(pattern)
    content = file.read_bytes()
    middle = len(content) // 2
    flipped = content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]
    file.write_bytes(flipped if damage == "flipped" else content[:middle])
    if damage == "missing":
        file.unlink()
    resume("run")
    assert "Falling back to step 100" in capsys.readouterr().err
    assert Path("run/checkpoints/180.damaged-1").is_dir()
    assert_same_run("run", train("dqn", folder="unbroken").path)


def test_with_no_whole_checkpoint_resume_refuses_and_deletes_nothing():
    train("dqn", stop_at=1)
    Path("run/checkpoints/60/state.pt").write_bytes(b"")
    with pytest.raises(rlx.UsageError, match=r"state\.pt does not match.*\nAll are damaged"):
        resume("run")
    assert Path("run/checkpoints/60/manifest.json").exists()


def test_a_full_disk_is_reported_and_the_last_checkpoint_survives(monkeypatch, cli):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    train("dqn", "checkpoint.keep=1", stop_at=1)
    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", full)
        status, _, err = cli("resume run")
    assert (status, record("run")["status"]) == (1, "failed")
    assert "No space left on device" in err
    assert "Traceback" not in err
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["60"]
    assert_same_run(resume("run").path, train("dqn", folder="unbroken").path)


@pytest.mark.parametrize(("keep", "kept"), [(2, {200, 240}), ("null", {100, 200, 240})])
def test_checkpoint_keep_counts_the_newest(keep, kept):
    train("ppo", TWO_SAVES, f"checkpoint.keep={keep}")
    assert {int(path.name) for path in Path("run/checkpoints").iterdir()} == kept


def test_checkpoint_minutes_saves_by_the_wall_clock():
    train("ppo", "checkpoint.minutes=1e-9 checkpoint.keep=null steps=60")
    assert {int(path.name) for path in Path("run/checkpoints").iterdir()} >= {20, 40, 60}


def test_a_kill_between_the_renames_of_a_repeated_save_loses_nothing():
    train("ppo", stop_at=1)
    Path("run/checkpoints/60").rename("run/checkpoints/.60.old")
    resume("run")
    assert record("run")["resumes"][0]["step"] == 60


@pytest.mark.parametrize("name", ["run.json", "checkpoints/60/manifest.json"])
def test_a_newer_format_is_refused_by_name(name):
    file = train("ppo", stop_at=1).path / name
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))
    with pytest.raises(rlx.UsageError, match=r"format version 99.*Upgrade rlx"):
        resume("run")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize("pattern", ["state.pt", "*.npz"])
def test_no_pickle_is_loaded_even_with_valid_checksums(pattern):
    folder = train("dqn", stop_at=1).path / "checkpoints/60"
    (file,) = folder.glob(pattern)
    if pattern == "state.pt":
        torch.save(Trap(), file, pickle_module=pickle)
    else:
        np.savez(file, reward=np.array([Trap()]))
    manifest = Checkpoint(folder).manifest
    manifest["files"][file.name] = files.file_checksum(file)
    manifest["checksum"] = checkpoints._manifest_checksum(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(rlx.UsageError, match="holds more than plain"):
        resume("run")
    assert not Path("sprung").exists()


def test_a_buffer_beyond_memory_is_refused_and_evaluation_needs_none(monkeypatch, cli):
    train("sac")
    monkeypatch.setattr("rlx.buffers.memory.usable_memory", lambda: 0)
    refusal = pytest.raises(rlx.UsageError, match=r"need 35\.0 GB.*Lower buffer\.capacity")
    with refusal, built(small("sac", "steps=1e9 buffer.capacity=1e9")):
        pass
    assert cli("eval run")[0] == 0
