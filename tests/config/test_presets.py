"""General defaults, presets for an env, and who inherits them."""

import shutil
from pathlib import Path

import pytest

import rlx
from rlx.builders.agents import agent_config, reward_normalization
from rlx.config import presets
from rlx.config.compose import TrainCommand
from rlx.config.includes import files_of
from rlx.core.run_config import RunConfig
from rlx.envs.names import resolve
from rlx.jobs.launch import pinned, preset_notice
from rlx.jobs.source_settings import fitted
from rlx.sweeps.growth import grown
from rlx.sweeps.sweep import SweepFolder
from rlx.sweeps.task import Task
from rlx.utils.nested import dotted
from tests.helpers import RECIPES, assert_same_run, record, resume, saved, tiered, train

OWN = "env=tests.toys:Walk"


def job(arguments):
    return TrainCommand(arguments.split()).job()


def values(arguments):
    return dotted(job(arguments).values)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def an_env_of(entry):
    return (
        entry["envs"][0].replace("dm_control/*", "dm_control/cheetah-run").replace("*", "Breakout")
    )


@pytest.mark.parametrize("algo", [name for name in RECIPES if presets.entries(name)])
@pytest.mark.extended
def test_every_entry_names_real_envs_and_valid_settings(algo):
    for entry in presets.entries(algo):
        for name in entry["envs"]:
            resolve(an_env_of({"envs": [name]}))
        preset = entry["preset"] if isinstance(entry["preset"], str) else entry["preset"][0]
        composed = job(f"algo={algo} env={an_env_of(entry)} preset={preset}")
        agent_config(RunConfig.parse(composed.values))
        assert composed.preset.settings == dotted(entry["settings"])


@pytest.mark.parametrize("algo", tiered("tqc", "sac_gmm", extended=RECIPES))
def test_what_a_recipe_inherits_is_valid_for_it(algo):
    envs = {an_env_of(entry) for name in RECIPES for entry in presets.entries(name)}
    inherited = {
        repr(found): env
        for env in sorted(envs)
        if (found := presets.find("auto", algo, env)).owner != algo
    }
    assert inherited
    for env in inherited.values():
        agent_config(RunConfig.parse(job(f"algo={algo} env={env}").values))


@pytest.mark.parametrize("algo", ["sac", "dqn", "ppo"])
def test_paper_is_the_recipe_and_an_unknown_env_gets_the_general_defaults(algo):
    recipe = {k: v for file in files_of(f"algo/{algo}") for k, v in file.settings.items()}
    general = dotted(presets.table(algo)["general"])
    assert recipe.items() <= values(f"algo={algo} {OWN} preset=paper").items()
    assert not general.items() <= recipe.items()
    for options in (OWN, "env=CartPole preset=none", "env.id=tests.toys:Walk"):
        assert general.items() <= values(f"algo={algo} {options}").items()


@pytest.mark.parametrize(
    ("algo", "parent"), [("gail", "ppo"), ("ppo_kl", "ppo"), ("tqc", "sac"), ("redq", "sac")]
)
def test_a_recipe_inherits_its_parents_preset(algo, parent):
    own, theirs = (job(f"algo={name} env=Hopper").preset for name in (algo, parent))
    assert own == theirs
    assert own.settings


def test_a_recipes_own_settings_win_over_what_it_inherits():
    redq = values("algo=redq env=MountainCarContinuous")
    assert (redq["algo.gsde"], redq["algo.gradient_steps"], redq["algo.update_every"]) == (
        True,
        20,
        1,
    )
    assert values(f"algo=rainbow {OWN}")["model.normalize_obs"]
    assert job("algo=td3_bc env=Hopper").preset.settings == {}


def test_a_users_files_get_the_presets_of_what_they_extend():
    write("own/algo/mine.yaml", "# @package _global_\ndefaults: [ppo, _self_]\nalgo: {lr: 0.5}")
    write("own/algo/plain.yaml", "defaults: [mine, _self_]\ninitial_std: 0.25")
    write("own/env/short.yaml", "id: Hopper-v5\nnum_envs: 3")
    tuned = values("algo=ppo env=Hopper")
    own = values("--config-dir own algo=plain env=short")
    assert (own["algo.lr"], own["algo.initial_std"], own["env.num_envs"]) == (0.5, 0.25, 3)
    assert own["algo.rollout_steps"] == tuned["algo.rollout_steps"] == 256
    general = values(f"--config-dir own algo=mine {OWN}")
    assert (general["algo.lr"], general["algo.normalize_reward"]) == (0.5, True)


