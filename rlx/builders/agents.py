"""Builds the agent and its `DataSpec` from the `algo` and `model` sections."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from rlx.agents.variants import OVERRIDABLE
from rlx.builders.addons import addon_classes, addon_config, has_bonus, has_reward_model
from rlx.compiler.steps import is_compilable
from rlx.core.agent import Agent
from rlx.core.agent_config import GradientConfig
from rlx.core.data_spec import DataSpec
from rlx.core.run_config import RayConfig, RunConfig
from rlx.core.spec import MASK, ActionSpec, EnvSpec
from rlx.nn import Policy, models
from rlx.nn.batch_norm import BatchNorm
from rlx.nn.reward_unit import RangeUnit, RunningUnit
from rlx.utils.device import RandomStreams
from rlx.utils.errors import UsageError, closest
from rlx.utils.imports import locate_target, require_extra
from rlx.utils.nested import without
from rlx.utils.processes import require_posix
from rlx.utils.randomness import Stream, derive_seed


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


def algorithm_of(kind: type[Agent]) -> type[Agent]:
    """The class of which `kind` is a variant: the first whole algorithm among its ancestors."""
    agents = [base for base in kind.__mro__ if issubclass(base, Agent)]
    return [base for base in agents if hasattr(base, "Config") and not base.__abstractmethods__][-1]


def uncalled_methods(kind: type[Agent]) -> list[str]:
    """Notices about the methods of a variant that look like overrides, and override nothing."""
    base, notices = algorithm_of(kind), []
    known = [name for name in OVERRIDABLE if hasattr(base, name)]
    for name in sorted(set(dir(kind)) - set(dir(base))):
        if callable(getattr(kind, name)) and closest(name, OVERRIDABLE, cutoff=0.85):
            choices = f" It calls {', '.join(known)}." if known else ""
            notices.append(f"{base.__name__} never calls {kind.__name__}.{name}.{choices}")
    return notices


def agent_config(config: RunConfig) -> Any:
    return agent_class(config.algo).Config.parse(without(config.algo, "_target_", "name"), "algo")


def data_spec_of(config: RunConfig) -> DataSpec:
    data_spec = agent_config(config).data_spec(config.total_envs)
    algo = f"algo={config.algo['name']}"
    for name, kind in addon_classes(config).items():
        if reason := kind.why_unsupported(agent_class(config.algo), data_spec):
            raise UsageError(f"{algo} {reason}, and takes no addon={name}.")
    if config.env.parsed_schedules() and not data_spec.steps_envs:
        raise UsageError(f"{algo} steps no env, so env.schedules would have no effect.")
    if data_spec.defers_updates and not data_spec.steps_envs:
        raise UsageError(f"{algo} assesses policies in the env. Set algo.assessment_episodes=0.")
    if not config.ray.actors:
        return data_spec
    if not data_spec.steps_envs:
        raise UsageError(f"{algo} steps no env, so ray.actors would have nothing to do.")
    if not (data_spec.is_off_policy or data_spec.has_population):
        raise UsageError(
            f"{algo} is on-policy, and ray.actors act with older weights. Use env.workers."
        )
    if data_spec.defers_updates:
        raise UsageError(
            f"{algo} assesses its latest weights, and ray.actors act with older ones. Set "
            "algo.assessment_episodes=0."
        )
    if data_spec.has_population and data_spec.members < config.ray.actors:
        raise UsageError(
            f"ray.actors is {config.ray.actors}, for a population of {data_spec.members}."
        )
    require_posix("ray.actors")
    require_extra("ray", "ray.actors", "ray")
    return replace(data_spec, chunk_steps=config.ray.chunk_steps)


def reward_normalization(config: RunConfig) -> bool | str:
    """`buffer.normalize_reward`, with `auto` decided."""
    asked = config.buffer.get("normalize_reward", False)
    if str(asked).lower() != "auto":
        return asked
    settings = agent_config(config)
    is_replaced = config.buffer.get("strategy") or has_reward_model(config)
    is_online = settings.data_spec(config.total_envs).steps_envs
    return is_online and not (is_replaced or settings.has_reward_units())


def build_agent(
    config: RunConfig, spec: EnvSpec, device: torch.device, *restart_step: int
) -> Agent:
    """This seeds the global random streams, which the agent then draws from.

    A `restart_step` gives an agent that is made later in the run another seed.
    """
    kind, model = agent_class(config.algo), models.build_model(config.model, spec)
    name = config.algo["name"]
    _check_actions(name, kind, spec.action, bool(config.algo.get("offline")))
    if spec.is_team and not kind.supports_teams:
        raise UsageError(
            f"This env has several agents, and algo={name} learns for one. algo=ppo and algo=mappo "
            "take several, as do PPO's variants."
        )
    if spec.is_team and config.addon:
        raise UsageError(f"addon={min(config.addon)} does not work with several agents.")
    if spec.leaf(MASK) and not kind.obeys_masks:
        raise UsageError(
            f"This env gives an action mask, and algo={name} would not obey it: its class does "
            "not set obeys_masks. env.action_mask=false trains without."
        )
    if model.core and not kind.supports_recurrence:
        raise UsageError(
            f"algo={name} takes no recurrent model, such as {model.core.kind}. algo=ppo, "
            "algo=a2c, algo=r2d1 and algo=sac_recurrent do; for the others, env.frame_stack gives "
            "a short memory."
        )
    if model.trunk and not kind.shares_trunk:
        raise UsageError(
            f"algo={name} cannot share an image trunk: its class does not set shares_trunk. "
            "Set model.vision.shared=false."
        )
    keys = models.obs_keys(config.model)
    if keys and not kind.supports_privileged_critic:
        raise UsageError(
            f"algo={name} takes no model.{min(keys)}_obs. PPO, SAC, TD3 and their variants do."
        )
    RandomStreams(device).seed(derive_seed(config.seed, Stream.AGENT, *restart_step))
    with device:
        agent = kind(agent_config(config), replace(spec, has_bonus=has_bonus(config)), model)
        if normalization := reward_normalization(config):
            gamma = agent.config.data_spec(spec.num_envs).gamma
            is_running = normalization is True
            agent.replay_reward_unit = (
                RunningUnit(spec.num_envs, gamma) if is_running else RangeUnit()
            )
    agent.check_optimizer_names()
    if not isinstance(getattr(agent, "policy", None), torch.nn.Module):
        raise UsageError(f"{kind.__name__}.__init__ must set self.policy to a torch module.")
    if model.seeing and "critic" in agent.unused_widths():
        raise UsageError(
            "This critic has no layers of its own, as with algo.share_layers=true, so it cannot "
            "see other keys than the actor. Give model.actor_obs and model.critic_obs the "
            "same keys."
        )
    for network in agent.networks().values():
        network.eval()
        if not kind.supports_batch_norm and any(
            isinstance(x, BatchNorm) for x in network.modules()
        ):
            raise UsageError(
                f"algo={name} takes no model.batch_norm: its losses would be wrong with a batch's "
                "statistics. algo=crossq and algo=flashsac take it; or use model.layer_norm."
            )
    return agent


def build_restarted_agent(config: RunConfig, agent: Agent, step: int) -> Agent:
    """A new agent, for a restart. It keeps a shared trunk that is frozen, or was loaded."""
    fresh, policy = build_agent(config, agent.spec, agent.device, step), agent.policy
    trunk = policy.features.trunk if isinstance(policy, Policy) else None
    if trunk and (trunk.is_frozen or config.init_part == "encoder"):
        fresh.policy.get_submodule("features.trunk").load_state_dict(trunk.state_dict())
    return fresh


def why_not_compilable(config: RunConfig) -> str | None:
    for part in (agent_class(config.algo), *models.classes_in(config.model)):
        if not is_compilable(part):
            return f"{part.__name__} has not opted in with `compilable = True`"
    optimizers = [addon_config(config, name).optimizer for name in config.addon]
    if isinstance(settings := agent_config(config), GradientConfig):
        optimizers += [settings.optimizer, *map(settings.optimizer_for, settings.optimizers)]
    return next((f"{own.name} cannot be traced" for own in optimizers if own.torch_class()), None)


def unused_keys(config: RunConfig, agent: Agent, data_spec: DataSpec) -> list[str]:
    """The keys that, given the others and the env's spaces, have no effect on this run."""
    keys = [f"algo.{key}" for key in agent.unused_settings()]
    if not data_spec.warmup or data_spec.pretrain_steps or config.init_part != "all":
        keys.append("init_warmup")
    keys += [] if config.buffer.get("alpha") else ["algo.actor_priority"]
    keys += ["algo.epsilon_spread"] if config.ray.actors < 2 else []
    if not config.ray.actors:
        keys += [f"ray.{key}" for key in RayConfig.model_fields if key != "actors"]
    elif data_spec.has_population:
        keys += ["ray.chunk_steps", "ray.lag", "ray.publish_every", "ray.lockstep"]
    if not data_spec.steps_envs:
        keys += ["env.num_envs", "env.workers", "env.resume", "checkpoint.buffer"]
        keys += ["buffer.capacity", "buffer.demo_bonus", "algo.learning_starts"]
        keys += ["algo.update_every", "algo.gradient_steps"]
        keys += ["algo.pretrain_steps", "algo.demo_batch_size"]
    trunk = agent.policy.features.trunk if isinstance(agent.policy, Policy) else None
    keys += ["model.vision.tau"] if trunk and trunk.target is None else []
    keys += [] if agent.spec.is_team else ["env.global_state"]
    if not data_spec.is_sampled:
        keys.append("model.vision.shift")
    if config.demos is None or data_spec.demo_batch_size:
        keys.append("buffer.demo_bonus")
    if config.teacher is not None:
        keys += [f"addon.{name}.discover" for name in config.addon]
    if config.demos is not None and data_spec.needs_teacher:
        keys.append("algo.teacher_steps")
    keys += [f"model.{role}_hidden" for role in agent.unused_widths()]
    return keys + [f"model.{key}" for key in models.unused_keys(config.model, agent.spec)]


def _check_actions(name: str, kind: type[Agent], action: ActionSpec, is_offline: bool) -> None:
    widest = "algo=iql takes every bounded" if is_offline else "algo=ppo takes every"
    is_taken = "discrete" in kind.actions or ("hybrid" in kind.actions and action.continuous)
    if action.choices and not is_taken:
        if "hybrid" in kind.actions:
            raise UsageError(
                f"algo={name} needs a continuous action, and this env has only discrete ones. "
                "algo=sac_discrete, algo=dqn and algo=ppo take those."
            )
        raise UsageError(
            f"algo={name} takes no discrete actions, and this env has some. "
            f"{widest} action space; `rlx list algos` shows the rest."
        )
    if action.continuous and not {"bounded", "unbounded"} & set(kind.actions):
        raise UsageError(
            f"algo={name} takes no continuous actions, and this env has some. "
            f"{widest} action space; `rlx list algos` shows the rest."
        )
    if action.unbounded and "unbounded" not in kind.actions:
        raise UsageError(
            f"algo={name} squashes actions into their bounds, and {action.unbounded[0]} has an "
            "infinite one. Give the action space finite bounds, or use algo=ppo. If the env is "
            "wrapped in ClipAction, which hides its bounds, remove that."
        )
