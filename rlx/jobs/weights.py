"""Starts a new run from another's weights."""

from pathlib import Path
from typing import Any

from torch import nn

from rlx.build import Parts
from rlx.build.agents import agent_class, has_bonus
from rlx.core.agent import Agent
from rlx.core.errors import UsageError, say
from rlx.core.run_config import RunConfig
from rlx.envs.episodes import wrappers_only
from rlx.envs.spaces import at
from rlx.jobs.launch import find_checkpoint
from rlx.jobs.skills import choose_skill, fold_skill
from rlx.nn import Policy
from rlx.nn.models import describe_trunks
from rlx.nn.networks import follow_all


def init_from(config: RunConfig, parts: Parts) -> None:
    """Load weights alone: optimisers, schedules and the buffer start afresh."""
    checkpoint = find_checkpoint(Path(str(config.init_from)))
    state, agent = checkpoint.state(), parts.learner.agent
    if student := state["config"]["algo"].get("student"):  # It holds an agent of that algorithm.
        state["agent"], state["config"]["algo"] = state["agent"]["student"], student
    saved, boundary, whole = state["agent"], parts.envs.boundary, config.init_part == "all"
    skills, policy = state["spaces"]["view"]["skills"], agent.policy
    # A shared trunk is the whole encoder, and sees nothing but the images.
    trunk = policy.features.trunk if isinstance(policy, Policy) and not whole else None
    takes_skill = skills and not boundary.view.skills and trunk is None
    if takes_skill or trunk:
        state["spaces"]["view"]["skills"] = boundary.view.skills
    if config.init_skill != "best" and not takes_skill:
        raise UsageError("init_skill has no effect: no network here takes over a skill.")
    boundary.require_saved(state["spaces"], "This env", "init_from's", with_actions=whole)
    theirs, ours = (
        describe_trunks(m, agent.spec) for m in (state["config"]["model"], config.model)
    )
    if theirs != ours:
        raise UsageError(
            f"init_from has other image trunks, which model= and model.vision set.\n"
            f"  there: {theirs}\n  here: {ours}"
        )
    theirs = state["config"]["model"].get("activation")
    if trunk is None and theirs != config.model.get("activation"):
        raise UsageError(f"init_from's networks were trained with model.activation={theirs}.")
    if takes_skill:
        fold_skill(saved, agent, choose_skill(config, checkpoint.path), skills)

    if whole:
        source = agent_class(state["config"]["algo"])
        if (source.family or source) != (agent.family or type(agent)):
            raise UsageError(
                f"init_from is a run of {state['config']['algo']['name']}, whose networks mean "
                f"something else to {config.algo['name']}. init_part=encoder takes its encoder."
            )
        had_bonus = has_bonus(RunConfig.parse(state["config"]))
        if source.values_bonus and agent.values_bonus and had_bonus != agent.spec.has_bonus:
            raise UsageError(
                "Only one of this run and init_from's has an addon, whose bonus the critic values. "
                "init_part=encoder takes the policy's hidden layers."
            )
        _load_all(agent, state, config)
        for name, addon in parts.learner.addons.items():
            for key, saved_part in state.get(f"addon.{name}", {}).items():
                if isinstance(part := getattr(addon, key, None), nn.Module):
                    _load(part, saved_part, f"addon.{name}.{key}")
        parts.envs.load_lasting_state(wrappers_only(state["env"]))
        parts.collector.random_until = 0
    elif isinstance(policy, Policy):
        layers = "core" if policy.core else "network.encoder"
        for name in ["features.trunk.convolutions"] if trunk else ["features", layers]:
            own = {
                k.removeprefix(f"{name}."): v
                for k, v in saved["policy"].items()
                if k.startswith(f"{name}.")
            }
            _load(policy.get_submodule(name), own, f"policy.{name}")
        follow_all(agent.networks().values())
    else:
        raise UsageError("init_part=encoder needs a policy derived from rlx.nn.Policy.")
    say(f"Starting from the {'weights' if whole else 'encoder'} of {checkpoint.path}.")


def _load_all(agent: Agent, state: dict[str, Any], config: RunConfig) -> None:
    """A weight keeps its starting value if this run sets another than the source did."""
    theirs, idle = state["config"]["algo"], agent.idle_settings()
    changed = [key for key, value in config.algo.items() if value != theirs.get(key)]
    for key in changed:
        if key in agent.output_keys and key in theirs and key not in idle:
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
    for path, part in agent.learned().items():
        try:
            saved = at(state["agent"], path)
        except (KeyError, IndexError):
            continue  # The source ran without this part, such as a reward normaliser.
        if isinstance(part, nn.Module):
            _load(part, saved, ".".join(map(str, path)))
        else:
            part.detach().copy_(saved)
    for _, weight, value in kept:
        weight.copy_(value)
    for key in dict.fromkeys(key for key, *_ in kept):
        say(f"algo.{key} starts afresh from {config.algo[key]}, as init_from's run set another.")


def _load(network: nn.Module, saved: dict[str, Any], name: str) -> None:
    shapes = {key: tuple(tensor.shape) for key, tensor in network.state_dict().items()}
    saved_shapes = {key: tuple(tensor.shape) for key, tensor in saved.items()}
    for key in shapes | saved_shapes:
        if shapes.get(key) != saved_shapes.get(key):
            raise UsageError(
                f"init_from does not fit: {name}.{key} is {saved_shapes.get(key, 'absent')} there "
                f"and {shapes.get(key, 'absent')} here. Give this run the settings that shaped it."
            )
    network.load_state_dict(saved)
