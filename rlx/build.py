"""From a config to live objects. Combinations that cannot work are refused here."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from rlx.collect.local import LocalCollector, recurrent_size
from rlx.collect.player import AgentPlayer
from rlx.core.agent import Agent
from rlx.core.batch import obs_from
from rlx.core.device import RandomStreams
from rlx.core.errors import UsageError, say
from rlx.core.imports import locate_target
from rlx.core.nested import without
from rlx.core.protocols import Buffer, BufferContext, Clock, Demand, Row
from rlx.core.randomness import Stream, derive_seed
from rlx.core.run_config import RunConfig
from rlx.core.spec import MASK, ActionSpec, Columns, EnvSpec
from rlx.core.state import snapshot
from rlx.envs.evaluation import Evaluation, Interrupted, Subject
from rlx.envs.group import EnvGroup
from rlx.nn import Policy, models
from rlx.trainer.learner import Learner


class RunJudge:
    """Implements the trainer's `Judge`."""

    def __init__(self, config: RunConfig, agent: Agent, envs: EnvGroup) -> None:
        self._agent, self._envs, self._seed = agent, envs, config.seed
        self._evaluation = Evaluation(
            config.env, config.eval, config.seed, envs.boundary, config.log.info
        )
        self._films = config.eval.video
        if config.eval.every:
            self._evaluation.check()

    def evaluate(self, interrupted: Callable[[], bool], video: Path) -> Row | None:
        agent = self._agent
        subject = Subject(AgentPlayer(agent), self._envs.lasting_state(), self._seed, interrupted)
        before = snapshot(agent.state_dict())  # An agent may count or adapt as it acts.
        try:
            scores = self._evaluation.score(subject)
            if self._films:
                self._film(subject, video)
        except Interrupted:
            return None
        finally:
            agent.load_state_dict(before)
        return scores.summary()

    def surroundings(self) -> dict[str, Any]:
        return {"spaces": self._envs.boundary.describe(), "env": self._envs.lasting_state()}

    def _film(self, subject: Subject, video: Path) -> None:
        try:
            self._evaluation.film(subject, video)
        except Interrupted:
            raise
        except Exception as error:
            if subject.interrupted():  # The signal reached ffmpeg too.
                raise Interrupted from None
            self._films = False
            say(f"Video failed ({type(error).__name__}: {error}). The run goes on without.")


@dataclass(frozen=True)
class Parts:
    learner: Learner
    judge: RunJudge
    envs: EnvGroup
    collector: LocalCollector
    demand: Demand


def build(config: RunConfig, device: torch.device, cleanup: ExitStack) -> Parts:
    """Everything that a run needs, seeded and not yet started. `cleanup` closes the envs."""
    demand = agent_config(config).demand(config.env.num_envs)
    envs = cleanup.enter_context(closing(EnvGroup(config.env, config.seed, config.log.info)))
    agent = build_agent(config, envs.spec, device)
    clock = Clock(config.steps)
    context = BufferContext(
        envs.spec, device, config.seed, clock, envs.goals, recurrent_size(agent)
    )
    buffer = _build_buffer(config, demand, context)
    if buffer.needs_errors and not agent.reports_errors:
        raise UsageError(
            f"algo={config.algo['name']} cannot use priorities: its class does not set "
            "reports_errors. Choose buffer=replay."
        )
    for name, schedule in buffer.schedules.items():
        agent.rates.add(name, schedule)
    collector = LocalCollector(envs, agent, demand, config.seed)
    observers = [_normalizer_of(agent)] if config.model["normalize_obs"] else []
    learner = Learner(clock, agent, collector, buffer, observers)
    if demand.warmup >= config.steps:
        say(f"There will be no updates: algo.learning_starts, {demand.warmup}, covers all steps.")
    return Parts(learner, RunJudge(config, agent, envs), envs, collector, demand)


