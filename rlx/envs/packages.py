"""Env packages that rlx knows: which extra brings each, and what it needs before it works."""

import importlib
import io
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace

from rlx.core.imports import require_extra


@cache
def _register_robotics() -> None:
    with redirect_stderr(io.StringIO()):  # It prints release notes about other envs.
        importlib.import_module("gymnasium_robotics")
    # Its Fetch envs compare NumPy integers with joint types, which mujoco 4.2 takes as unequal.
    utilities = importlib.import_module("gymnasium_robotics.utils.mujoco_utils")
    mujoco = utilities.mujoco
    joints = {
        name: int(getattr(mujoco.mjtJoint, name)) for name in dir(mujoco.mjtJoint) if "JNT" in name
    }
    vars(utilities)["mujoco"] = SimpleNamespace(
        **vars(mujoco) | {"mjtJoint": SimpleNamespace(**joints)}
    )


@dataclass(frozen=True)
class _Package:
    prefixes: tuple[str, ...]  # Of its env ids, in lower case.
    module: str
    extra: str
    register: Callable[[], None] = lambda: None


_PACKAGES = (
    _Package(("lunarlander", "bipedalwalker", "carracing"), "Box2D", "box2d"),
    _Package(
        ("fetch", "pointmaze", "antmaze", "handreach", "handmanipulate", "adroithand"),
        "gymnasium_robotics",
        "robotics",
        _register_robotics,
    ),
)


def prepare(name: str, module: str) -> None:
    """Register the package that the env `name` is from, unless another `module` provides it."""
    for package in _PACKAGES:
        if name.lower().startswith(package.prefixes) and module in ("", package.module):
            require_extra(package.extra, name, package.module)
            package.register()
