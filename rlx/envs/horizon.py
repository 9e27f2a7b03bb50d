"""The wrapper of `env.time_limit=terminate`."""

from typing import Any

import gymnasium as gym


class FiniteHorizon(gym.Wrapper[Any, Any, Any, Any]):
    """For a task that ends at its time limit, so that no value is bootstrapped from there."""

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if not (isinstance(result, tuple) and len(result) == 5):
            return result  # The checks of each step say what is wrong with it.
        obs, reward, terminated, truncated, info = result
        return obs, reward, terminated or truncated, False, info
