"""Collection by Ray actors: of env steps, or of a population's episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlx.collect.actor_pool import ActorPool
from rlx.core.agent import Agent
from rlx.core.data_spec import DataSpec
from rlx.core.episode_stats import EpisodeStats
from rlx.core.protocols import Clock, MetricsRow
from rlx.core.run_config import RayConfig
from rlx.core.spec import Array, Columns
from rlx.envs.vec_env import VecEnv
from rlx.utils.randomness import isolated_rngs


class _Remote:
    """`reference_env` is never stepped. It copies the persistent state of the first actor."""

    def __init__(
        self, pool: ActorPool, config: RayConfig, reference_env: VecEnv, agent: Agent
    ) -> None:
        self._pool = pool
        self._config = config
        self._reference_env = reference_env
        self._agent = agent
        self._stats = EpisodeStats()

    def start(self) -> None:
        self._pool.start({"lasting": self._reference_env.persistent_state()})

    def report(self) -> MetricsRow:
        return self._stats.report()

    def state_dict(self) -> dict[str, Any]:
        return {"fleet": self._pool.state_dict(), "tally": self._stats.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._pool.load_state_dict(state["fleet"])
        self._stats.load_state_dict(state["tally"])
        self._follow_first_actor()

    def _take(self, from_each: bool, clock: Clock) -> list[tuple[int, Columns]]:
        with isolated_rngs():  # Ray draws from Python's stream.
            taken = self._pool.take(from_each, clock.is_stopping) or []
        for _, (_, counted) in taken:
            self._stats.merge(counted)
        self._follow_first_actor()
        return [(index, chunk) for index, (chunk, _) in taken]

    def _follow_first_actor(self) -> None:
        self._reference_env.load_persistent_state(self._pool.state_of(0)["lasting"])


class RemoteCollector(_Remote):
    """Implements `Collector`. It joins as many chunks as there are actors, along the env axis."""

    def __init__(
        self,
        pool: ActorPool,
        config: RayConfig,
        reference_env: VecEnv,
        agent: Agent,
        data_spec: DataSpec,
    ) -> None:
        super().__init__(pool, config, reference_env, agent)
        self.random_until = data_spec.warmup
        self.steps_taken: Columns | None = None
        self._round = data_spec.chunk_steps * agent.spec.num_envs
        self._published_at: int | None = None  # In updates.
        # For each actor that gave a part of the latest joined chunk: the position of that part.
        self._places = {index: index for index in range(config.actors)}

    def collect(self, clock: Clock) -> Columns | None:
        config, pool, updates = self._config, self._pool, self._agent.updates
        if self._published_at is None or updates - self._published_at >= config.publish_every:
            pool.publish(self._agent.weights())
            self._published_at = updates
        for index in range(config.actors):
            for ahead in range(pool.queued(index), config.lag + 1):
                step = clock.step + ahead * self._round
                moment = {"step": step, "budget": clock.budget, "origin": clock.origin}
                pool.ask(index, moment | {"is_random": step < self.random_until})
        if not (taken := self._take(config.lockstep, clock)):
            return None
        clock.step += self._round
        return self._side_by_side(taken)

    def state_dict(self) -> dict[str, Any]:
        own = {"random_until": self.random_until, "published_at": self._published_at}
        return super().state_dict() | own | {"places": self._places}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.random_until, self._published_at = state["random_until"], state["published_at"]
        self._places = dict(state["places"])

    def _side_by_side(self, taken: list[tuple[int, Columns]]) -> Columns:
        """Join the chunks. Each keeps its actor's last position, so that episodes continue there.

        A chunk that gets another position is marked as the start of an episode.
        """
        before, self._places, placed = self._places, {}, {}
        vacant = sorted(set(range(len(taken))) - {before.get(index) for index, _ in taken})
        for index, chunk in taken:
            place = before.pop(index, None)
            if place is None:
                place, first = vacant.pop(0), chunk["first"].copy()
                first[0] = True
                chunk = chunk | {"first": first}
            placed[place], self._places[index] = chunk, place
        chunks = [placed[place] for place in range(len(taken))]
        return {name: np.concatenate([chunk[name] for chunk in chunks], 1) for name in chunks[0]}


class RemotePopulationRunner(_Remote):
    """Implements `PopulationRunner`. Each actor plays an equal share of the members."""

    def play(self, members: Array, seeds: Sequence[int], clock: Clock) -> Columns | None:
        if not self._pool.queued(0):  # Or this generation was asked for before a signal came.
            self._pool.publish(self._agent.weights())
            moment = {"step": clock.step, "budget": clock.budget}
            for index, share in enumerate(np.array_split(members, self._config.actors)):
                self._pool.ask(index, {"members": share, "seeds": list(seeds)} | moment)
        shares = [played for _, played in self._take(True, clock)]
        if not shares:
            return None
        return {name: np.concatenate([share[name] for share in shares]) for name in shares[0]}
