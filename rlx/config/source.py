"""A Hydra config source for the two groups that are not plain files: any env id, and presets."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from rlx.config import presets
from rlx.config.includes import SHIPPED

_request: ContextVar[presets.Request | None] = ContextVar("request", default=None)


@contextmanager
def serving(request: presets.Request) -> Iterator[None]:
    """Hydra makes the source by itself, and tells it only the name of the config that it wants."""
    token = _request.set(request)
    try:
        yield
    finally:
        _request.reset(token)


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
            found = presets.find(preset, algo, env, _request.get())
            content, package = OmegaConf.create(found.tree()), "_global_"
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
