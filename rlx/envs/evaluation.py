"""Scores a policy on fixed episodes, in an env of its own."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlx.core.errors import UsageError, say
from rlx.core.nested import merged
from rlx.core.protocols import Player, Row
from rlx.core.randomness import Stream, derive_seed
from rlx.core.run_config import EnvConfig, EvalConfig
from rlx.envs.boundary import Boundary
from rlx.envs.episodes import EpisodeRunner, wrappers_only
from rlx.envs.make import has_time_limit, make_env

DEFAULT_CAP = 10_000  # Steps of an episode, where neither the env nor eval.max_steps sets a limit.


@dataclass
class Scores:
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    successes: list[float] = field(default_factory=list)
    capped: int = 0

    def summary(self) -> Row:
        row = {
            "return": float(np.mean(self.returns)),
            "return_std": float(np.std(self.returns)),
            "length": float(np.mean(self.lengths)),
        }
        if self.successes:
            # Some envs write the flag only on success.
            row["success"] = sum(self.successes) / len(self.returns)
        return row | ({"capped": self.capped} if self.capped else {})


class Evaluation:
    """Each call makes a fresh env, so that a score never depends on the calls before it."""

    def __init__(self, env: EnvConfig, config: EvalConfig, seed: int, trained: Boundary) -> None:
        if fixed := config.env.keys() & {"num_envs", "resume", "frame_stack"}:
            raise UsageError(f"eval.env.{min(fixed)} cannot be set: it concerns training alone.")
        base = env.model_dump()
        if config.env.get("id", env.id) != env.id:
            base["kwargs"] = {}  # They were another env's.
        self._env = EnvConfig.parse(merged(base, config.env), "eval.env")
        self._same_task = (self._env.id, self._env.kwargs) == (env.id, env.kwargs)
        self._config, self._seed, self._trained = config, seed, trained
        self._has_warned = False

    def check(self) -> None:
        """Refuse now what the first evaluation would refuse."""
        if self._config.env:
            self._make().close()

    def play(
        self,
        player: Player,
        env_state: Mapping[str, Any],
        seed: int | None = None,
        interrupted: Callable[[], bool] = lambda: False,
    ) -> Scores | None:
        """Play the episodes of `seed`, or the run's. Returns nothing if interrupted.

        `env_state` is what a training env keeps between episodes, such as a wrapper's statistics.
        """
        if not self._same_task:
            env_state = wrappers_only(env_state)
        scores, seed = Scores(), self._seed if seed is None else seed
        with closing(self._make()) as runner:
            cap = self._config.max_steps or (None if has_time_limit(runner.env) else DEFAULT_CAP)
            names = [leaf.name for leaf in runner.boundary.reader.leaves]
            for episode in range(self._config.episodes):
                runner.load_lasting_state(env_state)
                runner.reset(derive_seed(seed, Stream.EVAL_EPISODE, episode))
                player.reset(derive_seed(seed, Stream.EVAL_ACTIONS, episode))
                ended = False
                while not ended and runner.length != cap:
                    if interrupted():
                        return None
                    obs = dict(zip(names, runner.obs, strict=True))
                    ended = any(runner.step(player.act(obs, self._config.deterministic))[1:])
                scores.returns.append(runner.episode_return)
                scores.lengths.append(runner.length)
                scores.capped += not ended
                if (success := runner.success()) is not None:
                    scores.successes.append(success)
        if scores.capped and not self._has_warned:
            self._has_warned = True
            say(f"Evaluation cut {scores.capped} episodes off at {cap:,} steps (eval.max_steps).")
        return scores

    def _make(self) -> EpisodeRunner:
        name = f"the evaluation env ({self._env.id})"
        runner = EpisodeRunner(make_env(self._env, self._seed), self._env.frame_stack, name)
        self._trained.require_same(runner.boundary, "The evaluation env", "the policy was made for")
        return runner
