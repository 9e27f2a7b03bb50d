"""GAIL's absorbing state, the scale and replay of bonuses, CLAD's teacher and ATC's schedule."""

import math

import numpy as np
import pytest
import torch
from torch import tensor
from torch.testing import assert_close

import rlx
from rlx.addons.inputs import MinibatchReplay
from rlx.core.batch import Transitions
from rlx.core.schedule import parse_schedule
from tests.agents.test_demonstrations import set_linear
from tests.helpers import assert_same_run, built, column, resume, saved, small, train


def linear_gail(options=""):
    """Its logit is 1 for the first action, plus -2 in the absorbing state."""
    with built(small("gail", "env=tests.toys:Spaces addon.gail.hidden=[]", options)) as parts:
        gail = parts.learner.addons["gail"]
    set_linear(gail.discriminator, [0, 0, 0, 1, 0, -2], 0.0)
    return gail


def test_a_termination_earns_the_discounted_rewards_of_the_absorbing_state():
    obs = torch.zeros(2, 3)
    steps = Transitions(obs, torch.ones(2, 2), torch.zeros(2), obs, None, tensor([False, True]))
    assert_close(linear_gail("algo.gamma=0.75").reward(steps), tensor([1.0, 1 - 2 * 3]))


def test_the_absorbing_state_counts_on_the_side_that_terminated():
    gail, terminated = linear_gail(), tensor([[True, True, False, False], [True, *[False] * 3]])
    gail.learn_gail(torch.zeros(2, 4, 3), torch.zeros(2, 4, 2), terminated)
    d = 1 / (1 + math.exp(2))
    loss = 2 * math.log(2) - 0.5 * math.log(1 - d) - 0.25 * math.log(d)
    assert gail.metrics.report()["loss/gail"] == pytest.approx(loss)


@pytest.mark.parametrize(("side", "accuracy"), [("both", 0.75), ("worse", 0.5)])
def test_the_gate_can_follow_the_worse_side(side, accuracy):
    action = tensor([[-1.0, 1], [1, 1]])[..., None].expand(2, 2, 2)
    gail = linear_gail(f"addon.gail.accuracy_of={side}")
    assert gail.gail_accuracy(torch.zeros(2, 2, 3), action) == accuracy


def test_the_discriminator_can_learn_once_for_each_update_of_the_agent():
    options = "addon.gail.trains=each_update addon.gail.max_accuracy=1"
    with built(small("gail", options)) as parts:
        parts.learner.run_iteration()
    _, count = parts.learner.addons["gail"].metrics.totals()["loss/gail"]
    assert count == parts.learner.agent.updates == 6


def test_gail_says_when_demonstrations_cannot_show_a_termination(capfd):
    np.savez("plain.npz", obs=np.zeros((9, 3)), action=np.zeros((9, 2)))
    train("gail", "env=tests.toys:Spaces demos=plain.npz steps=20")
    assert "set addon.gail.absorbing=false" in capfd.readouterr().err


@pytest.mark.parametrize("name", ["rnd", "ngu"])
def test_a_bonus_is_divided_by_the_deviation_of_its_returns_across_episodes(name):
    def bonus(gamma):
        options = f"addon={name} addon.{name}.coef=1 addon.{name}.return_gamma={gamma}"
        with built(small("ppo", options, "env.max_episode_steps=4")) as parts:
            chunk = parts.collector.collect(parts.learner.clock)
            return parts.learner.addons[name].bonus(chunk)

    given = bonus("null")  # In proportion to the raw bonus.
    so_far, returns = np.zeros(2), []
    for row in given:
        returns.append(so_far := row + 0.9 * so_far)
    np.testing.assert_allclose(bonus(0.9), given / np.std(returns), rtol=1e-4)


def test_an_addons_replay_draws_from_the_latest_rows():
    replay = MinibatchReplay(size=50, capacity=7)
    assert not list(replay.add({"x": np.arange(49)}))
    batches = list(replay.add({"x": np.arange(49, 103)}))
    assert [len(batch["x"]) for batch in batches] == [50, 50]
    assert set(np.concatenate([batch["x"] for batch in batches])) == set(range(96, 103))


@pytest.mark.extended
def test_clad_starts_from_a_finished_run_of_diayn():
    teacher = saved(train("diayn", folder="teacher").path)["addon.diayn"]
    options = "teacher=teacher log.every=20"
    run = train("clad", options, folder="whole").path
    own = saved(run)["addon.clad"]
    assert_close(
        [own["discriminator"], own["inputs"]], [teacher["discriminator"], teacher["inputs"]]
    )
    assert (own["fitted"], column(run, "skills/stage")[0], own["stage"]) == (70, 1, 2)
    rlx.train(*small("clad", options), "hydra.run.dir=run", callback=lambda row: False)
    assert 0 < saved("run")["addon.clad"]["fitted"] < 70
    assert_same_run(resume("run").path, run)
    with pytest.raises(rlx.UsageError, match=r"needs addon.clad.hidden=\[8\]"):
        train("clad", options, "addon.clad.hidden=[4]", folder="other")


@pytest.mark.parametrize(
    ("options", "stages"),
    [
        ("addon.clad.widths=[]", [0] * 6 + [1] * 6),
        ("addon.clad.widths=[2,4] addon.clad.switch_at=[0.2,0.8]", [0] * 6 + [1, 1, 2, 2, 2, 3]),
    ],
)
def test_clad_switches_where_it_is_told(options, stages):
    assert column(train("clad", options, "log.every=20").path, "skills/stage") == stages


def test_switch_points_must_fit_the_discriminators():
    with pytest.raises(rlx.UsageError, match="one share for each of widths"):
        train("clad", "addon.clad.switch_at=[0.2,0.8]")


def test_atc_can_learn_before_the_agent_does():
    options = "env=tests.games:Dot model=pixels model.vision.channels=[2] addon=atc steps=24"
    options += " addon.atc.batch_size=4 addon.atc.first_updates=9 addon.atc.update_ratio=0"
    state = saved(train("dqn", options).path)
    assert (state["addon.atc"]["updates"], state["agent"]["updates"]) == (9, 1)


def test_quadratic_and_step_schedules():
    values = {
        text: [parse_schedule(text).at(step, 100) for step in (0, 25, 50)]
        for text in ("quadratic:5:1:50%", "step:5:1:50")
    }
    assert list(values.values()) == [[5, 2, 1], [5, 5, 1]]
