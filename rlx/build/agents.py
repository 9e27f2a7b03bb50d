"""From the `algo`, `model` and `addon` sections to an agent and its add-ons."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from rlx.core.addon import Addon
from rlx.core.agent import Agent, Evolver
from rlx.core.device import RandomStreams
from rlx.core.errors import UsageError
from rlx.core.imports import locate_target
from rlx.core.nested import without
from rlx.core.randomness import Stream, derive_seed
from rlx.core.run_config import RayConfig, RunConfig
from rlx.core.spec import MASK, ActionSpec, EnvSpec
from rlx.nn import models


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
            f"algo={name} takes no recurrent model, such as {model.core.kind}. algo=ppo, "
            "algo=a2c and algo=r2d1 do; for the others, env.frame_stack gives a short memory."
        )
    RandomStreams(device).seed(derive_seed(config.seed, Stream.AGENT))
    with device:
        agent = kind(agent_config(config), replace(spec, has_bonus=bool(config.addon)), model)
    if not isinstance(getattr(agent, "policy", None), torch.nn.Module):
        raise UsageError(f"{kind.__name__}.__init__ must set self.policy to a torch module.")
    for network in agent.networks().values():
        network.eval()
    return agent


def build_addons(config: RunConfig, spec: EnvSpec, device: torch.device) -> dict[str, Addon]:
    addons = {}
    for name, section in sorted(config.addon.items()):
        kind = locate_target(section, f"addon.{name}")
        if kind.needs_whole_episodes and config.ray.actors and not config.ray.lockstep:
            raise UsageError(
                f"addon={name} remembers whole episodes, and ray.lockstep=false breaks them up."
            )
        settings = kind.Config.parse(without(section, "_target_"), f"addon.{name}")
        with device:
            addons[name] = kind(settings, spec, partial(models.plain_model, config.model, spec))
    return addons


def not_compilable(config: RunConfig) -> str | None:
    """The name of the agent or model class that has not opted in to compilation, if any."""
    for part in (agent_class(config.algo), *models.classes_in(config.model)):
        if not vars(part).get("compilable", False):
            return str(part.__name__)
    return None


def idle_keys(config: RunConfig, agent: Agent) -> list[str]:
    """The keys that, given the others and the env's spaces, have no effect on this run."""
    keys = [f"algo.{key}" for key in agent.idle_settings()]
    keys += ["algo.epsilon_spread"] if config.ray.actors < 2 else []
    if not config.ray.actors:
        keys += [
            *(f"ray.{key}" for key in RayConfig.model_fields if key != "actors"),
        ]
    elif isinstance(agent, Evolver):
        keys += ["ray.chunk_steps", "ray.lag", "ray.publish_every", "ray.lockstep"]
    return keys + [f"model.{key}" for key in models.idle_keys(config.model, agent.spec)]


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
