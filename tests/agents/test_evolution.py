import numpy as np
import pytest
import torch
from torch.testing import assert_close

import rlx
from rlx.agents.openai_es import centred_ranks
from tests.agents.test_updates import make
from tests.helpers import assert_identical, assert_same_run, built, rows, saved, small, train


def test_cem_refits_to_its_elite_and_adds_noise():
    agent, _ = make("cem", "algo.population=10 algo.extra_sigma=0.5")
    members = agent.members()
    agent.update(np.array([0, 1, 9, 2, 3, 4, 8, 5, 6, 7.0]))
    assert_close(agent.mean(), (members[2] + members[6]) / 2)
    assert_close(agent.variance, ((members[2] - members[6]) / 2) ** 2 + 0.25)


def test_openai_es_steps_along_mirrored_noise_weighted_by_rank():
    agent, _ = make("openai_es", "algo.sigma=0.5")
    before = agent.mean()
    noise = (agent.members() - before) / 0.5
    assert_close(noise[:2], -noise[2:])
    agent.update(np.array([1e6, -3, 2, 1.0]))
    utility = torch.tensor([1 / 2, -1 / 2, 1 / 6, -1 / 6])
    assert_close(agent.mean(), before + 0.1 * utility @ noise / (4 * 0.5))


def test_ties_share_a_rank():
    assert centred_ranks(np.array([5, 1, 5.0])).tolist() == [0.25, -0.5, 0.25]
    assert not centred_ranks(np.ones(4)).any()


@pytest.mark.parametrize("diagonal", [False, True])
def test_cmaes_finds_the_top_of_a_bowl_with_the_policy_as_its_mean(diagonal):
    agent, _ = make("cmaes", f"model.hidden=[] algo.population=16 algo.diagonal={diagonal}")
    top = torch.arange(8.0)
    for _ in range(120):
        agent.update(-(agent.members() - top).square().sum(1).numpy())
    assert_close(agent.mean(), top, atol=0.01, rtol=0)


def test_each_env_acts_with_its_own_member():
    agent, twin = make("cem")
    members, obs = agent.members(), torch.randn(4, 3)
    for row, action in enumerate(agent.act(obs, members)[0]):
        torch.nn.utils.vector_to_parameters(members[row], twin.policy.parameters())
        assert_close(action, twin.policy(obs[[row]])[0])


@pytest.mark.parametrize("envs", [1, 3, 7])
def test_fitness_is_each_members_mean_over_the_same_episodes_however_many_envs_play(envs):
    options = "env=CartPole env.max_episode_steps=60 algo.episodes=2 model.hidden=[]"
    with built(small("cem", options, "env.num_envs=2")) as parts:
        expected = parts.collector.collect(parts.learner.clock)
    with built(small("cem", options, f"env.num_envs={envs}")) as parts:
        learner = parts.learner
        learner.agent.offsets = (offsets := learner.agent.sample())[[0, 1, 2, 3, 1]]
        played = learner.collector.collect(learner.clock)
        learner.buffer.add(played)
        (fitness,) = learner.buffer.batches_due()
    assert len(offsets) == 4 and len(set(fitness)) > 1
    assert played["returns"].tolist() == [
        *expected["returns"].tolist(),
        expected["returns"][1].tolist(),
    ]
    assert fitness.tolist() == (played["returns"].sum(1) / 2).tolist()
    assert learner.clock.step == played["returns"].sum()


def test_moments_cover_every_step_of_an_episode_and_fitness_is_clipped_if_asked():
    options = "env=tests.toys:Counting env.kwargs.length=8 algo.population=64 env.num_envs=16"
    with built(small("cem", options, "model.normalize_obs=true env.clip_reward=true")) as parts:
        parts.learner.run_iteration()
    moments, report = parts.learner.agent.policy.features.moments, parts.learner.report()
    assert moments.mean[1] == pytest.approx(3.5, abs=0.4)
    assert moments.variance[1] == pytest.approx(5.25, abs=1)
    assert (report["fitness_max"], report["train/return"]) == (8, 36)


def test_one_strategy_starts_from_anothers_weights():
    source = saved(train("cem", folder="source").path)["agent"]["policy"]
    assert_identical(
        saved(train("openai_es", "init_from=source algo.lr=0").path)["agent"]["policy"], source
    )


def test_an_endless_episode_is_cut_with_a_notice(capsys, monkeypatch):
    monkeypatch.setattr("rlx.envs.training_env.DEFAULT_CAP", 9)
    options = "env=tests.toys:Constant env.kwargs.ending=never env.max_episode_steps=null"
    assert rows(train("cem", options, "eval.every=0 steps=40").path)[-1]["train/length"] == 9
    assert "has no time limit" in capsys.readouterr().err


@pytest.mark.slow
def test_members_play_the_same_in_workers():
    assert_same_run(train("cmaes", "env.workers=2").path, train("cmaes", folder="local").path)


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("openai_es", "algo.population=5", "should be even"),
        ("cem", "addon=rnd", "takes no addon=rnd"),
        ("cem", "model=gru", "takes no recurrent model"),
        ("cmaes", "model.hidden=[128,128] algo.diagonal=false", "algo.diagonal=true"),
    ],
)
def test_what_cannot_work_is_refused(algo, options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train(algo, options)
