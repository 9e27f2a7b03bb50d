"""Small runs of every recipe in conf/algo, and ways to compare them."""

import atexit
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import rlx
from rlx.builders.addons import addon_classes
from rlx.builders.agents import agent_class, agent_config
from rlx.builders.run import build
from rlx.config.compose import TrainCommand
from rlx.core.agent import Student
from rlx.core.run_config import RunConfig
from rlx.core.state import snapshot
from rlx.envs.actions import ActionWriter
from rlx.envs.make import make_env
from rlx.envs.masks import mask_values
from rlx.jobs.launch import values_of
from rlx.jobs.runtime import torch_settings
from rlx.jobs.source_resolver import SourceResolver
from rlx.runs.lookup import find_checkpoint
from rlx.utils.nested import dotted

ROOT = Path(__file__).parent.parent
RECIPES = sorted(path.stem for path in (ROOT / "conf" / "algo").glob("*.yaml"))


def tier(recipe, quick=(), extended=()):
    """The marks that choose the command which tests `recipe`. By default it is test-slow."""
    if recipe in quick:
        return []
    return [pytest.mark.extended if recipe in extended else pytest.mark.slow]


def tiered(*quick, extended=()):
    return [pytest.param(name, marks=tier(name, quick, extended)) for name in RECIPES]


TIERED = tiered("sac", "dqn", "ppo")  # For the costlier shared tests.
# One for each way through the loop.
EACH_KIND = tiered(
    "sac",
    "td3",
    "td7",
    "dqn",
    "r2d1",
    "ppo",
    "acer",
    "cem",
    "dqfd",
    "gail",
    "distill",
    "atc",
    "clad",
    "iql",
    "flashsac",
    "pqn",
)
# For the recipes that have the key.
SMALL = {
    "algo.batch_size": 8,
    "algo.lr": "linear:3e-3:1e-3",
    "algo.learning_starts": 20,
    "algo.replay_starts": 40,
    "algo.replay_ratio": 1,
    "algo.update_every": 4,
    "algo.burn_in": 3,
    "algo.rollout_steps": 10,
    "algo.epochs": 2,
    "algo.population": 4,
    "algo.pretrain_steps": 70,
    "algo.demo_batch_size": 4,
    "algo.teacher_steps": 60,
    "algo.embedding_size": 8,
    "algo.assessment_starts": 15,
    "algo.assessment_episodes": 2,
    "addon.gail.batch_size": 8,
    "algo.gradient_steps": 1,
    "env.skills": 3,
    "addon.atc.batch_size": 8,
    "addon.atc.hidden": "[8]",
    "addon.atc.embedding_size": 4,
    "addon.clad.fit_steps": 70,
    **{f"addon.{name}.hidden": "[8]" for name in ("diayn", "clad")},
    **{f"addon.{name}.batch_size": 8 for name in ("diayn", "clad")},
    "buffer.capacity": 70,
    "buffer.n_step": 3,
}
RLX = [sys.executable, "-m", "rlx"]


@cache
def defaults(algo):
    return TrainCommand([f"algo={algo}", "preset=paper"]).job().values


def takes(algo, kind):
    kinds = set(agent_class(defaults(algo)["algo"]).actions)
    return kind in kinds or (kind == "hybrid" and {"bounded", "discrete"} <= kinds)


def is_off_policy(algo):
    """Whether it learns from replay, online or offline."""
    return "learning_starts" in defaults(algo)["algo"]


def a_skill(algo):
    """The keyword that a loaded policy of the recipe needs to act, if any."""
    return {"skill": 1} if defaults(algo)["env"]["skills"] else {}


def is_offline(algo):
    return not agent_config(RunConfig.parse(defaults(algo))).data_spec(1).steps_envs


