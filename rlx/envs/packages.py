"""Env packages that rlx knows: which extra brings each, and what it needs before it works."""

import importlib
import importlib.util
import io
import os
import re
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace

from rlx.envs import gl
from rlx.utils.errors import UsageError
from rlx.utils.imports import require_extra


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


@cache
def _register_atari() -> None:
    ale = importlib.import_module("ale_py")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # Or every env prints a banner.


@cache
def _register_minatar() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The user may have registered them already.
        importlib.import_module("minatar.gym").register_envs()


@cache
def _register_dm_control() -> None:
    """It picks its renderer once, when it is imported."""
    require_extra("dmc", "DeepMind Control", "dm_control")
    asked = os.environ.get("MUJOCO_GL")
    try:
        gl.choose_backend()
    except UsageError:
        os.environ["MUJOCO_GL"] = "disable"  # States need none, and pixels are refused later.
        importlib.import_module("dm_control.mujoco")
        del os.environ["MUJOCO_GL"]
        os.environ.update({"MUJOCO_GL": asked} if asked else {})
    with warnings.catch_warnings():  # dm_control would turn on every library's DeprecationWarnings.
        importlib.import_module("shimmy")


@dataclass(frozen=True)
class _Package:
    pattern: str  # Matches the start of its env ids.
    module: str
    extra: str
    register: Callable[[], None] = lambda: None
    has_bare_ids: bool = False  # Whether some have no namespace, so that `pattern` may miss them.


_PACKAGES = (
    _Package("lunarlander|bipedalwalker|carracing", "Box2D", "box2d"),
    _Package("ale/|.*noframeskip", "ale_py", "atari", _register_atari, has_bare_ids=True),
    _Package("dm_control/", "shimmy", "dmc", _register_dm_control),
    _Package("minatar/", "minatar", "minatar", _register_minatar),
    _Package(
        "fetch|pointmaze|antmaze|handreach|handmanipulate|adroithand|frankakitchen",
        "gymnasium_robotics",
        "robotics",
        _register_robotics,
        has_bare_ids=True,
    ),
)


def prepare(name: str, module: str) -> None:
    """Register the package that the env `name` is from, unless another `module` provides it."""
    for package in _PACKAGES:
        is_named = module.partition(".")[0] == package.module and package.has_bare_ids
        if is_named or (re.match(package.pattern, name.lower()) and module in ("", package.module)):
            require_extra(package.extra, name, package.module)
            package.register()


def register_bare_ids() -> None:
    """Of every installed package. It takes a second, so it is for a name that was not found."""
    for package in _PACKAGES:
        if package.has_bare_ids and importlib.util.find_spec(package.module):
            package.register()


def is_known_module(module: str) -> bool:
    """Whether its envs are independent, keep their spaces, and keep nothing between episodes."""
    known = "rlx", "gymnasium", "pettingzoo", "mpe2", *(package.module for package in _PACKAGES)
    return module.partition(".")[0] in known
