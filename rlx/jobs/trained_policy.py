"""What `rlx.load` returns: a policy that takes and returns values in the env's own format."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from torch import Tensor

from rlx.collect.action_selector import checked_actions
from rlx.core.agent import Agent
from rlx.core.batch import Obs, obs_from
from rlx.core.spec import Array, Columns
from rlx.envs.masks import INFO_KEY
from rlx.envs.observations import ObservationReader
from rlx.jobs.policy import SavedAgent
from rlx.nn.distributions import IMPOSSIBLE
from rlx.nn.policies import EnumeratingPolicy, StatefulPolicy
from rlx.utils.errors import UsageError, say


class _Step(NamedTuple):
    """One observation as the agent sees it, with the recurrent state from before it."""

    obs: Obs
    carry: Tensor | None


class TrainedPolicy:
    def __init__(self, saved: SavedAgent) -> None:
        self.observation_space = saved.adapter.observation_space
        self.action_space = saved.adapter.action_space
        self.step, self.skills = saved.step, saved.adapter.obs_settings.skills
        self.agent: Agent = saved.agent
        self._eval_policy, self._adapter = saved.eval_policy, saved.adapter
        self._algo, self._standardization = saved.config.algo["name"], saved.standardization
        self._finds_mask = saved.config.env.mask_from in ("auto", "observation")
        seen = saved.adapter.obs_settings
        space: Any = self.observation_space
        # The actor ignores these values, so `act` can do without them.
        self._fillers = {key: _any_value(space[key]) for key in saved.keys_not_for_acting()}
        self._remembers_fillers = False
        self._frame_reader = ObservationReader(self.observation_space, 1, seen.images)
        self._is_recurrent = "carry" in self.agent.stored_carry_sizes()
        self._has_memory = self._is_recurrent or seen.frames > 1 or seen.shows_last_step
        self._last_action: Array | None = None
        self._latest: _Step | None = None  # Of the last `act`, if the policy has a memory.
        self._carry = self.agent.initial_carry(1) if self._is_recurrent else None
        if self._standardization:
            say(
                "This policy applies NormalizeObservation's saved statistics itself. Give it "
                "observations from before that wrapper."
            )
        elif wrappers := [entry["_target_"] for entry in saved.config.env.wrappers]:
            say(f"This policy acts in the env as wrapped by {', '.join(wrappers)}.")

    def act(
        self,
        observation: Any,
        *,
        deterministic: bool = True,
        action_mask: Any = None,
        reward: float | None = None,
        skill: int | None = None,
    ) -> Any:
        """The action for one observation. Both are in the env's own format.

        With `deterministic=False` the action is sampled as in training, from torch's global
        generator. `reward` is that of the previous action, for a policy trained with
        `env.observe_last_step`.
        """
        shows_last_step = self._adapter.obs_settings.shows_last_step
        if shows_last_step and self._last_action is not None and reward is None:
            raise UsageError(
                "This policy needs act(obs, reward=...) with its last action's reward, or reset() "
                "if an episode begins."
            )
        columns = self._read(self._filled(observation), action_mask, skill, reward or 0.0)
        if self._has_memory:
            self._remembers_fillers |= any(key not in observation for key in self._fillers)
            self._remember(columns)
        self._last_action = self._eval_policy.act(columns, deterministic)
        return self._adapter.writer.decode(self._last_action)

    def reset(self) -> None:
        """Forget the episode so far: stacked frames, recurrent state, and exploration noise."""
        self._last_action = self._latest = None
        self._remembers_fillers = False
        self._carry = self.agent.initial_carry(1) if self._is_recurrent else None
        self._adapter.reader.reset()
        self._eval_policy.reset()

    @torch.no_grad()
    def act_batch(
        self,
        observations: Any,
        *,
        deterministic: bool = True,
        action_mask: Any = None,
        skill: int | None = None,
    ) -> Any:
        """The actions for a list of observations, or a batch as a vector env gives it.

        They are batched as a vector env takes them. `action_mask` has one mask for each.
        """
        agent, space, policy = self.agent, self.observation_space, self.agent.policy
        if self._has_memory or (isinstance(policy, StatefulPolicy) and policy.state_size):
            raise UsageError(
                f"act_batch: this {self._algo} policy remembers its episode, so an observation "
                "alone does not decide its action. Use act, with one loaded policy for each env."
            )
        is_tuple_of_batches = isinstance(space, spaces.Tuple) and isinstance(observations, tuple)
        if isinstance(observations, Mapping) or is_tuple_of_batches:
            if self._fillers:
                space = spaces.Dict(
                    {k: v for k, v in cast(Any, space).items() if k in observations}
                )
            observations = iterate(batch_space(space), observations)
        rows = list(map(self._filled, observations))
        masks = [None] * len(rows) if action_mask is None else list(action_mask)
        if len(masks) != len(rows):
            raise UsageError(f"act_batch got {len(rows)} observations and {len(masks)} masks.")
        result: Any = create_empty_array(self.action_space, len(rows))
        if not rows:
            return result
        obs = _batch([self._read(row, mask, skill) for row, mask in zip(rows, masks, strict=True)])
        if deterministic:
            actions = policy(obs)
        else:
            actions, _ = agent.act_in_evaluation(obs, agent.initial_carry(len(rows)))
        vectors = checked_actions(actions, (len(rows), agent.spec.action.size))
        return concatenate(
            self.action_space, list(map(self._adapter.writer.decode, vectors)), result
        )

    @torch.no_grad()
    def value(
        self, observation: Any, *, action_mask: Any = None, skill: int | None = None
    ) -> float:
        """V(s). For an algorithm that has only Q, it is Q of the policy's best action."""
        step, policy = self._step(observation, action_mask, skill), self.agent.policy
        if (values := self._ask("state_value", step)) is None:
            if isinstance(policy, StatefulPolicy) and step.carry is not None:
                best = policy.act_with_state(step.obs, step.carry[:, : policy.state_size])[0]
            else:
                best = policy(step.obs)
            values = self._ask("q_values", step, best)
        if values is None:
            raise self._lacks("value", "value function")
        return values.mean().item() * self._value_unit()

    @torch.no_grad()
    def q_values(
        self,
        observation: Any,
        action: Any = None,
        *,
        action_mask: Any = None,
        skill: int | None = None,
    ) -> Any:
        """Q(s, a), as the mean of the critics. Without `action`: an array, for discrete actions."""
        step, agent = self._step(observation, action_mask, skill), self.agent
        if not self._defines("q_values"):
            raise self._lacks("q_values", "Q function")
        if action is None and agent.spec.action.continuous:
            raise UsageError(
                "q_values needs an action, since this env's are continuous. value(observation) "
                "gives Q of the policy's own."
            )
        vector = None if action is None else self._vector(action)
        if (values := self._ask("q_values", step, vector)) is None:
            raise self._lacks("q_values", "Q function")
        if action is not None:
            return values.mean().item() * self._value_unit()
        table = values.reshape(-1, values.shape[-1]).mean(0) * self._value_unit()
        policy = agent.policy
        if (
            isinstance(policy, EnumeratingPolicy)
            and (allowed := policy.allowed(step.obs)) is not None
        ):
            table = torch.where(allowed[0], table, -torch.inf)
        return table.numpy().reshape(agent.spec.action.choices)

    @torch.no_grad()
    def log_prob(
        self, observation: Any, action: Any, *, action_mask: Any = None, skill: int | None = None
    ) -> float:
        """log pi(a|s). For continuous actions, it is a density in the env's own units."""
        step = self._step(self._filled(observation), action_mask, skill)
        if (values := self._ask("log_prob", step, self._vector(action))) is None:
            raise self._lacks("log_prob", "distribution over actions for each state")
        is_masked = values.item() <= IMPOSSIBLE / 2 and self._adapter.obs_settings.has_mask
        return -np.inf if is_masked else values.item() - self._adapter.writer.log_scale()

    def _read(self, observation: Any, mask: Any, skill: int | None, reward: float = 0.0) -> Columns:
        adapter, obs_settings = self._adapter, self._adapter.obs_settings
        if obs_settings.has_mask and mask is None and self._finds_mask:
            mask = observation.get(INFO_KEY) if isinstance(observation, Mapping) else None
        if obs_settings.has_mask and mask is None:
            raise UsageError("This policy needs act(obs, action_mask=...), with the env's mask.")
        if mask is not None and not obs_settings.has_mask:
            raise UsageError("This policy was trained without an action mask, and takes none.")
        if obs_settings.skills or skill is not None:
            adapter.check_skill(skill)
        shape = self.observation_space.shape
        if shape and np.shape(observation)[1:] == shape:
            raise UsageError(
                f"This takes one observation of shape {shape}, and got a batch of "
                f"{len(observation)}. For actions, act_batch takes a batch."
            )
        added = adapter.added(mask, self._last_action, reward, False, skill or 0)
        arrays = [*adapter.reader.read(self._standardized(observation)), *added]
        return {leaf.name: array for leaf, array in zip(adapter.leaves, arrays, strict=True)}

    def _filled(self, observation: Any) -> Any:
        has_gaps = self._fillers and isinstance(observation, Mapping)
        return {**self._fillers, **observation} if has_gaps else observation

    def _standardized(self, observation: Any) -> Any:
        return self._standardization(observation) if self._standardization else observation

    @torch.no_grad()
    def _remember(self, columns: Columns) -> None:
        self._latest = step = _Step(_batch([columns]), self._carry)
        if self._is_recurrent:  # Acting deterministically moves the actor's state alone.
            with torch.random.fork_rng(devices=[]):
                self._carry = self.agent.act_in_evaluation(*step)[1]

    def _step(self, observation: Any, mask: Any, skill: int | None) -> _Step:
        """It changes nothing that the policy remembers."""
        if self._latest is None:
            step = _Step(_batch([self._read(observation, mask, skill)]), self._carry)
            self._adapter.reader.reset()
            return step
        if self._remembers_fillers:
            raise UsageError(
                "This policy remembers its episode, and act was given only the actor's keys. To "
                "ask about values or probabilities, give act whole observations."
            )
        frame = self._frame_reader.read(self._standardized(observation))
        if not all(map(np.array_equal, frame, self._adapter.reader.newest)):
            raise UsageError(
                "This policy remembers its episode, so it can be asked only about the observation "
                "that act was last given. Call act first; or reset, for an episode's first one."
            )
        return self._latest

    def _value_unit(self) -> float:
        replay = self.agent.replay_reward_unit
        return self.agent.value_unit() * (replay.value.item() if replay else 1.0)

    def _vector(self, action: Any) -> Tensor:
        return torch.from_numpy(self._adapter.writer.encode(action))[None]

    def _ask(self, name: str, step: _Step, *action: Tensor | None) -> Tensor | None:
        """The result of the agent's method, or None if it has none."""
        if not self._defines(name):
            return None
        carry = {} if step.carry is None else {"carry": step.carry}
        try:
            return getattr(self.agent, name)(step.obs, *action, **carry)
        except NotImplementedError:
            return None

    def _defines(self, name: str) -> bool:
        return getattr(type(self.agent), name) is not getattr(Agent, name)

    def _lacks(self, name: str, what: str) -> UsageError:
        return UsageError(f"{name}: algo={self._algo} has no {what}.")


def _any_value(space: spaces.Space[Any]) -> Any:
    (own := copy.deepcopy(space)).seed(0)
    return own.sample()


def _batch(rows: list[Columns]) -> Obs:
    return obs_from({name: torch.tensor(np.stack([row[name] for row in rows])) for name in rows[0]})
