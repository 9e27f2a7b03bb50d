"""From a `train` command line to jobs, through Hydra."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hydra.core.default_element import ConfigDefault
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rlx.config import failures, launchers, overrides, presets
from rlx.config.choices import implied_choice, keys_set_by_user, preset_of, request_of
from rlx.config.expansion import Template, choices_of_jobs
from rlx.config.files import to_values
from rlx.config.hydra_setup import argument_parser, create_hydra
from rlx.config.presets import Preset
from rlx.config.source import serving
from rlx.core.run_config import Parallelism, RunConfig
from rlx.runs.upgrade import upgraded
from rlx.utils.errors import UsageError, with_progress

PRIMARY_CONFIG = "rlx"
_GROUPS = ("algo", "env", "model", "buffer", "addon", "preset", "hydra/launcher")
_SECTIONS = {"algo", "env", "model", "buffer", "eval", "log", "checkpoint", "wandb", "ray"}
_IGNORED_HYDRA_KEYS = ("callbacks", "job.chdir", "job.env_set", "job.env_copy")


@dataclass(frozen=True)
class Job:
    """One run as the command line asks for it."""

    values: dict[str, Any]
    folder: Path
    overrides: tuple[str, ...]
    preset: Preset = field(default_factory=Preset)  # With the settings that nothing overrode.
    # The keys and groups that the user has set, by overrides or in files.
    # None if the config is final, so that it takes nothing from the run of `init_from`.
    given: frozenset[str] | None = None


@dataclass(frozen=True)
class Grid:
    """A sweep as the command line asks for it."""

    folder: Path
    jobs: list[Job]
    parallel: int
    launcher: dict[str, Any] | None  # A Hydra launcher's settings, unless the jobs run here.


class TrainCommand:
    def __init__(self, arguments: Sequence[str], name: str = "train") -> None:
        self._parser = argument_parser(name)
        self._flags = flags = self._parser.parse_intermixed_args(list(arguments))
        self.line = shlex.join(["rlx", name, *arguments])
        self.overrides: list[str] = [o for o in flags.overrides if not o.startswith("resume=")]
        paths = [o.removeprefix("resume=") for o in flags.overrides if o.startswith("resume=")]
        self.resume = Path(paths[0]).expanduser() if paths else None
        self.is_query = any((flags.hydra_help, flags.shell_completion, flags.cfg, flags.info))
        self.is_dry_run: bool = flags.dry_run
        if paths and (len(paths) > 1 or self.is_query or flags.multirun or flags.config_name):
            raise UsageError("A resume takes one run and overrides; the run has its own config.")
        if flags.resolve and not flags.cfg:
            raise UsageError("--resolve goes with --cfg.")
        self._config_name = flags.config_name or PRIMARY_CONFIG
        names = filter(None, [flags.config_path, flags.config_dir])
        self._folders = [Path(name).expanduser().absolute() for name in names]
        self._hydra = create_hydra(self._folders)
        self._options: dict[str, list[str]] = {}
        self.overrides = [self._in_own_case(override) for override in self.overrides]
        self.overrides = self.overrides if paths else overrides.with_own_keys(self.overrides)
        if not flags.shell_completion:
            self._parse(self.overrides)
        self._expanded = [overrides.expand(override) for override in self.overrides]

    def config_flags(self) -> list[str]:
        """The flags that find the same config files from any working directory."""
        flags = zip(("--config-dir", "--config-path"), reversed(self._folders), strict=False)
        return [f"--config-name={self._config_name}", *(f"{k}={path}" for k, path in flags)]

    def is_sweep(self) -> bool:
        if self._flags.multirun or self.is_dry_run or "hydra.mode=MULTIRUN" in self.overrides:
            return True
        return bool(self._folders) and self._outline().hydra.mode == RunMode.MULTIRUN

    def answer_query(self) -> None:
        """Serve `--cfg`, `--info`, `--hydra-help` or shell completion."""
        flags, hydra, name = self._flags, self._hydra, self._config_name
        texts = self._expanded
        if flags.cfg and not flags.multirun:
            with self._explaining(texts):
                texts = self._completed(texts)[0]
        with self._explaining(texts), serving(self._request(texts)):
            if flags.hydra_help:
                hydra.hydra_help(name, self._parser, flags)
            elif flags.shell_completion:
                hydra.shell_completion(name, self.overrides)
            elif flags.cfg:
                hydra.show_cfg(name, texts, flags.cfg, flags.package, flags.resolve)
            else:
                hydra.show_info(flags.info, name, self._expanded)

    def options(self, group: str) -> list[str]:
        if group not in self._options:
            self._options[group] = list(self._hydra.config_loader.get_group_options(group))
        return self._options[group]

    def file(self, name: str) -> dict[str, Any] | None:
        """The config file `name` by itself, if there is one on the search path."""
        loader: Any = self._hydra.config_loader
        with self._explaining(()):
            found = loader.repository.load_config(f"{name}.yaml")
            return None if found is None else to_values(found.config)

    def job(self) -> Job:
        with self._explaining(self._expanded):
            texts, config = self._completed(self._expanded)
            if launchers.settings_of(config) or config.get("jobs", 1) != 1:
                raise UsageError(
                    "jobs= and hydra/launcher= have an effect only in a sweep: add -m."
                )
            job = self._job(config, self._folder(config, "run", unused="sweep"))
            implied = texts[len(self._expanded) :]
            return replace(job, overrides=tuple(x for x in job.overrides if x not in implied))

    def study_folder(self) -> Path:
        with self._explaining(self._expanded):
            config = self._compose(
                ['hydra.sweep.dir="outputs/studies/${rlx_stamp:}"', *self._expanded]
            )
            if launchers.settings_of(config):
                raise UsageError("A study's trials run on this machine; it takes no launcher.")
            return self._folder(config, "sweep", unused="run")

    def grid(self) -> Grid:
        """Every job of a sweep, composed before any of them runs."""
        sweeper = self._outline().hydra.sweeper
        if not sweeper._target_.endswith(".BasicSweeper"):
            raise UsageError("rlx takes no sweeper plugin. To search settings, use rlx tune.")
        from_file = [f"{key}={value}" for key, value in (sweeper.params or {}).items()]
        parsed = self._parse([*from_file, *self.overrides])
        for override in parsed:
            if override.is_sweep_override() and not override.is_discrete_sweep():
                raise UsageError(f"{override.input_line} is a range to search: use rlx tune.")
            is_about_the_sweep = override.is_hydra_override() or override.key_or_group == "jobs"
            if override.is_sweep_override() and is_about_the_sweep:
                raise UsageError(f"{override.key_or_group} cannot be swept.")
        batch = choices_of_jobs(parsed, lambda key: bool(self.options(key)))

        grid, templates = None, dict[tuple[str, ...], Template]()
        for number, choices in enumerate(with_progress(batch, "Composed", "jobs")):
            texts, kind = [c.text for c in choices], tuple(c.key or c.text for c in choices)
            with self._explaining(texts):
                if grid and (template := templates.get(kind)):
                    values, subdir = template.job(choices, number)
                    job = self._checked(values, template.choices, grid.folder / subdir, texts)
                else:
                    config = self._compose([*texts, f"hydra.job.num={number}"])
                    grid = grid or Grid(
                        self._folder(config, "sweep", unused="run"),
                        [],
                        Parallelism.parse({"jobs": config.get("jobs", 1)}).jobs,
                        launchers.settings_of(config),
                    )
                    job = self._job(config, grid.folder / str(config.hydra.sweep.subdir))
                    if (template := Template(config, _resolved(config))).is_reusable:
                        templates[kind] = template
                grid.jobs.append(replace(job, overrides=tuple(texts)))
        assert grid is not None
        return grid

    def _in_own_case(self, override: str) -> str:
        """`algo=DQN` as `algo=dqn`: each choice of a group, as its file is called."""
        key, equals, value = override.partition("=")
        # Listing a group is slow. rlx's own files need no look: `GeneratedConfigs` finds the envs,
        # and the others are in lower case.
        is_plain = not self._folders and (key == "env" or value.islower())
        if is_plain or key.lstrip("+") not in _GROUPS:
            return override
        options = self.options(key.lstrip("+"))
        by_spelling = {option.lower(): option for option in options}

        def own_case(word: re.Match[str]) -> str:
            return word[0] if word[0] in options else by_spelling.get(word[0].lower(), word[0])

        return key + equals + re.sub(r"[^,\[\]() ]+", own_case, value)

    def _folder(self, config: DictConfig, kind: str, unused: str) -> Path:
        keys = {override.key_or_group for override in self._parse(self.overrides)}
        if f"hydra.{unused}.dir" in keys and f"hydra.{kind}.dir" not in keys:
            raise UsageError(f"hydra.{unused}.dir has no effect here. Set hydra.{kind}.dir.")
        if not (name := str(config.hydra[kind].dir).strip()):
            raise UsageError(f"hydra.{kind}.dir is empty. Name a folder; . is this one.")
        return Path(name).expanduser().absolute()

    def _require_whole_config(self) -> None:
        """An experiment's file sets a few keys, and must take the rest from rlx's."""
        if self._config_name == PRIMARY_CONFIG:
            return
        loader: Any = self._hydra.config_loader
        found = loader.repository.load_config(self._config_name)
        if found and len(_SECTIONS - found.config.keys()) > 2:
            entries = [e for e in found.defaults_list or () if isinstance(e, ConfigDefault)]
            if all(entry.is_self() for entry in entries):
                raise UsageError(
                    f"The file of --config-name {self._config_name}, in "
                    f"{found.path.partition('://')[2]}, is not a whole config. Begin it with "
                    "`defaults: [rlx, _self_]`, so that it takes the other keys from rlx."
                )

    def _parse(self, texts: Sequence[str]) -> list[Override]:
        return overrides.parse(texts, self._hydra.config_loader)

    def _outline(self) -> DictConfig:
        """The config with only the groups chosen and Hydra's own keys set, which any sweep has."""
        parsed = self._parse(self.overrides)
        kept = [o for o in parsed if o.is_hydra_override() or self.options(o.key_or_group)]
        chosen = [str(o.input_line) for o in kept if not o.is_sweep_override()]
        with self._explaining(chosen):
            return self._compose(chosen)

    def _compose(self, job_overrides: Sequence[str]) -> DictConfig:
        return self._completed(job_overrides)[1]

    def _completed(self, job_overrides: Sequence[str]) -> tuple[list[str], DictConfig]:
        """The overrides with the choices that follow from them, and the config."""
        loader, texts = self._hydra.config_loader, list(job_overrides)
        self._require_whole_config()
        with serving(request := self._request(texts)):
            config = loader.load_configuration(self._config_name, texts, RunMode.RUN)
        if implied := implied_choice(config, request, self._config_name == PRIMARY_CONFIG):
            return self._completed([*texts, implied])
        HydraConfig.instance().set_config(config)
        return texts, config

    def _request(self, texts: Sequence[str]) -> presets.Request:
        return request_of(texts, self._config_name, self._folders)

    def _job(self, config: DictConfig, folder: Path) -> Job:
        hydra = config.hydra
        for key in _IGNORED_HYDRA_KEYS:
            if OmegaConf.select(hydra, key):
                raise UsageError(f"hydra.{key} has no effect in rlx.")
        typed: Any = OmegaConf.to_container(hydra.overrides.task)  # As typed, not interpolated.
        return self._checked(_resolved(config), hydra.runtime.choices, folder, typed)

    def _checked(
        self, values: dict[str, Any], choices: Mapping[str, Any], folder: Path, typed: Sequence[str]
    ) -> Job:
        values, request = _checked_values(values, choices, typed), self._request(typed)
        preset = preset_of(choices, request)
        if choices.get("preset") == "fast" and not preset.owner:
            others = ", ".join(f"algo={name}" for name in presets.algos_with("fast"))
            raise UsageError(
                f"There is no preset=fast for algo={choices.get('algo')}. There is for {others}."
            )
        paths = (f"{group}/{choices.get(group)}" for group in ("algo", "env"))
        given = request.given | keys_set_by_user(paths, self._folders)
        return Job(values, folder, tuple(typed), presets.in_effect(preset, values), given)

    def _explaining(self, job_overrides: Sequence[str]) -> AbstractContextManager[None]:
        return failures.explaining(job_overrides, self, self._compose, self._folders)


def _resolved(config: DictConfig) -> dict[str, Any]:
    """The run's own keys."""
    keys = [key for key in config if key not in ("hydra", "jobs")]
    values = {key: config[key] for key in keys}
    for key in (key for key in keys if OmegaConf.is_config(values[key])):
        values[key] = OmegaConf.to_container(values[key], resolve=True, throw_on_missing=True)
    return {str(key): value for key, value in values.items()}


def _checked_values(
    values: dict[str, Any], choices: Mapping[str, Any], typed: Sequence[str]
) -> dict[str, Any]:
    overrides.with_native_keys(values, typed)
    values = overrides.with_nulls(values)
    for group in ("algo", "env", "model", "buffer"):
        if isinstance(values.get(group), dict) and group in values[group]:
            raise UsageError(
                f"There is no key {group}.{group}. A file in {group}/ that has a section called "
                f"{group} needs '# @package _global_' as its very first line."
            )
    if isinstance(values.get("algo"), dict):
        values["algo"] = {"name": choices.get("algo", "agent")} | values["algo"]
    values = upgraded(values)  # The primary config may be a stored run's.
    RunConfig.parse(values)
    return values
