import importlib.util
import subprocess
from pathlib import Path

import pytest

import rlx
from rlx.envs.names import resolve
from tests.helpers import RLX, record, rows, train


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("hopper", "Hopper-v5"),
        ("Hopper-v4", "Hopper-v4"),
        ("cartpole-V0", "CartPole-v0"),
        ("phys2d/cartpole", "phys2d/CartPole-v1"),
        ("tests.toys:toyregistered", "tests.toys:ToyRegistered-v2"),
        ("tests.toys:ToyRegistered-v0", "tests.toys:ToyRegistered-v0"),
    ],
)
def test_a_name_resolves_to_one_exact_id(name, exact):
    assert resolve(name) == (exact, None)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("HalfCheeta", "Did you mean 'HalfCheetah'"),
        ("Hopper-v9", "Did you mean 'Hopper-v"),
        ("tests.toys:Countin", "Did you mean 'Counting'"),
        ("nowhere:Env", "no module 'nowhere'"),
        ("mine.py:Env", "with no .py"),
        ("envs/mine.py:Env", "not a module name"),
    ],
)
def test_a_wrong_name_is_refused(name, message):
    with pytest.raises(rlx.UsageError, match=message):
        resolve(name)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(rlx.UsageError, match="extra 'box2d'"):
        resolve("LunarLander")


@pytest.mark.parametrize(("limit", "length"), [("null", 5), (3, 3), (8, 8)])
def test_max_episode_steps_replaces_a_factorys_own_limit(limit, length):
    run = train("ppo", f"env=tests.toys:factory env.max_episode_steps={limit} steps=20")
    assert rows(run.path)[-1]["train/length"] == length


@pytest.mark.slow
def test_a_module_in_the_working_directory_is_found_from_anywhere_afterwards():
    Path("garden_env.py").write_text(
        "import gymnasium\nfrom tests.toys import Spaces\ngymnasium.register('Garden-v3', Spaces)\n"
    )
    run = rlx.train("algo=ppo", "env=garden_env:Garden", "steps=1", "wandb.mode=disabled")
    assert record(run.path)["started_with"]["env"]["id"] == "garden_env:Garden-v3"
    assert run.path.parent == Path("outputs/garden_env-Garden/ppo").absolute()
    elsewhere = subprocess.run([*RLX, "eval", run.path], cwd=run.path, capture_output=True)
    assert elsewhere.returncode == 0, elsewhere.stderr
