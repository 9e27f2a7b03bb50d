"""Keeps a run on several threads quick while other programs use the same cores.

OpenMP's threads wait for each other by spinning. When one of them loses its core, the others spin
until it is back, and the run is many times slower than on one thread. So rlx watches the load:

- Compiled steps use only as many threads as there are free cores. Their results are the same on
  any number.
- torch's own kernels round by their thread count, so they keep it. They wait by sleeping instead.
"""

import ctypes
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import psutil
import torch

from rlx.utils.machine import allowed_cpus

_NO_LIMIT = 2**30
_SECONDS_BETWEEN_CHECKS = 0.25
_TOLERATED_LOAD = 0.25  # Cores. Less than this costs less than giving up a thread would.
_BUSY_TIMES = ("user", "nice", "system", "irq", "softirq")

# The most threads that a compiled step may use now. Every call of one reads it.
thread_limit = ctypes.c_int(_NO_LIMIT)


@contextmanager
def adapting_to_load(threads: int, uses_torch_kernels: Callable[[], bool]) -> Iterator[None]:
    """For a run on `threads` threads. Enter it in the thread that trains."""
    if threads == 1:
        yield
        return
    _share_float_mode(threads)
    has_ended = threading.Event()
    arguments = threads, uses_torch_kernels, has_ended
    monitor = threading.Thread(target=_follow_load, args=arguments, daemon=True)
    monitor.start()
    try:
        yield
    finally:
        has_ended.set()
        monitor.join()
        torch.set_flush_denormal(False)
        _share_float_mode(threads)


class FreeCores:
    """How many of this process's cores the other processes leave to it."""

    def __init__(self) -> None:
        self._last = self._sample()

    def since_last_call(self) -> float:
        (then, before, _), self._last = self._last, self._sample()
        now, used_by_others, cores = self._last
        return cores - (used_by_others - before) / (now - then)

    @staticmethod
    def _sample() -> tuple[float, float, int]:
        cores, allowed = psutil.cpu_times(percpu=True), allowed_cpus()
        if max(allowed) < len(cores):  # Some containers list only their own, under other numbers.
            cores = [cores[index] for index in allowed]
        busy = sum(getattr(core, kind, 0) for core in cores for kind in _BUSY_TIMES)
        return time.monotonic(), busy - time.process_time(), len(cores)


class _SleepingWaits:
    """While it is on, OpenMP's threads sleep where they would spin.

    GNU OpenMP reads its wait policy only when it is loaded. But it also stops spinning whenever it
    has more threads than the process has cores, so a team of idle threads is the switch.
    """

    def __init__(self) -> None:
        self._release: threading.Event | None = None

    def switch(self, is_on: bool) -> None:
        if is_on and self._release is None:
            self._release = threading.Event()
            threading.Thread(target=self._hold_team, args=[self._release], daemon=True).start()
        elif not is_on and self._release is not None:
            self._release.set()
            self._release = None

    @staticmethod
    def _hold_team(release: threading.Event) -> None:
        _run_on_team("free", None, len(allowed_cpus()) + 1)  # free(NULL) does nothing.
        release.wait()  # The team ends with this thread.


def _follow_load(
    threads: int, uses_torch_kernels: Callable[[], bool], has_ended: threading.Event
) -> None:
    free, sleeping = FreeCores(), _SleepingWaits()
    try:
        while not has_ended.wait(_SECONDS_BETWEEN_CHECKS):
            usable = max(1, math.floor(free.since_last_call() + _TOLERATED_LOAD))
            thread_limit.value = usable
            sleeping.switch(usable < threads and (usable == 1 or uses_torch_kernels()))
    finally:
        thread_limit.value = _NO_LIMIT
        sleeping.switch(False)


def _share_float_mode(threads: int) -> None:
    """Give OpenMP's threads this one's handling of denormals, or it would matter which computes.

    New threads inherit it. Those that the calling program has already started do not.
    """
    if library := _openmp():
        mode = ctypes.create_string_buffer(256)  # Larger than any system's fenv_t.
        library.fegetenv(mode)
        _run_on_team("fesetenv", mode, threads)


def _run_on_team(function: str, argument: object, threads: int) -> None:
    if library := _openmp():
        library.GOMP_parallel(library[function], argument, threads, 0)


@cache
def _openmp() -> ctypes.CDLL | None:
    """torch's extension module, through which its OpenMP and the C library are found."""
    library = ctypes.CDLL(torch._C.__file__)
    return library if hasattr(library, "GOMP_parallel") else None
