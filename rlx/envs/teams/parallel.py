"""What rlx reads of a PettingZoo `ParallelEnv` before it steps one."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium import spaces

from rlx.core.run_config import EnvConfig
from rlx.core.spec import Array
from rlx.envs.masks import INFO_KEY, mask_values, misspelt_key_notices
from rlx.envs.spaces import leaves
from rlx.envs.teams.team import Team
from rlx.utils.errors import UsageError


def is_parallel_env(env: Any) -> bool:
    """It refuses PettingZoo's other kind of env."""
    pettingzoo = sys.modules.get("pettingzoo")  # Such an env has imported it.
    if pettingzoo and isinstance(env, pettingzoo.AECEnv):
        raise UsageError(
            "In this PettingZoo env the agents take turns, and rlx needs them to act together. "
            "Name its module's parallel_env, or convert it with pettingzoo.utils.aec_to_parallel."
        )
    return bool(pettingzoo and isinstance(env, pettingzoo.ParallelEnv))


def parallel_layers(env: Any) -> Iterator[Any]:
    """PettingZoo's wrappers from the outside in, and then the env itself."""
    kinds = sys.modules["pettingzoo"].ParallelEnv, sys.modules["pettingzoo"].AECEnv
    while env is not None:
        yield env
        inner = (vars(env).get(name) for name in ("env", "aec_env"))
        env = next((own for own in inner if isinstance(own, kinds)), None)


def team_of(env: Any, config: EnvConfig) -> tuple[Team, list[str]]:
    """And notices about its masks."""
    for key in ("pixels", "skills"):
        if getattr(config, key):
            raise UsageError(f"env.{key} does not work with several agents.")
    if config.action_repeat > 1 or config.mask_from == "method":
        key = "action_repeat" if config.action_repeat > 1 else "mask_from=method"
        raise UsageError(f"env.{key} does not work with several agents.")
    if config.time_limit == "terminate":
        raise UsageError("env.time_limit=terminate does not work with several agents.")
    agents = list(getattr(env, "possible_agents", ()))
    if not agents or len(set(agents)) < len(agents) or {*map(type, agents)} - {str, int}:
        raise UsageError(
            f"{config.id} needs possible_agents: every agent that can ever appear, each once, as a "
            f"string or an int. It has {agents}."
        )
    observations = {agent: env.observation_space(agent) for agent in agents}
    actions = {agent: env.action_space(agent) for agent in agents}
    for space in observations.values():
        list(leaves(space, "observation"))  # It refuses a kind of space that rlx cannot read.
    team, state, has_masks = Team(observations, actions), None, config.action_mask is True
    notices: list[str] = []
    if config.action_mask == "auto" and any(map(team.options_of, agents)):
        seen, infos = checked_reset(env, 0, None)
        has_masks = any(mask_in(seen[a], infos.get(a), config.mask_from) is not None for a in seen)
        notices = [notice for info in infos.values() for notice in misspelt_key_notices(info)][:1]
        if has_masks:
            notices = ["Actions obey each agent's action_mask. env.action_mask=false ignores it."]
    if config.global_state:
        state = (
            env.state_space if has_own_state(env) else spaces.Tuple([team.own_space] * len(agents))
        )
    return Team(observations, actions, state, has_masks), notices


def checked_reset(env: Any, seed: int | None, options: Any) -> tuple[Any, Any]:
    result = env.reset(seed=seed, **({} if options is None else {"options": options}))
    if not (isinstance(result, tuple) and [isinstance(x, Mapping) for x in result] == [True] * 2):
        raise UsageError("reset must return two dicts by agent: observations and infos.")
    return result


def has_own_state(env: Any) -> bool:
    return getattr(env, "state_space", None) is not None


def mask_in(observation: Any, info: Any, mask_from: str) -> Array | None:
    """One agent's mask, from its info or else from its observation."""
    places = {"info": info, "observation": observation}
    for name in places if mask_from == "auto" else [mask_from]:
        if isinstance(place := places[name], Mapping) and place.get(INFO_KEY) is not None:
            return mask_values(place[INFO_KEY])
    return None