@cache
def source_key(algo):
    """The key that the recipe cannot do without, if there is one."""
    config = RunConfig.parse(defaults(algo))
    if issubclass(agent_class(config.algo), Student):
        return "teacher"
    needers = [agent_config(config).data_spec(1), *addon_classes(config).values()]
    needs_demos = is_offline(algo) or any(getattr(part, "needs_demos", False) for part in needers)
    return "demos" if needs_demos else None


@cache
def source(key, *arguments):
    """Random demonstrations or a small teacher, for the env that `arguments` set up."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    env = make_env(RunConfig.parse(TrainCommand(arguments).job().values).env, 0)
    action = ActionWriter(env.action_space)
    if key == "teacher":
        spec = action.spec
        algo = "ppo" if spec.unbounded else "sac" if spec.continuous else "dqn"
        return train(algo, *arguments, "steps=60 eval.every=0", folder=folder / "teacher").path
    rng = np.random.default_rng(0)
    with rlx.record(env, folder / "demos.npz") as recorder:
        for episode in range(3):
            env.observation_space.seed(episode)
            (_, info), ends = recorder.reset(seed=episode), [False]
            while not any(ends):
                mask = mask_values(info["action_mask"])[None] > 0 if "action_mask" in info else None
                drawn = action.spec.uniform(1, rng, mask)[0]
                _, _, *ends, info = recorder.step(action.decode(drawn))
    return folder / "demos.npz"


def small(algo, *overrides):
    """A run of a second or less. Episodes end, schedules move, and the buffer wraps around.

    An override with no value leaves its key to the config. demos=auto makes some.
    """
    settings = {
        "algo": algo,
        "env": "Pendulum" if takes(algo, "bounded") else "CartPole",
        "preset": "paper",
        "steps": 240,
        "device": "cpu",
        "env.num_envs": 2,
        "env.max_episode_steps": 17,
        "model.hidden": "[16]",
        "eval.every": 100,
        "eval.episodes": 2,
        "log.every": 60,
        "checkpoint.every": 0,
        "wandb.mode": "disabled",
        "ray.actors": 0,
    }
    own = dotted(defaults(algo))
    settings |= {key: value for key, value in SMALL.items() if key in own}
    settings |= {key: 5 for key in ("algo.target_every", "algo.actor_every") if own.get(key, 1) > 5}
    for key in ("model.actor_hidden", "model.vision.kernels", "model.vision.strides"):
        settings |= {key: "null"} if own[key] else {}
    if own.get("model.batch_norm.renorm_after"):
        settings["model.batch_norm.renorm_after"] = 30
    if "algo.lr_range" in own:  # Its learning rate adapts.
        del settings["algo.lr"]
    if not own["env.skills"]:
        del settings["env.skills"]
    if "addon.atc.lr" in own and not any("env=" in text for text in overrides):
        settings |= {"env": "tests.games:Dot", "model.vision.channels": "[2]"}
    if "algo.burn_in" in own:
        settings |= {"algo.sequence_length": 4, "model.core.width": 8}
    if any("everything" in text for text in overrides):
        settings |= {"model.vision.channels": "[2]", "model.vision.width": 4}
    settings |= dict(o.split("=", 1) for text in overrides for o in text.split())
    needed = source_key(algo) if algo in RECIPES else None
    for key in ("demos", "teacher"):
        if settings.get(key, "auto" if key == needed else "") == "auto":
            shared = [
                k for k in settings if k.startswith(("env", "model.vision")) and settings[k] != ""
            ]
            settings[key] = source(key, *(f"{k}={settings[k]}" for k in shared))
    return [f"{key}={value}" for key, value in settings.items() if value != ""]


def train(algo, *overrides, folder="run", stop_at=None):
    callback = None if stop_at is None else lambda row: row["step"] < stop_at
    return rlx.train(*small(algo, *overrides), f"hydra.run.dir={folder}", callback=callback)


def resume(path, *overrides, stop_at=None):
    callback = None if stop_at is None else lambda row: row["step"] < stop_at
    return rlx.train(f"resume={path}", *overrides, callback=callback)


@contextmanager
def built(arguments, device="cpu"):
    """A run's parts, started, with no folder."""
    config = RunConfig.parse(values_of(TrainCommand(arguments).job()))
    with ExitStack() as cleanup:
        cleanup.enter_context(torch_settings(torch.device(device)))
        parts = build(config, torch.device(device), cleanup, SourceResolver(config))
        parts.start()
        yield parts