def agent_class(algo: Mapping[str, Any]) -> type[Agent]:
    found = locate_target(algo, "algo")
    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise UsageError(f"algo._target_: {algo['_target_']} is not a subclass of Agent.")
    lacking = [
        *found.__abstractmethods__,
        *(k for k in ("Config", "actions") if not hasattr(found, k)),
    ]
    if lacking:
        raise UsageError(f"{found.__name__} must define {', '.join(sorted(lacking))}.")
    return found


def agent_config(config: RunConfig) -> Any:
    return agent_class(config.algo).Config.parse(without(config.algo, "_target_", "name"), "algo")


def build_agent(config: RunConfig, spec: EnvSpec, device: torch.device) -> Agent:
    """Seeds the process-wide streams, which the agent then goes on drawing from."""
    kind, model = agent_class(config.algo), models.build_model(config.model, spec)
    name = config.algo["name"]
    _check_actions(name, kind, spec.action)
    if spec.leaf(MASK) and not kind.obeys_masks:
        raise UsageError(
            f"This env gives an action mask, and algo={name} would not keep to it: its class does "
            "not set obeys_masks. env.action_mask=false trains without."
        )
    if model.core and not kind.takes_core:
        raise UsageError(
            f"algo={name} takes no recurrent model, such as {model.core.kind}. algo=ppo and "
            "algo=r2d1 do; for the others, env.frame_stack gives a short memory."
        )
    RandomStreams(device).seed(derive_seed(config.seed, Stream.AGENT))
    with device:
        agent = kind(agent_config(config), spec, model)
    if not isinstance(getattr(agent, "policy", None), torch.nn.Module):
        raise UsageError(f"{kind.__name__}.__init__ must set self.policy to a torch module.")
    for network in agent.networks().values():
        network.eval()
    return agent


def not_compilable(config: RunConfig) -> str | None:
    """The name of the agent or model class that has not opted in to compilation, if any."""
    for part in (agent_class(config.algo), *models.classes_in(config.model)):
        if not vars(part).get("compilable", False):
            return str(part.__name__)
    return None


def idle_keys(config: RunConfig, agent: Agent) -> list[str]:
    """The keys that, given the others and the env's spaces, have no effect on this run."""
    keys = [f"algo.{key}" for key in agent.idle_settings()]
    return keys + [f"model.{key}" for key in models.idle_keys(config.model, agent.spec)]


def _build_buffer(config: RunConfig, demand: Demand, context: BufferContext) -> Buffer:
    kind = locate_target(config.buffer, "buffer")
    if not isinstance(demand, kind.serves):
        raise UsageError(
            f"algo={config.algo['name']} cannot learn from a {kind.__name__}. "
            "Leave buffer unset, and the algorithm picks its own."
        )
    settings = kind.Config.parse(without(config.buffer, "_target_"), "buffer")
    return kind(settings, demand, context)


def _check_actions(name: str, kind: type[Agent], action: ActionSpec) -> None:
    if action.choices and "discrete" not in kind.actions:
        raise UsageError(
            f"algo={name} takes no discrete actions, and this env has some. "
            "algo=ppo takes every action space; `rlx list algos` shows the rest."
        )
    if action.continuous and not {"bounded", "unbounded"} & set(kind.actions):
        raise UsageError(
            f"algo={name} takes no continuous actions, and this env has some. "
            "algo=ppo takes every action space; `rlx list algos` shows the rest."
        )
    if action.unbounded and "unbounded" not in kind.actions:
        raise UsageError(
            f"algo={name} squashes actions into their bounds, and {action.unbounded[0]} has an "
            "infinite one. Give the action space finite bounds, or use algo=ppo."
        )


def _normalizer_of(agent: Agent) -> Callable[[Columns], None]:
    if not isinstance(agent.policy, Policy):
        raise UsageError("model.normalize_obs needs a policy derived from rlx.nn.Policy.")
    features, names = agent.policy.features, [leaf.name for leaf in agent.spec.obs if leaf.is_real]

    def observe(chunk: Columns) -> None:
        columns = {name: torch.tensor(chunk[name], device=agent.device) for name in names}
        features.observe(obs_from(columns))

    return observe
