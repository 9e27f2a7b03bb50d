"""A config gives the env the same arguments alone, in a sweep, in a study and after a resume."""

import json
import random
from pathlib import Path

import pytest
import yaml

from rlx.config import expansion
from rlx.config.compose import TrainCommand
from rlx.config.files import escaped
from rlx.config.ranges import split_ranges
from tests.helpers import awkward, small

pytestmark = pytest.mark.extended
TEXTS = ["", " a ", "no", "null", "None", "1e3", "010", "1_0", "1:30", "2026-01-01", "${HOME}"]
TEXTS += [
    "\\${a}",
    "a\\",
    "\\\\${",
    "it's",
    'a"b',
    "a,b",
    "[1]",
    "é\N{SNOWMAN}",
    "a\nb",
    "# a",
    "~",
]
NUMBERS = [0, -1, 2**70, 1.0, -0.0, 1e-300, 1e22, float("inf"), float("nan"), True, False, None]
KEYS = [0, 1, -7, 0.5, "1", "a.b", "a b", "no", "__items__", "__ndarray__", "é", ""]


def awkward_value(rng, keys=KEYS, depth=2):
    kind = rng.randrange(4 if depth else 2)
    if kind < 2:
        return rng.choice([TEXTS, NUMBERS][kind])
    items = [awkward_value(rng, keys, depth - 1) for _ in range(rng.randrange(4))]
    return items if kind == 2 else dict(zip(rng.sample(keys, len(items)), items, strict=True))


def as_typed(value):
    """In Hydra's grammar, which has no quoted keys."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{as_typed(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(as_typed, value))}]"
    if not isinstance(value, str):
        return "null" if value is None else repr(value)
    text = escaped(value)
    return "'" + text.replace("'", "\\'") + "\\" * (len(text) - len(text.rstrip("\\"))) + "'"


def seeds(quick, extended, slow):
    marks = [[]] * quick + [pytest.mark.extended] * extended + [pytest.mark.slow] * slow
    return [pytest.param(seed, marks=mark) for seed, mark in enumerate(marks)]


def arguments(seed):
    """A command's arguments, and what the env should get: some from a file, and some typed."""
    rng = random.Random(seed)
    filed = {f"f{n}": awkward_value(rng) for n in range(12)} | {"raw": b"\0\xff", "by": {True: 1}}
    typed = {f"t{n}": awkward_value(rng, [0, 1, -7, 0.5, "a", "no"]) for n in range(12)}
    Path("conf/env").mkdir(parents=True, exist_ok=True)
    env = {"id": "tests.awkward:Arguments", "kwargs": escaped(filed)}
    text = yaml.dump(env, sort_keys=False, default_style='"')
    Path("conf/env/own.yaml").write_text(text)
    settings = small("dqn", awkward("Arguments", "env=own steps=40 eval.episodes=1"))
    texts = [f"env.kwargs.{key}={as_typed(value)}" for key, value in typed.items()]
    return ["--config-dir=conf", *settings, *texts], repr(filed | typed)


@pytest.fixture
def received(monkeypatch, cli):
    """Runs a command, and returns the arguments of every env that it made in any process."""
    monkeypatch.setenv("TOY_ARGUMENTS", str(file := Path("arguments.jsonl").absolute()))

    def run(*command):
        file.write_text("")
        status, _, err = cli(*command)
        assert status == 0, err
        return set(map(json.loads, file.read_text().splitlines()))

    return run


@pytest.mark.parametrize("seed", seeds(2, 4, 30))
def test_alone_and_after_a_resume(seed, received):
    command, expected = arguments(seed)
    assert received("train", command, "hydra.run.dir=run minutes=1e-9") == {expected}
    assert received("train", command, "hydra.run.dir=run minutes=1e-9") == {expected}
    assert received("resume run minutes=null") == received("eval run") == {expected}
    assert received("train --config-dir=run --config-name=config") == {expected}
    Path("run/config.yaml").unlink()
    assert received("resume run steps=44") == {expected}


@pytest.mark.parametrize("seed", seeds(0, 1, 4))
def test_in_a_sweep_and_in_a_study(seed, received):
    command, expected = arguments(seed)
    assert received("train -m", command, "seed=0,1 hydra.sweep.dir=sweep") == {expected}
    assert received("resume sweep steps=44") == {expected}
    study = "trials=1 seeds=1 rescore=0 algo.gamma=0.5,0.9 hydra.sweep.dir=study"
    assert received("tune", command, study) == received("resume study trials=2") == {expected}
    assert received("train --config-dir=study --config-name=best") == {expected}


@pytest.mark.parametrize("seed", seeds(1, 2, 20))
def test_a_swept_or_searched_value_is_what_it_would_be_alone(seed):
    rng = random.Random(seed)
    values = [awkward_value(rng, [0, 1, "a"]) for _ in range(6)]
    override = f"env.kwargs.x={','.join(map(as_typed, values))}"
    swept = [job.values["env"]["kwargs"]["x"] for job in TrainCommand([override]).grid().jobs]
    (searched,) = split_ranges([override])[1]
    jobs = [TrainCommand([text]).job() for text in searched.extremes()]
    assert repr(swept) == repr([job.values["env"]["kwargs"]["x"] for job in jobs]) == repr(values)


def test_a_job_made_from_another_is_what_hydra_composes(monkeypatch):
    swept = "algo=sac,td3 algo.lr=0.1,0.2 model.hidden=[1],[2,3] env.kwargs.a=[${algo.lr}]"
    command = [*swept.split(), "hydra.sweep.dir=x", "hydra.sweep.subdir=${algo.lr}"]
    quick = TrainCommand(command).grid().jobs
    assert quick[3].values["env"]["kwargs"] == {"a": [0.2]}
    monkeypatch.setattr(expansion.Template, "__bool__", lambda _: False, raising=False)
    assert quick == TrainCommand(command).grid().jobs


def test_a_sweeps_folders_keep_hydras_spelling():
    command = ["algo.lr=1e-3", "seed=0,1", "hydra.sweep.subdir=${hydra.job.override_dirname}"]
    names = [job.folder.name for job in TrainCommand(command).grid().jobs]
    assert names == ["algo.lr=0.001,seed=0", "algo.lr=0.001,seed=1"]
