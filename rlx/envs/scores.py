"""The results of an evaluation's episodes."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from rlx.core.protocols import MetricsRow


@dataclass
class Scores:
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    successes: list[float] = field(default_factory=list)
    info: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    info_sums: dict[str, float] = field(
        default_factory=lambda: defaultdict(float)
    )  # Of all episodes.
    capped: int = 0
    skills: list[int] = field(default_factory=list)  # Of each episode, if the policy has any.

    def by_skill(self) -> dict[int, float]:
        """Each one's mean return."""
        returns, skills = np.array(self.returns), np.array(self.skills)
        return {
            skill: float(returns[skills == skill].mean()) for skill in dict.fromkeys(self.skills)
        }

    def summary(self) -> MetricsRow:
        row = {
            "return": float(np.mean(self.returns)),
            "return_std": float(np.std(self.returns)),
            "length": float(np.mean(self.lengths)),
        }
        if by_skill := self.by_skill():
            best = max(by_skill, key=by_skill.__getitem__)
            row |= {"best_skill": best, "best_skill_return": by_skill[best]}
        if self.successes:
            # Some envs write the flag only on success.
            row["success"] = sum(self.successes) / len(self.returns)
        return row | self.info_means() | ({"capped": self.capped} if self.capped else {})

    def info_means(self) -> MetricsRow:
        means = {name: float(np.mean(values)) for name, values in self.info.items()}
        return means | {name: total / len(self.returns) for name, total in self.info_sums.items()}
