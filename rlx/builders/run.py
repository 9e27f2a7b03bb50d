"""From a config to live objects. Combinations that cannot work are refused here."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

import torch

from rlx.buffers.uniform_sampler import UniformSampler
from rlx.builders.addons import build_addons
from rlx.builders.agents import build_agent, build_restarted_agent, data_spec_of
from rlx.builders.buffers import buffer_context, build_buffer
from rlx.builders.callbacks import build_callbacks
from rlx.builders.envs import build_envs, check_instances, shares_device
from rlx.builders.evaluator import RunEvaluator
from rlx.builders.ray_actor import worker_arguments
from rlx.builders.sizes import check_batch, limiting_weights
from rlx.builders.sources import (
    SourceResolver,
    check_sources,
    envs_from_demos,
    read_sources,
    teacher_of_addons,
)
from rlx.collect.actor_pool import ActorPool
from rlx.collect.local import LocalCollector
from rlx.collect.offline import OfflineCollector
from rlx.collect.population import LocalPopulationRunner, PopulationCollector, PopulationRunner
from rlx.collect.remote import RemoteCollector, RemotePopulationRunner
from rlx.collect.tensors import TensorCollector
from rlx.core.agent import Agent, PopulationAgent
from rlx.core.data_spec import DataSpec
from rlx.core.limits import largest_sizes
from rlx.core.protocols import Clock, Collector
from rlx.core.run_config import NO_ENV, RunConfig
from rlx.envs.evaluation import Lender
from rlx.envs.vec_env import VecEnv
from rlx.nn import models
from rlx.trainer.callbacks import Callbacks
from rlx.trainer.learner import Learner
from rlx.trainer.observation_statistics import ObservationStatistics
from rlx.trainer.phases import PhaseContext
from rlx.utils.device import RandomStreams
from rlx.utils.errors import say
from rlx.utils.randomness import Stream, derive_seed


@dataclass(frozen=True)
class RunParts:
    learner: Learner
    evaluator: RunEvaluator
    callbacks: Callbacks
    envs: VecEnv
    lender: Lender | None  # If evaluation must use the training env.
    collector: Collector
    data_spec: DataSpec
    start: Callable[[], None]  # For a run that has no checkpoint to load.


def build(
    config: RunConfig, device: torch.device, cleanup: ExitStack, resolver: SourceResolver
) -> RunParts:
    """Everything that a run needs, seeded and not yet started. `cleanup` closes the envs."""
    data_spec = data_spec_of(config)
    is_buffered = check_sources(config, data_spec)
    if config.env.id == NO_ENV:
        shares_env, envs = False, envs_from_demos(config, data_spec, resolver)
    else:
        shares_env = check_instances(config)
        envs = cleanup.enter_context(closing(build_envs(config, device)))
    lender = envs.lend_first if shares_env else None
    keys, rows = largest_sizes(config.model_dump()), config.total_envs * envs.spec.agents
    with limiting_weights(keys):
        agent = build_agent(config, replace(envs.spec, num_envs=rows), device)
    check_batch(agent, data_spec, keys)
    with RandomStreams(device).preserved():
        offline_data = read_sources(config, data_spec, resolver, envs, lender, agent, is_buffered)
        teacher = teacher_of_addons(config, data_spec, resolver, envs, agent)
    clock = Clock(config.steps)
    demos = UniformSampler(offline_data.storage, agent.spec, device) if offline_data else None
    with limiting_weights(keys):
        addons = build_addons(config, agent, data_spec, clock, demos, teacher)
    buffered = offline_data if is_buffered else None
    context = buffer_context(config, agent, addons.values(), clock, envs, buffered)
    buffer = build_buffer(config, agent, data_spec, context)
    collector = _build_collector(config, envs, agent, data_spec, buffer.takes_tensors, cleanup)
    if data_spec.pretrain_steps:  # The pretrained policy acts during the warm-up.
        collector.random_until = 0
    statistics = None
    if models.normalizes_obs(config.model, agent.spec):
        statistics = ObservationStatistics(agent, has_equal_chunks=not data_spec.has_population)
    run = PhaseContext(data_spec, clock, agent, collector, buffer, addons, statistics)
    learner = Learner(run, lambda: build_restarted_agent(config, agent, clock.step))
    if data_spec.warmup >= config.steps:
        say(
            f"There will be no updates: algo.learning_starts, {data_spec.warmup}, covers all steps."
        )

    def start() -> None:
        if statistics and buffered:
            for chunk in buffered.storage.in_parts(statistics.names):
                statistics.observe(chunk)
        collector.start()

    evaluator = RunEvaluator(config, agent, envs, lender, isinstance(collector, LocalCollector))
    callbacks = build_callbacks(config, agent, clock, envs, data_spec, shares_env)
    return RunParts(learner, evaluator, callbacks, envs, lender, collector, data_spec, start)


def _build_collector(
    config: RunConfig,
    envs: VecEnv,
    agent: Agent,
    data_spec: DataSpec,
    takes_tensors: bool,
    cleanup: ExitStack,
) -> Collector:
    if not data_spec.steps_envs:
        return OfflineCollector(envs)
    pool = ActorPool(config.ray, partial(worker_arguments, config)) if config.ray.actors else None
    if pool:
        cleanup.callback(pool.close)
    if data_spec.has_population:
        assert isinstance(agent, PopulationAgent)
        runner: PopulationRunner = (
            RemotePopulationRunner(pool, config.ray, envs, agent)
            if pool
            else LocalPopulationRunner(envs, agent)
        )
        return PopulationCollector(runner, agent, data_spec, config.seed, config.env.seed_scheme)
    if (
        not pool
        and shares_device(envs, agent.device)
        and (envs.traced or envs.device.type != "cpu")
    ):
        if envs.device.type != "cpu" and not takes_tensors:
            say(
                "Each chunk of steps is copied to the host. Only rollouts and uniform replay of "
                "vectors, with no add-on or demonstrations, stay on the device."
            )
        return TensorCollector(envs, agent, data_spec, takes_tensors)
    if not pool:
        return LocalCollector(envs, agent, data_spec, derive_seed(config.seed, Stream.WARMUP))
    if not config.ray.lockstep:
        say("With ray.lockstep=false the result depends on timing: no repeat or resume is exact.")
    return RemoteCollector(pool, config.ray, envs, agent, data_spec)
