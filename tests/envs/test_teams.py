"""Several agents, from PettingZoo's parallel API."""

import importlib
import re

import numpy as np
import pytest
import torch
from pettingzoo.env_registry import registration
from pettingzoo.test import parallel_api_test

import rlx
from rlx.core.state import snapshot
from rlx.utils.randomness import Stream, derive_seed
from tests import teams
from tests.helpers import (
    assert_identical,
    assert_same_run,
    built,
    column,
    resume,
    small,
    train,
)

RELAY = "env=tests.teams:Relay env.max_episode_steps=null"
SPREAD = "env=mpe2.simple_spread_v4:parallel_env env.max_episode_steps=null"
RELAY_RETURN = (sum([1, 2, 3]) + sum(range(11, 17)) + sum(range(23, 27))) / 3
extended = pytest.mark.extended


def collected(algo, *options):
    with built(small(algo, RELAY, "env.num_envs=1 algo.rollout_steps=8", *options)) as parts:
        chunk = parts.collector.collect(parts.learner.clock)
        assert parts.learner.clock.step == 8  # Env steps, not the agents'.
        return chunk


def test_the_test_env_follows_pettingzoos_api():
    parallel_api_test(teams.Relay(differs=True), num_cycles=20)


def test_each_agent_has_a_row_with_its_own_transitions():
    chunk = collected("mappo", "env.kwargs.has_state=true")
    active = chunk["is_active"]
    assert active.T.astype(int).tolist() == [
        [1, 1, 1, 0, 0, 0, 1, 1],
        [1, 1, 1, 1, 1, 1, 1, 1],
        [0, 0, 1, 1, 1, 1, 0, 0],
    ]
    time, agent = np.broadcast_arrays(np.arange(8)[:, None] % 6, np.arange(3))
    np.testing.assert_array_equal(chunk["reward"], active * (10 * agent + time + 1))
    np.testing.assert_array_equal(chunk["obs/agent"][active], agent[active])
    np.testing.assert_array_equal(chunk["obs/observation"][..., 0][active], time[active])
    assert np.argwhere(chunk["first"]).tolist() == [[0, 0], [0, 1], [2, 2], [6, 0], [6, 1]]
    assert np.argwhere(chunk["terminated"]).tolist() == [[2, 0]]
    assert np.argwhere(chunk["truncated"]).tolist() == [[5, 1], [5, 2]]
    # A time limit bootstraps from the observation and the state from before the reset.
    goes_on = active & ~chunk["terminated"]
    np.testing.assert_array_equal(chunk["next_obs/observation"][..., 0][goes_on], time[goes_on] + 1)
    np.testing.assert_array_equal(chunk["next_obs/state"][..., 0][goes_on], time[goes_on] + 11)


def test_a_time_limit_from_outside_truncates_those_that_are_there():
    chunk = collected("ppo", "env.max_episode_steps=3")
    assert np.argwhere(chunk["terminated"]).tolist() == [[2, 0], [5, 0]]
    assert np.argwhere(chunk["truncated"]).tolist() == [[2, 1], [2, 2], [5, 1], [5, 2]]


def test_without_a_state_the_critic_sees_all_observations_and_zeros_for_the_absent():
    chunk = collected("mappo")
    for agent in range(3):
        own = chunk["obs/observation"][:, agent] * chunk["is_active"][:, agent, None]
        np.testing.assert_array_equal(chunk[f"obs/state/{agent}"][:, 1], own)


