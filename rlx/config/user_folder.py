"""A Hydra config source for `--config-dir`, which takes files as people save them."""

from functools import cache
from pathlib import Path

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult

from rlx.config.files import read_yaml
from rlx.utils.errors import UsageError, say

_SUFFIXES = (".yaml", ".yml")
_say_once = cache(say)


class UserFolder(FileConfigSource):
    @staticmethod
    def scheme() -> str:
        return "folder"

    @classmethod
    def header_of(cls, text: str) -> dict[str, str | None]:
        return cls._get_header_dict(text)

    def load_config(self, config_path: str) -> ConfigResult:
        file = file_in(Path(self.path), config_path)
        assert file is not None  # Hydra asks `is_config` first.
        text, config = read_yaml(file)
        return ConfigResult(self.provider, self.full_path(), config, self.header_of(text))

    def is_config(self, config_path: str) -> bool:
        return file_in(Path(self.path), config_path) is not None


def file_in(folder: Path, config_path: str) -> Path | None:
    asked = folder / config_path
    while asked.suffix.lower() in _SUFFIXES:
        asked = asked.with_suffix("")
    if not asked.parent.is_dir():
        return None
    alike = sorted(f for f in asked.parent.iterdir() if f.name.startswith(f"{asked.name}."))
    endings = {file: file.name.removeprefix(asked.name).lower() for file in alike}
    files = [file for file in alike if endings[file] in _SUFFIXES and file.is_file()]
    if len(files) > 1:
        _say_once(f"{files[1]} is ignored, since there is also {files[0].name}.")
    if not files and (hidden := [f for f in alike if endings[f] in (".yaml.txt", ".yml.txt")]):
        raise UsageError(f"Rename {hidden[0]} to {asked.name}.yaml, so that it is read.")
    return files[0] if files else None


Plugins.instance().register(UserFolder)
