"""NGU's episodic novelty: a state's distance from the earlier states of its episode."""

import numpy as np

from rlx.core.spec import Array
from rlx.core.state import Stateful

_EPSILON = 1e-4
_CLUSTER_DISTANCE = 0.008
_PSEUDO_COUNT = 1e-3


class EpisodicMemory(Stateful):
    """A memory for each env. Past `capacity`, the oldest embeddings go."""

    def __init__(self, num_envs: int, size: int, neighbours: int, capacity: int) -> None:
        self.neighbours, self.capacity = neighbours, capacity
        self.embeddings = [np.zeros((0, size), np.float32) for _ in range(num_envs)]
        self.distance_sum, self.distance_count = 0.0, 0

    def clear(self, env: int) -> None:
        self.embeddings[env] = self.embeddings[env][:0]

    def visit(self, env: int, embedding: Array) -> float:
        """The novelty of `embedding`, which is then remembered."""
        memory = self.embeddings[env]
        self.embeddings[env] = np.concatenate([memory, embedding[None]])[-self.capacity :]
        if not len(memory):
            return 0.0
        distances = np.square(memory - embedding).sum(1, dtype=np.float64)
        nearest = np.sort(distances)[: self.neighbours]
        self.distance_sum += float(nearest.sum())
        self.distance_count += len(nearest)
        relative = nearest / (self.distance_sum / self.distance_count or 1)
        kernel = _EPSILON / (np.maximum(relative - _CLUSTER_DISTANCE, 0) + _EPSILON)
        return float(1 / (np.sqrt(kernel.sum()) + _PSEUDO_COUNT))
