"""What `rlx.load` returns for an env with several agents."""

import copy
from collections.abc import Mapping
from typing import Any

from rlx.collect.eval_policy import AgentEvalPolicy
from rlx.core.agent import Agent
from rlx.envs.adapter import SpaceAdapter
from rlx.envs.teams.parallel import mask_in
from rlx.envs.teams.team import AGENT, OWN
from rlx.jobs.policy import SavedAgent
from rlx.jobs.trained_policy import TrainedPolicy
from rlx.utils.errors import UsageError


class TeamPolicy:
    """It takes and returns dicts by agent, as a PettingZoo `ParallelEnv` does."""

    def __init__(self, saved: SavedAgent) -> None:
        assert saved.adapter.team is not None
        self._team, self._env = saved.adapter.team, saved.config.env
        self._has_mask = saved.adapter.obs_settings.has_mask
        self.possible_agents, self.step = list(self._team.agents), saved.step
        self.agent: Agent = saved.agent
        self._policies = {
            agent: TrainedPolicy(_with_own_memory(saved)) for agent in self._team.agents
        }

    def act(
        self,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any] | None = None,
        *,
        deterministic: bool = True,
        rewards: Mapping[Any, float] | None = None,
    ) -> dict[Any, Any]:
        """An action for each agent in `observations`. `infos` is needed if it has action masks.

        `rewards` are those of the previous step, for a policy trained with `env.observe_last_step`.
        """
        team, actions = self._team, {}
        if not isinstance(observations, Mapping) or not observations.keys() <= {*team.agents}:
            raise UsageError(f"act takes a dict of observations, by agents among {[*team.agents]}.")
        for index, (agent, policy) in enumerate(self._policies.items()):
            if agent not in observations:  # If it comes back, it begins anew.
                policy.reset()
                continue
            own = observations[agent]
            action = policy.act(
                {OWN: team.own_observation(agent, own), AGENT: index},
                deterministic=deterministic,
                action_mask=self._mask(agent, own, (infos or {}).get(agent)),
                reward=(rewards or {}).get(agent),
            )
            actions[agent] = team.action_of(agent, action)
        return actions

    def reset(self) -> None:
        """Forget the episode so far, for every agent."""
        for policy in self._policies.values():
            policy.reset()

    def _mask(self, agent: Any, observation: Any, info: Any) -> Any:
        if not self._has_mask:
            return None
        reads = self._team.has_masks and self._team.options_of(agent)
        own = mask_in(observation, info, self._env.mask_from) if reads else None
        if reads and own is None:
            raise UsageError(
                f"This policy needs act(observations, infos), with the mask of {agent}."
            )
        return self._team.shared_mask(agent, own)


def _with_own_memory(saved: SavedAgent) -> SavedAgent:
    own = copy.copy(saved)
    own.adapter = SpaceAdapter.rebuild(saved.adapter.describe())
    own.eval_policy = AgentEvalPolicy(saved.agent)
    return own
