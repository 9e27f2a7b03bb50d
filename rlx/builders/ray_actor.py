"""What runs in each Ray actor: its envs, and a copy of the agent on the CPU."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import cloudpickle
import numpy as np
import torch

from rlx.buffers.replay import Replay, ReplayConfig
from rlx.builders.addons import has_reward_model
from rlx.builders.agents import build_agent, data_spec_of
from rlx.builders.envs import build_envs
from rlx.collect.local import LocalCollector
from rlx.collect.population import LocalPopulationRunner
from rlx.collect.remote_worker import user_files
from rlx.core.agent import ComputesTDErrors
from rlx.core.protocols import BufferContext, Clock
from rlx.core.run_config import RunConfig
from rlx.core.spec import Columns
from rlx.core.state import snapshot
from rlx.envs.definitions import adopt, unimportable
from rlx.envs.persistent import wrappers_only
from rlx.nn import models
from rlx.utils.device import RandomStreams
from rlx.utils.imports import module_folders, targets_in
from rlx.utils.randomness import Stream, derive_seed, global_state, isolated_rngs, set_global_state
from rlx.utils.version import __version__

_CPU = torch.device("cpu")


def worker_arguments(config: RunConfig, is_local: bool) -> tuple[Any, ...]:
    """The arguments of `RemoteWorker`. A cluster is sent the user's code, and a local Ray not."""
    sections = config.algo, config.model, config.model["vision"]
    targets = [str(part.get(key)) for part in sections for key in ("_target_", "kind")]
    targets += targets_in(models.extractor_of(config.model))
    make = partial(RayActor, config.model_dump(), unimportable(config.env, targets))
    folders, files = (module_folders(), {}) if is_local else ([], user_files())
    return __version__, folders, files, cloudpickle.dumps(make)


class RayActor:
    """`state` is what `serve` last returned, or at first only the envs' persistent state."""

    def __init__(
        self, values: dict[str, Any], definitions: bytes, index: int, state: dict[str, Any]
    ) -> None:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        adopt(definitions)
        config, self._version = RunConfig.parse(values), None
        with isolated_rngs():
            self._envs = envs = build_envs(config, _CPU, ray_actor=index)
            self._agent = agent = build_agent(config, envs.spec, _CPU)
            agent.rank.fill_(index / max(1, config.ray.actors - 1))
            RandomStreams(_CPU).seed(derive_seed(config.seed, Stream.ACTOR, index))
            data_spec = data_spec_of(config)
            self._collector: LocalPopulationRunner | LocalCollector
            if data_spec.has_population:
                self._collector = LocalPopulationRunner(envs, agent)
                self._collect = partial(_play_members, self._collector)
            else:
                warmup_seed = derive_seed(config.seed, Stream.WARMUP, index)
                self._collector = LocalCollector(envs, agent, data_spec, warmup_seed)
                self._collect = partial(self._collect_chunk, self._collector)
            if "player" in state:
                self._collector.load_state_dict(state["player"])
            else:
                envs.load_persistent_state(wrappers_only(state["lasting"]))  # As from init_from.
                self._collector.start()
            self._streams = state.get("streams") or global_state()
        self._latest_chunk = None  # As a buffer, from which to compute first priorities.
        # Only the learner replaces or scales rewards, so errors from here would use other ones.
        changes_rewards = has_reward_model(config) or agent.replay_reward_unit
        has_errors = isinstance(agent, ComputesTDErrors) and not changes_rewards
        if config.buffer.get("alpha") and has_errors:
            size = data_spec.chunk_steps * envs.spec.num_envs
            settings = ReplayConfig(capacity=size, n_step=config.buffer["n_step"])
            context = BufferContext(envs.spec, _CPU, 0, Clock(size), envs.goals)
            self._latest_chunk = Replay(settings, replace(data_spec, demo_batch_size=0), context)

    def serve(self, request: Mapping[str, Any], weights: Any) -> tuple[Any, dict[str, Any]]:
        """The collected data and its statistics, and the state from which to rebuild this actor."""
        if request["version"] != self._version:
            self._agent.load_weights(weights)
            self._version = request["version"]
        with isolated_rngs():
            set_global_state(self._streams)
            collected = self._collect(request)
            self._streams = global_state()
        stats = self._envs.stats.take()
        state = {  # Checkpoints hold these keys.
            "lasting": self._envs.persistent_state(),
            "player": self._collector.state_dict(),
            "streams": self._streams,
        }
        return (collected, stats), snapshot(state)

    def _collect_chunk(self, collector: LocalCollector, request: Mapping[str, Any]) -> Columns:
        clock = Clock(request["budget"], request["step"], origin=request["origin"])
        self._agent.rates.update(clock)
        collector.random_until = 2**62 if request["is_random"] else 0
        chunk, replay = collector.collect(clock), self._latest_chunk
        if replay is None:
            return chunk
        replay.storage.seek(0)
        replay.add(chunk)
        rows = np.arange(chunk["first"].size)
        batch = replay.batch(rows, np.ones(len(rows), np.float32))
        errors = cast(ComputesTDErrors, self._agent).initial_td_errors(batch)
        return chunk | {"error": errors.numpy().reshape(chunk["first"].shape)}


def _play_members(runner: LocalPopulationRunner, request: Mapping[str, Any]) -> Columns:
    clock = Clock(request.get("budget", 0), request.get("step", 0))  # rlx 0.1 sent neither.
    return runner.play(request["members"], request["seeds"], clock)
