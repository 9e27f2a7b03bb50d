"""What this process may really use: affinity masks and container limits included."""

import ctypes
import gc
import math
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
CPU_INFO = Path("/proc/cpuinfo")
DEFAULT_GPU = "RLX_DEFAULT_GPU"  # In a sweep job's environment: the index that `cuda` stands for.


def allowed_cpus() -> list[int]:
    """The numbers of the logical CPUs that this process may run on."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return sorted(os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1))


def usable_cpus() -> int:
    """Physical cores: a second thread on one core only slows matrix multiplication."""
    allowed = len(allowed_cpus())
    limits = [allowed, psutil.cpu_count(logical=False) or allowed]
    for group in _cgroups("cpu"):
        old_style = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        quota = _numbers(group / "cpu.max") or old_style
        if len(quota) == 2:
            limits.append(math.floor(quota[0] / quota[1]))
    return max(1, min(limits))


def granted_cpus() -> int:
    """The usable cores, or as many as the user, a scheduler or a sweep has granted."""
    asked, cpus = os.environ.get("OMP_NUM_THREADS", ""), usable_cpus()
    return max(1, min(cpus, int(asked))) if asked.isdigit() else cpus


def usable_memory() -> int:
    """Bytes that this process could still take."""
    process, limits = psutil.Process(), [psutil.virtual_memory().available]
    used = process.memory_info()
    own = used.rss
    if sys.platform == "linux":  # As `ulimit -v` and `ulimit -d` set them.
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (soft := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(soft - taken)
    for group in _cgroups("memory"):
        found = _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
        limits += [limit - own for limit in found]
    return max(0, min(limits))


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's temporaries back to the system, only to fault them in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 128 << 20)
        mallopt(mmap_threshold, 32 << 20)


@contextmanager
def without_gc() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # This moves the new objects to the oldest generation, without walking them three times.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def cpu_name() -> str:
    """It tells CPU models apart, since a resume on another one may round differently."""
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    if name := _cpu_info("model name"):
        return name
    if part := _cpu_info("CPU part"):  # Linux on Arm has only numbers.
        return f"{platform.machine()}, implementer {_cpu_info('CPU implementer')}, part {part}"
    return platform.processor() or platform.machine()


def cpu_features() -> str:
    return _cpu_info("flags") or _cpu_info("Features")


def _cpu_info(field: str) -> str:
    lines = CPU_INFO.read_text().splitlines() if CPU_INFO.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(field)), "")


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's control groups and their ancestors, of both cgroup versions."""
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / group for group in (own, *own.parents))


def _numbers(file: Path) -> list[int]:
    """The file's whole numbers. "No limit" is written as max or -1, so it gives none."""
    try:
        return [int(word) for word in file.read_text().split() if word.isdigit()]
    except OSError:
        return []
