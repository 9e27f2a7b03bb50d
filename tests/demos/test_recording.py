"""Getting demonstrations, and finding them again."""

import re
import shlex
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rlx
from rlx.reports.runs import read_runs
from rlx.utils.randomness import Stream, derive_seed
from tests import toys
from tests.helpers import ROOT, assert_same_run, record, resume, rows, source, train

PENDULUM = "env=Pendulum", "env.max_episode_steps=17"


def test_collect_writes_the_policys_steps_in_the_envs_units_from_episodes_of_their_own(cli):
    policy = rlx.load(train("sac", "env.frame_stack=2 steps=40").path)
    status, out, _ = cli("collect run episodes=3", ["out=a b/demos.npz"])
    assert (status, "3 episodes, 51 steps" in out) == (0, True)
    with np.load("a b/demos.npz") as arrays:
        demos = dict(arrays)
    assert list(demos) == ["obs", "action", "next_obs", "reward", "terminated", "truncated"]
    assert np.flatnonzero(demos["truncated"]).tolist() == [16, 33, 50]
    env = gym.make("Pendulum-v1")
    scored, _ = env.reset(seed=derive_seed(0, Stream.EVAL_EPISODE, 0))
    obs, _ = env.reset(seed=derive_seed(0, Stream.DEMO_EPISODE, 0))
    assert not np.array_equal(obs, scored)
    for row in range(17):
        action = policy.act(obs)
        assert np.array_equal([*obs, *action], [*demos["obs"][row], *demos["action"][row]])
        obs, reward, *_ = env.step(action)
        assert demos["reward"][row] == np.float32(reward)

    before = Path("a b/demos.npz").read_bytes()
    for arguments, message in [
        (["out=a b/demos.npz"], "exists"),
        ("out=demos.pkl", "must end in .npz"),
        ("episode=3", "Did you mean 'episodes'"),
        ("episodes=0", "episodes=0"),
    ]:
        status, _, err = cli("collect run", arguments)
        assert (status, message in err) == (2, True), err
    assert Path("a b/demos.npz").read_bytes() == before


def test_a_recorder_copies_marks_unfinished_episodes_and_saves_after_a_crash():
    with pytest.raises(KeyboardInterrupt), rlx.record(toys.Counting(), "demos.npz") as env:
        for length in (3, 1, 2):
            env.reset()
            for _ in range(length):
                env.step(0.5)
        raise KeyboardInterrupt
    with np.load("demos.npz") as demos:
        assert demos["obs"].tolist() == [[0, 0], [0, 1], [0, 2], [1, 0], [2, 0], [2, 1]]
        assert np.flatnonzero(demos["terminated"]).tolist() == [2]
        assert np.flatnonzero(demos["truncated"]).tolist() == [3, 5]
    with pytest.raises(rlx.UsageError, match="exists"):
        rlx.record(toys.Counting(), "demos.npz")
    assert rlx.record(toys.Counting(), "demos.npz", True).play(lambda obs: [0], 2) == [6, 6]


@pytest.mark.parametrize(("algo", "key"), [("bc", "demos"), ("distill_q", "teacher")])
@pytest.mark.slow
def test_a_run_finds_its_moved_source_by_checksum_or_says_what_it_needs(algo, key, monkeypatch):
    copy = shutil.copy if key == "demos" else shutil.copytree
    copy(source(key, *PENDULUM), "first.npz")
    copy(source(key, "env=Pendulum", "env.max_episode_steps=16"), "other.npz")
    train(algo, f"{key}=first.npz", stop_at=1)
    checksum = record("run")["sources"][key]["checksum"]
    unbroken = train(algo, f"{key}=first.npz", folder="unbroken").path

    Path("elsewhere").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        resume("../run", stop_at=1)
    shutil.move("first.npz", "moved.npz")
    need = f"needs its {key}, with checksum {checksum[:12]}.*rlx resume RUN {key}=PATH"
    with pytest.raises(rlx.UsageError, match=need):
        resume("run")
    with pytest.raises(rlx.UsageError, match=f"(?s)other.npz.* holds something else.*{need}"):
        resume("run", f"{key}=other.npz")
    assert_same_run(resume("run", f"{key}=moved.npz").path, unbroken)
    shutil.rmtree("moved.npz") if key == "teacher" else Path("moved.npz").unlink()
    assert rlx.load("run").act([1, 0, 0]).shape == (1,)


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        *(
            (algo, "demos=", f"algo={algo} needs demos=")
            for algo in ("bc", "dqfd", "sac_bc", "gail")
        ),
        ("sac", "addon=gail", "addon=gail needs demos="),
        ("distill", "teacher=", "needs teacher=RUN"),
        ("sac", "teacher=run", "teacher= has no effect"),
        ("ppo", "demos=auto", "demos= has no effect"),
        ("r2d1", "demos=auto", "demos= has no effect"),
        ("bc", "demos=absent.npz", "no such file"),
        ("bc", "demos=''", "should be a path"),
        pytest.param("bc", f"demos={'x' * 300}", "Cannot read", id="long"),
        ("bc", "addon=rnd", "learns from no reward"),
        ("bc", "ray.actors=2", "steps no env"),
    ],
)
def test_a_source_that_is_missing_or_idle_is_refused(algo, options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train(algo, options)
    assert not Path("run").exists()


def test_a_report_groups_runs_by_what_their_demonstrations_held():
    for seed, (limit, name) in enumerate(
        [(17, "demos.npz"), (17, "./demos.npz"), (16, "demos.npz")]
    ):
        shutil.copy(source("demos", "env=Pendulum", f"env.max_episode_steps={limit}"), name)
        train("bc", f"demos={name} steps=1 seed={seed}", folder=f"runs/{seed}")
    first, same, other = (run.settings["demos"] for run in read_runs([Path("runs")], None)[0])
    assert first == same != other


def documented_commands():
    page = (ROOT / "docs" / "demonstrations.md").read_text()
    lines = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines]


def test_the_three_commands_of_the_docs_run(cli):
    teacher, collect, student = documented_commands()
    brief = "steps=64 eval.episodes=1 wandb.mode=disabled"
    assert [cli(teacher, brief)[0], cli(collect)[0], cli(student, brief)[0]] == [0, 0, 0]
    assert rows("student")[-1]["updates"] == 64


@pytest.mark.slow
def test_the_three_commands_of_the_docs_give_a_student_as_good_as_its_teacher(cli):
    assert [cli(command)[0] for command in documented_commands()] == [0, 0, 0]
    teacher, student = (rows(name)[-1]["eval/return"] for name in ("teacher", "student"))
    assert student >= 0.9 * teacher > 400
