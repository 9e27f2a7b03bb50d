"""The GPU checks or the speed benchmark, on a node with no network, in a few minutes.

It installs the wheels of `make offline-kit` into a temporary folder, and changes nothing else. The
JSON file is rewritten after each result, so a run that is cut off still tells something.
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).absolute().parent.parent
KIT = ROOT / "offline-kit"
PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-m", "gpu"]
USUAL_WORKLOADS = "sac", "ppo", "dqn", "ppo_tensor"  # `-k` picks others.
SHORTENED = {"ppo": 0.25, "dqn": 0.25}  # The share of their steps that is timed.
# Each group has its own process, since a CUDA error spoils the rest of one.
CHECKS_IN_A_GROUP = 4
MOST_PROCESSES = 16
MARK = "RESULT "


class Results:
    def __init__(self, file: Path, minutes: float) -> None:
        self._file, self._lock = file, threading.Lock()
        self._began, self._seconds = time.monotonic(), 60 * minutes
        self.content: dict[str, Any] = {"is_complete": False, "results": [], "not_run": []}

    def seconds_left(self) -> float:
        return self._began + self._seconds - time.monotonic()

    def update(self, **changes: Any) -> None:
        with self._lock:
            self.content |= changes | {"seconds": round(time.monotonic() - self._began)}
            names = {result["name"] for result in self.content["results"]}
            self.content["not_run"] = [n for n in self.content["not_run"] if n not in names]
            partial = self._file.with_name(f".{self._file.name}.partial")
            partial.write_text(json.dumps(self.content, indent=1) + "\n")
            partial.replace(self._file)

    def add(self, result: dict[str, Any]) -> None:
        self.content["results"].append(result)
        self.update()
        print(*(value for key, value in result.items() if key != "error"), flush=True)


def install(folder: Path) -> None:
    """Into `folder`: the kit and a copy of rlx. This process and its children then import them."""
    version = "{}.{}".format(*sys.version_info)
    if (
        not (KIT / "python-version").exists()
        or (KIT / "python-version").read_text() != f"{version}\n"
    ):
        raise SystemExit(f"Run `make offline-kit KIT_PYTHON={version}` where there is a network.")
    for wheel in KIT.glob("*.whl"):
        shutil.unpack_archive(wheel, folder / "site", "zip")  # The node may have no pip.
    for name in ("rlx", "conf", "tests", "scripts"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copytree(ROOT / "conf", folder / "rlx" / "conf")
    shutil.copy(ROOT / "pyproject.toml", folder)
    paths = [str(folder), str(folder / "site")]
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join([*paths, os.environ.get("PYTHONPATH", paths[0])])
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # Whatever the node happens to have.
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    os.chdir(folder)


def describe(device: str) -> dict[str, Any]:
    import torch

    from rlx.utils.machine import cpu_name, usable_cpus

    if device != "cpu" and not torch.cuda.is_available():
        raise SystemExit(
            f"torch {torch.__version__} sees no GPU. To try them on the CPU: --device cpu"
        )
    return {
        "device": device,
        "gpu": None if device == "cpu" else torch.cuda.get_device_name(device),
        "cpu": cpu_name(),
        "cores": usable_cpus(),
        "python": platform.python_version(),
        "torch": torch.__version__,
    }


def pytest_runtest_logreport(report: Any) -> None:
    """This file is also the pytest plugin that tells `run_group` of each result."""
    if report.when == "call" or not report.passed:
        result = {"name": report.nodeid, "outcome": report.outcome}
        result |= {"seconds": round(report.duration, 1)}
        error = {"error": report.longreprtext + report.capstderr} if report.failed else {}
        print(f"\n{MARK}{json.dumps(result | error)}", flush=True)


def run_group(names: list[str], results: Results) -> None:
    """If a check crashes its process, those after it get a new one."""
    while names and results.seconds_left() > 0:
        command = [*PYTEST, "-p", "scripts.gpu_node", "--tb=short", "-q", *names]
        pipe = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, text=True, errors="replace", **pipe) as child:  # type: ignore[call-overload]
            (timer := threading.Timer(results.seconds_left(), child.kill)).start()
            output = ""
            for line in child.stdout:
                if line.startswith(MARK):
                    results.add(result := json.loads(line.removeprefix(MARK)))
                    names = [name for name in names if name != result["name"]]
                else:
                    output += line
            timer.cancel()
        if names and results.seconds_left() > 0:
            results.add({"name": names.pop(0), "outcome": "failed", "error": output[-8000:]})


def checks(results: Results, device: str, only: str) -> None:
    os.environ["RLX_TEST_DEVICE"] = device
    listing = [*PYTEST, "--collect-only", "-q", "-k", only, "tests/test_gpu.py"]
    listed = subprocess.run(listing, capture_output=True, text=True)
    if listed.returncode:
        raise SystemExit(listed.stdout + listed.stderr)
    names = [line for line in listed.stdout.splitlines() if "::" in line]
    results.update(not_run=names)
    groups = [names[n : n + CHECKS_IN_A_GROUP] for n in range(0, len(names), CHECKS_IN_A_GROUP)]
    with ThreadPoolExecutor(min(results.content["cores"], MOST_PROCESSES)) as pool:
        list(pool.map(lambda group: run_group(group, results), groups))


def bench(results: Results, device: str, only: str) -> None:
    """Rounds of `make bench`'s workloads, on the device and for rlx also on the CPU.

    Starting takes longer than measuring. So a round's processes start together, and once all are
    ready, they are timed one after another.
    """
    from workloads import WORKLOADS

    entrants = dict.fromkeys([("rlx", device), ("sb3", device), ("rlx", "cpu")])
    entries = [
        (algo, name, where)
        for algo in only.split() or USUAL_WORKLOADS
        for name, where in entrants
        if name in WORKLOADS[algo].timed_steps
    ]
    rounds = [{f"{' '.join(e)}, round {number}": e for e in entries} for number in (1, 2, 3)]
    results.update(not_run=[title for plan in rounds for title in plan])
    for plan in rounds:
        if results.seconds_left() <= 0:
            return
        waiting = {
            title: Contestant(*entry, results.seconds_left()) for title, entry in plan.items()
        }
        for contestant in waiting.values():
            contestant.line_after("READY")
        for title, contestant in waiting.items():
            result = contestant.measure()
            if results.seconds_left() > 0:
                results.add({"name": title} | result)


class Contestant:
    """A process of contestants.py, which is killed after `seconds`."""

    def __init__(self, algo: str, name: str, device: str, seconds: float) -> None:
        threads = "auto" if name == "rlx" else "1"
        command = [sys.executable, "scripts/contestants.py", name, algo, threads, device, "--wait"]
        command += ["--share", str(SHORTENED.get(algo, 1))]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._child = subprocess.Popen(command, text=True, errors="replace", **pipes)  # type: ignore[call-overload]
        self._timer, self._output = threading.Timer(seconds, self._child.kill), ""
        self._timer.start()

    def line_after(self, word: str) -> str | None:
        """The rest of the next line that begins with `word`. None if the process ends first."""
        for line in self._child.stdout:
            if line.startswith(word):
                return line.removeprefix(word)
            self._output += line
        return None

    def measure(self) -> dict[str, Any]:
        with suppress(BrokenPipeError):
            self._child.stdin.close()
        times = self.line_after("TIMES")
        self._timer.cancel()
        self._child.kill()
        self._child.wait()
        if times is None or "runs eagerly" in self._output:
            return {"outcome": "failed", "error": self._output[-8000:]}
        began, ended, steps = json.loads(times)
        return {"outcome": "passed", "steps_per_second": round(steps / (ended - began))}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", nargs="?", choices=["checks", "bench"], default="checks")
    parser.add_argument(
        "--device", default="cuda", choices=["cuda", "cpu"], help="cpu is a dry run"
    )
    parser.add_argument("--out", type=Path, help="by default, outputs/gpu-MODE.json")
    parser.add_argument("--minutes", type=float, default=7.5, help="it stops after this long")
    parser.add_argument(
        "-k", default="", help="only these checks, as in pytest; or these workloads"
    )
    options = parser.parse_args()
    out = (options.out or ROOT / "outputs" / f"gpu-{options.mode}.json").absolute()
    out.parent.mkdir(parents=True, exist_ok=True)
    results = Results(out, options.minutes)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        install(Path(folder))
        results.update(**describe(options.device))
        {"checks": checks, "bench": bench}[options.mode](results, options.device, options.k)
    results.update(is_complete=not results.content["not_run"])
    outcomes = [result["outcome"] for result in results.content["results"]]
    counts = [f"{outcomes.count(word)} {word}" for word in ("passed", "failed", "skipped")]
    print(f"{', '.join(counts)}, {len(results.content['not_run'])} not run: {out}")
    # The benchmark's later rounds are only repeats.
    is_short = options.mode == "checks" and not results.content["is_complete"]
    return int("failed" in outcomes or "passed" not in outcomes or is_short)


if __name__ == "__main__":
    sys.exit(main())
