"""A stopped run goes on exactly; where it cannot, it says so."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import rlx
from rlx.config.files import read_config
from rlx.envs import training_env
from tests.helpers import (
    EACH_KIND,
    TIERED,
    assert_identical,
    assert_same_run,
    record,
    resume,
    rows,
    saved,
    train,
)

WALK = "env=tests.toys:Walk"
OPTIONS = [
    ("sac", "env=HalfCheetah env.num_envs=3 model.normalize_obs=true env.frame_stack=2"),
    ("sac", "env=tests.toys:Spaces env.kwargs={obs:everything,action:boxes}"),
    ("sac", "model._target_=tests.toys:Noisy model.hidden= eval.deterministic=false"),
    ("sac", "buffer=[prioritized,her] env=tests.toys:Reach env.frame_stack=2"),
    ("dqn", "buffer=her buffer.strategy=episode env=tests.toys:BitFlip env.kwargs.bits=3"),
    ("dqn", "env=tests.games:Dot env.kwargs.masked=true env.frame_stack=3"),
    ("ppo", "model=lstm algo.sequence_length=5 env=tests.games:Picky"),
    ("dqn", "env=tests.toys:Spaces env.kwargs.action=choices"),
    ("ppo", "addon=[rnd,ngu] model=gru algo.share_layers=true"),
    ("dqn", "addon=[rnd,ngu] env=tests.games:Dot"),
    ("cem", f"{WALK} env.wrappers=[tests.toys:Curriculum] model.normalize_obs=true"),
    ("ddpg", "algo.noise=ou algo.optimizer=rmsprop"),
    ("ppo", "algo.normalize_reward=true model.normalize_obs=true"),
    ("ppo", f"{WALK} env.wrappers=[tests.toys:Curriculum]"),
]


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        *(pytest.param(*param.values, "", marks=param.marks) for param in EACH_KIND),
        *(pytest.param(*o, marks=pytest.mark.slow) for o in OPTIONS),
    ],
)
def test_a_run_stopped_twice_ends_as_an_unbroken_one(algo, options, capsys):
    assert train(algo, options, stop_at=1).status == "stopped"
    assert 60 < resume("run", stop_at=170).step < 240
    assert resume("run").status == "finished"
    assert "not exact" not in capsys.readouterr().err
    assert_same_run("run", train(algo, options, folder="unbroken").path)


@pytest.mark.parametrize("algo", TIERED)
def test_intervals_change_no_weight(algo):
    quiet = train(algo, "eval.every=0 log.every=0", folder="quiet")
    busy = train(algo, "eval.every=30 log.every=1 checkpoint.every=50 eval.deterministic=false")
    assert len(rows(quiet.path)) == 1
    assert_identical(saved(busy.path)["agent"], saved(quiet.path)["agent"])
    assert_identical(saved(busy.path)["streams"], saved(quiet.path)["streams"])


def test_another_seed_gives_another_run():
    with pytest.raises(AssertionError):
        assert_same_run(train("sac").path, train("sac", "seed=1", folder="other").path)


def test_the_same_command_continues_its_folder_and_another_is_refused():
    train("sac", stop_at=1)
    with pytest.raises(rlx.UsageError, match=r"algo\.gamma: 0\.99 there, 0\.9 here"):
        train("sac", "algo.gamma=0.9")
    assert train("sac").status == "finished"
    assert [entry["step"] for entry in record("run")["resumes"]] == [60]


def test_a_finished_run_is_left_alone_until_steps_extends_it(capsys):
    train("sac", "algo.lr=1e-3")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert resume("run").status == "finished"
    assert before == {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}

    resume("run", "steps=400")
    assert read_config(Path("run/config.yaml"))["steps"] == 400
    longer = train("sac", "algo.lr=1e-3 steps=400", folder="longer")
    assert_identical(saved("run")["agent"], saved(longer.path)["agent"])


def test_extending_a_run_stretches_its_schedules_and_says_so(capsys):
    train("ppo", "algo.lr=linear:1e-3:0")
    run = resume("run", "steps=480", "log.every=1", stop_at=1)
    assert rows(run.path)[-1]["rate/actor_lr"] == 5e-4
    assert "now run over 480 steps, not 240: actor_lr, critic_lr" in capsys.readouterr().err


def test_an_override_takes_effect_and_lasts():
    train("sac", stop_at=1)
    resume("run", "algo.critic_lr=0.5", "log.every=20", stop_at=1)
    resume("run")
    assert [row["step"] for row in rows("run")] == list(range(60, 241, 20))
    assert rows("run")[-1]["rate/critic_lr"] == 0.5


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=1", "seed cannot change"),
        ("algo.gamma=0.5", "algo.gamma cannot change"),
        ("algo=td3", "algo.* cannot change"),
        ("env.kwargs.g=1", "env.kwargs.* cannot change"),
        ("algo.alpha=0.5", "algo.alpha cannot change: it has no effect"),
        ("algo.lrr=1", "Did you mean 'algo.lr'"),
        ("algo.lr=-1", "algo.lr=-1"),
        ("steps=10", "behind the run"),
    ],
)
def test_an_override_that_cannot_take_effect_is_refused_and_changes_nothing(override, message):
    train("sac", stop_at=1)
    before = Path("run/config.yaml").read_text(), record("run")
    with pytest.raises(rlx.UsageError, match=message):
        resume("run", override)
    assert (Path("run/config.yaml").read_text(), record("run")) == before


def test_an_edited_config_is_held_to_the_same_rule():
    config = train("sac", stop_at=1).path / "config.yaml"
    config.write_text(config.read_text().replace("gamma: 0.99", "gamma: 0.5"))
    with pytest.raises(rlx.UsageError, match=r"algo\.gamma cannot change"):
        resume("run")


def test_an_older_checkpoint_forks_and_nothing_is_overwritten():
    train("td3", "checkpoint.every=100 checkpoint.keep=5")
    before = Path("run/metrics.jsonl").read_text()
    forks = [resume("run/checkpoints/100").path.name for _ in range(2)]
    assert forks == ["run-from-100", "run-from-100-2"]
    assert Path("run/metrics.jsonl").read_text() == before
    assert record(forks[0])["wandb_id"] != record("run")["wandb_id"]
    assert_same_run(forks[0], "run")


def test_a_moved_folder_and_a_lone_checkpoint_resume():
    train("dqn", stop_at=1)
    shutil.copytree("run/checkpoints/60", "lone")
    shutil.move("run", "a b=c")
    unbroken = train("dqn", folder="unbroken").path
    assert_same_run(resume("a b=c").path, unbroken)
    assert_identical(saved(resume("lone").path)["agent"], saved(unbroken)["agent"])


def test_a_run_with_no_checkpoint_starts_again_with_one_history():
    train("ppo", stop_at=150)
    shutil.rmtree("run/checkpoints")
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"step": 2')
    assert_same_run(resume("run").path, train("ppo", folder="unbroken").path)
    assert len(Path("run/metrics.abandoned.jsonl").read_text().splitlines()) == 5


def test_without_its_buffer_a_run_refills_with_its_policy_and_no_burst(capsys):
    options = "checkpoint.buffer=false log.every=4 algo.noise_std=0 algo.lr=0 buffer.capacity=500"
    before = rows(train("td3", options, stop_at=100).path)[-1]["updates"]
    assert not list(Path("run").rglob("*.npz"))
    resume("run", "checkpoint.buffer=true")
    assert "refills" in capsys.readouterr().err
    updates = [row["updates"] - before for row in rows("run") if row["step"] > 100]
    assert updates == [0] * 5 + list(range(1, 31))
    (segment,) = Path("run/checkpoints/240").glob("*.npz")
    with np.load(segment) as held:
        played = rlx.load("run").act(held["obs"][0, 0]) / 2
        assert played == pytest.approx(held["action"][0, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (f"{WALK} env.kwargs.source=system", "the same seed and actions gave another episode"),
        ("env.resume=reset", "env.resume is reset"),
        ("env.max_episode_steps=90", "its actions were not kept"),
    ],
)
def test_an_episode_that_cannot_be_rebuilt_is_closed_aloud(options, reason, capsys, monkeypatch):
    monkeypatch.setattr(training_env, "MAX_LOGGED_ACTIONS", 20)
    train("sac", options, "buffer.capacity=500", stop_at=1)
    assert resume("run").status == "finished"
    assert capsys.readouterr().err.count(reason) == 2
    (segment,) = Path("run/checkpoints/240").glob("*.npz")
    with np.load(segment) as held:
        assert held["first"][30].all()
        assert not held["terminated"].any()


def test_minutes_stops_a_run_that_then_resumes():
    assert train("sac", "minutes=1e-9").step == 4
    assert resume("run", "minutes=null").status == "finished"
    assert_same_run("run", train("sac", folder="unbroken").path)


@pytest.mark.parametrize("envs", [1, 3, 8])
def test_intervals_and_the_update_ratio_keep_their_rate_for_any_number_of_envs(envs):
    options = "algo.update_every=2 algo.gradient_steps=3 eval.every=0 log.every=48"
    logged = rows(train("dqn", options, f"env.num_envs={envs}").path)
    assert [row["step"] for row in logged] == [48, 96, 144, 192, 240]
    assert logged[-1]["updates"] == (240 - 20) // 2 * 3
