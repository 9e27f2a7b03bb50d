"""From a config to live objects. Combinations that cannot work are refused here."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

import torch

from rlx.buffers.uniform_sampler import UniformSampler
from rlx.builders.addons import build_addons
from rlx.builders.agents import build_agent, build_restarted_agent, demand_of
from rlx.builders.buffers import buffer_context, build_buffer
from rlx.builders.evaluator import RunEvaluator
from rlx.builders.ray_actor import worker_arguments
from rlx.builders.sources import SourceResolver, check_sources, read_sources
from rlx.collect.actor_pool import ActorPool
from rlx.collect.local import LocalCollector
from rlx.collect.offline import OfflineCollector
from rlx.collect.population import LocalPopulationRunner, PopulationCollector, PopulationRunner
from rlx.collect.remote import RemoteCollector, RemotePopulationRunner
from rlx.core.agent import Agent, PopulationAgent
from rlx.core.batch import obs_from
from rlx.core.protocols import (
    Clock,
    Collector,
    Demand,
    OfflineDemand,
    PopulationDemand,
    pretrain_steps,
)
from rlx.core.run_config import RunConfig
from rlx.core.spec import Columns
from rlx.envs.group import EnvGroup
from rlx.nn import Policy
from rlx.trainer.learner import Learner, PhaseContext
from rlx.utils.device import RandomStreams
from rlx.utils.errors import UsageError, say
from rlx.utils.randomness import Stream, derive_seed
from rlx.utils.transfers import all_to_device


@dataclass(frozen=True)
class RunParts:
    learner: Learner
    evaluator: RunEvaluator
    envs: EnvGroup
    collector: Collector
    demand: Demand
    start: Callable[[], None]  # For a run that has no checkpoint to load.


def build(
    config: RunConfig, device: torch.device, cleanup: ExitStack, resolver: SourceResolver
) -> RunParts:
    """Everything that a run needs, seeded and not yet started. `cleanup` closes the envs."""
    demand = demand_of(config)
    is_buffered = check_sources(config, demand)
    # With remote actors, one env stays here to show the spaces and to answer for the others.
    here = config.env.model_copy(update={"num_envs": 1}) if config.ray.actors else config.env
    envs = cleanup.enter_context(closing(EnvGroup(here, config.seed, config.log.info)))
    agent = build_agent(config, replace(envs.spec, num_envs=config.total_envs), device)
    with RandomStreams(device).preserved():
        offline_data = read_sources(config, resolver, envs, agent, is_buffered)
    clock = Clock(config.steps)
    demos = UniformSampler(offline_data.storage, agent.spec, device) if offline_data else None
    addons = build_addons(config, agent, demand, clock, demos)
    buffered = offline_data if is_buffered else None
    context = buffer_context(config, agent, addons.values(), clock, envs.goals, buffered)
    buffer = build_buffer(config, agent, demand, context)
    collector = _build_collector(config, envs, agent, demand, cleanup)
    if pretrain_steps(demand):  # The warm-up is the pretrained policy's.
        collector.random_until = 0
    normalizes = config.model["normalize_obs"]
    observe = _normalizer_of(agent) if normalizes else lambda chunk: None
    observers = [observe] if normalizes and not isinstance(demand, OfflineDemand) else []
    course = PhaseContext(demand, lambda: build_restarted_agent(config, agent, clock.step))
    learner = Learner(clock, agent, collector, buffer, observers, addons, course)
    if demand.warmup >= config.steps:
        say(f"There will be no updates: algo.learning_starts, {demand.warmup}, covers all steps.")

    def start() -> None:
        if normalizes and buffered:
            for chunk in buffered.storage.in_parts():
                observe(chunk)
        collector.start()

    return RunParts(learner, RunEvaluator(config, agent, envs), envs, collector, demand, start)


def _build_collector(
    config: RunConfig, envs: EnvGroup, agent: Agent, demand: Demand, cleanup: ExitStack
) -> Collector:
    if isinstance(demand, OfflineDemand):
        return OfflineCollector(envs)
    pool = ActorPool(config.ray, partial(worker_arguments, config)) if config.ray.actors else None
    if pool:
        cleanup.callback(pool.close)
    if isinstance(demand, PopulationDemand):
        assert isinstance(agent, PopulationAgent)
        runner: PopulationRunner = (
            RemotePopulationRunner(pool, config.ray, envs, agent)
            if pool
            else LocalPopulationRunner(envs, agent)
        )
        return PopulationCollector(runner, agent, demand, config.seed)
    if not pool:
        return LocalCollector(envs, agent, demand, derive_seed(config.seed, Stream.WARMUP))
    if not config.ray.lockstep:
        say("With ray.lockstep=false the result depends on timing: no repeat or resume is exact.")
    return RemoteCollector(pool, config.ray, envs, agent, demand)


def _normalizer_of(agent: Agent) -> Callable[[Columns], None]:
    if not isinstance(agent.policy, Policy):
        raise UsageError("model.normalize_obs needs a policy derived from rlx.nn.Policy.")
    features, names = agent.policy.features, [leaf.name for leaf in agent.spec.obs if leaf.is_real]

    def observe(chunk: Columns) -> None:
        columns = {name: torch.tensor(chunk[name], device="cpu") for name in names}
        features.update_moments(obs_from(all_to_device(columns, agent.device)))

    return observe