def train_to_budget(learner):
    """Train to the budget; return the agent's state and what it measured."""
    while not learner.clock.done:
        learner.run_iteration()
    addons = {f"addon.{name}": addon.state_dict() for name, addon in learner.addons.items()}
    return snapshot(learner.agent.state_dict() | addons), learner.report()


def saved(path, which="latest"):
    return find_checkpoint(Path(path), which).state()


def record(path):
    return json.loads((Path(path) / "run.json").read_text())


def rows(path):
    """The metrics, less what depends on the wall clock."""
    lines = (Path(path) / "metrics.jsonl").read_text().splitlines()
    return [{k: v for k, v in json.loads(x).items() if not k.startswith("time/")} for x in lines]


def leaves(tree):
    def as_dicts(node):
        if isinstance(node, list | tuple):
            node = dict(enumerate(node))
        return {k: as_dicts(v) for k, v in node.items()} if isinstance(node, dict) else node

    return dotted(as_dicts(tree))


def assert_identical(actual, expected):
    actual, expected = leaves(actual), leaves(expected)
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        assert np.array_equal(np.asarray(actual[key]), np.asarray(value)), key


def assert_close(actual, expected, tolerance):
    actual, expected = leaves(actual), leaves(expected)
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        if value is None or isinstance(value, str):
            assert actual[key] == value, key
        elif not isinstance(value, dict):
            np.testing.assert_allclose(actual[key], value, tolerance, tolerance, err_msg=key)


def assert_same_run(actual, expected):
    assert rows(actual) == rows(expected)
    ours, theirs = saved(actual), saved(expected)
    assert ours["agent"]["updates"] > 0
    addons = [part for part in theirs if part.startswith("addon.")]
    for part in ("step", "paused_turns", "agent", "collector", "buffer", "streams", *addons):
        assert_identical({part: ours[part]}, {part: theirs[part]})
    if (Path(expected) / "best").exists():
        assert_identical(saved(actual, "best")["agent"], saved(expected, "best")["agent"])


@contextmanager
def process(*arguments):
    """`rlx ARGUMENTS` in a process group of its own, with its output in `process.log`."""
    with Path("process.log").open("w") as log:
        child = subprocess.Popen([*RLX, *arguments], stdout=log, stderr=log, start_new_session=True)
    try:
        yield child
    finally:
        child.kill()
        child.wait()


def wait_for(condition, child, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert child.poll() is None, Path("process.log").read_text()
        assert time.monotonic() < deadline
        time.sleep(0.0005)


def logged_step(path):
    file = Path(path) / "metrics.jsonl"
    lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
    return json.loads(lines[-1])["step"] if lines else 0


def awkward(name, *options):
    """The overrides of a short run on an env of `tests.awkward`."""
    usual = "env.num_envs=1 steps=60 log.every=20 eval.every=20 env.max_episode_steps=null"
    return " ".join([f"env=tests.awkward:{name}", usual, *options])


def column(path, key):
    return [row[key] for row in rows(path) if key in row]


def examples_of(page, after=""):
    """Write a page's files into the working directory. Returns the other blocks of code."""
    text, others = (ROOT / "docs" / page).read_text(), []
    text = text[text.index(after) :]
    blocks = re.findall(r"(?:`([\w/]+\.yaml)`:\n\n)?```(sh|python|yaml)\n(.*?)```", text, re.DOTALL)
    for name, language, code in blocks:
        if name := name or "".join(re.findall(r"\A# (\w+\.py)\n", code)):
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(code)
        else:
            others.append((language, code))
    return others
