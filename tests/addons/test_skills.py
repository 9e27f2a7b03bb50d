"""DIAYN, CLAD's phases, and what can be done with skills."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import tensor
from torch.testing import assert_close

import rlx
from rlx.core.state import snapshot
from rlx.jobs.policy import SavedAgent
from tests.agents.test_demonstrations import set_linear
from tests.helpers import (
    assert_identical,
    assert_same_run,
    built,
    resume,
    rows,
    small,
    train,
    train_to_budget,
)

pytestmark = pytest.mark.extended
slow = pytest.mark.slow
CORNERS = "env=tests.landscapes:Corners"
POINT = "env=tests.landscapes:Point"


def test_each_episode_keeps_one_uniformly_drawn_skill():
    with built(
        small("diayn", "env=tests.toys:Counting env.skills=4 algo.update_every=2400")
    ) as parts:
        parts.collector.random_until = 2400
        chunk = parts.collector.collect(parts.learner.clock)
    skills = chunk["obs/@skill"].reshape(-1, 3, 2)
    assert (skills == chunk["next_obs/@skill"].reshape(-1, 3, 2)[:, :1]).all()
    np.testing.assert_allclose(np.bincount(skills.ravel()) / skills.size, 0.25, atol=0.05)
    assert (skills[..., 0] == skills[..., 1]).mean() < 0.35


@pytest.mark.parametrize(("floor", "lowest"), [("null", math.log(0.1)), (-2, -2)])
def test_the_reward_is_the_discriminators_at_the_time_of_sampling(floor, lowest):
    options = f"{POINT} addon.diayn.hidden=[] addon.diayn.floor={floor} algo.batch_size=99"
    with built(small("diayn", options, "buffer.n_step=1 buffer.capacity=240")) as parts:
        train_to_budget(learner := parts.learner)
    discriminator = learner.addons["diayn"].discriminator
    assert discriminator.head.in_features == 2  # The point alone, with no skill.
    set_linear(discriminator, 0.0, [math.log(p) for p in (0.1, 0.3, 0.6)])
    batch = learner.buffer.sample()
    expected = tensor([lowest, math.log(0.3), math.log(0.6)]) - math.log(1 / 3)
    assert_close(batch.reward, expected[batch.obs["@skill"]])


def test_eval_scores_and_films_each_skill(cli):
    logged = rows(train("diayn", "env=tests.landscapes:Reacher steps=40").path)[-1]
    result = json.loads(cli("eval run video=true --json")[1])
    means = [entry["return_mean"] for entry in result["skills"]]
    assert (len(set(means)), result["best_skill"]) == (3, np.argmax(means))
    assert (logged["eval/best_skill"], logged["eval/best_skill_return"]) == (
        np.argmax(means),
        max(means),
    )
    assert logged["eval/return"] == pytest.approx(np.mean(means))
    videos = [Path(entry["video"]) for entry in result["skills"]]
    assert videos == sorted(Path("run/videos").absolute().iterdir())
    assert json.loads(cli("eval run skill=2 --json")[1])["return_mean"] == means[2]
    assert "a skill from 0 to 2" in cli("eval run skill=3")[2]
    with pytest.raises(rlx.UsageError, match="a skill from 0 to 2, and got None"):
        rlx.load("run").act([0, 0, 0, 0])


@pytest.mark.parametrize(
    ("choice", "options"),
    [
        ("best", POINT),
        pytest.param(1, f"{CORNERS} algo.action_head=autoregressive model.hidden=[]", marks=slow),
        pytest.param(
            2,
            "env=tests.toys:Spaces env.kwargs={obs:everything,action:hybrid} "
            "env.observe_last_step=true",
            marks=slow,
        ),
    ],
)
def test_fine_tuning_starts_as_one_skill_and_needs_none(choice, options):
    source = train("diayn", options, "steps=60", folder="skills")
    skill = rows(source.path)[-1]["eval/best_skill"] if choice == "best" else choice
    tuned = train("sac", options, f"init_from=skills init_skill={choice} steps=4")
    before, after = (SavedAgent(run.path, "latest").agent for run in (source, tuned))
    obs = {
        leaf.key: (2 * torch.rand(5, *leaf.shape)).to(getattr(torch, leaf.dtype))
        for leaf in after.spec.obs
    }
    skilled, action = (
        obs | {"@skill": torch.full((5,), skill)},
        torch.rand(5, after.spec.action.encoded_size),
    )
    assert_close(after.policy(obs), before.policy(skilled))
    for name in ("critic", "target"):
        own, theirs = (
            getattr(a, name)(a.policy.features(o), action)
            for a, o in [(after, obs), (before, skilled)]
        )
        assert_close(own, theirs)


def test_clad_fits_narrow_discriminators_and_pays_a_fresh_agent_with_each_in_turn(monkeypatch):
    options = f"{POINT} addon.clad.widths=[5,2] addon.clad.fit_steps=9 buffer=prioritized"
    with built(small("clad", options)) as parts:
        learner, addon, payers = parts.learner, parts.learner.addons["clad"], []
        clock, agent, pay = learner.clock, learner.agent, addon.skill_reward
        monkeypatch.setattr(
            addon,
            "skill_reward",
            lambda by, obs: payers.append((clock.step, by.head.in_features)) or pay(by, obs),
        )
        untrained = snapshot(addon.narrow.state_dict())
        while not learner.is_in_offline_phase:
            learner.run_iteration()
        assert clock.step == 120
        assert_identical(addon.narrow.state_dict(), untrained)
        first, original = snapshot(agent.state_dict()), snapshot(addon.discriminator.state_dict())
        while learner.is_in_offline_phase:
            learner.run_iteration()
        assert (clock.step, clock.offline_updates) == (120, 9)
        assert_identical(agent.policy.state_dict(), first["policy"])
        assert not any(
            torch.equal(now, untrained[k]) for k, now in addon.narrow.state_dict().items()
        )

        frozen = snapshot([addon.narrow.state_dict(), original, addon.inputs.state_dict()])
        learner.run_iteration()
        assert not any(
            torch.equal(now, first["policy"][k]) for k, now in agent.policy.state_dict().items()
        )
        assert agent.rates.report()["rate/critic_lr"] == 3e-3
        assert not any(moment.any() for moment in agent.critic_optimizer.mean)
        assert (learner.buffer.storage.transitions(), parts.collector.random_until) == (
            range(120, 124),
            140,
        )
        train_to_budget(learner)
    assert_identical(
        [part.state_dict() for part in (addon.narrow, addon.discriminator, addon.inputs)], frozen
    )
    spans = [(24, 120, 8), (144, 176, 2), (180, 208, 5), (212, 240, 8)]
    assert payers == [
        (step, width) for start, stop, width in spans for step in range(start, stop + 1, 4)
    ]


@pytest.mark.parametrize(
    "options",
    [
        "",
        *(
            pytest.param(o, marks=slow)
            for o in (
                "buffer=prioritized env=tests.landscapes:Reacher env.pixels=8",
                "ray.actors=2 ray.chunk_steps=5",
            )
        ),
    ],
)
def test_resume_is_exact_in_each_of_clads_phases(options):
    options += " log.every=40 eval.every=0"
    run = train("clad", options, stop_at=1)
    while run.status != "finished":
        run = resume("run", stop_at=1)
    stops = [
        (row["step"], row.get("offline_updates"), row.get("skills/stage")) for row in rows("run")
    ]
    assert stops[2:6] == [(120, None, 0), (120, 40, None), (120, 70, None), (160, 70, 1)]
    assert stops[-1] == (240, 70, 2)
    assert_same_run("run", train("clad", options, folder="unbroken").path)


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("sac", "env.skills=3", "env.skills has no effect"),
        ("diayn", "env.skills=1", "2 or more"),
        ("diayn", "addon.diayn.sees=[3]", "positions below 3"),
        ("diayn", "env=tests.toys:Reach buffer=her", "an add-on replaces that"),
        ("diayn", "addon.diayn.floor=8", "less than 0"),
        ("sac", "init_skill=first", "init_skill=first: should be best or a whole number"),
        ("diayn", "addon=clad", "each replace the reward"),
        ("ppo", "addon=clad", "keeps no buffer"),
        ("clad", "checkpoint.buffer=false", "Keep checkpoint.buffer on"),
    ],
)
def test_what_cannot_work_is_refused(algo, options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train(algo, options)
