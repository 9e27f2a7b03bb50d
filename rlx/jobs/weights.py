"""Starts a new run from another's weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from rlx.builders.addons import has_bonus
from rlx.builders.agents import agent_class, algorithm_of, reward_normalization
from rlx.builders.run import RunParts
from rlx.core.addon import Addon
from rlx.core.agent import Agent
from rlx.core.run_config import RunConfig
from rlx.core.spec import EnvSpec
from rlx.envs.normalizers import Standardization, require_same_standardization
from rlx.envs.persistent import wrappers_only
from rlx.envs.spaces import at
from rlx.jobs import records, user_code
from rlx.jobs.skills import choose_skill, fold_skill
from rlx.nn import Policy
from rlx.nn.models import describe_trunks, extractor_of, obs_keys
from rlx.nn.networks import copy_to_targets
from rlx.runs.lookup import find_checkpoint
from rlx.utils.errors import UsageError, say
from rlx.utils.imports import locate_target, targets_in


def init_from(config: RunConfig, parts: RunParts) -> dict[str, Any]:
    """Load only weights. Optimisers, schedules and the buffer are new.

    Returns a description of the source, for the new run's record.
    """
    checkpoint = find_checkpoint(Path(str(config.init_from)))
    state, agent = checkpoint.state(), parts.learner.agent
    parent = records.describe_parent(state, checkpoint.step)
    if set(targets_in(state["config"])) - set(targets_in(config.model_dump())):  # To be imported.
        user_code.open_stored({}, state["config"])
    if student := state["config"]["algo"].get("student"):  # It holds an agent of that algorithm.
        state["agent"], state["config"]["algo"] = state["agent"]["student"], student
    adapter = parts.envs.adapter
    whole = config.init_part == "all"
    obs_settings = state["spaces"]["view"]
    # A shared trunk is the whole encoder, and sees nothing but the images.
    is_trunk = not whole and isinstance(agent.policy, Policy) and bool(agent.policy.features.trunk)
    skills = (
        0 if is_trunk or adapter.obs_settings.skills else obs_settings["skills"]
    )  # The source's, if one is to be chosen.
    if skills or is_trunk:
        obs_settings["skills"] = adapter.obs_settings.skills
    if config.init_skill != "best" and not skills:
        raise UsageError(
            "init_skill has no effect: no network here is loaded from a run with skills."
        )
    adapter.require_saved(state["spaces"], "This env", "init_from's", with_actions=whole)
    require_same_standardization(state["env"], parts.envs.persistent_state(), "init_from's run")
    _check_model(state["config"]["model"], config.model, agent.spec, is_trunk)
    if whole:
        _check_algorithm(RunConfig.parse(state["config"]), config, agent)
        _compare_reward_units(state, config)
    if skills and extractor_of(config.model):
        raise UsageError("With model.extractor, init_from cannot take one skill of a run.")
    if skills:
        fold_skill(
            state["agent"], agent, choose_skill(config, checkpoint.path, parts.lender), skills
        )

    if whole:
        left_out = _load_all(agent, state, config) + _load_addons(parts.learner.addons, state)
        if config.init_warmup == "policy":
            parts.collector.random_until = 0
    else:
        _load_encoder(agent, state["agent"]["policy"], is_trunk)
        others = [name for name, net in agent.networks().items() if net is not agent.policy]
        left_out = [
            "the rest of the policy",
            *others,
            *(f"addon.{k}" for k in parts.learner.addons),
        ]
    if whole or Standardization.saved_in(state["env"]):
        parts.envs.load_persistent_state(wrappers_only(state["env"]))
    if "env#0" in state["env"]:
        left_out.append("the env's own state_dict")
    say(f"Starting from the {'weights' if whole else 'encoder'} of {checkpoint.path}.")
    if left_out:
        say(f"init_from does not load: {', '.join(left_out)}.")
    return parent


def _load_addons(addons: Mapping[str, Addon], state: dict[str, Any]) -> list[str]:
    """Each takes the networks of the source's add-on of its class, or of a base or subclass.

    Returns the networks of either run that have no counterpart in the other.
    """
    unused, left_out = dict(state["config"]["addon"]), []
    for name, addon in addons.items():
        kinds = {other: locate_target(unused[other], f"addon.{other}") for other in unused}
        related = [
            k for k in kinds if isinstance(addon, kinds[k]) or issubclass(kinds[k], type(addon))
        ]
        source = name if name in related else next(iter(related), None)
        saved = state[f"addon.{source}"] if unused.pop(source, None) else {}
        for key, part in addon.parts().items():
            if isinstance(part, nn.Module) and key in saved:
                _load(part, saved[key], f"addon.{name}.{key}")
            elif isinstance(part, nn.Module) and part.state_dict():
                left_out.append(f"addon.{name}.{key}")
    return left_out + [f"its addon.{name}" for name in unused]


def _check_model(
    theirs: dict[str, Any], ours: dict[str, Any], spec: EnvSpec, is_trunk_alone: bool
) -> None:
    """Refuse differences between the models that the weights' shapes do not show."""
    there, here = describe_trunks(theirs, spec), describe_trunks(ours, spec)
    if there != here:
        raise UsageError(
            "init_from has other image trunks, which model= and model.vision set.\n"
            f"  there: {there}\n  here: {here}"
        )
    if not is_trunk_alone and (extractor := extractor_of(theirs)) != extractor_of(ours):
        raise UsageError(f"init_from's networks were trained with model.extractor={extractor}.")
    for role in () if is_trunk_alone else ("actor", "critic"):
        if (keys := obs_keys(theirs).get(role)) != obs_keys(ours).get(role):
            listed = "null" if keys is None else f"[{','.join(keys)}]"
            raise UsageError(f"init_from's networks were trained with model.{role}_obs={listed}.")
    if not is_trunk_alone and (activation := theirs.get("activation")) != ours.get("activation"):
        raise UsageError(f"init_from's networks were trained with model.activation={activation}.")


