"""Hands numbered jobs to a Hydra launcher plugin, such as submitit's or Ray's."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from rlx.config.files import to_values
from rlx.config.hydra_setup import create_hydra
from rlx.core.imports import require_extra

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


def launch(
    settings: Mapping[str, Any], folder: Path, numbers: Sequence[int], run: Callable[[int], None]
) -> None:
    """Call `run` on each number, wherever the launcher sends it, and wait for them all."""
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
    for result in launcher.launch([[f"+number={number}"] for number in numbers], 0):
        result.return_value  # noqa: B018 (reading it raises the job's error)


def _run_number(run: Callable[[int], None], config: DictConfig) -> None:
    run(config.number)
