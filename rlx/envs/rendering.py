"""Pictures of an env: to a video file, or in a window."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from rlx.core.spec import Array
from rlx.envs import gl
from rlx.envs.spaces import Env
from rlx.utils.errors import UsageError
from rlx.utils.files import reporting_disk_errors
from rlx.utils.imports import require_extra


def require_video() -> None:
    require_extra("video", "Video", "imageio_ffmpeg")


def require_screen() -> None:
    if gl.is_headless():
        raise UsageError("window=true needs a screen, and DISPLAY is not set. Use video=true.")


def frame_of(env: Env) -> Array:
    """What `env`, made with `render_mode="rgb_array"`, shows now."""
    _prepare_mujoco(env.unwrapped)
    try:
        with explaining_render_errors():
            frame = np.asarray(env.render())
    except Exception as error:
        if isinstance(error, UsageError) or "rgb_array" in env.metadata.get("render_modes", ()):
            raise
        raise cannot_render(env, "rgb_array", error) from None
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
        raise UsageError(
            "render() must return a uint8 array of [height, width, 3], and returned "
            f"{frame.dtype} {frame.shape}."
        )
    return frame[..., :3]


def cannot_render(env: Env, mode: str, error: Exception) -> UsageError:
    modes = ", ".join(map(str, env.metadata.get("render_modes") or ["none"]))
    return UsageError(
        f"This env cannot be shown: with render_mode='{mode}' it raised {error!r}. Its render "
        f"modes are: {modes}. Video and env.pixels need rgb_array, and a window needs human."
    )


@contextmanager
def explaining_render_errors() -> Iterator[None]:
    try:
        yield
    except gym.error.DependencyNotInstalled as error:
        require_extra("video", "Drawing this env", "pygame")
        raise UsageError(str(error)) from None
    except NotImplementedError:
        raise UsageError("This env has no render method, so it cannot be shown.") from None


@contextmanager
def video_file(path: Path, env: Env) -> Iterator[Any]:
    """A function that adds `env`'s current frame to an mp4, which appears when it is whole."""
    import imageio_ffmpeg

    partial, writer = path.absolute().with_name(f".{path.stem}.partial.mp4"), None

    def add_frame() -> None:
        nonlocal writer
        frame = frame_of(env)
        # H.264 needs even sides.
        frame = np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")
        with reporting_disk_errors(f"write {path}"):
            if writer is None:
                path.parent.mkdir(parents=True, exist_ok=True)
                size, fps = frame.shape[1::-1], env.metadata.get("render_fps") or 30
                writer = imageio_ffmpeg.write_frames(partial, size, fps=fps, macro_block_size=2)
                writer.send(None)
            writer.send(frame)

    try:
        try:
            yield add_frame
        finally:
            if writer is not None:
                writer.close()
        with reporting_disk_errors(f"write {path}"):
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def drop_effects(model: Any) -> None:
    """On a software renderer, these take most of the time of a MuJoCo model's frame."""
    model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
    model.mat_reflectance[:] = 0


def _prepare_mujoco(env: Any) -> None:
    renderer = getattr(env, "mujoco_renderer", None)
    if renderer is not None and renderer.viewer is not None:
        renderer.viewer.make_context_current()  # Gymnasium expects no other env to have drawn.
    elif renderer is not None and gl.choose_backend():
        drop_effects(env.model)
