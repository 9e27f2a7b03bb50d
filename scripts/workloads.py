"""What `make bench` measures. Every contestant's environment imports this."""

from dataclasses import dataclass, field
from typing import Any

RELEASE = "47312bb"  # The commit of rlx 0.1, which the contestant `released` runs.


@dataclass(frozen=True)
class Workload:
    title: str
    algo: str
    env: str
    timed_from: int  # Env steps.
    timed_steps: dict[str, int]  # For each contestant that has the algorithm, some seconds' worth.
    rlx: str
    sb3: dict[str, Any] = field(default_factory=dict)  # Also SBX's.
    num_envs: int = 1
    # For each env step, those of the products and convolutions, where these are the limit.
    gigaflop: float | None = None

    @property
    def arguments(self) -> str:
        return (
            f"algo={self.algo} env={self.env} env.num_envs={self.num_envs} preset=paper {self.rlx}"
        )


_MANY_ENVS = "model.hidden=[64,64] algo.rollout_steps=32 algo.batch_size=2048 algo.epochs=4"
_ATARI = "env.backend=native model.hidden=[512] model.activation=relu model.vision.width=null"
# The CNN of Mnih et al. 2015. A backward pass takes twice as much, but for the first layer's.
_FORWARD, _BACKWARD = 0.0187, 0.0308


WORKLOADS = {
    "sac": Workload(
        "SAC, HalfCheetah-v5",
        "sac",
        "HalfCheetah-v5",
        timed_from=2000,
        timed_steps={"rlx": 2000, "released": 2000, "sb3": 600, "sbx": 1000, "rltools": 1000},
        rlx="model.hidden=[256,256] algo.batch_size=256 algo.learning_starts=1800",
        sb3={"batch_size": 256, "learning_starts": 1800, "policy_kwargs": {"net_arch": [256, 256]}},
        gigaflop=0.59,
    ),
    "crossq": Workload(
        "CrossQ, HalfCheetah-v5",
        "crossq",
        "HalfCheetah-v5",
        timed_from=1020,
        timed_steps={"rlx": 90, "sb3_contrib": 60},
        rlx="model.hidden=[1024,1024] algo.learning_starts=1000 log.every=30",
        sb3={"learning_starts": 1000},  # Its defaults are otherwise the same.
    ),
    "ppo": Workload(
        "PPO, HalfCheetah-v5",
        "ppo",
        "HalfCheetah-v5",
        timed_from=2 * 2048,
        timed_steps={"rlx": 30 * 2048, "sb3": 4 * 2048, "sbx": 4 * 2048, "rltools": 20 * 2048},
        rlx="model.hidden=[64,64] algo.rollout_steps=2048 algo.batch_size=64 algo.epochs=10",
        sb3={"n_steps": 2048, "batch_size": 64, "n_epochs": 10},
    ),
    "dqn": Workload(
        "DQN, CartPole-v1",
        "dqn",
        "CartPole-v1",
        timed_from=5000,
        timed_steps={"rlx": 100_000, "released": 100_000, "sb3": 10_000, "sbx": 10_000},
        # Both explore 5% of the time while timed, and neither uses double Q, which SB3 lacks.
        rlx="model.hidden=[64,64] algo.batch_size=64 algo.update_every=4 algo.double=false "
        "algo.lr=1e-4 algo.learning_starts=1000 algo.target_every=2500 "
        "algo.epsilon=linear:1:0.05:2000",
        sb3={
            "batch_size": 64,
            "train_freq": 4,
            "learning_starts": 1000,
            "policy_kwargs": {"net_arch": [64, 64]},
        },
    ),
    "ppo_vector": Workload(
        "PPO, 256 of Gymnasium's vector CartPole",
        "ppo",
        "CartPole-v1",
        timed_from=2 * 8192,
        timed_steps={"rlx": 100 * 8192, "sb3": 12 * 8192},
        rlx=f"{_MANY_ENVS} env.backend=native",
        sb3={"n_steps": 32, "batch_size": 2048, "n_epochs": 4},
        num_envs=256,
    ),
    "ppo_tensor": Workload(
        "PPO, 256 tensor CartPoles",
        "ppo",
        "TensorCartPole",
        timed_from=2 * 8192,
        timed_steps={"rlx": 100 * 8192, "rejax": 50 * 8192},
        rlx=_MANY_ENVS,
        num_envs=256,
    ),
    "ppo_pong": Workload(
        "PPO, 8 Pongs",
        "ppo",
        "ALE/Pong-v5",
        timed_from=2 * 1024,
        timed_steps={"rlx": 3 * 1024, "sb3": 2 * 1024},
        rlx=f"{_ATARI} algo.share_layers=true algo.rollout_steps=128 algo.batch_size=256 "
        "algo.epochs=4",
        sb3={"n_steps": 128, "batch_size": 256, "n_epochs": 4},
        num_envs=8,
        gigaflop=_FORWARD + 4 * (_FORWARD + _BACKWARD),
    ),
    "dqn_pong": Workload(
        "DQN, 8 Pongs",
        "dqn",
        "ALE/Pong-v5",
        timed_from=2000,
        timed_steps={"rlx": 2000, "sb3": 1000},
        rlx=f"{_ATARI} algo.batch_size=32 algo.update_every=4 algo.double=false algo.lr=1e-4 "
        "algo.learning_starts=1800 algo.target_every=2500 algo.epsilon=linear:1:0.05:2000 "
        "buffer.capacity=10000",
        sb3={
            "batch_size": 32,
            "train_freq": 1,
            "gradient_steps": 2,
            "learning_starts": 1800,
            "buffer_size": 10_000,
        },
        num_envs=8,
        gigaflop=_FORWARD + 8 * (2 * _FORWARD + _BACKWARD),
    ),
    "sac_pixels": Workload(
        "SAC, HalfCheetah-v5 from 84x84 pixels",
        "sac",
        "HalfCheetah-v5",
        timed_from=260,
        timed_steps={"rlx": 20, "released": 10},
        rlx="env.pixels=84 env.action_repeat=2 algo.batch_size=256 algo.learning_starts=256 "
        "buffer.capacity=1000 log.every=10",
        gigaflop=21.4,  # The trunk's three forward passes and one backward pass, on 256 images.
    ),
}
