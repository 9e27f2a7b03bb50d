"""Offline runs that take their spaces from their data, and `demos=RUN`."""

import shutil

import gymnasium as gym
import h5py
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import PendulumEnv

import rlx
from rlx.config.compose import TrainCommand
from tests import toys
from tests.helpers import (
    assert_identical,
    assert_same_run,
    built,
    record,
    resume,
    saved,
    small,
    train,
)

NO_ENV = "env= env.max_episode_steps= eval.every=0 steps=20"
ROWS = 40


def write(name="data.npz", **changes):
    rng = np.random.default_rng(0)
    arrays = {"obs": rng.normal(size=(ROWS, 5)), "action": rng.uniform(-1, 1, (ROWS, 2))}
    arrays |= {"reward": rng.normal(size=ROWS), "terminated": np.arange(ROWS) % 10 == 9}
    arrays = {key: array for key, array in (arrays | changes).items() if array is not None}
    np.savez(name, **arrays)
    return arrays


@pytest.fixture
def no_simulator(monkeypatch):
    monkeypatch.setattr(gym, "make", lambda *_, **__: pytest.fail("An env was made."))


@pytest.mark.parametrize(
    ("action", "options", "expected"),
    [
        (np.linspace(-0.9, 0.5, 2 * ROWS).reshape(-1, 2), "", spaces.Box(-1, 1, (2,))),
        (np.linspace(-1.5, 3, ROWS), "", spaces.Box(-1.5, 3, (1,))),
        (np.linspace(-1.5, 3, ROWS), "env.kwargs.action_range=[-4,4]", spaces.Box(-4, 4, (1,))),
        (np.arange(ROWS) % 3, "", spaces.Discrete(3)),
        (np.arange(ROWS)[:, None] % 3.0, "env.kwargs.action_count=5", spaces.Discrete(5)),
        (np.arange(2 * ROWS).reshape(-1, 2) % 4, "", spaces.MultiDiscrete([3, 4])),
    ],
)
def test_the_spaces_come_from_the_values(action, options, expected, no_simulator, capsys):
    write(action=action)
    policy = rlx.load(train("iql", NO_ENV, "demos=data.npz", options))
    assert (policy.observation_space.shape, policy.action_space) == ((5,), expected)
    assert f"actions {expected}" in capsys.readouterr().err


def test_nested_values_images_and_masks(no_simulator):
    rng, mask = np.random.default_rng(0), np.ones((ROWS, 4), bool)
    image = rng.integers(256, size=(ROWS, 12, 12, 3), dtype=np.uint8)
    nested = {"obs/camera": image, "obs/cell": np.arange(ROWS) % 7, "obs/arm/0": np.ones((ROWS, 2))}
    write(obs=None, action=np.arange(ROWS) % 2, action_mask=mask, **nested)
    policy = rlx.load(train("cql", NO_ENV, "demos=data.npz"))
    assert (policy.action_space, policy.observation_space["cell"].n) == (spaces.Discrete(4), 7)
    assert [leaf.key for leaf in policy.agent.spec.images] == ["camera"]
    obs = {"camera": image[0], "cell": 3, "arm": (np.ones(2),)}
    assert policy.act(obs, action_mask=[0, 0, 0, 1]) == 3


def test_d4rls_layout_gives_the_same_run_as_an_npz(no_simulator):
    arrays = write(truncated=np.arange(ROWS) == 14)
    names = "observations", "actions", "rewards", "terminals", "timeouts"
    with h5py.File("data.hdf5", "w") as file:
        file.update(dict(zip(names, arrays.values(), strict=True)))
        file.update({"infos/qpos": np.zeros((ROWS, 3)), "metadata/algorithm": "SAC"})
    runs = [train("td3_bc", NO_ENV, f"demos=data.{kind}", folder=kind) for kind in ("npz", "hdf5")]
    assert_same_run(*(run.path for run in runs))


@pytest.mark.parametrize("env", [gym.make("Pendulum-v1"), toys.Spaces("everything", "hybrid")])
def test_a_recording_states_its_spaces(env, capsys):
    env.action_space.seed(0)
    rlx.record(env, "data.npz").play(lambda _: env.action_space.sample(), episodes=1)
    policy = rlx.load(train("iql", NO_ENV, "demos=data.npz model.vision.channels=[2]"))
    assert (policy.action_space, policy.observation_space.shape) == (
        env.action_space,
        env.observation_space.shape,
    )
    assert "from the values" not in capsys.readouterr().err
    with np.load("data.npz") as arrays:
        assert len({len(array) for array in arrays.values()}) == 1


def test_it_is_the_run_that_the_env_would_give_and_can_be_scored_later(cli):
    source = train("sac", "steps=60 eval.every=0", folder="source").path
    with_env = train("iql", f"demos={source} eval.every=0 steps=90", folder="with_env")
    train("iql", NO_ENV, f"demos={source} steps=90", stop_at=60)
    assert_identical(saved(resume("run").path)["agent"], saved(with_env.path)["agent"])
    status, _, err = cli("eval run")
    assert (status, "without an env. Name one with env.id=NAME" in err) == (2, True)
    assert "env.id=Pendulum-v1" in cli("eval run env=Pendulum-v1")[2]
    status, out, _ = cli("eval run env.id=Pendulum-v1 episodes=1")
    assert (status, " on Pendulum-v1 " in out) == (0, True)