def test_a_run_says_what_is_untuned_inherited_or_untested():
    assert "algo=sac is untuned for tests.toys:Walk" in preset_notice(job(f"algo=sac {OWN}"))
    assert preset_notice(job(f"algo=sac {OWN} preset=none")) is None
    assert "from sac, applies" in preset_notice(job("algo=tqc env=HalfCheetah"))
    assert "untested" not in preset_notice(job("algo=sac env=HalfCheetah"))
    assert "untested in rlx" in preset_notice(job("algo=c51 env=ALE/Pong-v5"))


def test_a_preset_chooses_her_unless_a_buffer_is_named():
    assert values("algo=sac env=FetchReach")["buffer.strategy"] == "future"
    assert "buffer.strategy" not in values("algo=sac env=FetchReach buffer=replay")


@pytest.mark.parametrize(
    ("options", "is_normalised"),
    [
        ("algo=sac", True),
        ("algo=c51", True),
        ("algo=acer", True),
        ("algo=sac buffer=her", False),
        ("algo=sac algo.learn_alpha=false", False),
        ("algo=sac algo.reward_scale=5", False),
        ("algo=sac algo.offline=true", False),
        ("algo=c51 algo.support=[0,100]", False),
        ("algo=dqfd", False),
        ("algo=diayn", False),
    ],
)
def test_auto_leaves_rewards_alone_where_a_setting_depends_on_their_size(options, is_normalised):
    config = RunConfig.parse(job(f"{options} {OWN}").values)
    assert config.buffer["normalize_reward"] == "auto"
    assert reward_normalization(config) is is_normalised


@pytest.mark.parametrize("algo", tiered("dqn", "acer", extended=RECIPES))
def test_a_run_with_the_general_defaults_resumes_exactly(algo):
    train(algo, "preset=none", stop_at=120)
    assert_same_run(resume("run").path, train(algo, "preset=none", folder="whole").path)


@pytest.mark.parametrize("algo", ["sac", "c51", "ppo", "acer"])
@pytest.mark.extended
def test_the_general_defaults_do_not_depend_on_the_rewards_unit(algo):
    def weights(scale):
        wrapper = f"env.wrappers=[{{_target_:tests.toys.ScaledReward,factor:{scale}}}]"
        run = train(algo, "preset=none", wrapper, folder=f"run{scale}")
        return next(rlx.load(run.path).agent.policy.network.parameters()).detach()

    assert (weights(1) - weights(128)).abs().max() < 1e-4


@pytest.mark.parametrize(("first", "second"), [("paper", "none"), ("none", "paper")])
def test_init_from_brings_the_settings_that_its_weights_need(first, second, capfd):
    train("c51", f"preset={first} model.hidden= steps=40", folder="source")
    train("c51", f"preset={second} model.hidden= steps=40 init_from=source")
    assert "As in the run of init_from" in capfd.readouterr().err
    source, own = (record(name)["config"] for name in ("source", "run"))
    assert (own["model"], own["buffer"]) == (source["model"], source["buffer"])
    shutil.rmtree("source")
    assert train("c51", f"preset={second} model.hidden= steps=40 init_from=source").step == 40


def test_init_from_keeps_its_convolutions_where_a_preset_has_others():
    source = job("algo=ppo env=ALE/Pong-v5 preset=paper").values
    own = fitted(job("algo=ppo env=ALE/Pong-v5 init_from=source"), source)
    assert own["model"] == source["model"]


def test_init_from_brings_those_settings_also_if_a_model_is_chosen():
    train("ppo", OWN, "preset=paper model=gru steps=1", folder="source")
    run = train("ppo", OWN, "preset=none model=gru steps=1 init_from=source")
    assert saved(run.path)["config"]["model"]["layer_norm"] is False


