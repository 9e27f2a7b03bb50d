"""What W&B really wrote, read back from its offline files. test_wandb_server.py goes online."""

import json
import struct
from pathlib import Path

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from tests.helpers import assert_same_run, record, resume, train

BLOCK, CHUNK_HEADER = 32 * 1024, struct.Struct("<IHB")
ENDS_A_RECORD = (1, 4)  # A whole record, or its last chunk.


def records(file):
    content, position, payload = file.read_bytes(), 7, b""
    while position + CHUNK_HEADER.size <= len(content):
        if (left := -position % BLOCK) and left < CHUNK_HEADER.size:
            position += left
            continue
        _, length, kind = CHUNK_HEADER.unpack_from(content, position)
        position += CHUNK_HEADER.size + length
        payload += content[position - length : position]
        if kind in ENDS_A_RECORD:
            yield Record.FromString(payload)
            payload = b""


def items(entries):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in entries}


def test_config_and_metrics_reach_one_run_across_a_resume(capsys):
    options = "wandb.mode=auto wandb.project=p wandb.group=g wandb.tags=[a,7] seed=5"
    train("sac", options, stop_at=100)
    assert capsys.readouterr().err.count("wandb sync") == 1
    run = resume("run")

    files = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    written = [entry for file in files for entry in records(file)]
    starts = [entry.run for entry in written if entry.HasField("run")]
    assert len(files) == 2
    assert {start.run_id for start in starts} == {record("run")["wandb_id"]}
    assert all(start.resume for start in starts)  # Or syncing one would replace the other.
    assert (starts[0].project, starts[0].run_group, starts[0].tags) == ("p", "g", ["a", "7"])
    config = items(starts[0].config.update)
    assert (config["seed"], config["algo"]["gamma"], config["env"]["id"]) == (
        5,
        0.99,
        "Pendulum-v1",
    )
    history = [items(entry.history.item) for entry in written if entry.HasField("history")]
    assert [{k: v for k, v in row.items() if k[0] != "_"} for row in history] == run.metrics()
    assert any(entry.metric.step_metric == "step" for entry in written)
    assert_same_run("run", train("sac", "seed=5", folder="without").path)


@pytest.mark.parametrize("method", ["init", "log"])
def test_training_goes_on_when_wandb_raises(method, monkeypatch, capsys):
    def fail(*_, **__):
        raise ConnectionError("unplugged")

    monkeypatch.setattr(wandb if method == "init" else wandb.Run, method, fail)
    train("dqn", "wandb.mode=offline")
    assert capsys.readouterr().err.count("W&B failed (ConnectionError: unplugged)") == 1
    assert_same_run("run", train("dqn", folder="without").path)