@pytest.mark.parametrize(("low", "high"), [(-1.9, 1.5), (1, 9)])
def test_bounds_from_the_data_need_not_be_the_envs(low, high, monkeypatch, capsys):
    write(obs=np.random.default_rng(0).normal(size=(ROWS, 3)), action=np.linspace(low, high, ROWS))
    run, taken, step = train("td3_bc", NO_ENV, "demos=data.npz"), [], PendulumEnv.step
    monkeypatch.setattr(
        PendulumEnv, "step", lambda env, a: taken.append((env._get_obs(), a)) or step(env, a)
    )
    rlx.evaluate(run.path, "env.id=Pendulum-v1", "episodes=1")
    assert capsys.readouterr().err.count("beyond the env's bounds are clipped") == 1
    seen, actions = zip(*taken, strict=True)
    np.testing.assert_allclose(actions, rlx.load(run).act_batch(list(seen)).clip(-2, 2), atol=1e-5)


def test_a_run_without_an_env_gets_no_envs_preset():
    options = ["algo=sac", "algo.offline=true", "demos=data.npz", "eval.every=0"]
    job = TrainCommand(options).job()
    assert (job.values["env"]["id"], job.preset.owner) == ("none", None)


def test_shuffled_steps_suit_an_algorithm_that_needs_no_order():
    write(next_obs=np.zeros((ROWS, 5)))
    assert train("td3_bc", NO_ENV, "demos=data.npz").status == "finished"


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("iql", "env=none eval.every=10", "Evaluation needs an env"),
        ("iql", "eval.every=10", "Evaluation needs an env"),  # And does not take the default.
        ("iql", "demos=shuffled.npz", "as if they were shuffled.*normalize_reward=range"),
        ("rebrac", "demos=shuffled.npz", "as if they were shuffled.*next action"),
        ("iql", "demos=dones.npz", "dones does not say how an episode ended"),
        ("cql", "", "algo=iql takes every bounded action space"),
        ("iql", "env=none algo.offline=false", "algo=iql needs an env"),
        ("iql", "env.action_repeat=2", "env.action_repeat has no effect without an env"),
        ("iql", "env.kwargs.action_cuont=2", "Did you mean 'action_count'"),
        ("iql", "env.kwargs.action_count=2", "needs whole numbers"),
        ("iql", "demos=whole.npz", "stored as floats, but holds only whole numbers"),
        ("td3_bc", "buffer=her", "buffer=her needs the env"),
        ("bc", "env=none demos=unseen.npz", "has no obs"),
    ],
)
def test_what_needs_an_env_or_a_hint_is_refused(algo, options, message):
    write(), write("whole.npz", action=np.arange(ROWS) % 2.0), write("unseen.npz", obs=None)
    write("shuffled.npz", next_obs=np.zeros((ROWS, 5)))
    write("dones.npz", next_obs=np.zeros((ROWS, 5)), terminated=None, dones=np.zeros(ROWS))
    with pytest.raises(rlx.UsageError, match=message):
        train(algo, NO_ENV, "demos=data.npz", options)


@pytest.mark.parametrize(
    "env",
    ["Pendulum", pytest.param("tests.games:Dot env.frame_stack=2", marks=pytest.mark.extended)],
)
def test_a_runs_buffer_gives_its_very_transitions(env):
    """It has two envs, and has wrapped around."""
    algo, offline = ("td3", "td3_bc") if env == "Pendulum" else ("dqn", "cql")
    with built(small(algo, f"env={env}")) as parts:
        while not parts.learner.clock.done:
            parts.learner.run_iteration()
        held = parts.learner.buffer.storage.transitions()
        expected = parts.learner.buffer.batch(np.array(held))
    source = train(algo, f"env={env}", folder="source").path
    with built(small(offline, f"env={env} demos={source} env.num_envs=1")) as parts:
        found = parts.learner.buffer.batch(np.array(held) - held.stop)
    assert (held.start > 0, len(held)) == (True, 70)
    assert_identical(found[:5], expected[:5])


def test_a_resume_keeps_to_the_checkpoint_that_it_began_with():
    options = "steps=120 checkpoint.keep=null buffer.capacity=200"
    train("td3", options, folder="source", stop_at=60)
    unbroken = train("td3_bc", "demos=source", folder="unbroken")
    train("td3_bc", "demos=source", stop_at=60)
    resume("source")
    assert_same_run(resume("run", stop_at=240).path, unbroken.path)
    shutil.rmtree(record("run")["sources"]["demos"]["path"])
    with pytest.raises(rlx.UsageError, match="holds something else"):
        resume("run", "steps=300")


def test_a_run_that_has_no_such_buffer_is_refused():
    train("ppo", "steps=20", folder="ppo"), train("dqn", "steps=20", folder="dqn")
    with pytest.raises(rlx.UsageError, match=r"has no replay buffer.*rlx collect"):
        train("iql", "demos=ppo")
    with pytest.raises(rlx.UsageError, match="other spaces than the run in demos="):
        train("iql", "demos=dqn")
