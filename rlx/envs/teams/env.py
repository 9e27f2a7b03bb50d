"""Presents a PettingZoo `ParallelEnv` as one Gymnasium env.

So it is replayed, evaluated, recorded on video and stepped in workers as any other env is. Its
reward is the mean over all possible agents. Each agent's own outcome is part of its observation.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlx.core.run_config import EnvConfig
from rlx.core.spec import MASK, Array
from rlx.envs.adapter import ObsSettings, SpaceAdapter
from rlx.envs.masks import INFO_KEY
from rlx.envs.persistent import PersistentState
from rlx.envs.teams import joint
from rlx.envs.teams.parallel import checked_reset, has_own_state, mask_in, parallel_layers, team_of
from rlx.envs.teams.team import AGENT, OWN, STATE, blank
from rlx.utils.errors import RunError, UsageError


class TeamEnv(gym.Env[Any, Any]):
    def __init__(self, env: Any, config: EnvConfig) -> None:
        self._env, self._config = env, config
        self.pettingzoo_layers = list(parallel_layers(env))
        persistent = PersistentState(self)
        as_made = persistent.read()
        self._team, self._mask_notices = team_of(env, config)
        persistent.load(as_made)  # The reset that looks for masks must not advance a curriculum.
        self.metadata = dict(getattr(env, "metadata", {}))
        self.render_mode = getattr(env, "render_mode", None)
        team = self._team
        settings = ObsSettings.of(config, False, self._team.has_masks or team.pads_choices)
        # One for each agent, since each stacks its own frames.
        self._adapters = [SpaceAdapter.of_team(team, settings) for _ in team.agents]
        self.adapter, count = self._adapters[0], len(team.agents)
        shapes = [*(leaf.shape for leaf in self.adapter.leaves), (joint.STATUS_SIZE,)]
        boxes = [spaces.Box(-np.inf, np.inf, (count, *shape), np.float32) for shape in shapes]
        self.observation_space = spaces.Tuple(boxes)
        self.action_space = spaces.Tuple([team.action_space] * count)
        self._present: list[Any] = []
        self._latest: dict[Any, Any] = {}  # Each agent's observation, as the team's `own_space`.
        self._arrays: list[Array] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observations, infos = checked_reset(self._env, seed, options)
        boxes: Any = self.observation_space
        self._arrays = [np.zeros(box.shape, np.float32) for box in boxes]
        for leaf, array in zip(self.adapter.leaves, self._arrays, strict=False):
            array += leaf.name == MASK  # An agent that is not there yet needs an option too.
        self._present, self._latest = [], {}
        self._observe(observations, infos, {})
        if not self._present:
            raise UsageError("env.agents is empty.")
        return tuple(self._arrays), self._info(infos, {})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        team, status = self._team, self._arrays[-1]
        shared = {agent: action[team.agents.index(agent)] for agent in self._present}
        result = self._env.step({agent: team.action_of(agent, a) for agent, a in shared.items()})
        if not (len(result) == 5 and all(isinstance(part, Mapping) for part in result)):
            raise UsageError(
                "step must return five dicts by agent: observations, rewards, terminations, "
                "truncations and infos."
            )
        observations, rewards, terminations, truncations, infos = result
        status[...], paid = 0, dict.fromkeys(team.agents, 0.0)
        for agent in shared:
            outcome = _outcome(agent, rewards, terminations, truncations)
            status[team.agents.index(agent), : len(outcome)], paid[agent] = outcome, outcome[0]
        for agent in (a for a, reward in rewards.items() if a not in shared and reward):
            raise UsageError(
                f"{agent} got a reward in a step in which it did not act, and no action of its "
                "could learn from that. Pay it before it leaves, or keep it in env.agents."
            )
        self._observe(observations, infos, shared)
        has_ended, was_cut = not self._present, bool(status[:, joint.TRUNCATED].any())
        ends = has_ended and not was_cut, has_ended and was_cut
        return tuple(self._arrays), sum(paid.values()) / len(paid), *ends, self._info(infos, paid)

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def notices(self) -> list[str]:
        notices = [f"{len(self._team.agents)} agents share one policy. Returns are their mean."]
        if self._config.global_state:
            state = "env.state()" if has_own_state(self._env) else "all agents' observations"
            notices.append(f"The critic also sees {state}.")
        return [*notices, *self._mask_notices, *self.adapter.image_notices()]

    def _observe(self, observations: Any, infos: Any, acted: Mapping[Any, Any]) -> None:
        """Write the rows of the agents that have just acted, and of those that join."""
        team, status = self._team, self._arrays[-1]
        self._present = self._next_agents(acted)
        seen = [agent for agent in team.agents if agent in acted or agent in self._present]
        for agent in seen:
            if agent in observations:
                self._latest[agent] = team.own_observation(agent, observations[agent])
            elif not status[team.agents.index(agent), joint.TERMINATED]:
                raise UsageError(f"there is no observation for {agent}, which has not terminated.")
        state = self._state(seen) if self._config.global_state else {}
        for agent in seen:
            index = team.agents.index(agent)
            adapter, row, is_new = self._adapters[index], status[index], agent not in acted
            row[joint.IS_PRESENT], row[joint.IS_NEW] = agent in self._present, is_new
            if row[joint.TERMINATED]:  # Nothing bootstraps from this observation.
                continue
            if is_new:
                adapter.reader.reset()
            shows_action = adapter.obs_settings.shows_last_step and not is_new
            action = adapter.writer.encode(acted[agent]) if shows_action else None
            mask = self._mask(agent, observations[agent], infos.get(agent))
            try:
                arrays = adapter.reader.read({OWN: self._latest[agent], AGENT: index} | state)
                arrays = [*arrays, *adapter.added(mask, action, row[joint.REWARD], False, 0)]
            except UsageError as error:
                raise UsageError(f"for {agent}, {error}") from None
            for place, array in zip(self._arrays, arrays, strict=False):
                place[index] = array

    def _next_agents(self, acted: Mapping[Any, Any]) -> list[Any]:
        agents, listed = self._team.agents, list(self._env.agents)
        ends = self._arrays[-1][:, [joint.TERMINATED, joint.TRUNCATED]].any(1)
        done = {agents[index] for index in np.flatnonzero(ends)}
        for agent in (agent for agent in listed if agent not in agents):
            raise UsageError(f"{agent} is in env.agents, and not in possible_agents.")
        for agent in (agent for agent in acted if agent not in listed and agent not in done):
            raise UsageError(f"{agent} has left env.agents, with no termination or truncation.")
        if done.issuperset(listed):  # Many envs leave the list as it is when the episode ends.
            return []
        for agent in (agent for agent in listed if agent in done):
            raise UsageError(
                f"{agent} has terminated or been truncated, and is still in env.agents."
            )
        return listed

    def _state(self, seen: list[Any]) -> dict[str, Any]:
        team, terminated = self._team, self._arrays[-1][:, joint.TERMINATED]
        # One that a time limit has cut still counts, since it bootstraps from this state.
        left = [agent for agent in seen if not terminated[team.agents.index(agent)]]
        if not left:  # `state` may fail now.
            return {}
        if has_own_state(self._env):
            state, shape = self._env.state(), self._env.state_space.shape
            if shape is not None and np.size(state) != np.prod(shape):
                raise UsageError(f"state() has shape {np.shape(state)}, and state_space {shape}.")
            return {STATE: state}
        absent = blank(team.own_space)
        return {STATE: [self._latest[a] if a in left else absent for a in team.agents]}

    def _mask(self, agent: Any, observation: Any, info: Any) -> Array | None:
        config = self._config
        own = None if config.action_mask is False else mask_in(observation, info, config.mask_from)
        if self._team.options_of(agent) and (own is not None) != self._team.has_masks:
            raise UsageError(
                f"{agent} has {'no' if own is None else 'an'} action_mask now. Give every agent "
                "one with every observation, from the reset on; or set env.action_mask=false."
            )
        has_mask = self.adapter.obs_settings.has_mask
        return self._team.shared_mask(agent, own) if has_mask else None

    def _info(self, infos: Any, rewards: Mapping[Any, float]) -> dict[str, Any]:
        info = {str(key): value for key, value in infos.items()}
        info["reward"] = {str(agent): reward for agent, reward in rewards.items()}
        for leaf, array in zip(self.adapter.leaves, self._arrays, strict=False):
            info |= {INFO_KEY: array.flatten()} if leaf.name == MASK else {}
        return info


def _outcome(agent: Any, *by_agent: Mapping[Any, Any]) -> list[float]:
    """Its reward, and whether it has terminated, or else been truncated."""
    values = []
    for name, given in zip(("reward", "termination", "truncation"), by_agent, strict=True):
        value = np.asarray(given.get(agent))
        if value.size != 1 or value.dtype.kind not in "biuf":
            raise UsageError(
                f"the {name} of {agent} must be a number, and is {given.get(agent)!r}."
            )
        values.append(float(value.item()))
    reward, terminated, truncated = values
    if not abs(reward) <= np.finfo(np.float32).max:
        raise RunError(f"the reward of {agent} is {reward}.")
    return [reward, bool(terminated), bool(truncated and not terminated)]
