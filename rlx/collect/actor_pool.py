"""Ray actors, with a queue of requests for each.

Every answer includes the state that its actor was left in. Those states and the queued requests
determine all later answers. So to replace a dead actor, or to resume a run, rlx starts actors from
those states and sends the requests again.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from rlx.collect.remote_worker import RemoteWorker
from rlx.core.run_config import RayConfig
from rlx.utils.errors import RunError, say
from rlx.utils.local_ray import joined_or_started

Request = dict[str, Any]  # Plain data, with the `version` of the weights to use.

_POLL_SECONDS = 0.2
_PATIENCE_SECONDS = 120
_MOST_DEATHS_IN_A_ROW = 3


@dataclass
class _Actor:
    state: dict[str, Any]
    queue: list[Request] = field(default_factory=list)
    handle: Any = None
    answers: list[Any] = field(default_factory=list)  # For the first requests of the queue,
    futures: list[Any] = field(default_factory=list)  # and for the next.
    deaths: int = 0


class ActorPool:
    """Starts Ray when the first answer is needed. `worker_arguments` are for `RemoteWorker`."""

    def __init__(
        self, config: RayConfig, worker_arguments: Callable[[bool], tuple[Any, ...]]
    ) -> None:
        self._config, self._worker_arguments = config, worker_arguments
        self._actors = [_Actor({}) for _ in range(config.actors)]
        self._weights: dict[int, Any] = {}  # By version.
        self._references: dict[int, Any] = {}
        self._cleanup = ExitStack()
        self._ray: Any = None

    def start(self, state: Mapping[str, Any]) -> None:
        for actor in self._actors:
            actor.state = dict(state)

    def publish(self, weights: Any) -> None:
        """Later requests use these."""
        wanted = {request["version"] for actor in self._actors for request in actor.queue}
        version = max(self._weights, default=-1) + 1
        self._weights = {k: v for k, v in self._weights.items() if k in wanted} | {version: weights}
        self._references = {k: v for k, v in self._references.items() if k in wanted}

    def queued(self, index: int) -> int:
        return len(self._actors[index].queue)

    def ask(self, index: int, request: Request) -> None:
        self._actors[index].queue.append(request | {"version": max(self._weights)})

    def take(
        self, from_each: bool, interrupted: Callable[[], bool]
    ) -> list[tuple[int, Any]] | None:
        """As many answers as there are actors, each with its actor's index. None if `interrupted`.

        With `from_each`, they are the oldest answer of each actor. Otherwise they are the first to
        come.
        """
        began, has_warned = time.monotonic(), False
        self._send()
        while not (picks := self._picks(from_each)):
            if interrupted():
                return None
            self._receive(interrupted)
            self._send()
            if time.monotonic() - began > _PATIENCE_SECONDS and not has_warned:
                has_warned = True
                say("Still waiting for the actors. Each needs a free CPU on the cluster.")
        taken = []
        for index in picks:
            actor = self._actors[index]
            (answer, actor.state), actor.deaths = actor.answers.pop(0), 0
            actor.queue.pop(0)
            taken.append((index, answer))
        return taken

    def state_of(self, index: int) -> dict[str, Any]:
        return self._actors[index].state

    def state_dict(self) -> dict[str, Any]:
        actors = [{"state": actor.state, "queue": actor.queue} for actor in self._actors]
        return {"actors": actors, "weights": self._weights}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._actors = [_Actor(saved["state"], list(saved["queue"])) for saved in state["actors"]]
        self._weights = dict(state["weights"])

    def close(self) -> None:
        with self._cleanup:
            for actor in self._actors:
                actor.handle, actor.futures = None, []  # Ray ends an actor that nobody holds.
            self._references.clear()

    def _picks(self, from_each: bool) -> list[int]:
        counts = [len(actor.answers) for actor in self._actors]
        depths = range(1 if from_each else max(counts))
        picks = [index for depth in depths for index, count in enumerate(counts) if count > depth]
        return picks[: len(counts)] if len(picks) >= len(counts) else []

    def _send(self) -> None:
        if self._ray is None:
            running = joined_or_started(self._config.address, cpus=len(self._actors))
            self._ray, is_local = self._cleanup.enter_context(running)
            self._arguments = self._worker_arguments(is_local)
        for index, actor in enumerate(self._actors):
            if actor.handle is None:
                kind = self._ray.remote(num_cpus=1)(RemoteWorker)
                actor.handle = kind.remote(*self._arguments, index, actor.state)
            for request in actor.queue[len(actor.answers) + len(actor.futures) :]:
                if (version := request["version"]) not in self._references:
                    self._references[version] = self._ray.put(self._weights[version])
                actor.futures.append(actor.handle.serve.remote(request, self._references[version]))

    def _receive(self, interrupted: Callable[[], bool]) -> None:
        ray, heads = self._ray, {a.futures[0]: i for i, a in enumerate(self._actors) if a.futures}
        ray.wait(list(heads), timeout=_POLL_SECONDS)
        for future in ray.wait(list(heads), num_returns=len(heads), timeout=0)[0]:
            index, actor = heads[future], self._actors[heads[future]]
            try:
                actor.answers.append(ray.get(future))
                actor.futures.pop(0)
            except ray.exceptions.RayTaskError as error:
                error.cause.add_note(f"In actor {index}:\n{error.traceback_str}")
                raise error.cause from None
            except ray.exceptions.RayError as error:
                if not interrupted():  # Or the signal has ended it.
                    self._replace(index, error)

    def _replace(self, index: int, error: Exception) -> None:
        actor = self._actors[index]
        actor.deaths += 1
        if actor.deaths >= _MOST_DEATHS_IN_A_ROW:
            raise RunError(
                f"Actor {index} has died {actor.deaths} times in a row. Ray says: {error}"
            )
        say(f"Actor {index} died. A new one takes over from its last chunk.")
        actor.handle, actor.answers, actor.futures = None, [], []
