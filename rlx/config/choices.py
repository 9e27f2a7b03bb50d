"""What a command has chosen itself, and the choices of groups that follow from that."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from rlx.config import overrides, presets
from rlx.config.includes import files_of
from rlx.core.run_config import NO_ENV

_DEFAULT_ENV = "HalfCheetah"
_NOT_WITH_HER = {"buffer", "buffer.normalize_reward", "env.observe_last_step"}


def request_of(texts: Sequence[str], config_name: str, folders: Sequence[Path]) -> presets.Request:
    """From a job's overrides, its primary config, and the files of the groups that they name."""
    own = (file for file in files_of(config_name, folders) if file.is_users)
    choices = {group: choice for file in own for group, choice in file.choices.items()}
    choices |= {key.lstrip("+"): value for key, _, value in (text.partition("=") for text in texts)}
    names = {
        group: re.findall(r"[\w/.-]+", choices.get(group, ""))
        for group in ("model", "buffer", "addon")
    }
    files = [f"{group}/{name}" for group in ("model", "buffer") for name in names[group]]
    given = overrides.keys_of(overrides.take(texts, "hydra")[1])
    given |= keys_set_by_user([config_name, *files], folders)
    given |= {"buffer.strategy" for name in names["buffer"] if name == "her"}
    addons = (file for name in names["addon"] for file in files_of(f"addon/{name}", folders))
    given |= {key for file in addons for key in file.settings if key.endswith("._target_")}
    return presets.Request(folders, given)


def keys_set_by_user(paths: Iterable[str], folders: Sequence[Path]) -> frozenset[str]:
    files = (file for path in paths for file in files_of(path, folders)) if folders else ()
    return frozenset(key for file in files if file.is_users for key in file.settings)


def preset_of(choices: Mapping[str, Any], request: presets.Request) -> presets.Preset:
    preset, algo, env = (str(choices.get(group)) for group in ("preset", "algo", "env"))
    return presets.find(preset, algo, env, request)


def implied_choice(config: DictConfig, request: presets.Request, is_rlxs: bool) -> str | None:
    """For a group that was left at its default. `is_rlxs` is about the primary config."""
    choices, given = config.hydra.runtime.choices, request.given
    is_offline, env_id = (
        OmegaConf.select(config, key, throw_on_resolution_failure=False)
        for key in ("algo.offline", "env.id")
    )
    if choices.get("env") == _DEFAULT_ENV and "env" not in given:
        if is_offline is True and is_rlxs and "env.id" not in given:
            return f"env={NO_ENV}"  # The default env says nothing about the data.
        is_name = isinstance(env_id, str) and re.fullmatch(r"\w[\w./:-]*", env_id)
        if is_name and not env_id.startswith(_DEFAULT_ENV):
            return f"env={env_id}"  # Or it would get the default env's preset.
    buffer = preset_of(choices, request).buffer
    is_open = choices.get("buffer") == "replay" and given.isdisjoint(_NOT_WITH_HER)
    return f"buffer={buffer}" if buffer and is_open and not config.get("addon") else None
