"""Evaluates a run's agent while it trains."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlx.collect.player import AgentPlayer
from rlx.core.agent import Agent
from rlx.core.protocols import Row
from rlx.core.run_config import RunConfig
from rlx.core.state import snapshot
from rlx.envs.evaluation import Evaluation, Interrupted, Subject
from rlx.envs.group import EnvGroup
from rlx.utils.errors import say


class RunJudge:
    """Implements the trainer's `Judge`."""

    def __init__(self, config: RunConfig, agent: Agent, envs: EnvGroup) -> None:
        self._agent, self._envs, self._seed = agent, envs, config.seed
        self._evaluation = Evaluation(
            config.env, config.eval, config.seed, envs.boundary, config.log.info
        )
        self._films = config.eval.video
        if config.eval.every:
            self._evaluation.check()

    def evaluate(self, interrupted: Callable[[], bool], video: Path) -> Row | None:
        agent = self._agent
        subject = Subject(AgentPlayer(agent), self._envs.lasting_state(), self._seed, interrupted)
        before = snapshot(agent.state_dict())  # An agent may count or adapt as it acts.
        try:
            scores = self._evaluation.score(subject)
            if self._films:
                self._film(subject, video)
        except Interrupted:
            return None
        finally:
            agent.load_state_dict(before)
        return scores.summary()

    def surroundings(self) -> dict[str, Any]:
        return {"spaces": self._envs.boundary.describe(), "env": self._envs.lasting_state()}

    def _film(self, subject: Subject, video: Path) -> None:
        try:
            self._evaluation.film(subject, video)
        except Interrupted:
            raise
        except Exception as error:
            if subject.interrupted():  # The signal reached ffmpeg too.
                raise Interrupted from None
            self._films = False
            say(f"Video failed ({type(error).__name__}: {error}). The run goes on without.")
