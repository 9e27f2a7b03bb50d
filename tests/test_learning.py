"""Each algorithm learns with its shipped preset, and fails where it cannot look ahead."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import rlx
from rlx.buffers.rollout import Generation
from rlx.config import presets
from rlx.jobs.policy import SavedAgent

pytestmark = pytest.mark.slow

CHECKS = [
    ("sac", "Pendulum", 20_000, -200),
    ("td3", "Pendulum", 20_000, -200),
    ("ddpg", "Pendulum", 20_000, -200),
    ("dqn", "CartPole", 50_000, 450),
    *((algo, "CartPole", 50_000, 450) for algo in ("c51", "qrdqn", "iqn", "rainbow")),
    ("sac_discrete", "CartPole", 30_000, 300),
    ("ppo", "CartPole", 100_000, 475),
    ("ppo_kl", "CartPole", 100_000, 475),
    ("ppo_parallel", "CartPole", 500_000, 475),
    ("a2c", "CartPole", 200_000, 300),
    ("vpg", "CartPole", 200_000, 300),
    ("acer", "CartPole", 100_000, 300),
    ("option_critic", "CartPole", 100_000, 200),
]
CARTPOLE_FACTORIES = "registered", "next_step_cartpole", "sb3_cartpole"


def trained(algo, env, steps, options=""):
    """With the recipe's own preset. Where it has none, `options` are for the paper's settings."""
    preset = "auto" if presets.find("auto", algo, env).owner == algo else "paper"
    arguments = f"algo={algo} env={env} steps={steps} eval.every={steps} eval.episodes=50"
    arguments += f" {options}" if "preset=" in options else f" preset={preset} {options}"
    run = rlx.train(*arguments.split(), "threads=1", "wandb.mode=disabled")
    scores = {k: v for k, v in run.metrics()[-1].items() if k.startswith(("eval/", "holdout/"))}
    print("Result:", arguments, scores)  # pytest -s shows what the docs report.
    return run


def final_return(*arguments, key="return"):
    return trained(*arguments).metrics()[-1][f"eval/{key}"]


@pytest.mark.parametrize(("algo", "env", "steps", "bar"), CHECKS)
def test_it_learns_and_its_myopic_control_does_not(algo, env, steps, bar):
    returns = [final_return(algo, env, steps, f"seed={seed}") for seed in range(3)]
    assert min(returns) > bar > final_return(algo, env, steps, "algo.gamma=0")


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("CartPole", "env.backend=native"),
        ("CartPole", "env.backend=envpool"),
        ("TensorCartPole", ""),
        *(("CartPole", f"env.id=tests.batches:{name}") for name in CARTPOLE_FACTORIES),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_ppo_solves_cartpole_on_each_backend(env, options, seed):
    assert final_return("ppo", env, 100_000, f"{options} seed={seed}") > 475


def test_sac_learns_the_tensor_pendulum():
    assert final_return("sac", "TensorPendulum", 20_000) > -200


def test_sac_learns_halfcheetah():
    returns = [final_return("sac", "HalfCheetah", 50_000, f"seed={seed}") for seed in range(3)]
    assert np.mean(returns) >= 3500


def test_her_solves_bit_flipping_and_plain_replay_does_not():
    options = "model.hidden=[256] algo.lr=1e-3 algo.gamma=0.9 algo.update_every=1"
    options += " algo.target_every=50 algo.learning_starts=100 algo.batch_size=128"

    def success(buffer):
        return final_return(
            "dqn", "tests.toys:BitFlip", 5000, f"{options} buffer={buffer}", key="success"
        )

    assert success("her") > 0.9
    assert success("replay") < 0.5


@pytest.mark.parametrize(("sigma", "solved"), [(0.5, True), (0, False)])
def test_noisy_layers_alone_explore_a_chain(sigma, solved):
    options = f"algo.noisy=true algo.noise_sigma={sigma} algo.epsilon=0 algo.learning_starts=0"
    options += " algo.lr=1e-3 algo.gamma=0.9 algo.target_every=50"
    assert final_return("dqn", "tests.toys:Chain", 10_000, options) == solved


def test_iqn_recovers_the_quantiles_of_a_coin():
    run = trained(
        "iqn",
        "tests.toys:Coin",
        5000,
        "algo.lr=linear:3e-3:0 algo.update_every=1 algo.huber_delta=0.1",
    )
    network = rlx.load(run.path)._eval_policy._agent.policy.network
    quantiles = network(torch.ones(1, 1), torch.tensor([[0.1, 0.3, 0.7, 0.9]]), False)
    np.testing.assert_allclose(quantiles[0].detach(), [[-10, -10, 10, 10]] * 2, atol=0.5)


BLIND = "tests.games:blind_cartpole"
BLIND_Q = "algo.lr=linear:1e-3:0 algo.target_every=100"
BLIND_PPO = "env.num_envs=8 algo.rollout_steps=64 algo.batch_size=128 algo.lr=linear:2e-3:0"
BLIND_PPO += " algo.gamma=0.98 algo.gae_lambda=0.9 algo.normalize_reward=true"
BLIND_PPO += " model.hidden=[64] model.normalize_obs=true"


def test_r2d1_balances_without_velocities_and_dqn_does_not():
    remembering = final_return("r2d1", BLIND, 100_000, BLIND_Q)
    assert remembering > 150 > final_return("dqn", BLIND, 100_000, f"{BLIND_Q} buffer.n_step=5")


def test_recurrent_ppo_balances_without_velocities_and_plain_ppo_does_not():
    remembering = final_return("ppo", BLIND, 150_000, f"{BLIND_PPO} model=gru")
    assert remembering > 475 > 150 > final_return("ppo", BLIND, 150_000, BLIND_PPO)


@pytest.mark.parametrize(("model", "bounds"), [("lstm", (0.95, 1)), ("mlp", (0.3, 0.7))])
def test_an_lstm_keeps_a_cue(model, bounds):
    options = f"model={model} env.num_envs=8 algo.rollout_steps=16 algo.lr=3e-3 algo.epochs=4"
    assert bounds[0] <= final_return("ppo", "tests.games:Cue", 8000, options) <= bounds[1]


@pytest.mark.parametrize(
    ("algo", "steps", "options"),
    [
        ("dqn", 10_000, "algo.update_every=2 algo.target_every=50"),
        ("ppo", 50_000, "env.num_envs=8 algo.rollout_steps=32 algo.epochs=4 algo.entropy_coef=0.1"),
        ("sac", 4000, "env.kwargs.continuous=true algo.learning_starts=500 algo.alpha=0.1"),
    ],
)
def test_a_cnn_learns_a_task_that_needs_both_the_image_and_the_vector(algo, steps, options):
    options += " env.kwargs.mixed=true algo.lr=1e-3 algo.gamma=0.5 algo.batch_size=64"
    options += " model.hidden=[64] model.activation=relu model.vision.width=32"
    assert final_return(algo, "tests.games:Dot", steps, options) > 2.5
    assert final_return(algo, "tests.games:Dot", steps, f"{options} env.kwargs.layout=dark") < 1


def test_ppo_kl_keeps_its_steps_near_the_target():
    steps = [row["kl"] for row in trained("ppo_kl", "CartPole", 40_000).metrics() if "kl" in row]
    assert 0.005 < np.median(steps) < 0.02


def test_a_larger_deliberation_cost_gives_longer_options():
    def length(cost):
        run = trained("option_critic", "CartPole", 30_000, f"algo.deliberation_cost={cost}")
        return run.metrics()[-1]["option_length"]

    assert length(0.3) > 3 * length(0)


def evolved(algo, seed):
    """The score of the search's mean after 40 generations."""
    arguments = f"algo={algo} env=CartPole seed={seed} steps=1e6 log.every=1 eval.every=0"
    options = "compile=false", "wandb.mode=disabled"
    run = rlx.train(*arguments.split(), *options, callback=lambda row: row["updates"] < 40)
    agent = SavedAgent(run.path, "latest")
    settings = agent.config.eval.model_copy(update={"episodes": 50})
    return np.mean(agent.score(settings, 0, {}, False).returns)