def test_a_run_does_not_announce_a_default_that_init_from_replaces(capfd):
    train("ppo", OWN, "preset=paper steps=1", folder="source")
    train("ppo", OWN, "preset=auto steps=1 init_from=source")
    said = capfd.readouterr().err
    assert "untuned" in said
    assert ("normalize_obs=False" in said, "normalize_obs=True" in said) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "key", "value"),
    [
        (f"algo=sac {OWN} algo.learn_alpha=false", "algo.alpha", 1),
        ("algo=sac env=HalfCheetah algo.learn_alpha=false", "algo.alpha", 0.2),
        (f"algo=dqn {OWN} algo.gradient_steps=4", "algo.update_every", 4),
        ("algo=dqn env=CartPole algo.update_every=128", "algo.gradient_steps", 128),
        ("algo=sac env=Hopper algo.target_entropy=-2", "algo.learn_alpha", True),
        ("algo=rlpd env=Hopper", "algo.learn_alpha", True),
        ("algo=ppo env=ALE/Pong-v5 algo.critic_lr=1e-3", "algo.share_layers", False),
        (f"algo=vpg {OWN} algo.lr=1e-3", "algo.actor_lr", None),
        (f"algo=vpg {OWN} algo.share_layers=true", "algo.actor_lr", None),
        (f"algo=a2c {OWN} algo.rollout_steps=1", "algo.normalize_advantage", False),
        (f"algo=a2c {OWN} model=gru algo.sequence_length=10", "algo.rollout_steps", 5),
        (f"algo=ppo {OWN} addon=rnd", "model.layer_norm", False),
        (f"algo=ppo_kl {OWN} addon=ngu", "model.layer_norm", False),
        (f"--config-dir own algo=ppo {OWN} addon=mine", "model.layer_norm", False),
        (f"--config-dir own --config-name curious {OWN}", "model.layer_norm", False),
        (f"--config-dir own --config-name curious {OWN} addon=[]", "model.layer_norm", True),
        (f"algo=ppo {OWN}", "model.layer_norm", True),
        (f"algo=dqn {OWN} addon=rnd", "model.layer_norm", True),
        ("algo=ppo env=ALE/Pong-v5 model=resnet", "model.vision.kernels", None),
        ("algo=ppo env=ALE/Pong-v5 model.vision.channels=[8,8,8]", "model.vision.strides", None),
        ("algo=sac_v env=MountainCarContinuous", "algo.learning_starts", 1000),
        (f"algo=sac {OWN} model._target_=tests.toys.Noisy", "algo.critic_layer_norm", False),
        (f"algo=sac {OWN} buffer=[prioritized,her]", "buffer.n_step", 1),
        (f"--config-dir own algo=dqn {OWN} buffer=mine", "buffer.n_step", 7),
        ("algo=rainbow env=MountainCar", "buffer.normalize_reward", "auto"),
        ("algo=diayn env=FetchReach", "buffer.strategy", None),
    ],
)
def test_a_preset_gives_way_to_what_it_would_spoil(arguments, key, value):
    write("own/buffer/mine.yaml", "defaults: [replay, _self_]\nn_step: 7")
    write("own/addon/mine.yaml", "defaults: [rnd, _self_]")
    write("own/curious.yaml", "defaults: [rlx, _self_, override algo: ppo, override addon: rnd]")
    assert values(arguments).get(key) == value


def stored_by_0_1(arguments):
    """With the defaults of that release, as the one task of a sweep."""
    old = job(f"{arguments} preset=paper").values | {"preset": "auto", "defaults_version": 1}
    return Task("0", "", pinned(old), arguments.split(), [])


def added_to(old, arguments):
    tasks = [Task("1", "", pinned(job(x).values), x.split(), []) for x in arguments]
    return [dotted(task.values) for task in grown([old], tasks, SweepFolder(Path("sweep")))[1:]]


def test_an_older_sweep_hands_its_settings_only_to_jobs_of_the_same_kind():
    first = "algo=c51 env=Acrobot"
    others = [first, f"{first} seed=1", f"{first} model=simba", f"algo=c51 {OWN}"]
    seed, simba, elsewhere = added_to(stored_by_0_1(first), others)
    assert (seed["algo.support"], seed["buffer.normalize_reward"]) == ([-10, 10], False)
    assert (seed["model.hidden"], simba["model.hidden"]) == ([64, 64], [512, 512])
    assert (elsewhere["algo.support"], elsewhere["buffer.normalize_reward"]) == (None, "auto")


def test_an_older_sweep_keeps_its_buffer_and_its_bonus():
    first = "algo=sac env=FetchReach addon=[]"
    (seed,) = added_to(stored_by_0_1(first), [first, f"{first} seed=1"])
    assert "buffer.strategy" not in seed
    old = stored_by_0_1(first := "algo=ppo env=Acrobot addon=rnd")
    old.values["addon"]["rnd"] |= {"coef": 0.1, "return_gamma": None}
    (seed,) = added_to(old, [first, f"{first} seed=1"])
    assert (seed["addon.rnd.coef"], seed["addon.rnd.return_gamma"]) == (0.1, None)


def test_init_from_an_older_run_keeps_what_that_has_learned():
    source = saved(train("sac", "steps=60", folder="source").path)["agent"]["temperature"]
    own = saved(train("sac", "preset=none steps=2 init_from=source").path)["agent"]["temperature"]
    assert own["log_alpha"] == source["log_alpha"] != 0
