"""Starts Ray so that it talks to nothing beyond this machine, or joins a cluster."""

import os
import secrets
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rlx.utils.machine import usable_cpus
from rlx.utils.processes import STOP_SIGNALS

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DEDUP_LOGS": "0", "RAY_BACKEND_LOG_LEVEL": "warning"}
_ONE_MACHINE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # Ray then binds to loopback.
_REAL_HOME = "RLX_REAL_HOME"
# Ray would keep its own in the temporary HOME, and a second start in this process would miss it.
_TOKEN = secrets.token_hex(32)


@contextmanager
def ray_running(settings: Mapping[str, Any]) -> Iterator[None]:
    """`settings` go to `ray.init`. Without an address there or in RAY_ADDRESS, Ray is local."""
    settings = {key: value for key, value in settings.items() if value is not None}
    with ExitStack() as cleanup:
        environment = dict(_QUIET)
        if _is_local(settings.get("address")):
            # Without this file in HOME, Ray asks cloud metadata addresses where it is running.
            home = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rlx-ray-home-"))
            Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
            environment |= _ONE_MACHINE | {"HOME": home, _REAL_HOME: str(Path.home())}
            if not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
                environment["RAY_AUTH_TOKEN"] = _TOKEN
            local = {
                "address": "local",
                "include_dashboard": False,
                "_node_ip_address": "127.0.0.1",
            }
            small = {"num_cpus": usable_cpus(), "object_store_memory": 100 << 20}
            settings = small | settings | local
        cleanup.enter_context(_environment(environment))
        import ray  # It reads the environment on import.

        cleanup.callback(ray.shutdown)
        ray.init(**settings)
        yield


@contextmanager
def joined_or_started(address: str | None, cpus: int) -> Iterator[tuple[Any, bool]]:
    """The `ray` module, running; and whether it was started here, with room for `cpus` tasks."""
    if (ray := sys.modules.get("ray")) and ray.is_initialized():  # As in a Ray launcher's job.
        yield ray, False
        return
    is_local = _is_local(address)
    sizes = {"num_cpus": cpus, "object_store_memory": 512 << 20} if is_local else {}
    with ExitStack() as running:
        with _shielded_from_signals():
            running.enter_context(
                ray_running({"address": address, "logging_level": "error"} | sizes)
            )
        yield sys.modules["ray"], is_local


def _is_local(address: str | None) -> bool:
    return (address or os.environ.get("RAY_ADDRESS") or "local") == "local"


@contextmanager
def _shielded_from_signals() -> Iterator[None]:
    """Processes started here outlive a signal to the group, and Ray's own handler is undone."""
    numbers = set(STOP_SIGNALS) - {signal.SIGINT}
    handler = signal.getsignal(signal.SIGTERM)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def restore_home() -> None:
    """In a worker of a local Ray: find the user's W&B login and compile cache again."""
    if _REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ[_REAL_HOME]


@contextmanager
def _environment(changes: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
