"""From a `train` command line to jobs, through Hydra."""

import argparse
import copy
import re
import secrets
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from rlx.config import overrides
from rlx.config.files import to_values
from rlx.config.source import tuned_settings
from rlx.core.errors import UsageError, nearest
from rlx.core.imports import search_folder
from rlx.core.nested import dotted
from rlx.core.run_config import RunConfig

PRIMARY_CONFIG = "rlx"


@dataclass(frozen=True)
class Job:
    """One run as the command line asks for it."""

    values: dict[str, Any]
    folder: Path
    overrides: tuple[str, ...]
    tuned: dict[str, Any]  # The preset's settings that nothing overrode, by dotted key.


class TrainCommand:
    def __init__(self, arguments: Sequence[str]) -> None:
        self._parser = _argument_parser()
        self._flags = flags = self._parser.parse_intermixed_args(list(arguments))
        self.line = shlex.join(["rlx", "train", *arguments])
        self.overrides: list[str] = [o for o in flags.overrides if not o.startswith("resume=")]
        paths = [o.removeprefix("resume=") for o in flags.overrides if o.startswith("resume=")]
        self.resume = Path(paths[0]) if paths else None
        self.is_query = any((flags.hydra_help, flags.shell_completion, flags.cfg, flags.info))
        self.is_sweep: bool = flags.multirun or "hydra.mode=MULTIRUN" in self.overrides
        if paths and (len(paths) > 1 or self.is_query or self.is_sweep or flags.config_name):
            raise UsageError("A resume takes one run and overrides; the run has its own config.")
        if flags.resolve and not flags.cfg:
            raise UsageError("--resolve goes with --cfg.")
        self._expanded = [overrides.expand(override) for override in self.overrides]
        self._config_name = flags.config_name or PRIMARY_CONFIG
        self._hydra = _hydra([path for path in (flags.config_path, flags.config_dir) if path])

    def answer_query(self) -> None:
        """Serve `--cfg`, `--info`, `--hydra-help` or shell completion."""
        flags, hydra, name = self._flags, self._hydra, self._config_name
        with self._explaining(self._expanded), _keeping_hydra_config():
            if flags.hydra_help:
                hydra.hydra_help(name, self._parser, flags)
            elif flags.shell_completion:
                hydra.shell_completion(name, self.overrides)
            elif flags.cfg:
                hydra.show_cfg(name, self._expanded, flags.cfg, flags.package, flags.resolve)
            else:
                hydra.show_info(flags.info, name, self._expanded)

    def options(self, group: str) -> list[str]:
        return list(self._hydra.config_loader.get_group_options(group))

    def job(self) -> Job:
        return self._compose_job(self._expanded)

    def sweep_jobs(self) -> list[Job]:
        """The sweep's jobs, to be checked before it starts. Their folders are not yet settled."""
        parsed = overrides.parse(o for o in self.overrides if o != "hydra.mode=MULTIRUN")
        (batch,) = BasicSweeper.split_arguments(parsed, max_batch_size=None)
        return [self._compose_job(job_overrides) for job_overrides in batch]

    def sweep(self, run: Callable[[Job], None]) -> None:
        """Hand each job to `run`, through Hydra's launcher."""

        def task(config: DictConfig) -> None:
            settings = HydraConfig.get()
            run(_job(config, settings, settings.runtime.output_dir))

        with self._explaining(self._expanded), _keeping_hydra_config():
            self._hydra.multirun(self._config_name, task, self._expanded)

    def _compose_job(self, job_overrides: Sequence[str]) -> Job:
        with self._explaining(job_overrides), _keeping_hydra_config():
            config = self._compose(job_overrides)
            HydraConfig.instance().set_config(config)
            return _job(config, config.hydra, config.hydra.run.dir)

    def _compose(self, job_overrides: Sequence[str]) -> DictConfig:
        loader = self._hydra.config_loader
        return loader.load_configuration(self._config_name, list(job_overrides), RunMode.RUN)

    @contextmanager
    def _explaining(self, job_overrides: Sequence[str]) -> Iterator[None]:
        """Turn Hydra's failures into short refusals."""
        try:
            yield
        except MissingConfigException as error:
            group, _, name = (error.missing_cfg_file or "").partition("/")
            options = self.options(group) if name else []
            if not options:
                raise UsageError(_gist(error)) from None
            listing = f"The choices are {', '.join(options)}; --config-dir adds your own."
            raise UsageError(
                f"There is no {group} '{name}'.{nearest(name, options)}\n{listing}"
            ) from None
        except HydraException as error:
            raise self._unknown_key(job_overrides) or UsageError(_gist(error)) from None
        except (OmegaConfBaseException, yaml.YAMLError, UnicodeError) as error:
            raise UsageError(f"Cannot read the config: {_gist(error)}") from None

    def _unknown_key(self, job_overrides: Sequence[str]) -> UsageError | None:
        parsed = overrides.parse(job_overrides)
        choices = [o for o in parsed if self.options(o.key_or_group)]
        try:
            config = self._compose([str(o.input_line) for o in choices])
        except HydraException:
            return None
        values: Any = OmegaConf.to_container(config)
        for override in parsed:
            key, adds = override.key_or_group, override.is_add() or override.is_force_add()
            if override not in choices and not adds and not overrides.has_key(values, key):
                own = {k: v for k, v in values.items() if k != "hydra" or key.startswith("hydra")}
                return overrides.no_such_key(key, own)
        return None


