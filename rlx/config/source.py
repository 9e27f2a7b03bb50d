"""A Hydra config source for the two groups that are not plain files: any env id, and presets."""

import re
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from rlx.utils.nested import merged

SHIPPED = Path(str(files("rlx.conf")))


def tuned_settings(preset: str, algo: str, env: str) -> dict[str, Any]:
    """What `preset` changes for this algorithm on this env, whatever its version or letter case."""
    name = re.sub(r"^ale_py:|^tensor(?=cartpole$|pendulum$)|-v\d+$", "", env.lower())
    settings: dict[str, Any] = {}
    for entry in _tuned_entries(algo):
        if entry["preset"] == preset and any(fnmatchcase(name, e.lower()) for e in entry["envs"]):
            settings = merged(settings, entry["settings"])
    return settings


def algos_with(preset: str) -> list[str]:
    names = sorted(table.stem for table in (SHIPPED / "preset" / "tuned").glob("*.yaml"))
    return [name for name in names if any(e["preset"] == preset for e in _tuned_entries(name))]


@cache
def _tuned_entries(algo: str) -> Any:
    table = SHIPPED / "preset" / "tuned" / f"{algo}.yaml"
    return OmegaConf.to_container(OmegaConf.load(table).entries) if table.is_file() else []


class GeneratedConfigs(ConfigSource):
    """Last on the search path, so that a file of the same name always wins."""

    @staticmethod
    def scheme() -> str:
        return "rlx"

    def load_config(self, config_path: str) -> ConfigResult:
        group, _, name = config_path.removesuffix(".yaml").partition("/")
        if group == "env":
            by_name = {file.stem.lower(): file for file in (SHIPPED / "env").glob("*.yaml")}
            file = by_name.get(name.lower())
            content = OmegaConf.load(file) if file else OmegaConf.create({"id": name})
            package = None
        else:
            preset, algo, env = name.split("@", 2)
            content, package = OmegaConf.create(tuned_settings(preset, algo, env)), "_global_"
        header: dict[str, Any] = {"package": package}
        return ConfigResult(self.provider, self.full_path(), content, header)

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return False

    def is_config(self, config_path: str) -> bool:
        return config_path.startswith(("env/", "tuned/"))

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return []


Plugins.instance().register(GeneratedConfigs)
