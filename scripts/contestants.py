"""One measurement of `make bench`.

It prints when the timing began and ended, and the env steps in between. It runs in the contestant's
own environment, so it imports nothing else of rlx's.
"""

import argparse
import importlib
import importlib.util
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from workloads import WORKLOADS, Workload

Timing = tuple[float, float, int]


def wait_for_turn() -> None:
    if options.wait:
        print("\nREADY", flush=True)
        sys.stdin.readline()


def time_rlx(workload: Workload, threads: int | str, device: str, start: int, stop: int) -> Timing:
    import rlx

    seen, arguments = dict[int, float](), workload.arguments
    if rlx.__version__.startswith("0.1."):  # Its defaults were the papers' settings.
        arguments = arguments.replace("preset=paper", "preset=none")

    def note_time(row: dict[str, float]) -> None:
        if row["step"] >= start:
            if not seen:
                wait_for_turn()
            seen[int(row["step"])] = time.time()

    with tempfile.TemporaryDirectory() as folder:
        rlx.train(
            *f"{arguments} steps={stop} device={device} threads={threads}".split(),
            *[f"env.kwargs.num_threads={threads}"] * (_is_atari(workload) and threads != "auto"),
            "compile=true",
            "eval.every=0",
            f"wandb.mode={'offline' if importlib.util.find_spec('wandb') else 'disabled'}",
            f"hydra.run.dir={folder}/run",
            callback=note_time,
        )
    first, last = min(seen), max(seen)
    return seen[first], seen[last], last - first


def time_baselines(
    package: str, workload: Workload, threads: int, device: str, start: int, stop: int
) -> Timing:
    if package == "sbx":
        _set_up_jax(threads, device)
        device = "cpu"  # Of its buffers.
    importlib.import_module("torch").set_num_threads(threads)
    exploration = {"exploration_fraction": 2000 / start} if workload.algo == "dqn" else {}
    classes = {
        name.lower(): kind
        for name, kind in vars(importlib.import_module(package)).items()
        if isinstance(kind, type)
    }
    model = classes[workload.algo](
        "CnnPolicy" if _is_atari(workload) else "MlpPolicy",
        _baselines_env(workload),
        **{"device": device, "seed": 0, "verbose": 1} | workload.sb3 | exploration,
    )
    model.learn(start)
    model.exploration_schedule = lambda _: 0.05
    wait_for_turn()
    began, first = time.time(), model.num_timesteps
    model.learn(stop - start, reset_num_timesteps=False)
    return began, time.time(), model.num_timesteps - first


def time_rltools(workload: Workload, threads: int, device: str, start: int, stop: int) -> Timing:
    os.environ["MKL_NUM_THREADS"] = str(threads)
    gym, rltools = map(importlib.import_module, ("gymnasium", "rltools"))
    make_env = partial(gym.make, workload.env)
    common = {"enable_evaluation": False, "OPTIMIZER_ALPHA": 3e-4, "interface_name": "rlx_bench"}
    if workload.algo == "sac":
        sides = {f"{n}_{k}": 256 for n in ("ACTOR", "CRITIC") for k in ("BATCH_SIZE", "HIDDEN_DIM")}
        module = rltools.SAC(make_env, STEP_LIMIT=stop, N_WARMUP_STEPS=1800, **sides, **common)
        stride = 1
    else:
        tanh = {f"{name}_ACTIVATION_FUNCTION": "TANH" for name in ("ACTOR", "CRITIC")}
        rollout = {"N_ENVIRONMENTS": 1, "ON_POLICY_RUNNER_STEPS_PER_ENV": 2048, "BATCH_SIZE": 64}
        module = rltools.PPO(
            make_env, TOTAL_STEP_LIMIT=stop, N_EPOCHS=10, **rollout, **tanh, **common
        )
        stride = 2048
    state = module.State(0)
    for step in range(0, stop, stride):
        if step == start:
            began = time.time()
        state.step()
    return began, time.time(), stop - start


def time_rejax(workload: Workload, threads: int, device: str, start: int, stop: int) -> Timing:
    """Its training is one compiled function, which logs nothing. The second call is timed."""
    _set_up_jax(threads, device)
    jax, rejax = map(importlib.import_module, ("jax", "rejax"))
    agent = rejax.PPO.create(
        env="CartPole-v1",
        total_timesteps=stop - start,
        eval_freq=stop - start,
        num_envs=workload.num_envs,
        num_steps=32,
        num_minibatches=4,
        num_epochs=4,
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
    )
    train = jax.jit(agent.replace(eval_callback=lambda *_: ()).train)
    for seed in range(2):
        began = time.time()
        state, _ = jax.block_until_ready(train(jax.random.PRNGKey(seed)))
    return began, time.time(), int(state.global_step)


def _set_up_jax(threads: int, device: str) -> None:
    os.environ["JAX_PLATFORMS"] = device.partition(":")[0]
    if hasattr(os, "sched_setaffinity"):  # XLA takes as many threads as it has cores.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])


def _is_atari(workload: Workload) -> bool:
    return workload.env.startswith("ALE/")


def _baselines_env(workload: Workload) -> Any:
    """In SB3's default, a `DummyVecEnv`. Atari has the preprocessing that rlx gives it."""
    if workload.num_envs == 1:
        return workload.env
    makers, wrappers = (
        importlib.import_module(f"stable_baselines3.common.{name}")
        for name in ("env_util", "vec_env")
    )
    if not _is_atari(workload):
        return makers.make_vec_env(workload.env, workload.num_envs)
    games = makers.make_atari_env(
        f"ale_py:{workload.env}",
        workload.num_envs,
        env_kwargs={"frameskip": 1},
        wrapper_kwargs={"noop_max": 0, "terminal_on_life_loss": False},
    )
    return wrappers.VecFrameStack(games, 4)


CONTESTANTS: dict[str, Callable[..., Timing]] = {
    "rlx": time_rlx,
    "released": time_rlx,
    "sb3": partial(time_baselines, "stable_baselines3"),
    "sb3_contrib": partial(time_baselines, "sb3_contrib"),
    "sbx": partial(time_baselines, "sbx"),
    "rltools": time_rltools,
    "rejax": time_rejax,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("name", "workload", "threads", "device"):
        parser.add_argument(argument)
    parser.add_argument("--share", type=float, default=1, help="of the workload's timed steps")
    parser.add_argument(
        "--wait", action="store_true", help="rlx and SB3 print READY, and wait for a line of input"
    )
    options = parser.parse_args()
    count = "auto" if options.threads == "auto" else int(options.threads)  # Only rlx has `auto`.
    chosen = WORKLOADS[options.workload]
    stop = chosen.timed_from + round(options.share * chosen.timed_steps[options.name])
    timing = CONTESTANTS[options.name](chosen, count, options.device, chosen.timed_from, stop)
    print("\nTIMES", json.dumps(timing), flush=True)
