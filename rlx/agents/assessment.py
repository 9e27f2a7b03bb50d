"""TD7's policy checkpoints: a policy stands still, and is kept if its worst episode is best."""

import math
from collections.abc import Callable

import numpy as np

from rlx.core.settings import Fraction, Settings, Whole
from rlx.core.spec import Columns
from rlx.core.state import Stateful

LONGEST_EPISODE = 10_000  # Steps. A longer one counts as several, or an endless one would halt all.


class AssessmentConfig(Settings):
    assessment_episodes: Whole
    assessment_starts: Whole
    assessment_slack: Fraction


class WorstEpisode(Stateful):
    """Implements `Assessment`. It calls `keep` for each policy that passes."""

    def __init__(self, config: AssessmentConfig, num_envs: int, keep: Callable[[], None]) -> None:
        self._config, self._keep = config, keep
        self.bar, self.is_thorough = -math.inf, False
        self.returns, self.lengths = np.zeros(num_envs), np.zeros(num_envs, np.int64)
        self.counts = np.zeros(num_envs, bool)  # Whether this policy has played all of the episode.
        self.begin(0)

    def begin(self, updates: int) -> None:
        config = self._config
        if not self.is_thorough and updates >= config.assessment_starts:
            self.is_thorough = True
            if math.isfinite(self.bar):  # The worst of many episodes is lower than a single one.
                self.bar -= config.assessment_slack * abs(self.bar)
        self.is_running, self.worst = True, math.inf
        self.remaining = config.assessment_episodes if self.is_thorough else 1
        self.counts[:] = False

    def watch(self, chunk: Columns) -> None:
        ends = chunk["terminated"] | chunk["truncated"]
        for first, reward, ended in zip(chunk["first"], chunk["reward"], ends, strict=True):
            begins = first | (self.lengths == LONGEST_EPISODE)
            self.counts |= begins
            self.returns[begins], self.lengths[begins] = 0, 0
            self.returns += reward
            self.lengths += 1
            for value in self.returns[self.counts & (ended | (self.lengths == LONGEST_EPISODE))]:
                self._judge(float(value))

    def _judge(self, episode_return: float) -> None:
        if not self.is_running:
            return
        self.worst, self.remaining = min(self.worst, episode_return), self.remaining - 1
        self.is_running = self.worst >= self.bar and self.remaining > 0
        if self.worst >= self.bar and not self.remaining:
            self.bar = self.worst
            self._keep()
