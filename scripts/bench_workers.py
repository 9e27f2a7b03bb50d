"""Env steps per second with 8 envs, in process and with a worker for each core, by step cost."""

import time
from contextlib import closing

import numpy as np

from rlx.config.compose import TrainCommand
from rlx.core.run_config import EnvConfig
from rlx.envs.group import EnvGroup
from rlx.utils.machine import usable_cpus

ENVS = ("CartPole-v1", "HalfCheetah-v5", "Ant-v5", "ALE/Pong-v5")


def speed(env: str, workers: int) -> float:
    arguments = [f"env={env}", "preset=paper", "env.num_envs=8", f"env.workers={workers}"]
    config = EnvConfig.parse(TrainCommand(arguments).job().values["env"])
    with closing(EnvGroup(config, seed=0)) as envs:
        envs.start()
        chunk, rng, steps = envs.spec.columns(1, 8), np.random.default_rng(0), 0
        began = time.perf_counter()
        while (seconds := time.perf_counter() - began) < 4:
            envs.step(envs.spec.action.uniform(8, rng), chunk, 0)
            steps += 8
    return steps / seconds


if __name__ == "__main__":
    for env in ENVS:
        local, spread = speed(env, 0), speed(env, min(usable_cpus(), 8))
        print(f"| {env} | {local:,.0f} | {spread:,.0f} | {spread / local:.1f}x |")
