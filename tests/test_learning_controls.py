"""Imitation, exploration, HER, ATC and skills each help on three seeds. A control does not."""

import gymnasium as gym
import numpy as np
import pytest

import rlx
from rlx.envs.names import resolve
from tests.test_learning import final_return, scripted, trained
from tests.test_learning_ideas import balance, with_and_without
from tests.test_learning_sac import PIXELS, REACHER, REACHING

pytestmark = pytest.mark.slow

SEEDS = range(3)


def on_three_seeds(algo, env, steps, options, control):
    """The returns with the idea, and those without."""
    options += " compile=true"
    return np.transpose(
        [with_and_without(algo, env, steps, f"{options} seed={seed}", control) for seed in SEEDS]
    )


def test_gail_balances_and_without_an_absorbing_state_it_falls():
    rlx.record(gym.make("CartPole-v1"), "demos.npz").play(balance, 10)
    options = "demos=demos.npz preset=paper eval.episodes=20"
    own, control = on_three_seeds("gail", "CartPole", 40_000, options, "addon.gail.absorbing=false")
    assert own.mean() > 400 > 200 > control.mean()


def test_dqfd_passes_its_demonstrations_and_by_cloning_alone_it_does_not():
    cloning = "algo.gamma=0 algo.margin_coef=1"
    own, control = on_three_seeds("dqfd", "MountainCar", 60_000, scripted("MountainCar"), cloning)
    assert own.mean() > -115 > control.max()  # The demonstrations score -137.


def test_rnd_opens_a_lock_that_ppo_alone_does_not():
    options, env = "preset=none addon=rnd eval.episodes=1", "tests.games:PaidLock"
    own, control = on_three_seeds("ppo", env, 20_000, options, "addon.rnd.coef=0")
    assert own.min() == 1 > control.max()


def precise_reach():
    """Within FetchReach's own 5 cm, random moves succeed often enough for plain replay."""
    env = gym.make(resolve("FetchReach")[0])
    env.unwrapped.distance_threshold = 0.015
    return env


def test_her_reaches_a_small_goal_and_plain_replay_does_not():
    def success(buffer, seed):
        options = f"env.id={__name__}:precise_reach buffer={buffer} seed={seed} compile=true"
        return final_return("sac", "FetchReach", 12_000, options, key="success")

    own, control = ([success(buffer, seed) for seed in SEEDS] for buffer in ("her", "replay"))
    assert min(own) > 0.8 > 0.3 > max(control)


def test_atc_alone_trains_a_trunk_beside_sac_and_a_random_trunk_is_not_enough():
    frozen = f"{REACHING} {PIXELS} model.vision.frozen=true compile=true"
    atc = "addon=atc addon.atc.batch_size=64 addon.atc.hidden=[64]"
    own, control = (
        [final_return("sac", REACHER, 10_000, f"{frozen} {addon} seed={seed}") for seed in SEEDS]
        for addon in (atc, "")
    )
    assert min(own) > 10 > 5 > max(control)


FAR = "tests.landscapes:FarSide"
SMALL = "model.hidden=[64,64] algo.lr=1e-3 algo.batch_size=128 algo.gamma=0.9 compile=true"
SMALL += " algo.learning_starts=1000 eval.episodes=5"


def skills(algo, seed, options=""):
    own = f"addon.{algo}.hidden=[64,64] addon.{algo}.batch_size=128 addon.{algo}.lr=1e-3"
    return trained(algo, FAR, 15_000, f"{SMALL} seed={seed} env.skills=12 {own} {options}")


def test_diayns_skills_speed_up_a_sparse_task_and_clad_regains_them():
    def accuracy(run):
        return np.mean([row["skills/accuracy"] for row in run.metrics()[-3:]])

    def fine_tuned(seed, start):
        return final_return("sac", FAR, 5000, f"{SMALL} seed={seed} algo.alpha=0.1 {start}")

    returns = []
    for seed in SEEDS:
        diayn = skills("diayn", seed)
        taught = f"teacher={diayn.path} addon.clad.fit_steps=1000"
        runs = [
            diayn,
            *(skills("clad", seed, f"{taught} addon.clad.widths={own}") for own in ("[20]", "[]")),
        ]
        print("Result: accuracies", accuracies := [round(accuracy(run), 3) for run in runs])
        assert min(accuracies) > 6 / 12  # Chance is 1 / 12.
        returns.append([fine_tuned(seed, start) for start in (f"init_from={diayn.path}", "")])
    tuned, scratch = np.mean(returns, 0)
    assert tuned > 2 * scratch
