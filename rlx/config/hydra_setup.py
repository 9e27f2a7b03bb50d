"""Hydra as rlx sets it up: the search path, the resolvers and the flags."""

import argparse
import json
import os
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.hydra_config import HydraConfig
from omegaconf import ListConfig, OmegaConf

from rlx.config.source import GeneratedConfigs
from rlx.config.user_folder import UserFolder
from rlx.utils.errors import UsageError, nearest
from rlx.utils.imports import search_folder
from rlx.utils.other_libraries import hint_for


def create_hydra(folders: Sequence[Path]) -> Hydra:
    if not isinstance(version.getbase(), version.Version):
        version.setbase("1.3")
    OmegaConf.register_new_resolver("rlx_slug", _slug, replace=True)
    OmegaConf.register_new_resolver("rlx_stamp", _stamp, replace=True, use_cache=True)
    OmegaConf.register_new_resolver("rlx_words", _words, replace=True)
    OmegaConf.register_new_resolver("rlx_interval", _interval, replace=True)
    search_path = create_config_search_path(None)
    # Ahead of Hydra's own, to replace its output folders and logging.
    search_path.prepend("main", "pkg://rlx.conf")
    for folder in reversed(folders):
        if not folder.is_dir():
            raise UsageError(f"There is no config folder {folder}.")
        search_path.prepend("command-line", f"{UserFolder.scheme()}://{folder}")
        search_folder(folder)
        _find_recorded_modules(folder)
    generated = f"{GeneratedConfigs.scheme()}://generated"
    search_path.prepend("rlx", generated, anchor=SearchPathQuery(provider="schema"))
    return Hydra("rlx", ConfigLoaderImpl(search_path))


def argument_parser(command: str) -> argparse.ArgumentParser:
    parser = get_args_parser()
    parser.prog = f"rlx {command}"
    parser.add_argument("--dry-run", action="store_true", help="Check and list a sweep's jobs")

    def refuse(message: str) -> NoReturn:
        flag = re.search(r"--[\w-]+", message)
        is_unknown = flag and message.startswith("unrecognized")
        hint = nearest(flag[0], parser._option_string_actions) if flag and is_unknown else ""
        hint = (flag and is_unknown and hint_for(flag[0])) or hint
        raise UsageError(
            f"{message}.{hint}\nSettings are written key=value; see {parser.prog} --help."
        )

    parser.error = refuse  # type: ignore[method-assign]
    return parser


@contextmanager
def keeping_hydra_config() -> Iterator[None]:
    """The calling program may be a Hydra application itself."""
    outer = HydraConfig.instance().cfg
    try:
        yield
    finally:
        HydraConfig.instance().cfg = outer


def _find_recorded_modules(folder: Path) -> None:
    """A run's config.yaml or a study's best.yaml may name modules from another config folder."""
    for name in ("run.json", "study.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            for recorded in json.loads((folder / name).read_bytes())["module_folders"]:
                search_folder(Path(recorded))


def _slug(name: object) -> str:
    """A name as one harmless path component."""
    return re.sub(r"[^\w.-]+", "-", str(name)).strip(".-")[:80] or "unnamed"


def _stamp() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def _words(variable: str) -> ListConfig:
    """The comma-separated words of an environment variable."""
    words = os.environ.get(variable, "").split(",")
    return OmegaConf.create([word.strip() for word in words if word.strip()])


def _interval(steps: int, num_envs: Any) -> int:
    """With thousands of envs, the usual intervals would pass within a few steps of each."""
    try:
        return steps * max(1, int(float(num_envs)) // 64)
    except (TypeError, ValueError, OverflowError):  # The check of `env.num_envs` refuses it.
        return steps
