"""Evaluates a run's agent while it trains."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlx.collect.eval_policy import AgentEvalPolicy
from rlx.core.agent import Agent
from rlx.core.protocols import MetricsRow
from rlx.core.run_config import RunConfig
from rlx.core.state import snapshot
from rlx.envs.evaluation import EvalRequest, Evaluation, Interrupted
from rlx.envs.vec_env import VecEnv
from rlx.utils.errors import say


class RunEvaluator:
    """Implements the trainer's `Evaluator`."""

    def __init__(self, config: RunConfig, agent: Agent, envs: VecEnv) -> None:
        self._agent, self._envs, self._seed = agent, envs, config.seed
        self._evaluation = Evaluation(
            config.env, config.eval, config.seed, envs.adapter, config.log.info
        )
        self._records_video = config.eval.video
        if config.eval.every:
            self._evaluation.check()

    def evaluate(self, interrupted: Callable[[], bool], video: Path) -> MetricsRow | None:
        agent = self._agent
        request = EvalRequest(
            AgentEvalPolicy(agent), self._envs.persistent_state(), self._seed, interrupted
        )
        before = snapshot(agent.state_dict())  # An agent may count or adapt as it acts.
        try:
            scores = self._evaluation.score(request)
            if self._records_video:
                self._record_video(request, video)
        except Interrupted:
            return None
        finally:
            agent.load_state_dict(before)
        return scores.summary()

    def env_snapshot(self) -> dict[str, Any]:
        return {"spaces": self._envs.adapter.describe(), "env": self._envs.persistent_state()}

    def _record_video(self, request: EvalRequest, video: Path) -> None:
        try:
            self._evaluation.record_video(request, video)
        except Interrupted:
            raise
        except Exception as error:
            if request.interrupted():  # The signal reached ffmpeg too.
                raise Interrupted from None
            self._records_video = False
            say(f"Video failed ({type(error).__name__}: {error}). The run goes on without.")
