"""Each of the newer algorithms learns on three seeds, and fails without its own idea."""

import gymnasium as gym
import pytest

import rlx
from tests.test_learning import final_return, scripted

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("seed", range(3))]


def with_and_without(algo, env, steps, options, control):
    return [final_return(algo, env, steps, f"{options} {own}") for own in ("", control)]


def test_crossq_values_its_own_next_action_and_with_two_passes_it_does_not(seed):
    options = f"seed={seed} model.hidden=[32,32] model.actor_hidden=[16] compile=false"
    options += " algo.learning_starts=2000 algo.batch_size=64 algo.alpha=0.02 algo.lr=3e-3"
    control = "algo._target_=tests.controls.TwoPasses"
    scores = with_and_without("crossq", "tests.games:Gamble", 3000, options, control)
    assert scores[0] > 0.9 > 0.6 > scores[1]


def test_flashsac_learns_on_a_batched_env_if_its_returns_fit_the_support(seed):
    options = f"seed={seed} env.num_envs=64 algo.update_every=16 algo.learning_starts=6400"
    scores = with_and_without(
        "flashsac",
        "TensorPendulum",
        64_000,
        f"{options} compile=true",
        "buffer.normalize_reward=false",
    )
    assert scores[0] > -200 > -400 > scores[1]


def test_pqn_solves_cartpole(seed):
    options = f"seed={seed} env.backend=native compile=true"
    assert final_return("pqn", "CartPole", 500_000, options) >= 475


def test_pqn_credits_a_distant_action_and_one_step_returns_do_not(seed):
    options = f"seed={seed} env.num_envs=32 model.hidden=[32] compile=false algo.q_lambda=0.95"
    options += " algo.num_minibatches=8 algo.epochs=4 algo.lr=3e-3 algo.epsilon=0.5"
    scores = with_and_without("pqn", "tests.games:Delayed", 20_480, options, "algo.q_lambda=0")
    assert scores[0] == 1 > 0.9 > scores[1]


def test_gsde_gets_the_car_up_the_hill_and_independent_noise_does_not(seed):
    options, env = f"seed={seed} eval.episodes=10 compile=true", "MountainCarContinuous"
    scores = with_and_without("sac", env, 30_000, options, "algo.gsde=false")
    assert scores[0] > 90 > 10 > scores[1]


def test_ppo_learns_with_gsde(seed):
    options = f"seed={seed} algo.gsde=true algo.gsde_every=4 compile=true"
    assert final_return("ppo", "Pendulum", 100_000, options) > -250


def test_drqv2_reaches_from_pixels_sooner_with_random_shifts(seed):
    options = f"seed={seed} env.pixels=32 env.frame_stack=1 model.hidden=[64,64] compile=true"
    options += " algo.lr=1e-3 algo.batch_size=64 algo.gamma=0.9 algo.learning_starts=1000"
    options += " algo.noise_std=linear:1:0.1:5000 model.vision.channels=[16,16]"
    options += " model.vision.kernels=[3,3] model.vision.strides=[2,2]"
    env = "tests.landscapes:Reacher"
    scores = with_and_without("drqv2", env, 6000, options, "model.vision.shift=0")
    assert scores[0] > 11.5 > scores[1]


def test_recurrent_sac_keeps_a_cue_and_sac_does_not(seed):
    options = f"seed={seed} env.kwargs.continuous=true model.hidden=[32] compile=false"
    options += " algo.lr=3e-3 algo.alpha=0.05 algo.learning_starts=200 algo.batch_size=64"
    memory = "model.core.width=16 algo.sequence_length=4 algo.burn_in=2"
    remembering = final_return("sac_recurrent", "tests.games:Cue", 1000, f"{options} {memory}")
    assert remembering > 0.95 > 0.7 > final_return("sac", "tests.games:Cue", 1000, options)


def test_rlpd_gets_the_car_up_the_hill_and_without_its_data_does_not(seed):
    options = f"seed={seed} model.hidden=[64,64] algo.lr=1e-3 algo.alpha=0.2 algo.critics=4"
    options += " algo.learning_starts=200 algo.gradient_steps=10 algo.actor_every=5"
    options += " ++algo.backup_entropy=false eval.episodes=10 compile=true"
    env = "MountainCarContinuous"
    same = "algo.critic_layer_norm=true +algo.entropy_per_dimension=-0.5"
    with_data = final_return("rlpd", env, 1500, f"{options} {scripted(env)}")
    assert with_data > 80 > 10 > final_return("redq", env, 1500, f"{options} {same}")


def test_simba_learns_from_badly_scaled_observations_and_an_mlp_does_not(seed):
    options = f"seed={seed} env.id=tests.games:badly_scaled_pendulum compile=true"
    options += " algo.batch_size=128"
    simba, mlp = (
        final_return("sac", "Pendulum", 8000, f"{options} {model}")
        for model in (
            "model=simba model.hidden=[32] model.actor_hidden=[32]",
            "model.hidden=[64,64]",
        )
    )
    assert simba > -250 > -400 > mlp


OFFLINE = "demos=demos.npz model.hidden=[64,64] algo.lr=1e-3 compile=false"


def balance(obs):
    return int(obs @ [0.01, 0.05, 1, 0.5] > 0)


def test_cql_balances_from_narrow_data_and_dqn_does_not(seed):
    rlx.record(gym.make("CartPole-v1"), "demos.npz").play(balance, 10)
    options = f"{OFFLINE} seed={seed} algo.target_every=100"
    scores = with_and_without("cql", "CartPole", 3000, options, "algo.cql_coef=0")
    assert scores[0] > 450 > 100 > scores[1]


def test_discrete_iql_balances_from_random_play_and_cloning_does_not(seed):
    recorder = rlx.record(gym.make("CartPole-v1"), "demos.npz")
    recorder.action_space.seed(0)
    recorder.play(lambda obs: recorder.action_space.sample(), 500)
    options = f"{OFFLINE} seed={seed} algo.tau=0.05 algo.actor_lr=cosine:1e-3:0"
    options += " buffer.normalize_reward=false"
    scores = with_and_without("iql", "CartPole", 2000, options, "algo.beta=0")
    assert scores[0] > 150 > 100 > scores[1]
