"""TD7's policy checkpoints. Updates pause while the policy plays some training episodes.

If its worst return is at least that of the last checkpoint, it becomes the new checkpoint.
"""

import math
from collections.abc import Callable

import numpy as np

from rlx.core.spec import Columns
from rlx.core.state import Stateful
from rlx.utils.settings import Fraction, Settings, Whole

# A longer episode counts as several, or one that never ends would stop all updates.
LONGEST_EPISODE = 10_000


class AssessmentConfig(Settings):
    assessment_episodes: Whole
    """Episodes on which a policy is scored. 0 turns policy checkpoints off."""
    assessment_starts: Whole
    """Updates before which an assessment is only one episode."""
    assessment_slack: Fraction
    """The share by which the return to beat is lowered at `assessment_starts`."""


class WorstEpisode(Stateful):
    """Implements `Assessment`. It calls `keep` for each policy that passes.

    It counts the first episodes to begin. With several envs, the first to end would be the
    shortest.
    """

    def __init__(self, config: AssessmentConfig, num_envs: int, keep: Callable[[], None]) -> None:
        self._config, self._keep = config, keep
        self.bar, self.is_thorough = -math.inf, False  # `bar` is the return to beat.
        self.returns, self.lengths = np.zeros(num_envs), np.zeros(num_envs, np.int64)
        self.is_judged, self.is_whole = np.zeros(num_envs, bool), np.zeros(num_envs, bool)
        self.begin(0)

    def has_kept(self) -> bool:
        return math.isfinite(self.bar)

    def begin(self, updates: int) -> None:
        config = self._config
        if not self.is_thorough and updates >= config.assessment_starts:
            self.is_thorough = True
            if self.has_kept():  # The worst of many episodes is lower than a single one.
                self.bar -= config.assessment_slack * abs(self.bar)
        self.is_running, self.worst = True, math.inf
        self.remaining = config.assessment_episodes if self.is_thorough else 1
        self.is_judged[:] = False

    def observe(self, chunk: Columns) -> None:
        ends = chunk["terminated"] | chunk["truncated"]
        for first, reward, ended in zip(chunk["first"], chunk["reward"], ends, strict=True):
            begins = first | (self.lengths == LONGEST_EPISODE)
            self.is_judged[begins], self.is_whole[begins] = False, first[begins]
            self.is_judged[np.flatnonzero(begins)[: self.remaining - self.is_judged.sum()]] = True
            self.returns[begins], self.lengths[begins] = 0, 0
            self.returns += reward
            self.lengths += 1
            # What is left of a long episode is too short to compare.
            is_over = (ended & self.is_whole) | (self.lengths == LONGEST_EPISODE)
            for value in self.returns[self.is_judged & is_over]:
                self._count_episode(float(value))
            self.is_judged &= ~(is_over | ended)

    def _count_episode(self, episode_return: float) -> None:
        if not self.is_running:
            return
        self.worst, self.remaining = min(self.worst, episode_return), self.remaining - 1
        self.is_running = self.worst >= self.bar and self.remaining > 0
        if self.worst >= self.bar and not self.remaining:
            self.bar = self.worst
            self._keep()
