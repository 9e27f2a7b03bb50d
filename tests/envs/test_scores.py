"""A score means the same for every run, and at every evaluation."""

import json
import re

import numpy as np
import pytest

from rlx.utils.randomness import Stream, derive_seed
from tests.helpers import awkward, column, rows, small, train

pytestmark = pytest.mark.extended
OLD = "env.seed_scheme=1 eval.env_state=train"


def returns(cli, *options):
    return json.loads(cli("eval run --json", *options)[1])["returns"]


def test_each_evaluation_starts_from_a_new_env_and_its_episodes_follow_one_another(cli):
    train("ppo", awkward("Levels", "eval.episodes=3"))
    assert column("run", "eval/return") == [-2, -2, -2]
    assert returns(cli) == [-1, -2, -3]
    assert returns(cli, "env_state=train") == [-14, -14, -14]


@pytest.mark.parametrize("prefix", ["", "eval."])
def test_a_typed_override_is_obeyed_even_if_it_repeats_the_configured_value(prefix, cli):
    train("ppo", awkward("Levels", "env.kwargs.level=4", OLD))
    assert returns(cli) == [-18, -18]
    assert returns(cli, f"{prefix}env.kwargs.level=4") == [-5, -6]


@pytest.mark.parametrize(("scheme", "score"), [(2, -5.5), (1, -18)])
def test_so_is_one_in_the_config_except_in_a_run_from_before_that(scheme, score, cli):
    options = f"env.kwargs.level=4 eval.env.kwargs.level=4 {OLD} env.seed_scheme={scheme}"
    train("ppo", awkward("Levels", options))
    assert column("run", "eval/return")[-1] == np.mean(returns(cli)) == score


@pytest.mark.parametrize(
    ("wrapper", "counts"),
    [
        ("Toll", [1.5] * 3),
        ("HeadStart", [1.5] * 3),
        ("Centred", [6, 10, 14]),
        ("DeclaredToll", [6, 10, 14]),
    ],
)
def test_only_a_wrapper_that_normalises_takes_its_state_from_training(wrapper, counts, capsys):
    train("ppo", awkward("Steps", f"env.wrappers=[tests.awkward:{wrapper}] log.info=[count]"))
    assert column("run", "eval/info/count") == counts
    guess = {"Centred": ["False"], "DeclaredToll": []}.get(wrapper, ["True"])
    assert re.findall(r"set `normalizes = (\w+)", capsys.readouterr().err) == guess


def test_a_report_compares_curricula_on_equal_terms_or_warns(cli):
    for state in ("fresh", "train"):
        for algo, steps in (("ppo", 20), ("dqn", 60)):
            options = awkward("Levels", f"eval.env_state={state} steps={steps}")
            train(algo, options, folder=f"{state}/{algo}")
    _, out, err = cli("report fresh --json")
    assert [group["mean"]["value"] for group in json.loads(out)["tasks"][0]["groups"]] == [-1.5] * 2
    assert "warning" not in err
    _, out, err = cli("report fresh train --json")
    assert len(json.loads(out)["tasks"]) == 2
    assert len(json.loads(out)["warnings"]) == err.count("with eval.env_state=train") == 1


@pytest.mark.parametrize("stream", [Stream.TRAIN_EPISODE, Stream.EVAL_EPISODE, Stream.GENERATION])
def test_seeds_are_uniform_in_every_residue_and_in_their_own_range(stream):
    seeds = np.array([derive_seed(0, stream, episode) for episode in range(3000)])
    assert set(seeds // 2**30) == {int(stream is Stream.EVAL_EPISODE)}
    for modulus in (2, 3, 4, 10):
        shares = np.bincount(seeds % modulus, minlength=modulus) / len(seeds)
        assert shares == pytest.approx(1 / modulus, abs=0.03)


@pytest.mark.parametrize("algo", ["ppo", "cem"])
def test_each_copy_is_made_from_its_own_seed_and_gets_seeds_that_fit_an_int32(algo, calls):
    train(algo, awkward("Seeds", "env.num_envs=3 eval.env.kwargs.role=eval"))

    def seeds(*kind):
        return {call[2] for call in calls if call[:2] == kind}

    assert len(seeds("made", "train") | seeds("made", "eval")) == 4
    assert max(seeds("reset", "train")) < 2**30 <= min(seeds("reset", "eval"))


def test_rlx_eval_with_another_seed_makes_its_env_from_another(cli, calls):
    train("ppo", awkward("Seeds", "eval.env.kwargs.role=eval"))
    for seed in (0, 1):
        cli(f"eval run seed={seed}")
        assert len({call[2] for call in calls if call[:2] == ("made", "eval")}) == seed + 1


@pytest.mark.parametrize(
    ("options", "rate", "is_noticed"),
    [
        ("", None, True),
        ("env.success=any", 0.5, False),
        ("env.success=any env.action_repeat=3", 0.5, False),
        ("env.kwargs.at=5", 0.5, False),
    ],
)
def test_success_counts_at_the_chosen_steps(options, rate, is_noticed, capsys):
    last = rows(train("ppo", awkward("Flagged", options)).path)[-1]
    assert last.get("train/success") == last.get("eval/success") == rate
    assert ("env.success=any" in capsys.readouterr().err) == is_noticed


@pytest.mark.parametrize(("start", "notices"), [(1.7e9, 1), (1000, 0)])
def test_a_change_that_float32_loses_is_noticed_by_its_field(start, notices, capsys):
    train("ppo", awkward("Timestamps", f"env.kwargs.start={start} env.num_envs=2"))
    assert capsys.readouterr().err.count("observation['clock'][1] went from") == notices


@pytest.mark.parametrize("how", ["new", "in_place", "discrete", "equal"])
def test_an_action_space_that_changes_is_refused(how, cli):
    status, _, err = cli("train", small("ppo", awkward("Narrowing", f"env.kwargs.how={how}")))
    assert (status, "give an action mask" in err) == ((0, False) if how == "equal" else (2, True))
