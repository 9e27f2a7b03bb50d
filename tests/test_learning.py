"""Each algorithm learns with its shipped preset, and fails where it cannot look ahead."""

import numpy as np
import pytest

import rlx

pytestmark = pytest.mark.slow

CHECKS = [
    ("sac", "Pendulum", 20_000, -200),
    ("td3", "Pendulum", 20_000, -200),
    ("ddpg", "Pendulum", 20_000, -200),
    ("dqn", "CartPole", 50_000, 450),
    ("ppo", "CartPole", 100_000, 475),
]


def final_return(algo, env, steps, *options):
    arguments = f"algo={algo} env={env} steps={steps} eval.every={steps} eval.episodes=50"
    run = rlx.train(*arguments.split(), "threads=1", "wandb.mode=disabled", *options)
    return run.metrics()[-1]["eval/return"]


@pytest.mark.parametrize(("algo", "env", "steps", "bar"), CHECKS)
def test_it_learns_and_its_myopic_control_does_not(algo, env, steps, bar):
    assert final_return(algo, env, steps) > bar > final_return(algo, env, steps, "algo.gamma=0")


def test_sac_learns_halfcheetah():
    returns = [final_return("sac", "HalfCheetah", 50_000, f"seed={seed}") for seed in range(3)]
    assert np.mean(returns) >= 3500