def test_frames_are_stacked_from_the_step_at_which_an_agent_joins():
    stacks = collected("ppo", "env.frame_stack=2")["obs/observation"][..., 0]
    assert stacks[2:4, 2].tolist() == [[2, 2], [2, 3]]
    assert stacks[2:4, 1].tolist() == [[1, 2], [2, 3]]


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("mappo", "algo.value_clip=0.1"),
        pytest.param("ppo", "model=gru algo.sequence_length=5", marks=extended),
        *(pytest.param(name, "", marks=extended) for name in ("a2c", "ppo_kl", "ppo_parallel")),
    ],
)
def test_the_rows_of_absent_agents_change_nothing(algo, options):
    def trained(spoil):
        more = "model.normalize_obs=true algo.normalize_reward=true steps=40"
        with built(small(algo, RELAY, options, more)) as parts:
            collect, learner = parts.collector.collect, parts.learner

            def spoiled(clock):
                chunk = collect(clock)
                absent = ~chunk["is_active"]
                for name in ("obs/observation", "next_obs/observation", "reward"):
                    chunk[name][absent] += spoil
                chunk["action"][absent] = bool(spoil)
                return chunk

            parts.collector.collect = spoiled
            while not learner.clock.done:
                learner.run_iteration()
            return snapshot(learner.agent.weights()), learner.report()

    assert_identical(trained(7.0), trained(0.0))


@pytest.mark.parametrize(
    "options",
    [
        f"{RELAY} env.kwargs={{differs:true,masks:info}} env.observe_last_step=true",
        pytest.param(f"{RELAY} env.kwargs.masks=observation env.frame_stack=2", marks=extended),
        pytest.param(f"{RELAY} model=lstm algo.sequence_length=5", marks=extended),
        pytest.param(f"{RELAY} env.workers=2", marks=extended),
        pytest.param(f"{RELAY} eval.in_training_env=true", marks=extended),
        pytest.param("env=tests.teams:Curriculum", marks=extended),
        pytest.param(SPREAD, marks=extended),
        pytest.param(f"{SPREAD} compile=true", marks=pytest.mark.slow),
    ],
)
def test_a_resume_is_exact(options, capsys):
    unbroken = train("mappo", options, folder="unbroken")
    assert train("mappo", options, stop_at=100).status == "stopped"
    assert_same_run(resume("run").path, unbroken.path)
    assert not re.search("not (be )?exact|eagerly", capsys.readouterr().err)


def test_the_return_is_the_mean_over_the_agents_and_info_has_each_ones():
    run = train("ppo", RELAY, "log.info=[reward,b.level] env.schedules.level=2 steps=60")
    for kind in ("train", "eval"):
        assert column(run.path, f"{kind}/return")[-1] == pytest.approx(RELAY_RETURN)
    last = run.metrics()[-1]
    assert (last["train/info_sum/reward.a"], last["train/info/b.level"]) == (6, 2)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("simple_speaker_listener_v4", "env.observe_last_step=true"),
        pytest.param("simple_spread_v4", "model=gru algo.sequence_length=5", marks=extended),
    ],
)
def test_a_loaded_policy_earns_what_evaluation_logged(name, options):
    usual = f"env=mpe2.{name}:parallel_env env.max_episode_steps=null env.frame_stack=2"
    run = train("mappo", usual, options, "steps=40 eval.episodes=1")
    policy, env = rlx.load(run), importlib.import_module(f"mpe2.{name}").parallel_env()
    observations, infos = env.reset(seed=derive_seed(0, Stream.EVAL_EPISODE, 0))
    total, rewards = 0, None
    while env.agents:
        actions = policy.act(observations, infos, rewards=rewards)
        observations, rewards, _, _, infos = env.step(actions)
        total += np.mean(list(rewards.values()))
    assert total == pytest.approx(column(run.path, "eval/return")[-1])


def test_a_loaded_policy_obeys_masks_and_each_agents_own_space():
    policy = rlx.load(train("ppo", RELAY, "env.kwargs={differs:true,masks:info} steps=20"))
    env = teams.Relay(differs=True, masks="info")  # It checks each action.
    for seed in range(5):
        observations, infos = env.reset(seed)
        while env.agents:
            present = {agent: observations[agent] for agent in env.agents}
            observations, *_, infos = env.step(policy.act(present, infos, deterministic=False))
    with pytest.raises(rlx.UsageError, match="with the mask of a"):
        policy.act(env.reset(0)[0])
    with pytest.raises(rlx.UsageError, match="by agents among"):
        policy.act({"z": np.zeros(3)})


