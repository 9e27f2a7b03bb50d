"""From a config to live objects. Combinations that cannot work are refused here."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

import torch

from rlx.buffers.drawing import Drawer
from rlx.build.actor import shell_arguments
from rlx.build.agents import build_addons, build_agent, demand_of
from rlx.build.judge import RunJudge
from rlx.build.sources import Library, check_sources, read_sources
from rlx.collect.fleet import Fleet
from rlx.collect.local import LocalCollector
from rlx.collect.nobody import Nobody
from rlx.collect.population import Arena, LocalArena, PopulationCollector
from rlx.collect.remote import RemoteArena, RemoteCollector
from rlx.core.addon import RewardModel
from rlx.core.agent import Agent, Evolver
from rlx.core.batch import obs_from
from rlx.core.device import RandomStreams
from rlx.core.errors import UsageError, say
from rlx.core.imports import locate_target
from rlx.core.nested import without
from rlx.core.protocols import (
    Buffer,
    BufferContext,
    Clock,
    Collector,
    Demand,
    OfflineDemand,
    PopulationDemand,
    pretrain_steps,
)
from rlx.core.randomness import Stream, derive_seed
from rlx.core.run_config import RunConfig
from rlx.core.spec import Columns
from rlx.envs.group import EnvGroup
from rlx.nn import Policy
from rlx.nn.models import build_model
from rlx.trainer.learner import Course, Learner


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
    clock, recorded = Clock(config.steps), agent.recorded_sizes()
    demos = Drawer(recording.table, agent.spec, device) if recording else None
    addons = build_addons(config, agent, demand, clock, demos)
    payer = next((addon for addon in addons.values() if isinstance(addon, RewardModel)), None)
    context = BufferContext(
        agent.spec,
        device,
        config.seed,
        clock,
        envs.goals,
        carry_size=recorded.get("carry", 0),
        note_size=recorded.get("note", 0),
        keeps_bonus_apart=agent.values_bonus,
        has_breaks=bool(config.ray.actors) and not config.ray.lockstep,
        recording=recording if is_buffered else None,
        # Looked up at each call, since compiling replaces the method.
        reward_model=(lambda steps: payer.reward(steps)) if payer else None,
        is_drawn_from=any(addon.draws_experience for addon in addons.values()),
        shift=build_model(config.model, agent.spec).shift,
    )
    buffer = _build_buffer(config, demand, context)
    if buffer.needs_errors and not agent.reports_errors:
        raise UsageError(
            f"algo={config.algo['name']} cannot use priorities: its class does not set "
            "reports_errors. Choose buffer=replay."
        )
    for name, schedule in buffer.schedules.items():
        agent.rates.add(name, schedule)
    collector = _build_collector(config, envs, agent, demand, cleanup)
    if pretrain_steps(demand):  # The warm-up is the pretrained policy's.
        collector.random_until = 0
    normalizes = config.model["normalize_obs"]
    observe = _normalizer_of(agent) if normalizes else lambda chunk: None
    observers = [observe] if normalizes and not isinstance(demand, OfflineDemand) else []
    course = Course(demand, lambda: _successor(config, agent, clock.step))
    learner = Learner(clock, agent, collector, buffer, observers, addons, course)
    if demand.warmup >= config.steps:
        say(f"There will be no updates: algo.learning_starts, {demand.warmup}, covers all steps.")

    def start() -> None:
        if normalizes and context.recording:
            for chunk in context.recording.table.in_parts():
                observe(chunk)
        collector.start()

    return Parts(learner, RunJudge(config, agent, envs), envs, collector, demand, start)


def _successor(config: RunConfig, agent: Agent, step: int) -> Agent:
    """A fresh agent. It keeps a shared trunk that its own losses were not meant to train anew."""
    fresh, policy = build_agent(config, agent.spec, agent.device, step), agent.policy
    trunk = policy.features.trunk if isinstance(policy, Policy) else None
    if trunk and (trunk.is_frozen or config.init_part == "encoder"):
        fresh.policy.get_submodule("features.trunk").load_state_dict(trunk.state_dict())
    return fresh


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


def _build_buffer(config: RunConfig, demand: Demand, context: BufferContext) -> Buffer:
    kind = locate_target(config.buffer, "buffer")
    if not isinstance(demand, kind.serves):
        raise UsageError(
            f"algo={config.algo['name']} cannot learn from a {kind.__name__}. "
            "Leave buffer unset, and the algorithm picks its own."
        )
    settings = kind.Config.parse(without(config.buffer, "_target_"), "buffer")
    return kind(settings, demand, context)


def _normalizer_of(agent: Agent) -> Callable[[Columns], None]:
    if not isinstance(agent.policy, Policy):
        raise UsageError("model.normalize_obs needs a policy derived from rlx.nn.Policy.")
    features, names = agent.policy.features, [leaf.name for leaf in agent.spec.obs if leaf.is_real]

    def observe(chunk: Columns) -> None:
        columns = {name: torch.tensor(chunk[name], device=agent.device) for name in names}
        features.observe(obs_from(columns))

    return observe
