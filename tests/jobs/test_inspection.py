"""A loaded policy's values and probabilities."""

import numpy as np
import pytest
import torch
from gymnasium.vector.utils import concatenate, create_empty_array

import rlx
from tests.helpers import a_skill, tiered, train

OBS = np.float32([0.6, 0.8, -1])
LACKS = {"sac": [], "dqn": ["log_prob"], "td3": ["log_prob"], "ppo": ["q_values"]}
LACKS |= {"cem": ["value", "q_values", "log_prob"], "bc": ["value", "q_values"]}
extended = pytest.mark.extended


@pytest.mark.parametrize("algo", tiered("sac", "dqn", "ppo", extended=("td3", "cem", "bc", "r2d1")))
def test_each_method_answers_or_refuses_by_name(algo):
    policy, skill = rlx.load(train(algo, "steps=80 eval.every=0")), a_skill(algo)
    policy.observation_space.seed(0)
    obs = policy.observation_space.sample()
    action, refused = policy.act(obs, **skill), []
    for name, arguments in {"value": (), "q_values": [action], "log_prob": [action]}.items():
        try:
            assert np.isfinite(getattr(policy, name)(obs, *arguments, **skill))
        except rlx.UsageError as error:
            refused.append((name, str(error)))
    assert all(message.startswith(f"{name}: algo={algo} has no") for name, message in refused)
    if algo in LACKS:
        assert [name for name, _ in refused] == LACKS[algo]


@pytest.mark.parametrize(
    ("algo", "action"), [("sac", "boxes"), pytest.param("dqn", "choices", marks=extended)]
)
def test_a_batch_gets_the_actions_that_each_observation_gets(algo, action):
    env = f"env=tests.toys:Spaces env.kwargs={{obs:everything,action:{action}}} steps=2"
    policy = rlx.load(train(algo, env))
    space, actions = policy.observation_space, policy.action_space
    space.seed(0)
    rows = [space.sample() for _ in range(3)]
    expected = concatenate(actions, list(map(policy.act, rows)), create_empty_array(actions, 3))
    for batch in (rows, concatenate(space, rows, create_empty_array(space, 3))):
        torch.testing.assert_close(policy.act_batch(batch), expected)


@pytest.mark.parametrize("algo", ["sac", pytest.param("sac_v", marks=extended), "ppo"])
def test_a_density_is_in_the_envs_units_and_is_what_act_samples_from(algo):
    spread = "algo.initial_std=0.2" if algo == "ppo" else ""
    policy = rlx.load(train(algo, "steps=80 eval.every=0", spread))
    torques = np.linspace(-2, 2, 402)[1:-1]
    mass = np.exp([policy.log_prob(OBS, [torque]) for torque in torques]) * 4 / 401
    assert mass.sum() == pytest.approx(1, abs=0.02)
    torch.manual_seed(0)
    drawn = policy.act_batch([OBS] * 4000, deterministic=False)
    assert np.mean(drawn**2) == pytest.approx(mass @ torques**2, rel=0.1)


@pytest.mark.parametrize(
    "algo", ["dqn", *(pytest.param(a, marks=extended) for a in ("c51", "iqn"))]
)
def test_q_values_are_by_the_envs_actions_and_the_best_is_played(algo):
    policy = rlx.load(train(algo, "env=tests.toys:Spaces env.kwargs.action=discrete steps=80"))
    table = policy.q_values(OBS)  # The actions are -1, 0 and 1.
    assert [policy.q_values(OBS, action) for action in (-1, 0, 1)] == pytest.approx(table)
    assert (policy.act(OBS), policy.value(OBS)) == (table.argmax() - 1, pytest.approx(table.max()))
    with pytest.raises(rlx.UsageError, match="act_batch takes a batch"):
        policy.act(OBS[None])
    with pytest.raises(rlx.UsageError, match="2"):
        policy.q_values(OBS, 2)


@extended
@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("sac", "algo.reward_scale=5 algo.learn_alpha=false algo.alpha=0 algo.tau=0.2"),
        ("td3", "algo.tau=0.5"),
        ("ppo", "algo.normalize_reward=true algo.epochs=4 algo.batch_size=20"),
    ],
)
def test_values_are_discounted_returns_in_the_envs_reward(algo, options):
    usual = "env=tests.toys:Constant algo.gamma=0.5 steps=1500 algo.lr=linear:0.03:0 eval.every=0"
    assert rlx.load(train(algo, usual, options)).value([0.5]) == pytest.approx(2, rel=0.05)


@extended
@pytest.mark.parametrize("algo", ["dqn", "sac_discrete", "ppo"])
def test_a_masked_action_has_no_value_and_no_probability(algo):
    policy = rlx.load(train(algo, "env=tests.awkward:Masked env.kwargs.source=method steps=80"))
    policy.observation_space.seed(0)
    obs, count = policy.observation_space.sample(), policy.action_space.n
    mask = np.arange(count) > 0
    if algo != "ppo":
        assert np.isfinite(policy.q_values(obs, action_mask=mask)).tolist() == mask.tolist()
    if algo != "dqn":
        chances = np.exp([policy.log_prob(obs, a, action_mask=mask) for a in range(count)])
        assert (chances[0], chances.sum()) == (0, pytest.approx(1))


@extended
@pytest.mark.parametrize("options", ["model=gru", "env.frame_stack=3"])
def test_a_policy_with_memory_answers_in_its_episode_and_is_not_disturbed(options):
    train("ppo", options, "steps=80 eval.every=0")
    asked, alone, values = rlx.load("run"), rlx.load("run"), []
    first = asked.value(OBS)
    for obs in (OBS, -OBS, OBS):
        assert asked.act(obs) == alone.act(obs)
        values.append(asked.value(obs))
    assert first == values[0] != values[2]
    with pytest.raises(rlx.UsageError, match="only about the observation that act was last given"):
        asked.value(-OBS)
    with pytest.raises(rlx.UsageError, match="act_batch: this ppo policy remembers"):
        asked.act_batch([OBS])
