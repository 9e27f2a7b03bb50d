"""From a command line to a config: presets, overrides, and refusals."""

import re
from pathlib import Path

import pytest

import rlx
from rlx.config.compose import TrainCommand
from rlx.config.files import read_config
from rlx.core.run_config import RunConfig
from rlx.envs.names import resolve
from tests.helpers import ROOT, assert_same_run, small, train


def job(line):
    return TrainCommand(line.split()).job()


def test_the_algorithm_picks_its_buffer_and_model_and_the_command_line_wins():
    ppo, wide = job("algo=ppo").values, job("algo=ppo model.hidden=[512]").values
    assert (ppo["buffer"]["_target_"].split(".")[-1], ppo["model"]["hidden"]) == (
        "RolloutBuffer",
        [64, 64],
    )
    assert wide["model"]["hidden"] == [512]


@pytest.mark.parametrize("env", ["Pendulum", "pendulum", "Pendulum-v1"])
def test_a_preset_follows_the_env_however_it_is_spelt(env):
    assert job(f"algo=sac env={env}").values["algo"]["lr"] == 1e-3
    assert job(f"algo=sac env={env} preset=paper").values["algo"]["lr"] == 3e-4
    typed = job(f"algo=sac env={env} algo.lr=0.5")
    assert typed.values["algo"]["lr"] == 0.5
    assert "algo.lr" not in typed.preset.settings
    assert "steps" in typed.preset.settings


def test_every_env_file_names_a_registered_env_or_a_tensor_env():
    for file in (ROOT / "conf" / "env").glob("*.yaml"):
        env_id, kind = resolve(read_config(file)["id"])
        assert (f"Tensor{kind.__name__}" if kind else env_id).startswith(file.stem)


@pytest.mark.parametrize(("count", "factor"), [(1, 1), (127, 1), (128, 2), ("4e3", 62)])
def test_default_intervals_grow_with_many_envs(count, factor):
    config = RunConfig.parse(job(f"env.num_envs={count} log.every=7").values)
    intervals = config.eval.every, config.checkpoint.every, config.log.every
    assert intervals == (10_000 * factor, 50_000 * factor, 7)


