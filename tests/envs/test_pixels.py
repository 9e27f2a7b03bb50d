"""Learning from what an env draws."""

import gc
import subprocess
import sys

import numpy as np
import pytest

import rlx
from tests.envs.test_packages import make, play
from tests.helpers import RLX, assert_same_run, small

slow = pytest.mark.slow


def test_an_action_is_repeated_until_the_episode_ends_and_its_rewards_are_summed():
    env = make("tests.toys:Filmed", "env.action_repeat=2", "env.pixels=8")
    assert env.reset()[0].shape == (8, 8, 3)
    steps = [env.step([0]) for _ in range(2)]
    assert [(obs.min(), obs.max(), *rest) for obs, *rest, _ in steps] == [
        (120, 120, 1 + 2, False, False),
        (180, 180, 3, True, False),
    ]


@pytest.mark.parametrize(
    "name",
    [
        "Pendulum",
        pytest.param("HalfCheetah", marks=slow),
        pytest.param("InvertedPendulum", marks=slow),
    ],
)
def test_a_frame_depends_on_its_own_episode_alone(name):
    alone = make(name, "env.pixels=32")
    expected = play(alone, 1, 0, steps=5)
    alone.close()
    assert len(np.unique(expected, axis=0)) > 2
    first, second, third = (make(name, "env.pixels=32") for _ in range(3))
    play(first, 2, 1, steps=9), play(second, 3, 2, steps=9)
    second.close()
    assert np.array_equal(play(first, 1, 0, steps=5), expected)
    del alone, second
    gc.collect()
    for env in (third, first):
        assert np.array_equal(play(env, 1, 0, steps=5), expected)
    first.close(), third.close()


@slow
def test_a_camera_must_exist_and_a_large_frame_is_whole():
    with pytest.raises(rlx.UsageError, match=r"no camera nope. It has -1 \(free\), 0 \(track\)"):
        make("HalfCheetah", "env.pixels=32", "env.kwargs.camera_name=nope")
    env = make("HalfCheetah", "env.pixels=600")
    assert env.reset(seed=0)[0].any((1, 2)).all()
    env.close()


@slow
def test_the_camera_follows_a_runner():
    env = make("HalfCheetah", "env.pixels=32")
    near, inner = env.reset(seed=0)[0].astype(int), env.unwrapped
    inner.set_state(inner.data.qpos + 20 * np.eye(9)[0], inner.data.qvel)
    far = env.observation(None).astype(int)
    env.close()
    cheetah = [(frame[..., 0] > frame[..., 2] + 15).sum() for frame in (near, far)]
    assert cheetah[1] > 0.7 * cheetah[0] > 0


@slow
@pytest.mark.parametrize(
    "env",
    [
        "HalfCheetah env.pixels=32",
        "dm_control/cartpole-swingup env.pixels=32",
        "dm_control/cheetah-run",
    ],
)
def test_a_simulator_trains_and_resumes_exactly_in_a_new_process(env):
    arguments = small("sac", f"env={env} env.action_repeat=2 steps=120")
    for command in (
        ["train", *arguments, "minutes=1e-9", "hydra.run.dir=run"],
        ["resume", "run", "minutes=null"],
        ["train", *arguments, "hydra.run.dir=unbroken"],
    ):
        said = subprocess.run([*RLX, *command], capture_output=True, text=True)
        assert (said.returncode, "not exact" in said.stderr, "Traceback" in said.stderr) == (
            0,
            False,
            False,
        ), said.stderr
    assert_same_run("run", "unbroken")


@pytest.mark.extended
def test_dm_control_leaves_other_libraries_deprecation_warnings_off():
    program = (
        "import warnings; from rlx.envs.names import resolve; resolve('dm_control/cheetah-run'); "
        "warnings.warn_explicit('outdated', DeprecationWarning, 'library.py', 1)"
    )
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (said.returncode, "outdated" in said.stderr) == (0, False), said.stderr