def _job(config: DictConfig, hydra: Any, folder: str) -> Job:
    choices = hydra.runtime.choices
    config = copy.deepcopy(config)
    with open_dict(config):
        config.pop("hydra", None)
    values = to_values(config)
    for group in ("algo", "env", "model", "buffer"):
        if isinstance(values.get(group), dict) and group in values[group]:
            raise UsageError(
                f"There is no key {group}.{group}. A file in {group}/ that has a section called "
                f"{group} needs '# @package _global_' as its very first line."
            )
    if isinstance(values.get("algo"), dict):
        values["algo"] = {"name": choices.get("algo", "agent")} | values["algo"]
    RunConfig.parse(values)
    chosen = (str(choices.get(group)) for group in ("preset", "algo", "env"))
    final = dotted(values)
    tuned = {k: v for k, v in dotted(tuned_settings(*chosen)).items() if final.get(k) == v}
    return Job(values, Path(folder).expanduser().absolute(), tuple(hydra.overrides.task), tuned)


def _hydra(folders: Sequence[str]) -> Hydra:
    if not isinstance(version.getbase(), version.Version):
        version.setbase("1.3")
    OmegaConf.register_new_resolver("rlx_slug", _slug, replace=True)
    OmegaConf.register_new_resolver("rlx_stamp", _stamp, replace=True, use_cache=True)
    search_path = create_config_search_path(None)
    # Ahead of Hydra's own, to replace its output folders and logging.
    search_path.prepend("main", "pkg://rlx.conf")
    for name in reversed(folders):
        folder = Path(name).expanduser().absolute()
        if not folder.is_dir():
            raise UsageError(f"There is no config folder {folder}.")
        search_path.prepend("command-line", f"file://{folder}")
        search_folder(folder)
    search_path.prepend("rlx", "rlx://generated", anchor=SearchPathQuery(provider="schema"))
    return Hydra("train", ConfigLoaderImpl(search_path))


def _argument_parser() -> argparse.ArgumentParser:
    parser = get_args_parser()
    parser.prog = "rlx train"

    def refuse(message: str) -> NoReturn:
        flag = re.search(r"--[\w-]+", message)
        is_unknown = flag and message.startswith("unrecognized")
        hint = nearest(flag[0], parser._option_string_actions) if flag and is_unknown else ""
        raise UsageError(f"{message}.{hint}\nSettings are written key=value; see rlx train --help.")

    parser.error = refuse  # type: ignore[method-assign]
    return parser


@contextmanager
def _keeping_hydra_config() -> Iterator[None]:
    """The calling program may be a Hydra application itself."""
    outer = HydraConfig.instance().cfg
    try:
        yield
    finally:
        HydraConfig.instance().cfg = outer


def _gist(error: BaseException) -> str:
    text = str(error).split("Config search path:")[0].strip()
    cause = error.__cause__
    return f"{text}: {str(cause).splitlines()[0]}" if cause and str(cause) else text


def _slug(name: Any) -> str:
    """A name as one harmless path component."""
    return re.sub(r"[^\w.-]+", "-", str(name)).strip(".-")[:80] or "unnamed"


def _stamp() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
