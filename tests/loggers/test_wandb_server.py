"""The real W&B client, against a server on loopback that is up, failing or away."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import wandb

import rlx
from rlx.loggers import wandb as logger
from rlx.loggers import wandb_mode
from tests.helpers import ROOT, logged_step, process, record, resume, small, train, wait_for
from tests.loggers.server import Server

AUTO = "wandb.mode=auto log.every=20"
PACED = f"{AUTO} env.wrappers=[tests.toys:Slow]"
slow = pytest.mark.slow


@pytest.fixture
def server(monkeypatch):
    wandb.teardown()  # It reads the environment once.
    server = Server()
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
    monkeypatch.setattr(wandb_mode, "_SECONDS_BETWEEN_TRIES", 0)
    yield server
    wandb.teardown()
    server.stop()


def metrics(path="run"):
    return [json.loads(line) for line in Path(path, "metrics.jsonl").read_text().splitlines()]


def mirrored(server, path="run"):
    return server.runs[record(path)["wandb_id"]]


def assert_has_every_row(server, path="run"):
    """A kill can leave W&B further rows: those that the resume went back on."""
    rows = mirrored(server, path).rows()
    assert [row for row in metrics(path) if row not in rows] == []


def follow_advice(notices):
    command = re.findall(r"To upload: (.*)", notices)[-1]
    subprocess.run(f"{sys.executable} -m {command}", shell=True, check=True, capture_output=True)


def train_with(callback, options=""):
    return rlx.train(*small("dqn", AUTO, options), "hydra.run.dir=run", callback=callback)


def test_resumes_and_a_fork_each_have_their_whole_history_once(server):
    train("dqn", AUTO, "checkpoint.every=40 checkpoint.keep=null", stop_at=60)
    resume("run", "wandb.mode=disabled", stop_at=120)
    resume("run", "wandb.mode=auto")
    fork = resume("run/checkpoints/40").path
    assert len(server.runs) == 2
    for path in ("run", fork):
        assert mirrored(server, path).rows() == metrics(path)
    names = [mirrored(server, path).fields["displayName"] for path in ("run", fork)]
    assert names == ["dqn on CartPole-v1, seed 0", "dqn on CartPole-v1, seed 0, from step 40"]


@slow
@pytest.mark.versions
def test_rows_that_replace_abandoned_ones_are_sent_also_after_a_gap(server):
    train("dqn", AUTO, "checkpoint.every=40", stop_at=100)
    before = metrics()
    shutil.rmtree("run/checkpoints/100")  # As if killed before that save.
    resume("run", "wandb.mode=disabled", "algo.lr=0.1", stop_at=160)
    resume("run", "wandb.mode=auto")
    assert mirrored(server).rows() == before + [row for row in metrics() if row["step"] > 80]


@pytest.mark.parametrize(("fault", "words"), [(503, "answers 503"), (None, "does not answer")])
@slow
@pytest.mark.versions
def test_a_run_that_starts_in_an_outage_logs_offline_and_syncs_whole(server, fault, words, capsys):
    server.status = fault
    if fault is None:
        server.stop()
    train("dqn", AUTO, stop_at=100)
    resume("run")
    notices = capsys.readouterr().err
    assert (notices.count(words), "failed" in notices, "html" in notices) == (2, False, False)
    server.status = 200
    if fault is None:
        server.start()
    follow_advice(notices)
    assert (len(server.runs), mirrored(server).rows()) == (1, metrics())


@pytest.mark.parametrize("status", [401, pytest.param(503, marks=slow)])
def test_an_init_that_fails_after_all_leaves_the_run_offline(server, status, monkeypatch, capsys):
    server.status = status
    monkeypatch.setattr(logger, "server_fault", lambda tries=1: None)
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "1")
    train("dqn", AUTO)
    notices, server.status = capsys.readouterr().err, 200
    assert ("could not be reached" in notices, "W&B failed" in notices) == (True, False)
    resume("run", "wandb.mode=online")
    assert mirrored(server).rows() == metrics()
    assert not list(Path("run/wandb").glob("offline-run-*"))  # Nothing is left to upload twice.


@pytest.mark.parametrize("seconds", [0, 300])
@slow
@pytest.mark.versions
def test_a_server_that_comes_back_gets_the_rows_that_it_missed(server, seconds, monkeypatch):
    monkeypatch.setattr(logger, "_SECONDS_BETWEEN_RECONNECTS", seconds)
    server.status, is_there = 503, {}

    def fix(row):
        is_there[row["step"]] = bool(server.runs)
        server.status = 200 if row["step"] >= 100 else 503

    train_with(fix)
    assert (is_there[100], is_there[120]) == (False, seconds == 0)
    assert mirrored(server).rows() == metrics()


def test_a_server_that_goes_away_until_the_end_is_completed_later(server, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "1")
    run = train_with(lambda row: server.stop() if row["step"] == 100 else None)
    assert (run.status, len(mirrored(server).rows()) < len(metrics())) == ("finished", True)
    assert f"To send it later: rlx resume {run.path}" in capsys.readouterr().err
    server.start()
    resume("run")
    assert mirrored(server).rows() == metrics()
    segments = list(Path("run/wandb").glob("run-*"))
    resume("run")
    assert list(Path("run/wandb").glob("run-*")) == segments


@slow
@pytest.mark.versions
def test_rows_that_the_server_refused_once_are_sent_later(server, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL", "0.5")
    monkeypatch.setattr(logger, "_SECONDS_TO_CONFIRM", 0)

    def refuse(row):
        if row["step"] == 100:
            server.status = 401
            assert server.has_refused_rows.wait(60)
            server.status = 200

    train_with(refuse)
    assert len(mirrored(server).rows()) < len(metrics())
    assert "has not confirmed the end" in capsys.readouterr().err
    resume("run")
    assert mirrored(server).rows() == metrics()
    assert "has not confirmed" not in capsys.readouterr().err


@slow
def test_an_offline_resume_after_a_kill_is_uploaded_without_repeats(server, capsys):
    train("dqn", AUTO, stop_at=100)
    noted = json.loads(Path("run/wandb.json").read_text())
    Path("run/wandb.json").write_text(json.dumps(noted | {"position": [0, 0]}))  # As a kill does.
    server.status = 503
    resume("run")
    server.status = 200
    follow_advice(capsys.readouterr().err)
    assert mirrored(server).rows() == metrics()


@slow
@pytest.mark.versions
def test_a_run_stays_with_the_entity_that_it_first_logged_to(server, monkeypatch):
    train("dqn", AUTO, stop_at=100)
    wandb.teardown()
    monkeypatch.setenv("WANDB_ENTITY", "other")
    resume("run")
    assert mirrored(server).fields["entity"] == "lab"


@pytest.mark.parametrize("mode", ["online", "offline"])
@slow
@pytest.mark.versions
def test_a_sigterm_that_kills_wandbs_own_process_loses_no_row(server, mode, capfd):
    def preempt(row):
        if row["step"] == 100:
            cores = [p for p in psutil.Process().children() if p.name() == "wandb-core"]
            assert cores
            for core in cores:
                core.terminate()
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit):
        train_with(preempt, f"wandb.mode={mode}")
    if mode == "online":
        assert mirrored(server).rows() == metrics()
        assert mirrored(server).events[-2:] == [("preempting", True), ("exitcode", 1)]
    resume("run")  # In the same process, as under Slurm.
    notices = capfd.readouterr().err
    assert ("Traceback" in notices, "failed" in notices) == (False, False), notices
    if mode == "offline":
        follow_advice(notices)
    assert (mirrored(server).rows(), mirrored(server).events[-1]) == (metrics(), ("exitcode", 0))


@pytest.mark.parametrize("mode", ["online", "offline"])
@slow
@pytest.mark.versions
def test_a_run_of_the_calling_program_gives_its_mode_and_is_left_alone(server, mode, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "theirs")
    with wandb.init(project="p", mode=mode, settings=wandb.Settings(console="off")) as theirs:
        train("dqn", AUTO)
        assert wandb.run is theirs
        theirs.log({"own": 1})
    expected = {"theirs": [{"own": 1}], record("run")["wandb_id"]: metrics()}
    rows = {name: run.rows() for name, run in server.runs.items()}
    assert rows == (expected if mode == "online" else {})


@slow
@pytest.mark.versions
def test_wandbs_variables_count_unless_a_key_is_set_and_a_run_keeps_them(server, monkeypatch):
    variables = {"PROJECT": "p", "ENTITY": "e", "NAME": "n", "RUN_GROUP": "g", "JOB_TYPE": "j"}
    variables |= {"TAGS": "a, 7", "NOTES": "why", "RUN_ID": "mine", "DIR": "elsewhere"}
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(f"WANDB_{name}", value)
        train("dqn", AUTO, "wandb.job_type=ablation", stop_at=100)
    wandb.teardown()
    train("dqn", AUTO, "wandb.job_type=ablation")  # As a requeued job, without the variables.
    keys = "project", "entity", "displayName", "groupName", "jobType", "tags", "notes"
    fields = [server.runs["mine"].fields[key] for key in keys]
    assert fields == ["p", "e", "n", "g", "ablation", ["a", "7"], "why"]
    assert (list(server.runs), len(list(Path("elsewhere/wandb").glob("run-*")))) == (["mine"], 1)
    with pytest.raises(rlx.UsageError, match=r"wandb\.project: p there, other here"):
        train("dqn", AUTO, "wandb.project=other")


@slow
@pytest.mark.versions
def test_a_run_that_ended_in_an_outage_is_sent_by_a_plain_resume(server):
    server.status = 503
    train("dqn", AUTO)
    train("dqn", AUTO, "wandb.mode=offline", folder="private")
    server.status = 200
    for path in ("run", "private"):
        resume(path)
    assert [run.rows() for run in server.runs.values()] == [metrics()]


@pytest.mark.parametrize("name", ["same", "a/b"])
@slow
@pytest.mark.versions
def test_a_run_id_that_is_taken_or_invalid_is_replaced(server, name, monkeypatch, capsys):
    for path in ("first", "run"):
        monkeypatch.setenv("WANDB_RUN_ID", name)
        train("dqn", AUTO, "steps=60", folder=path)
    assert "gets a new W&B id" in capsys.readouterr().err
    assert (record("first")["wandb_id"] == name) == (name == "same")
    assert [run.rows() for run in server.runs.values()] == [metrics("first"), metrics()]


@slow
@pytest.mark.versions
def test_a_refused_project_name_can_be_corrected_after_the_run(server, capsys):
    train("dqn", AUTO, "wandb.project=lab/p")
    (notice,) = [line for line in capsys.readouterr().err.splitlines() if "W&B" in line]
    assert "Invalid project name" in notice
    resume("run", "wandb.project=p")
    assert mirrored(server).rows() == metrics()
    resume("run", "steps=260")
    assert (mirrored(server).fields["project"], mirrored(server).rows()) == ("p", metrics())


@pytest.mark.parametrize(("tags", "expected"), [("", []), ("a,,b,", ["a", "b"])])
@slow
@pytest.mark.versions
def test_names_arrive_as_typed_and_empty_tags_are_left_out(server, tags, expected, monkeypatch):
    monkeypatch.setenv("WANDB_TAGS", tags)
    train("dqn", AUTO, "steps=40 wandb.name=1.10 wandb.group=2026_12_29 wandb.job_type=true")
    fields = mirrored(server).fields
    names = [fields[key] for key in ("displayName", "groupName", "jobType")]
    assert (names, fields.get("tags", [])) == (["1.10", "2026_12_29", "true"], expected)


@slow
@pytest.mark.versions
def test_the_best_policy_is_uploaded_only_on_request(server):
    with pytest.raises(rlx.UsageError, match="needs evaluations"):
        train("dqn", AUTO, "wandb.upload_best=true eval.every=0")
    train("dqn", AUTO, folder="without")
    assert server.artifacts == []
    train("dqn", AUTO, "wandb.upload_best=true")
    (artifact,) = server.artifacts
    assert artifact["artifactCollectionName"] == f"policy-{record('run')['wandb_id']}"
    assert (artifact["artifactTypeName"], artifact["is_committed"]) == ("model", True)
    assert "best" in [alias["alias"] for alias in artifact["aliases"]]
    Path("download").mkdir()
    for name in ("manifest.json", "state.pt"):
        Path("download", name).write_bytes(server.uploads[f"artifact/{name}"])
    assert rlx.load("download").step == rlx.load("run", "best").step


@slow
@pytest.mark.versions
def test_a_run_from_before_these_keys_takes_them_and_gets_its_history(server):
    shutil.copytree(ROOT / "tests/formats/1/dqn", "run")
    resume("run", "wandb.mode=online", "wandb.name=old")
    assert (mirrored(server).fields["displayName"], mirrored(server).rows()) == ("old", metrics())


@slow
def test_a_sweeps_jobs_are_named_after_what_was_swept(server, cli, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "shared")
    options = "algo.lr=0.1,0.01 seed=3,4 jobs=2 steps=40 hydra.sweep.dir=sweep"
    assert cli("train -m", small("dqn", AUTO, options))[0] == 0
    assert sorted(run.fields["displayName"] for run in server.runs.values()) == [
        f"dqn on CartPole-v1, seed {seed}, algo.lr={lr}" for seed in (3, 4) for lr in (0.01, 0.1)
    ]


@slow
@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_kills_and_outages_leaves_every_row_under_one_id(server, seed, monkeypatch):
    chance = random.Random(seed)
    arguments = small("dqn", PACED, "steps=1200 checkpoint.every=90")
    monkeypatch.setenv("TOY_PAUSE", "0.004")
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "2")
    for step in sorted(chance.sample(range(40, 1000, 120), 5)):
        server.status = chance.choice([200, 200, 503])
        with process("train", *arguments, "hydra.run.dir=run") as child:
            wait_for(lambda step=step: logged_step("run") >= step, child)
            server.status = chance.choice([200, 503])
            os.killpg(child.pid, chance.choice([signal.SIGKILL, signal.SIGTERM]))
            child.wait(120)
    server.status = 200 if seed % 2 else 503
    with process("resume", "run") as child:
        assert child.wait(120) == 0
    if server.status == 503:
        server.status = 200
        follow_advice(Path("process.log").read_text())
    assert len(server.runs) == 1
    assert_has_every_row(server)
