"""Evaluates a run's agent while it trains."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlx.collect.eval_policy import AgentEvalPolicy
from rlx.core.agent import Agent
from rlx.core.protocols import MetricsRow
from rlx.core.run_config import EvalConfig, RunConfig
from rlx.core.state import snapshot
from rlx.envs.evaluation import EvalRequest, Evaluation, Interrupted, Lender, evaluation_env
from rlx.envs.instances import InstanceConflict
from rlx.envs.vec_env import VecEnv
from rlx.utils.errors import RlxError, say
from rlx.utils.nested import without


def eval_settings(config: RunConfig) -> EvalConfig:
    """The `eval` section. rlx 0.1 ignored an id or kwargs there that only repeated training's."""
    own, env = evaluation_env(config.env, config.eval), config.env
    if env.seed_scheme > 1 or (own.id, own.kwargs) != (env.id, env.kwargs):
        return config.eval
    return config.eval.model_copy(update={"env": without(config.eval.env, "id", "kwargs")})


class RunEvaluator:
    """Implements the trainer's `Evaluator`. With a `lender`, it plays in the training env."""

    def __init__(
        self, config: RunConfig, agent: Agent, envs: VecEnv, lender: Lender | None, steps_envs: bool
    ) -> None:
        self._agent, self._envs, self._seed = agent, envs, config.seed
        self._evaluation = Evaluation(
            config.env,
            eval_settings(config),
            config.seed,
            envs.adapter,
            config.log.info,
            config.total_envs,
            lender,
        )
        self._records_video, self._shares_env = config.eval.video, bool(lender) and steps_envs
        # `check_instances` has tried the usual case already.
        is_unusual = config.eval.video or config.eval.env or config.eval.in_training_env is False
        if config.eval.every and (is_unusual or config.env.workers):
            self._check(config)
        if config.eval.every and config.eval.env_state == "fresh":
            own = evaluation_env(config.env, config.eval)
            fixed = own.parsed_schedules().keys() | own.kwargs.keys()
            for name in sorted(config.env.parsed_schedules().keys() - fixed):
                say(
                    f"Evaluation does not follow env.schedules.{name}: it has the value that the "
                    f"env is made with. eval.env.schedules.{name}=VALUE gives it another."
                )

    def would_cut_episode(self) -> bool:
        return self._shares_env and self._envs.would_wait_for_episode()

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

    def _check(self, config: RunConfig) -> None:
        try:
            self._evaluation.check()
        except Exception as error:
            if isinstance(error, RlxError) or config.eval.env or config.eval.video:
                raise
            raise InstanceConflict(
                f"The evaluation env cannot be made beside the training env: {error!r}. Set "
                "eval.in_training_env=true and env.workers=0, or eval.every=0. If each copy needs "
                "its own port or device, see env.index_kwarg."
            ) from None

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
