"""Pictures of an env: to a video file, or in a window."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from rlx.core.errors import UsageError
from rlx.core.files import reporting_disk_errors
from rlx.core.imports import require_extra
from rlx.core.spec import Array
from rlx.envs.make import Env

# A missing driver can abort the process, so each one is tried in a process of its own.
_PROBE = """
import mujoco
context = mujoco.GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100).free()
from OpenGL import GL
print(GL.glGetString(GL.GL_RENDERER).decode())
"""


def require_video() -> None:
    require_extra("video", "Video", "imageio_ffmpeg")


def require_screen() -> None:
    if _is_headless():
        raise UsageError("window=true needs a screen, and DISPLAY is not set. Use video=true.")


def frame_of(env: Env) -> Array:
    """What `env`, made with `render_mode="rgb_array"`, shows now."""
    _prepare_mujoco(env.unwrapped)
    with explaining_render_errors():
        frame = np.asarray(env.render())
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
        raise UsageError(
            "For video, render() must return a uint8 array of [height, width, 3], and returned "
            f"{frame.dtype} {frame.shape}."
        )
    return frame[..., :3]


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


def _is_headless() -> bool:
    return sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def _prepare_mujoco(env: Any) -> None:
    """Before a MuJoCo env's first frame, pick a renderer that works without a screen."""
    renderer = getattr(env, "mujoco_renderer", None)
    if renderer is None or renderer.viewer is not None or not _is_headless():
        return
    backend, device = _headless_renderer(os.environ.get("MUJOCO_GL"))
    os.environ["MUJOCO_GL"] = backend
    if "pipe" in device:  # Mesa's software renderers, on which these effects cost most of a frame.
        env.model.vis.quality.offsamples = env.model.vis.quality.shadowsize = 0
        env.model.mat_reflectance[:] = 0


@cache
def _headless_renderer(asked: str | None) -> tuple[str, str]:
    """The first backend that works, and the name of its device."""
    for backend in [asked] if asked else ["egl", "osmesa"]:
        environment = os.environ | {"MUJOCO_GL": backend}
        command = [sys.executable, "-P", "-c", _PROBE]
        probe = subprocess.run(command, env=environment, capture_output=True, text=True)
        if probe.returncode == 0:
            return backend, probe.stdout
    tried = f"MUJOCO_GL={asked} does not work here" if asked else "Neither EGL nor OSMesa is here"
    raise UsageError(
        f"{tried}, and MuJoCo needs one to draw without a screen. On Debian or Ubuntu: "
        "apt install libegl1 libgl1-mesa-dri, or apt install libosmesa6."
    )
