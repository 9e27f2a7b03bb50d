"""An env of one's own: walk to a goal that moves further away as episodes succeed."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Corridor(gym.Env):
    def __init__(self, length: float = 10.0) -> None:
        self.observation_space = spaces.Dict(
            position=spaces.Box(-np.inf, np.inf, (1,)), goal=spaces.Box(-length, length, (1,))
        )
        self.action_space = spaces.Box(-1, 1, (1,))
        self.length, self.reach = length, 1.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.position, self.goal = 0.0, self.np_random.uniform(-self.reach, self.reach)
        return {"position": self.position, "goal": self.goal}, {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        self.position += float(action[0])
        distance = abs(self.goal - self.position)
        if arrived := distance < 0.25:
            self.reach = min(self.length, self.reach + 0.01)
        observation = {"position": self.position, "goal": self.goal}
        return observation, -distance, arrived, False, {"is_success": arrived}

    # `reach` outlives an episode, so checkpoints must hold it.
    def state_dict(self) -> dict[str, float]:
        return {"reach": self.reach}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.reach = state["reach"]
