"""Configs as people type and save them."""

from pathlib import Path

import pytest

import rlx
from rlx.config.compose import TrainCommand
from rlx.utils.nested import dotted
from tests.helpers import awkward, saved, small, train

ALGO = "# @package _global_\ndefaults: [dqn, _self_]\nalgo: {gamma: 0.5}\n"


def values(*arguments):
    return dotted(TrainCommand(arguments).job().values)


def write(name, text, encoding="utf-8"):
    Path("conf", name).parent.mkdir(parents=True, exist_ok=True)
    Path("conf", name).write_bytes(text.encode(encoding))


@pytest.mark.parametrize(
    ("name", "choice"),
    [("CartPole.yml", "CartPole"), ("CartPole.YAML", "CartPole"), ("CartPole.yaml", "cartpole")],
)
def test_a_users_file_is_found_however_it_is_spelled(name, choice):
    write(f"env/{name}", "id: CartPole-v1\nmax_episode_steps: 7\n")
    assert values("--config-dir=conf", f"env={choice}")["env.max_episode_steps"] == 7


def test_a_file_from_a_windows_editor_is_read():
    write("algo/own.yaml", ALGO.replace("\n", "\r\n"), "utf-8-sig")
    assert values("--config-dir=conf", "algo=own")["algo.gamma"] == 0.5


@pytest.mark.parametrize(
    ("name", "text", "encoding", "message"),
    [
        ("algo/own.yaml", ALGO, "utf-16", r"own\.yaml: it is not in UTF-8"),
        ("algo/own.yaml", ALGO, "utf-16-le", r"(?s)own\.yaml: .*save it as UTF-8"),
        ("algo/own.yaml", "# é\n", "cp1252", r"own\.yaml: it is not in UTF-8"),
        ("algo/own.yaml", "a: [", "utf-8", r"own\.yaml: while parsing"),
        ("algo/own.yaml.txt", ALGO, "utf-8", r"Rename .* to own\.yaml"),
        ("own.yaml", "steps: 5\n", "utf-8", r"--config-name own, in .*conf.*defaults: \[rlx"),
    ],
)
def test_an_unreadable_file_is_named_with_the_cause(name, text, encoding, message):
    write(name, text, encoding)
    with pytest.raises(rlx.UsageError, match=message):
        values("--config-dir=conf", "algo=own" if "/" in name else "--config-name=own")


def test_groups_are_chosen_in_any_case():
    typed = values("algo=DQN", "model=MLP", "buffer=[Prioritized,HER]", "preset=None")
    assert typed == values("algo=dqn", "model=mlp", "buffer=[prioritized,her]", "preset=none")


@pytest.mark.parametrize("folder", ["données/é", "my run (2)", "a=b"])
def test_a_folder_needs_no_inner_quotes(folder):
    assert TrainCommand([f"hydra.run.dir={folder}"]).job().folder == Path(folder).absolute()


def test_nor_does_a_value_with_other_letters():
    got = values("wandb.name=é", "wandb.tags=[ü,a]", "env.kwargs.x={city:Zürich,all:[ß,1]}")
    assert (got["wandb.name"], got["wandb.tags"]) == ("é", ["ü", "a"])
    assert (got["env.kwargs.x.city"], got["env.kwargs.x.all"]) == ("Zürich", ["ß", 1])


def test_pythons_none_is_null_or_names_the_spelling():
    got = values("wandb.entity=None", "demos=None")
    assert got["wandb.entity"] is got["demos"] is None
    with pytest.raises(rlx.UsageError, match=r"algo\.max_grad_norm=None: .*write null"):
        train("ppo", "algo.max_grad_norm=None")


def test_no_is_false_for_rlxs_own_keys():
    policy = saved(train("ppo", "model.normalize_obs=no steps=20").path)["agent"]["policy"]
    assert not any("moments" in name for name in policy)


@pytest.mark.parametrize(
    ("typed", "spelling"),
    [
        ("flag=no", "false"),
        ("flag=off", "false"),
        ("size=None", "null"),
        ("size={a:[Yes]}", "true"),
    ],
)
def test_an_env_argument_that_would_be_text_by_mistake_is_refused(typed, spelling):
    with pytest.raises(rlx.UsageError, match=f"Write {spelling}"):
        train("ppo", awkward("Typed", f"env.kwargs.{typed}"))


def test_other_text_for_a_flag_is_pointed_out(capsys):
    train("ppo", awkward("Typed", "env.kwargs.flag=flase"))
    assert "gives the env the text 'flase'" in capsys.readouterr().err


def test_a_number_that_training_would_round_to_zero_is_refused():
    with pytest.raises(rlx.UsageError, match="round to 0"):
        train("ppo", awkward("Typed", "env.kwargs.size=1e-320"))


def test_text_that_is_meant_reaches_the_env(calls, cli):
    train("ppo", awkward("Typed", "env.kwargs.mode=off env.kwargs.size='no'"))
    assert calls[0] == (True, "off", "no")
    assert cli("eval run env.kwargs.flag=no")[0] == 2


def test_a_part_of_a_mapping_or_list_is_set_by_its_own_key(calls, cli):
    given = "env.kwargs.costs={1:0.5,2:1} env.kwargs.costs.1=9 env.kwargs.sizes=[1,2]"
    train("ppo", awkward("Arguments", given, "eval.env.kwargs.costs.3=4"))
    assert calls[0] == {"costs": {1: 9, 2: 1}, "sizes": [1, 2]}
    cli("eval run env.kwargs.costs.2=7 env.kwargs.sizes.0=5", ["env.kwargs.x='\\${a}'"])
    assert calls[-1] == {"costs": {1: 9, 2: 7, 3: 4}, "sizes": [5, 2], "x": "${a}"}


@pytest.mark.parametrize("key", ["comment", "name", "+additional_parameters.x"])
def test_a_line_break_cannot_reach_the_slurm_script(key, cli):
    setting = f"{'+' * ('+' in key)}hydra.launcher.{key.lstrip('+')}='a\nb'"
    status, _, err = cli("train -m --dry-run hydra/launcher=slurm", small("ppo"), [setting])
    assert (status, "has a line break" in err) == (2, True)
