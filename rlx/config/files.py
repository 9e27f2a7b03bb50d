"""Reads and writes config.yaml."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlx.utils.errors import UsageError
from rlx.utils.files import replace_file


def to_values(config: Any) -> dict[str, Any]:
    values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return dict(values)


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = OmegaConf.load(path)
        if not isinstance(config, DictConfig):
            raise UsageError(f"{path} is not a mapping of keys to values.")
        return to_values(config)
    except (OSError, UnicodeError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UsageError(f"Cannot read {path}: {error}") from None


def write_config(path: Path, values: Mapping[str, Any]) -> None:
    replace_file(path, OmegaConf.to_yaml(dict(values)).encode())
