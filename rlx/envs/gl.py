"""Finds an OpenGL backend with which MuJoCo draws without a screen."""

import os
import subprocess
import sys
from functools import cache

from rlx.utils.errors import UsageError

# A missing driver can abort the process, so each one is tried in a process of its own.
_PROBE = """
import mujoco
context = mujoco.GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100).free()
from OpenGL import GL
print(GL.glGetString(GL.GL_RENDERER).decode())
"""


def is_headless() -> bool:
    return sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def choose_backend() -> bool:
    """Set MUJOCO_GL, if there is no screen. Returns whether a software renderer will draw."""
    if not is_headless():
        return False
    os.environ["MUJOCO_GL"], device = _headless_renderer(os.environ.get("MUJOCO_GL"))
    return "pipe" in device  # Mesa's llvmpipe and softpipe.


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
