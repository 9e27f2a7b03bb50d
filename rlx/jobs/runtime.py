"""Resolves `device`, `threads` and `compile`, and keeps them across a resume."""

import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import torch

from rlx.builders.agents import why_not_compilable
from rlx.collect.tensors import TensorCollector
from rlx.compiler import backends
from rlx.compiler.cuda_graphs import CudaGraphs
from rlx.compiler.steps import Compiler
from rlx.core.agent import Agent
from rlx.core.data_spec import DataSpec
from rlx.core.run_config import RunConfig
from rlx.trainer.learner import Learner
from rlx.utils.errors import UsageError, say
from rlx.utils.machine import DEFAULT_GPU, cpu_name, granted_cpus, keep_freed_memory, usable_cpus
from rlx.utils.version import __version__

_MAY_DIFFER = "The run goes on, but its result may differ from an unbroken one's."
_MOST_THREADS = 8
# Batch rows times weights; below it, a thread costs more than it adds.
_WORK_PER_THREAD = 2_000_000
# Compiling saves about a millisecond an update, and a twentieth of that an action. A cold build
# takes a quarter of a minute or so.
_UPDATES_THAT_REPAY_COMPILING = 15_000


@dataclass(frozen=True)
class PreviousRuntime:
    """What a resumed run last ran with. `fresh` has the keys that the user has just set."""

    runtime: Mapping[str, Any]
    fresh: frozenset[str]

    def kept(self, key: str) -> Any:
        return None if key in self.fresh else self.runtime.get(key)


NEW_RUN = PreviousRuntime({}, frozenset())


def choose_device(asked: str, previous: PreviousRuntime = NEW_RUN) -> torch.device:
    kept = previous.kept("device")
    name = kept if kept and asked == "auto" else asked
    # Never MPS, which has no compiled steps.
    best = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(best if name == "auto" else name)
    if not _is_available(device):
        if not kept:
            raise UsageError(f"device={name} is not available to torch {torch.__version__} here.")
        device = torch.device(best)
    return device


