"""Each family learns a small task, compiled, on three seeds. CI runs these: make test-learning.

One test has all three seeds, so that they share the compiled steps.
"""

import gymnasium as gym
import pytest

import rlx
from tests.test_learning import final_return
from tests.test_learning_ideas import balance

pytestmark = pytest.mark.learning

# Random play scores 22 on CartPole, and -1,250 on Pendulum.
CHECKS = [
    ("sac", "Pendulum", 8000, "", -300),
    ("td3", "Pendulum", 12_000, "", -300),
    ("dqn", "CartPole", 30_000, "", 200),
    ("c51", "CartPole", 30_000, "", 200),
    ("ppo", "CartPole", 30_000, "", 400),
    ("cem", "CartPole", 100_000, "", 400),
    ("cql", "CartPole", 3000, "demos=demos.npz algo.lr=1e-3 algo.target_every=100", 400),
    ("gail", "CartPole", 40_000, "demos=demos.npz", 400),
]


@pytest.mark.parametrize(
    ("algo", "env", "steps", "options", "bar"), CHECKS, ids=[c[0] for c in CHECKS]
)
def test_it_learns_with_the_general_defaults(algo, env, steps, options, bar, capfd):
    rlx.record(gym.make("CartPole-v1"), "demos.npz").play(balance, 10)
    options += " preset=none compile=true eval.episodes=10"
    returns = [final_return(algo, env, steps, f"{options} seed={seed}") for seed in range(3)]
    assert "runs eagerly" not in capfd.readouterr().err
    print("Result:", algo, returns)
    assert min(returns) > bar
