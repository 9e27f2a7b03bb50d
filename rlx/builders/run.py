"""From a config to live objects. Combinations that cannot work are refused here."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

import torch

from rlx.buffers.drawing import Drawer
from rlx.builders.actor import shell_arguments
from rlx.builders.addons import build_addons
from rlx.builders.agents import build_agent, build_successor, demand_of
from rlx.builders.buffers import buffer_context, build_buffer
from rlx.builders.judge import RunJudge
from rlx.builders.sources import Library, check_sources, read_sources
from rlx.collect.fleet import Fleet
from rlx.collect.local import LocalCollector
from rlx.collect.nobody import Nobody
from rlx.collect.population import Arena, LocalArena, PopulationCollector
from rlx.collect.remote import RemoteArena, RemoteCollector
from rlx.core.agent import Agent, Evolver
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
from rlx.trainer.learner import Course, Learner
from rlx.utils.device import RandomStreams
from rlx.utils.errors import UsageError, say
from rlx.utils.randomness import Stream, derive_seed
from rlx.utils.transfers import all_to_device


@dataclass(frozen=True)
class Parts:
    learner: Learner
    judge: RunJudge
    envs: EnvGroup
    collector: Collector
    demand: Demand
    start: Callable[[], None]  # For a run that has no checkpoint to load.


def build(config: RunConfig, device: torch.device, cleanup: ExitStack, library: Library) -> Parts:
    """Everything that a run needs, seeded and not yet started. `cleanup` closes the envs."""
    demand = demand_of(config)
    is_buffered = check_sources(config, demand)
    # With remote actors, one env stays here to show the spaces and to answer for the others.
    here = config.env.model_copy(update={"num_envs": 1}) if config.ray.actors else config.env
    envs = cleanup.enter_context(closing(EnvGroup(here, config.seed, config.log.info)))
    agent = build_agent(config, replace(envs.spec, num_envs=config.total_envs), device)
    with RandomStreams(device).aside():
        recording = read_sources(config, library, envs, agent, is_buffered)
    clock = Clock(config.steps)
    demos = Drawer(recording.table, agent.spec, device) if recording else None
    addons = build_addons(config, agent, demand, clock, demos)
    buffered = recording if is_buffered else None
    context = buffer_context(config, agent, addons.values(), clock, envs.goals, buffered)
    buffer = build_buffer(config, agent, demand, context)
    collector = _build_collector(config, envs, agent, demand, cleanup)
    if pretrain_steps(demand):  # The warm-up is the pretrained policy's.
        collector.random_until = 0
    normalizes = config.model["normalize_obs"]
    observe = _normalizer_of(agent) if normalizes else lambda chunk: None
    observers = [observe] if normalizes and not isinstance(demand, OfflineDemand) else []
    course = Course(demand, lambda: build_successor(config, agent, clock.step))
    learner = Learner(clock, agent, collector, buffer, observers, addons, course)
    if demand.warmup >= config.steps:
        say(f"There will be no updates: algo.learning_starts, {demand.warmup}, covers all steps.")

    def start() -> None:
        if normalizes and buffered:
            for chunk in buffered.table.in_parts():
                observe(chunk)
        collector.start()

    return Parts(learner, RunJudge(config, agent, envs), envs, collector, demand, start)


def _build_collector(
    config: RunConfig, envs: EnvGroup, agent: Agent, demand: Demand, cleanup: ExitStack
) -> Collector:
    if isinstance(demand, OfflineDemand):
        return Nobody(envs)
    fleet = Fleet(config.ray, partial(shell_arguments, config)) if config.ray.actors else None
    if fleet:
        cleanup.callback(fleet.close)
    if isinstance(demand, PopulationDemand):
        assert isinstance(agent, Evolver)
        arena: Arena = (
            RemoteArena(fleet, config.ray, envs, agent) if fleet else LocalArena(envs, agent)
        )
        return PopulationCollector(arena, agent, demand, config.seed)
    if not fleet:
        return LocalCollector(envs, agent, demand, derive_seed(config.seed, Stream.WARMUP))
    if not config.ray.lockstep:
        say("With ray.lockstep=false the result depends on timing: no repeat or resume is exact.")
    return RemoteCollector(fleet, config.ray, envs, agent, demand)


def _normalizer_of(agent: Agent) -> Callable[[Columns], None]:
    if not isinstance(agent.policy, Policy):
        raise UsageError("model.normalize_obs needs a policy derived from rlx.nn.Policy.")
    features, names = agent.policy.features, [leaf.name for leaf in agent.spec.obs if leaf.is_real]

    def observe(chunk: Columns) -> None:
        columns = {name: torch.tensor(chunk[name], device="cpu") for name in names}
        features.observe(obs_from(all_to_device(columns, agent.device)))

    return observe
