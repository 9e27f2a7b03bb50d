"""Hands numbered jobs to a Hydra launcher plugin, such as submitit's or Ray's."""

import importlib
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from rlx.config.files import to_values
from rlx.config.hydra_setup import create_hydra
from rlx.config.slurm_queue import SlurmQueue
from rlx.utils.errors import UsageError
from rlx.utils.imports import require_extra
from rlx.utils.nested import dotted, without

_EXTRAS = {"submitit": "slurm", "ray": "ray"}


def settings_of(config: DictConfig) -> dict[str, Any] | None:
    """The chosen launcher's settings, or nothing for Hydra's basic one."""
    launcher = config.hydra.launcher
    if launcher._target_.endswith(".BasicLauncher"):
        return None
    written: Any = OmegaConf.to_container(launcher)
    # These stay as written, so that they follow a sweep's folder when it moves.
    movable = {key: text for key, text in written.items() if "${hydra.sweep.dir}" in str(text)}
    return to_values(launcher) | movable


def require_plugin(launcher: str) -> None:
    """Refuse a launcher, given by its name or `_target_`, whose extra is not installed."""
    for plugin, extra in _EXTRAS.items():
        if launcher.startswith(plugin) or f"hydra_{plugin}_launcher" in launcher:
            require_extra(extra, f"The {plugin} launcher", f"hydra_plugins.hydra_{plugin}_launcher")


def check_script_values(settings: Mapping[str, Any], folder: Path) -> None:
    """submitit writes each setting into a line of a shell script. Only `setup` is meant as code."""
    if "hydra_submitit_launcher" in settings["_target_"]:
        values = dotted(without(settings, "setup"), "hydra.launcher.") | {"hydra.sweep.dir": folder}
        for key, value in values.items():
            parts = [key, *(value if isinstance(value, list) else [value])]
            if any(re.search(r"[\r\n]", str(part)) for part in parts):
                raise UsageError(
                    f"{key!r} has a line break, after which the rest would run as a command of "
                    "the Slurm script. Write it on one line."
                )


def launch(
    settings: Mapping[str, Any], folder: Path, count: int, run: Callable[[int], None]
) -> dict[int, Exception]:
    """Call `run` on each number below `count`, wherever the launcher sends it. Returns errors."""
    loader = create_hydra(()).config_loader
    where = QuotedString(str(folder), Quote.single).with_quotes()
    config = loader.load_configuration(
        None, [f"hydra.sweep.dir={where}", "hydra.sweep.subdir=."], RunMode.MULTIRUN
    )
    config.hydra.launcher = None  # Or the basic launcher's schema would check these keys.
    config.hydra.launcher = dict(settings)
    launcher = Plugins.instance().instantiate_launcher(
        HydraContext(loader, Callbacks(config)), partial(_run_number, run), config
    )
    with _waiting_for_all(settings["_target_"]):
        results = launcher.launch([[f"+number={number}"] for number in range(count)], 0)
    failed = {n: result for n, result in enumerate(results) if result.status is JobStatus.FAILED}
    return {number: result._return_value for number, result in failed.items()}


@contextmanager
def _waiting_for_all(target: str) -> Iterator[None]:
    """The plugins give up at the first job that dies, while the others still run."""
    from unittest.mock import patch  # Too slow to import at every start.

    def tolerant(wait: Callable[[Any], Any], wrap: Callable[[JobReturn], Any]) -> Any:
        def result(job: Any) -> Any:
            try:
                return wait(job)
            except Exception as error:
                return wrap(JobReturn(status=JobStatus.FAILED, _return_value=error))

        return result

    with ExitStack() as patches:
        if "hydra_submitit_launcher" in target:
            submitit = importlib.import_module("submitit")
            patches.enter_context(patch.object(submitit.SlurmJob, "watcher", SlurmQueue()))
            job = submitit.Job
            patches.enter_context(
                patch.object(job, "results", tolerant(job.results, lambda r: [r]))
            )
        elif "hydra_ray_launcher" in target:
            core = importlib.import_module("hydra_plugins.hydra_ray_launcher._core")
            ray = SimpleNamespace(get=tolerant(core.ray.get, lambda r: r))
            patches.enter_context(patch.object(core, "ray", ray))
        yield


def _run_number(run: Callable[[int], None], config: DictConfig) -> None:
    run(config.number)