def _check_algorithm(theirs: RunConfig, config: RunConfig, agent: Agent) -> None:
    source = agent_class(theirs.algo)
    if (source.family or algorithm_of(source)) != (agent.family or algorithm_of(type(agent))):
        raise UsageError(
            f"init_from is a run of {theirs.algo['name']}, whose networks mean something else to "
            f"{config.algo['name']}. init_part=encoder takes its encoder."
        )
    if (
        source.has_intrinsic_value
        and agent.has_intrinsic_value
        and has_bonus(theirs) != has_bonus(config)
    ):
        raise UsageError(
            "Only one of this run and init_from's has an addon, whose bonus the critic values. "
            "init_part=encoder takes the policy's hidden layers."
        )


def _compare_reward_units(state: Mapping[str, Any], config: RunConfig) -> None:
    """The source's unit tells what its `auto` came to, or what a student took from its teacher."""
    unit = (state["agent"].get("replay_reward_unit") or {}).get("statistics", {}).get("unit", 1)
    is_by_range = str(state["config"]["buffer"].get("normalize_reward")).lower() == "range"
    there = "range" if is_by_range else str(bool(unit != 1)).lower()
    if there != (here := str(reward_normalization(config)).lower()):
        say(
            f"init_from's run has buffer.normalize_reward={there}, and this one {here}. So the "
            "critics start with values of another scale."
        )


def _load_encoder(agent: Agent, saved: dict[str, Any], is_trunk: bool) -> None:
    if not isinstance(policy := agent.policy, Policy):
        raise UsageError("init_part=encoder needs a policy derived from rlx.nn.Policy.")
    layers = ["features", *policy.encoder_names()]
    if is_trunk:
        layers = ["features.trunk.convolutions"]
        layers += ["features.pixel_moments"] if policy.features.pixel_moments else []
    for name in layers:
        own = {k.removeprefix(f"{name}."): v for k, v in saved.items() if k.startswith(f"{name}.")}
        _load(policy.get_submodule(name), own, f"policy.{name}")
    copy_to_targets(agent.networks().values())


def _load_all(agent: Agent, state: dict[str, Any], config: RunConfig) -> list[str]:
    """A weight keeps its starting value if this run sets another than the source did.

    Returns the networks of either run that have no counterpart in the other.
    """
    theirs, unused = state["config"]["algo"], agent.unused_settings()
    changed = [key for key, value in config.algo.items() if value != theirs.get(key)]
    for key in changed:
        if key in agent.output_keys and key in theirs and key not in unused:
            raise UsageError(
                f"init_from's networks were trained with algo.{key}={theirs.get(key)}, so their "
                "outputs mean something else here. init_part=encoder takes their hidden layers."
            )
    kept = [
        (key, weight.detach(), weight.detach().clone())
        for key in changed
        for name, weight in agent.tensors()
        if key in agent.starting_values and name.endswith(agent.starting_values[key])
    ]
    left_out = []
    for path, part in agent.learned().items():
        try:
            saved = at(state["agent"], path)
        except (KeyError, IndexError):
            left_out.append(".".join(map(str, path)))
            continue
        if isinstance(part, nn.Module):
            _load(part, saved, ".".join(map(str, path)))
        else:
            part.detach().copy_(saved)
    # A target network that the source lacks must not stay random.
    copy_to_targets(net for name, net in agent.networks().items() if name in left_out)
    for _, weight, value in kept:
        weight.copy_(value)
    for key in dict.fromkeys(key for key, *_ in kept):
        say(f"algo.{key} starts afresh from {config.algo[key]}, as init_from's run set another.")
    return left_out + [
        f"its {name}"
        for name, saved in state["agent"].items()
        if name not in agent.parts() and _has_weights(saved)
    ]


def _has_weights(saved: Any) -> bool:
    return isinstance(saved, Mapping) and any(str(key).endswith("weight") for key in saved)


def _load(network: nn.Module, saved: dict[str, Any], name: str) -> None:
    shapes = {key: tuple(tensor.shape) for key, tensor in network.state_dict().items()}
    saved_shapes = {key: tuple(tensor.shape) for key, tensor in saved.items()}
    for key in shapes | saved_shapes:
        if shapes.get(key) != saved_shapes.get(key):
            advice = "Give this run the settings that shaped it"
            advice += ": see model.normalize_obs" * ("features.moments" in key)
            raise UsageError(
                f"init_from does not fit: {name}.{key} is {saved_shapes.get(key, 'absent')} there "
                f"and {shapes.get(key, 'absent')} here. {advice}."
            )
    network.load_state_dict(saved)