def test_only_the_critic_sees_the_state():
    with built(small("mappo", RELAY, "env.kwargs.has_state=true")) as parts:
        agent = parts.learner.agent
    obs = {
        "observation": torch.rand(4, 3),
        "agent": torch.zeros(4).long(),
        "state": torch.rand(4, 1),
    }
    other, action = obs | {"state": obs["state"] + 1}, torch.zeros(4, 1)
    assert torch.equal(agent.log_prob(obs, action), agent.log_prob(other, action))
    assert not torch.equal(agent.state_value(obs), agent.state_value(other))


@extended
def test_video_and_export(cli, tmp_path):
    run = train("mappo", SPREAD, "steps=40 eval.video=true")
    assert [file.stat().st_size > 1000 for file in run.path.glob("videos/*.mp4")] == [True]
    assert cli(f"export {run.path} out=policy.pt2")[0] == 0
    program, own = torch.export.load("policy.pt2").module(), torch.rand(3, 18)
    actions = program({"agent": torch.arange(3), "observation": own})
    policy = rlx.load(run)
    expected = policy.act(dict(zip(policy.possible_agents, own.numpy(), strict=True)))
    assert actions.tolist() == list(expected.values())


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("pays_the_absent", "a got a reward in a step in which it did not act"),
        ("vanishes", "b has left env.agents, with no termination"),
        ("stays", "b has terminated or been truncated, and is still in env.agents"),
        ("stranger", "z is in env.agents, and not in possible_agents"),
        ("unseen", "no observation for b"),
        ("no_number", "the reward of b is nan"),
        ("short", "for b, .* has shape"),
        ("state", r"state\(\) has shape \(2,\), and state_space \(1,\)"),
        ("mask", "b has an action_mask now"),
    ],
)
def test_a_fault_of_the_env_is_named(fault, message):
    arguments = small("mappo", RELAY, "env.num_envs=1 eval.every=0 env.kwargs.has_state=true")
    with pytest.raises(rlx.RlxError, match=f"at step 4.*{message}"):
        rlx.train(*arguments, f"env.kwargs.fault={fault}")


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("dqn", "", "several agents, and algo=dqn learns for one"),
        ("ppo", "addon=rnd", "addon=rnd does not work with several agents"),
        ("ppo", "env.action_repeat=2", "env.action_repeat does not work"),
        ("mappo", "model.actor_obs=[state]", "only critics may see 'state'"),
        ("ppo", "env=mpe2.simple_spread_v4:env", "take turns.*parallel_env"),
    ],
)
def test_what_does_not_work_with_several_agents_is_refused(algo, options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train(algo, RELAY, "eval.every=0", options)


@pytest.mark.parametrize("masks", ["auto", "false"])
def test_looking_for_masks_does_not_count_as_an_episode(masks):
    options = "env=tests.teams:Counting", f"env.action_mask={masks}"
    with built(small("ppo", *options)) as parts:
        assert parts.envs.persistent_state()["env#0"] == {"episodes": 1}


def test_an_env_from_pettingzoos_registry(monkeypatch):
    monkeypatch.setattr(registration, "parallel_registry", {})
    registration.register("parallel", "toys/relay-v0", entry_point="tests.teams:Relay")
    options = "env=pettingzoo:make env.kwargs.env_type=parallel env.kwargs.id=toys/relay-v0"
    run = train("ppo", options, "env.max_episode_steps=null")
    assert run.metrics()[-1]["train/return"] == pytest.approx(RELAY_RETURN)


def test_a_space_with_several_spellings_can_be_evaluated():
    run = train("ppo", RELAY, "env=tests.teams:Switches")
    assert run.metrics()[-1]["eval/return"] == pytest.approx(RELAY_RETURN)


@pytest.mark.parametrize("env", ["tests.teams:Misspelt", "tests.games:misspelt_mask"])
def test_a_misspelt_mask_is_pointed_out(env, capsys):
    train("ppo", f"env={env} steps=20 eval.every=0")
    assert capsys.readouterr().err.count("info['action_masks'] masks nothing") == 1
