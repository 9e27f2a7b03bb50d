"""The agent's actions outside training."""

import torch

from rlx.collect.action_selector import checked_actions
from rlx.core.agent import Agent
from rlx.core.batch import obs_from
from rlx.core.spec import Array, Columns
from rlx.nn.policies import StatefulPolicy
from rlx.utils.device import RandomStreams


class AgentEvalPolicy:
    """Implements `EvalPolicy`. It runs eagerly, so a score does not depend on the compile mode."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._carry = agent.initial_carry(1)

    def reset(self, seed: int | None = None, count: int = 1) -> None:
        if seed is not None:
            RandomStreams(self._agent.device).seed(seed)
        self._carry = self._agent.initial_carry(count)

    def restart(self, rows: Array) -> None:
        if self._carry is not None and (initial := self._agent.initial_carry(1)) is not None:
            self._carry[torch.tensor(rows, device=self._carry.device)] = initial

    def act(self, obs: Columns, deterministic: bool) -> Array:
        return self.act_batch({name: array[None] for name, array in obs.items()}, deterministic)[0]

    @torch.no_grad()
    def act_batch(self, obs: Columns, deterministic: bool) -> Array:
        """The policy's best actions, or else ones drawn as in training."""
        agent, count = self._agent, len(next(iter(obs.values())))
        batch = obs_from({name: torch.tensor(x, device=agent.device) for name, x in obs.items()})
        policy = agent.policy
        remembers = isinstance(policy, StatefulPolicy) and policy.state_size
        if deterministic and remembers and self._carry is not None:
            assert isinstance(policy, StatefulPolicy)
            state = self._carry[:, : policy.state_size]
            action, state[...] = policy.act_with_state(batch, state)
        elif deterministic:
            action = agent.policy(batch)
        else:
            action, self._carry = agent.act_in_evaluation(batch, self._carry)
        return checked_actions(action, (count, agent.spec.action.size))
