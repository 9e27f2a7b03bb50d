"""Wrappers for learning from what an env draws."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from rlx.core.spec import Array
from rlx.envs import gl
from rlx.envs.rendering import drop_effects, frame_of
from rlx.envs.spaces import Env
from rlx.envs.success import WITHIN_REPEAT, success_flag
from rlx.utils.errors import UsageError


class Repeat(gym.Wrapper[Any, Any, Any, Any]):
    """Takes each action `count` times, or until the episode ends, and sums the rewards."""

    def __init__(self, env: Env, count: int) -> None:
        super().__init__(env)
        self._count = count
        self.on_skipped_info: Callable[[Any], None] | None = None  # For each but the last.

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        total: Any = 0.0
        has_succeeded = False
        for left in reversed(range(self._count)):
            obs, reward, terminated, truncated, info = self.env.step(action)
            total = total + reward
            has_succeeded = has_succeeded or bool(success_flag(info))
            if terminated or truncated:
                break
            if left and self.on_skipped_info:
                self.on_skipped_info(info)
        if has_succeeded and not success_flag(info):
            info = {**info, WITHIN_REPEAT: True}
        return obs, total, terminated, truncated, info


class Pixels(gym.ObservationWrapper[Any, Any, Any]):
    """Shows the env's rendering as a square RGB image. MuJoCo draws it at that size, and without
    effects on any machine, so that a policy sees the same wherever it runs."""

    def __init__(self, env: Env, side: int, kwargs: Mapping[str, Any]) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.Box(0, 255, (side, side, 3), np.uint8)
        self._side, inner = side, env.unwrapped
        self._renderer = getattr(inner, "mujoco_renderer", None)
        if self._renderer is not None:
            self._set_up_gymnasium(inner, kwargs.get("camera_name", kwargs.get("camera_id")))
        elif type(inner).__name__.startswith("DmControlCompatibility"):
            self._set_up_dm_control(inner)

    def observation(self, observation: Any) -> Array:
        frame = frame_of(self.env)
        if frame.shape[:2] == (self._side, self._side):
            return frame
        return np.asarray(Image.fromarray(frame).resize((self._side,) * 2, Image.Resampling.BOX))

    def close(self) -> None:
        if self._renderer is not None and (viewer := self._renderer.viewer) is not None:
            # Left to the collector, its buffers would be freed in another env's context.
            viewer.make_context_current()
            viewer.con.free()
        super().close()

    def _set_up_gymnasium(self, env: Any, camera: int | str | None) -> None:
        import mujoco

        renderer, model = env.mujoco_renderer, env.model
        renderer.width = renderer.height = self._side
        cameras = self._set_up_model(model, camera)
        if camera is None and "track" in cameras:  # One that stands still loses sight of a runner.
            renderer.camera_id = cameras.index("track")
        # The free camera aims itself at its first frame, which must not depend on the episode.
        mujoco.mj_forward(model, env.data)
        frame_of(env)

    def _set_up_dm_control(self, env: Any) -> None:
        gl.choose_backend()
        cameras = self._set_up_model(env._env.physics.model.ptr, env.render_kwargs.get("camera_id"))
        size = {"height": self._side, "width": self._side}
        env.render_kwargs = {"camera_id": 0 if cameras else -1} | env.render_kwargs | size

    def _set_up_model(self, model: Any, camera: int | str | None) -> list[str]:
        """Returns the names of its cameras."""
        cameras = [model.camera(index).name for index in range(model.ncam)]
        if camera not in (None, *cameras, *range(-1, len(cameras))):
            known = ", ".join(
                f"{index} ({name})" for index, name in enumerate(["free", *cameras], -1)
            )
            raise UsageError(f"This env has no camera {camera}. It has {known}.")
        drop_effects(model)
        limits = model.vis.global_
        limits.offwidth, limits.offheight = (
            max(n, self._side) for n in (limits.offwidth, limits.offheight)
        )
        return cameras