@pytest.mark.parametrize("written", ["1e5", "100_000", "100000", "1.0e+5"])
def test_steps_can_be_written_as_people_do(written):
    assert RunConfig.parse(job(f"steps={written}").values).steps == 100_000


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("algo=sca", "There is no algo 'sca'. Did you mean 'sac'"),
        ("preset=nome", "Did you mean 'none'"),
        ("model=mpl", "Did you mean 'mlp'"),
        ("algo.gama=0.9", "Did you mean 'algo.gamma'"),
        ("lr=0.1", "Did you mean 'algo.lr'"),
        ("algo=drq", "Did you mean 'drqv2'"),
        ("algo=simba", "Did you mean model=simba"),
        ("algo=crossq algo.gsde=true", "with algo=crossq. It belongs to other algorithms"),
        ("+algo.gama=0.9", "There is no key algo.gama. Did you mean 'gamma'"),
        ("+stepz=5", "There is no key stepz. Did you mean 'steps'"),
        ("+model.depth=2", "There is no key model.depth"),
        ("algo=ppo buffer.n_step=3", "There is no key buffer.n_step with algo=ppo.$"),
        ("algo=ppo buffer=replay", "algo=ppo cannot learn from a Replay"),
        ("algo.gamma=1.5", "algo.gamma=1.5: should be less than or equal to 1"),
        ("algo.lr=-1", "algo.lr=-1: should be 0 or more"),
        ("algo.lr=linaer:1:0", "Did you mean 'linear'"),
        ("algo.batch_size=0", "algo.batch_size=0"),
        ("algo.optimizer=adamm", "Did you mean 'adam'"),
        ("algo.optimizer.momentum=0.9", "adam has no setting momentum"),
        ("algo.learn_alpha=false algo.alpha_lr=0.1", "alpha_lr has no effect"),
        ("algo=ppo algo.batch_size=1", "A minibatch of one"),
        ("model.activation=rellu", "Did you mean 'relu'"),
        ("model.hidden=[0]", "model.hidden.0=0"),
        ("model._target_=tests.toys:Noisy model.hidden=[3]", "model.hidden has no effect"),
        ("steps=0.5", "steps=0.5"),
        ("seed=-1", "seed=-1"),
        ("seed=0,1", "multirun"),
        ("jobs=2", "only in a sweep"),
        ("hydra/launcher=slurm", "only in a sweep"),
        ("hydra.run.dir=", "hydra.run.dir is empty"),
        ("hydra.sweep.dir=x", "Set hydra.run.dir"),
        ("hydra.job.chdir=true", "hydra.job.chdir has no effect"),
        ("init_part=encoder", "no effect without init_from"),
        ("device=gpu", "should be auto, cpu, cuda"),
        ("device=cuda:99", "not available"),
        ("env.num_envs=4 buffer.capacity=3", "at least 4, to hold a step of every env"),
        ("wandb.mode=ofline", "Did you mean 'offline'"),
        ("sac", "An override is key=value"),
        ("--confg-dir=x", "Did you mean '--config-dir'"),
        ("--config-dir=nowhere", "no config folder"),
        ("init_from=nowhere", "There is no .*nowhere"),
    ],
)
def test_a_mistake_is_refused_by_name_before_any_folder_is_made(line, message):
    with pytest.raises(rlx.UsageError, match=message):
        rlx.train("env=Pendulum", "steps=1", *line.split())
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("algo", "options", "key"),
    [
        ("ppo", "env=CartPole algo.initial_std=0.3", "algo.initial_std"),
        ("ddpg", "algo.target_noise_clip=0.1", "algo.target_noise_clip"),
        ("dqn", "env=FrozenLake model.normalize_obs=true", "model.normalize_obs"),
        ("td3", "algo.actor_lr=0.1 algo.critic_lr=0.1", "algo.lr"),
    ],
)
def test_a_key_that_this_env_or_other_keys_leave_idle_is_pointed_out(algo, options, key, capsys):
    train(algo, options, "steps=30")
    assert re.findall(r"(\S+) has no effect", capsys.readouterr().err) == [key]


def test_a_runs_config_alone_repeats_it():
    train("td3", "seed=3 env.kwargs.g=5 env.wrappers=[tests.toys:Curriculum]")
    again = rlx.train("--config-dir", "run", "--config-name", "config")
    assert again.path.parent == Path("outputs/Pendulum-v1/td3").absolute()
    assert_same_run(again.path, "run")


def test_a_users_folder_adds_envs_and_recipes():
    for group, text in {
        "env": "id: tests.toys:Counting\nkwargs: {length: 4}",
        "algo": "# @package _global_\ndefaults: [sac, _self_]\nalgo: {critics: 3}",
    }.items():
        Path("mine", group).mkdir(parents=True)
        Path("mine", group, "own.yaml").write_text(text)
    values = job("algo=own --config-dir mine env=own").values
    assert (values["algo"]["name"], values["algo"]["critics"]) == ("own", 3)
    assert values["env"]["kwargs"] == {"length": 4}

    Path("mine/algo/own.yaml").write_text("defaults: [sac, _self_]\nalgo: {critics: 3}")
    with pytest.raises(rlx.UsageError, match="needs '# @package _global_'"):
        job("algo=own --config-dir mine")


def test_a_folder_that_holds_other_work_is_not_overwritten():
    Path("run").mkdir()
    Path("run/config.yaml").write_text("precious")
    with pytest.raises(rlx.UsageError, match=r"already holds config\.yaml"):
        rlx.train(*small("sac"), "hydra.run.dir=run")
    assert Path("run/config.yaml").read_text() == "precious"


def test_the_fast_preset_applies_on_any_env_and_gives_way_to_the_command_line():
    job = TrainCommand(["env=Hopper", "preset=fast", "algo.tau=0.5"]).job()
    assert job.values["model"]["hidden"] == job.preset.settings["model.hidden"] != [256, 256]
    assert (job.values["algo"]["tau"], "algo.tau" in job.preset.settings) == (0.5, False)
