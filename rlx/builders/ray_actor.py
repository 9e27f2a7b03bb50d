"""What runs in each remote actor: its envs, and a copy of the agent on the CPU."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
import torch

from rlx.buffers.replay import Replay, ReplayConfig
from rlx.builders.addons import has_reward_model
from rlx.builders.agents import build_agent, demand_of
from rlx.collect.local import LocalCollector
from rlx.collect.population import LocalPopulationRunner
from rlx.collect.remote_worker import user_files
from rlx.core.agent import ComputesTDErrors
from rlx.core.protocols import BufferContext, Clock, PopulationDemand, ReplayDemand
from rlx.core.run_config import RunConfig
from rlx.core.spec import Columns
from rlx.core.state import snapshot
from rlx.envs.definitions import adopt, unimportable
from rlx.envs.group import EnvGroup
from rlx.utils.device import RandomStreams
from rlx.utils.imports import module_folders
from rlx.utils.randomness import Stream, derive_seed, global_state, isolated_rngs, set_global_state
from rlx.utils.version import __version__

_CPU = torch.device("cpu")


def worker_arguments(config: RunConfig, is_local: bool) -> tuple[Any, ...]:
    """The arguments of `RemoteWorker`. A cluster is sent the user's code, and a local Ray not."""
    sections = config.algo, config.model, config.model["vision"]
    targets = [str(part.get(key)) for part in sections for key in ("_target_", "kind")]
    make = partial(RayActor, config.model_dump(), unimportable(config.env, targets))
    folders, files = (module_folders(), {}) if is_local else ([], user_files())
    return __version__, folders, files, cloudpickle.dumps(make)


class RayActor:
    def __init__(
        self, values: dict[str, Any], definitions: bytes, index: int, state: dict[str, Any]
    ) -> None:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        adopt(definitions)
        config, self._version = RunConfig.parse(values), None
        with isolated_rngs():
            first_env = index * config.env.num_envs
            self._envs = envs = EnvGroup(config.env, config.seed, config.log.info, first_env)
            self._agent = agent = build_agent(config, envs.spec, _CPU)
            agent.rank.fill_(index / max(1, config.ray.actors - 1))
            RandomStreams(_CPU).seed(derive_seed(config.seed, Stream.ACTOR, index))
            demand = demand_of(config)
            self._player: LocalPopulationRunner | LocalCollector
            if isinstance(demand, PopulationDemand):
                self._player = LocalPopulationRunner(envs, agent)
            else:
                warmup_seed = derive_seed(config.seed, Stream.WARMUP, index)
                self._player = LocalCollector(envs, agent, demand, warmup_seed)
            if "player" in state:
                self._player.load_state_dict(state["player"])
            else:
                envs.load_persistent_state(state["lasting"])
                self._player.start()
            self._streams = state.get("streams") or global_state()
        self._scratch = None
        # A reward model is the learner's, so an actor's errors would be for another reward.
        can_rate = isinstance(agent, ComputesTDErrors) and not has_reward_model(config)
        if isinstance(demand, ReplayDemand) and config.buffer.get("alpha") and can_rate:
            size = demand.chunk_steps * envs.spec.num_envs
            settings = ReplayConfig(capacity=size, n_step=config.buffer["n_step"])
            context = BufferContext(envs.spec, _CPU, 0, Clock(size), envs.goals)
            self._scratch = Replay(settings, replace(demand, demo_batch_size=0), context)

    def serve(self, request: Mapping[str, Any], weights: Any) -> tuple[Any, dict[str, Any]]:
        """The experience and its statistics; and the state to make this actor again from."""
        if request["version"] != self._version:
            self._agent.load_weights(weights)
            self._version = request["version"]
        with isolated_rngs():
            set_global_state(self._streams)
            played = self._play(request)
            self._streams = global_state()
        counted, lasting = self._envs.stats.take(), self._envs.persistent_state()
        state = {"player": self._player.state_dict(), "streams": self._streams, "lasting": lasting}
        return (played, counted), snapshot(state)

    def _play(self, request: Mapping[str, Any]) -> Columns:
        if isinstance(self._player, LocalPopulationRunner):
            return self._player.play(request["members"], request["seeds"], Clock(0))
        clock = Clock(request["budget"], request["step"], origin=request["origin"])
        self._agent.rates.update(clock)
        self._player.random_until = 2**62 if request["is_random"] else 0
        (chunk,) = self._player.collect(clock)
        if self._scratch is None or not isinstance(self._agent, ComputesTDErrors):
            return chunk
        self._scratch.storage.seek(0)
        self._scratch.add(chunk)
        rows = np.arange(chunk["first"].size)
        errors = self._agent.initial_td_errors(
            self._scratch.batch(rows, np.ones(len(rows), np.float32))
        )
        return chunk | {"error": errors.numpy().reshape(chunk["first"].shape)}
