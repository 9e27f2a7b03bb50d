"""Finds a run's saved agent, and starts a new run from it."""

from pathlib import Path
from typing import Any

from torch import nn

from rlx.build import Parts
from rlx.build.agents import agent_class, has_bonus
from rlx.core.agent import Agent
from rlx.core.errors import UsageError, nearest, say
from rlx.core.run_config import RunConfig
from rlx.envs.episodes import wrappers_only
from rlx.envs.spaces import at
from rlx.jobs.launch import not_a_run
from rlx.nn import Policy, Target
from rlx.trainer.checkpoints import Checkpoint
from rlx.trainer.folder import RunFolder


def find_checkpoint(path: Path, which: int | str = "latest") -> Checkpoint:
    """`which` checkpoint of the run at `path`; or `path` itself, if it is a checkpoint."""
    path = path.expanduser().absolute()
    if (path / "manifest.json").exists():
        if which != "latest":
            raise UsageError(
                f"{path} is a checkpoint already, so checkpoint={which} has no effect."
            )
        return Checkpoint(path)
    folder = RunFolder(path)
    if not folder.exists():
        raise not_a_run(path)
    if which == "latest":
        if latest := folder.latest_whole("state.pt"):
            return latest
        raise UsageError(f"{path} has no checkpoint yet.")
    choices = {str(step): folder.checkpoint_path(step) for step in folder.steps()}
    choices |= {"best": folder.best} if folder.best.exists() else {}
    if str(which) not in choices:
        names = ["latest", *choices]
        hint = "" if str(which).isdigit() else nearest(str(which), names)
        raise UsageError(f"{path} has no checkpoint '{which}'; it has {', '.join(names)}.{hint}")
    return Checkpoint(choices[str(which)])


def init_from(config: RunConfig, parts: Parts) -> None:
    """Load weights alone: optimisers, schedules and the buffer start afresh."""
    checkpoint = find_checkpoint(Path(str(config.init_from)))
    state, agent = checkpoint.state(), parts.learner.agent
    if student := state["config"]["algo"].get("student"):  # It holds an agent of that algorithm.
        state["agent"], state["config"]["algo"] = state["agent"]["student"], student
    saved, boundary = state["agent"], parts.envs.boundary
    whole = config.init_part == "all"
    boundary.require_saved(state["spaces"], "This env", "init_from's", with_actions=whole)
    if state["config"]["model"].get("activation") != config.model.get("activation"):
        theirs = state["config"]["model"].get("activation")
        raise UsageError(f"init_from's networks were trained with model.activation={theirs}.")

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
    elif isinstance(agent.policy, Policy):
        for name in ("features", "core" if agent.policy.core else "network.encoder"):
            own = {
                k.removeprefix(f"{name}."): v
                for k, v in saved["policy"].items()
                if k.startswith(f"{name}.")
            }
            _load(agent.policy.get_submodule(name), own, f"policy.{name}")
        for target in agent.networks().values():
            if isinstance(target, Target):
                target.follow()
    else:
        raise UsageError("init_part=encoder needs a policy derived from rlx.nn.Policy.")
    say(f"Starting from the {'weights' if whole else 'encoder'} of {checkpoint.path}.")


def _load_all(agent: Agent, state: dict[str, Any], config: RunConfig) -> None:
    """A weight keeps its starting value if this run sets another than the source did."""
    theirs, idle = state["config"]["algo"], agent.idle_settings()
    changed = [key for key, value in config.algo.items() if value != theirs.get(key)]
    for key in changed:
        if key in agent.output_keys and key not in idle:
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