def choose_threads(
    config: RunConfig, agent: Agent, data_spec: DataSpec, previous: PreviousRuntime
) -> int:
    if config.threads != "auto":
        return config.threads
    if kept := previous.kept("threads"):
        return int(min(kept, usable_cpus()))
    if agent.device.type != "cpu":
        return 1
    parameters = [p for network in agent.networks().values() for p in network.parameters()]
    work = data_spec.batch_size * sum(p.numel() for p in parameters if p.requires_grad)
    return max(1, min(work // _WORK_PER_THREAD, granted_cpus(), _MOST_THREADS))


def choose_compiler(
    config: RunConfig, device: torch.device, data_spec: DataSpec, previous: PreviousRuntime
) -> Compiler | None:
    kept, wanted = previous.kept("compile"), config.compile
    if wanted == "auto" and kept is not None:
        wanted = kept
    elif wanted == "auto":
        learning_steps = max(0, config.steps - data_spec.warmup)
        updates = learning_steps * (data_spec.update_ratio + 0.05) + data_spec.pretrain_steps
        wanted = updates >= _UPDATES_THAT_REPAY_COMPILING
    if not wanted:
        return None
    if reason := _why_eager(config, device):
        if kept is None:
            _refuse_if_demanded(config, reason)
        say(f"Running eagerly, which is slower: {reason}.")
        return None
    backend = CudaGraphs() if device.type == "cuda" else backends.cpp
    return Compiler(backend, previous.runtime.get("eager_steps", ()) if kept else (), device)


def attach_compiler(
    compiler: Compiler, learner: Learner, config: RunConfig, data_spec: DataSpec
) -> None:
    """Until the first update, steps run eagerly, so that all of them compile side by side."""
    attach_all(compiler, learner)
    if compiler.backend and (prepare := backends.PREPARE.get(compiler.backend)):
        last = (
            data_spec.warmup + data_spec.chunk_steps * config.total_envs
        )  # If no update is counted.
        compiler.postpone(lambda: not learner.agent.updates and learner.clock.step <= last, prepare)


def attach_all(compiler: Compiler, learner: Learner) -> None:
    normalizers = learner.statistics, learner.agent.replay_reward_unit
    for part in (*learner.agent_and_addons, *filter(None, normalizers)):
        compiler.attach(part)
    if isinstance(collector := learner.collector, TensorCollector) and collector.traced:
        compiler.attach(collector, collector.traced)


def check_machine(config: RunConfig) -> None:
    """Refuse a `device` or `compile` that this machine cannot give a new run."""
    if reason := _why_eager(config, choose_device(config.device)):
        _refuse_if_demanded(config, reason)


def describe_runtime(device: torch.device, compiler: Compiler | None) -> dict[str, Any]:
    versions = {name: version(name) for name in ("torch", "numpy", "gymnasium", "mujoco")}
    is_gpu = device.type == "cuda"
    return {
        "device": str(device),
        "hardware": torch.cuda.get_device_name(device) if is_gpu else cpu_name(),
        "threads": torch.get_num_threads(),
        "compile": compiler is not None,
        "eager_steps": sorted(compiler.eager) if compiler else [],
        "versions": {"rlx": __version__, "python": platform.python_version()} | versions,
    }


def announce_changes(now: Mapping[str, Any], previous: PreviousRuntime) -> None:
    if previous.runtime:
        before = {**previous.runtime, **previous.runtime["versions"]}
        after = {**now, **now["versions"]}
        keys = ["device", "hardware", "threads", "compile", "eager_steps", *now["versions"]]
        if changes := [
            f"{k} from {before.get(k)} to {after[k]}" for k in keys if before.get(k) != after[k]
        ]:
            say(f"Changed since this run was saved: {'; '.join(changes)}. {_MAY_DIFFER}")


@contextmanager
def torch_settings(device: torch.device) -> Iterator[None]:
    """Set torch up for a repeatable run on one thread, and put it back afterwards."""
    keep_freed_memory()
    threads = torch.get_num_threads()
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, threads)
        torch.set_num_threads(1)  # Initial weights must not depend on the machine's cores.
        undo.callback(torch.set_flush_denormal, False)
        torch.set_flush_denormal(True)  # Adam's moments for dead units decay into slow denormals.
        undo.enter_context(torch.enable_grad())
        if device.type == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            index = int(os.environ.get(DEFAULT_GPU, -1)) if device.index is None else device.index
            undo.enter_context(torch.cuda.device(index))  # A negative index changes nothing.
            if not torch.are_deterministic_algorithms_enabled():
                undo.callback(torch.use_deterministic_algorithms, False)
                torch.use_deterministic_algorithms(True, warn_only=True)
                # That mode also fills every torch.empty, and so commits a whole buffer at once.
                mode, name = torch.utils.deterministic, "fill_uninitialized_memory"
                undo.callback(setattr, mode, name, getattr(mode, name))
                setattr(mode, name, False)
        yield


def _is_available(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_available() and (device.index or 0) < torch.cuda.device_count()
    return device.type != "mps" or torch.backends.mps.is_available()


def _refuse_if_demanded(config: RunConfig, reason: str) -> None:
    if config.compile is True:
        raise UsageError(f"compile=true cannot be met: {reason}.")


def _why_eager(config: RunConfig, device: torch.device) -> str | None:
    if reason := why_not_compilable(config):
        return reason
    if device.type == "mps":
        return "steps are not compiled on MPS"
    if device.type == "cpu" and not backends.has_cpp_compiler():
        if named := os.environ.get("CXX"):
            return f"there is no C++ compiler at CXX={named} (it must name one program that runs)"
        return "there is no C++ compiler (install your system's usual one, such as g++, or set CXX)"
    if device.type == "cpu" and backends.lacks_openmp():
        return "the C++ compiler lacks OpenMP (brew install libomp, or set OMP_PREFIX)"
    return None
