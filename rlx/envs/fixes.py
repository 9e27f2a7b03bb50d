"""Wrappers for known envs whose episodes would otherwise depend on the ones before."""

from typing import Any

import gymnasium as gym
import numpy as np

from rlx.envs.spaces import Env


class _FreshWorld(gym.Wrapper[Any, Any, Any, Any]):
    """Box2D's order of contacts depends on its world's history. BipedalWalker reuses one."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        env: Any = self.unwrapped
        env._destroy()
        env.world = type(env.world)(gravity=tuple(env.world.gravity))
        return self.env.reset(seed=seed, options=options)


class _MinAtar(gym.Wrapper[Any, Any, Any, Any]):
    """Its sticky action outlives the episode, and its picture is 10x10 floats."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.env.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)

    def render(self) -> Any:
        picture = self.env.render()
        if self.render_mode != "rgb_array":
            return picture
        return (255 * np.asarray(picture)).astype(np.uint8).repeat(32, 0).repeat(32, 1)


_FIXES = {
    "gymnasium.envs.box2d.bipedal_walker": _FreshWorld,
    "minatar.gym": _MinAtar,
}


def with_known_fixes(env: Env) -> Env:
    fix = _FIXES.get(type(env.unwrapped).__module__)
    return fix(env) if fix else env
