"""Several agents learn, and fail without the part that is under test."""

import pytest

from tests.test_learning import final_return

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("seed", range(3))]

QUICK = "env.num_envs=4 algo.rollout_steps=64 algo.batch_size=256 algo.epochs=4 algo.lr=3e-3"
QUICK += " model.hidden=[16] algo.entropy_coef=0 algo.normalize_reward=true compile=false"


def test_ippo_finds_the_optimum_and_agents_that_cannot_tell_themselves_apart_do_not(seed):
    options = f"{QUICK} seed={seed} eval.deterministic=false"
    blind = f"{options} model.actor_obs=[observation]"
    returns = [final_return("ppo", "tests.teams:Seats", 16_384, own) for own in (options, blind)]
    assert returns[0] > 0.95 > 0.8 > returns[1]


def test_a_central_critic_explains_a_windfall_that_swamps_ippo(seed):
    options = f"{QUICK} seed={seed} eval.deterministic=false log.info=[0.seats]"
    shares = [
        final_return(algo, "tests.teams:Windfall", 12_288, options, key="info/0.seats")
        for algo in ("mappo", "ppo")
    ]
    assert shares[0] > 0.95 > 0.85 > shares[1]
