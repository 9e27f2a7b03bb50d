"""State-dependent exploration, for SAC and PPO."""

from itertools import pairwise

import pytest
import torch
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from torch.testing import assert_close

import rlx
from tests.agents.updates import agent_of
from tests.helpers import assert_same_run, resume, train

GSDE = "algo.gsde=true algo.gsde_every=3 algo.gsde_std=0.3"


@pytest.mark.parametrize("algo", ["sac", "ppo"])
def test_the_density_and_its_gradient_are_those_of_stable_baselines3(algo):
    agent, is_sac = agent_of(algo, "env=Swimmer", GSDE), algo == "sac"
    policy, obs, action = agent.policy, 5 * torch.randn(9, 8), torch.rand(9, 2) - 0.5
    theirs = StateDependentNoiseDistribution(2, squash_output=is_sac, learn_features=is_sac)
    hidden = policy.network.encoder(obs)
    mean = policy.network.head(hidden).clamp(-2, 2) if is_sac else policy.network.head(hidden)
    theirs.latent_sde_dim = hidden.shape[1]
    theirs.proba_distribution(mean, policy.noise.log_sigma, hidden)
    results = []
    for log_prob in (agent.log_prob(obs, action), theirs.log_prob(action)):
        results.append((log_prob, torch.autograd.grad(log_prob.sum(), [*policy.parameters()])))
    assert_close(*results, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("algo", ["sac", "ppo"])
@torch.no_grad()
def test_each_env_keeps_its_noise_and_its_actions_follow_the_density(algo):
    agent, count = agent_of(algo, GSDE), 20_000
    obs, carry, actions = torch.randn(1, 3).expand(count, 3), agent.initial_carry(count), []
    for _ in range(7):
        action, carry = agent.act(obs, carry)
        actions.append(action)
    repeats = [torch.equal(a, b) for a, b in pairwise(actions)]
    assert repeats == [True, True, False, True, True, False]
    if algo == "sac":
        raw, normal = actions[0].atanh(), agent.policy.distribution(obs, obs).normal
    else:
        raw, normal = actions[0], agent.policy.distribution(obs)
    standardised = (raw - normal.mean) / normal.log_std.exp()
    assert (standardised.mean(), standardised.std()) == pytest.approx((0, 1), abs=0.03)


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("sac", ""),
        pytest.param("ppo", "", marks=pytest.mark.extended),
        *(pytest.param(algo, "compile=true", marks=pytest.mark.slow) for algo in ("sac", "ppo")),
    ],
)
def test_a_resume_goes_on_with_the_same_noise(algo, options, capsys):
    options += f" {GSDE} algo.gsde_every=7 eval.deterministic=false"
    unbroken = train(algo, options, folder="unbroken")
    train(algo, options, stop_at=100)
    assert_same_run(resume("run").path, unbroken.path)
    assert "eagerly" not in capsys.readouterr().err
    assert rlx.load("run").act_batch([[1, 0, 0]] * 2, deterministic=False).shape == (2, 1)


@pytest.mark.parametrize("options", ["env=CartPole", "model=gru algo.sequence_length=5"])
def test_discrete_actions_and_recurrence_are_refused(options):
    with pytest.raises(rlx.UsageError, match=r"algo\.gsde needs actions that are all continuous"):
        train("ppo", GSDE, options)


def test_init_from_obeys_another_initial_spread_and_distill_q_refuses_such_a_teacher():
    train("sac", GSDE, "steps=30", folder="source")
    run = train("sac", GSDE, "algo.gsde_std=0.01 init_from=source steps=2")
    assert rlx.load(run).agent.policy.noise.log_sigma.exp().max().item() == pytest.approx(0.01)
    with pytest.raises(rlx.UsageError, match=r"The teacher has algo\.gsde"):
        train("distill_q", "teacher=source", folder="student")