@pytest.mark.parametrize("algo", ["cem", "cmaes", "openai_es"])
def test_evolution_balances_unless_fitness_is_shuffled(algo, monkeypatch):
    score, add, rng = evolved(algo, 0), Generation.add, np.random.default_rng(0)
    monkeypatch.setattr(
        Generation, "add", lambda self, c: add(self, {"returns": rng.permutation(c["returns"])})
    )
    # A random linear policy sometimes balances, so the control takes several seeds.
    controls = [evolved(algo, seed) for seed in range(5)]
    print(algo, score, controls)
    assert score > 475 > 200 > np.median(controls)


# RND pays for what the whole run has not seen, so in an open room it settles in a rare corner.
@pytest.mark.parametrize(("addon", "env"), [("rnd", "Lock"), ("ngu", "Grid")])
@pytest.mark.parametrize(
    ("algo", "steps", "options"),
    [
        ("ppo", 40_000, "env.num_envs=8 algo.rollout_steps=40 algo.epochs=4 algo.lr=1e-3"),
        ("dqn", 12_000, "algo.lr=1e-3 algo.gamma=0.9 algo.target_every=50 buffer.capacity=2000"),
    ],
)
def test_a_bonus_brings_more_cells_to_an_episode(algo, steps, options, addon, env):
    def cells(*more):
        settings = " ".join([options, f"addon={addon} log.info=cells", *more])
        visited = [
            r["train/final_info/cells"]
            for r in trained(algo, f"tests.games:{env}", steps, settings).metrics()
        ]
        return np.mean(visited[len(visited) // 2 :])

    assert cells() > 1.2 * cells(f"addon.{addon}.coef=0")


def scripted(env):
    """20 episodes of pushing the car the way that it moves."""
    moves = ([-1.0], [1.0]) if "Continuous" in env else (0, 2)
    rlx.record(gym.make(f"{env}-v0"), "demos.npz").play(lambda obs: moves[int(obs[1] > 0)], 20)
    return "demos=demos.npz"


def at_random(env):
    recorder = rlx.record(gym.make(env), "random.npz")
    recorder.action_space.seed(0)
    recorder.play(lambda obs: recorder.action_space.sample(), 20)
    return "demos=random.npz"


@pytest.mark.parametrize(
    ("algo", "plain", "env", "steps", "bar"),
    [
        ("ddpg_bc", "ddpg", "MountainCarContinuous", 20_000, 80),
        ("sac_bc", "sac", "MountainCarContinuous", 20_000, 80),
        ("ddpgfd", "ddpg", "MountainCarContinuous", 50_000, 80),
        ("sacfd", "sac", "MountainCarContinuous", 50_000, 80),
    ],
)
def test_demonstrations_get_the_car_up_the_hill(algo, plain, env, steps, bar):
    tuned = presets.find("auto", algo, env).settings
    same = [
        f"{k}={v}".replace(" ", "") for k, v in tuned.items() if k.startswith(("algo", "model"))
    ]
    control = final_return(plain, env, steps, " ".join(["preset=paper", *same]))
    assert final_return(algo, env, steps, scripted(env)) > bar > control


def test_gail_gets_the_car_up_the_hill_where_ending_is_good():
    shown, random = scripted("MountainCar"), at_random("MountainCar-v0")
    scores = [final_return("gail", "MountainCar", 300_000, demos) for demos in (shown, random)]
    assert scores[0] > -140 > scores[1]


def test_students_of_a_pendulum_teacher(cli):
    teacher = trained("sac", "Pendulum", 20_000)
    assert cli("collect", teacher.path)[0] == 0
    shown, random = "demos=demos.npz", at_random("Pendulum-v1")
    assert final_return("gail", "Pendulum", 300_000, shown) > -400
    assert final_return("gail", "Pendulum", 300_000, random) < -400
    bar = teacher.metrics()[-1]["eval/return"] / 0.9  # Returns here are negative.
    assert final_return("distill", "Pendulum", 10_000, f"teacher={teacher.path}") > bar
    for lr, fits in [("cosine:3e-3:0", True), (0, False)]:
        student = trained("distill_q", "Pendulum", 10_000, f"teacher={teacher.path} algo.lr={lr}")
        assert (student.metrics()[-1]["holdout/r2"] > 0.95) == fits


def test_students_of_a_cartpole_teacher(cli):
    teacher, novice = trained("dqn", "CartPole", 50_000), trained("dqn", "CartPole", 1)
    assert cli("collect", teacher.path)[0] == 0
    bar = 0.9 * teacher.metrics()[-1]["eval/return"]
    for algo, good, bad in [
        ("bc", "demos=demos.npz", at_random("CartPole-v1")),
        ("distill", f"teacher={teacher.path}", f"teacher={novice.path}"),
    ]:
        assert (
            final_return(algo, "CartPole", 10_000, good)
            > bar
            > final_return(algo, "CartPole", 10_000, bad)
        )
