"""Turns Hydra's failures into short refusals."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlx.config import launchers, overrides, unknown_names
from rlx.config.hydra_setup import keeping_hydra_config
from rlx.config.unknown_names import SearchPath
from rlx.core.limits import MOST_NESTING
from rlx.utils.errors import UsageError

Compose = Callable[[Sequence[str]], DictConfig]


@contextmanager
def explaining(
    typed: Sequence[str], files: SearchPath, compose: Compose, folders: Sequence[Path]
) -> Iterator[None]:
    """For a block that composes the overrides `typed`. `folders` have the user's config files."""
    with keeping_hydra_config():
        try:
            yield
        except MissingConfigException as error:
            raise _missing_file(error, files) from None
        except HydraException as error:
            raise _unknown_key(typed, files, compose) or UsageError(_gist(error)) from None
        except (OmegaConfBaseException, yaml.YAMLError, UnicodeError) as error:
            raise UsageError(f"Cannot read the config: {_gist(error)}{_hint(error)}") from None
        except RecursionError:
            raise UsageError(
                "Cannot read the config: a file includes itself through `defaults`, or its "
                f"values are nested deeper than the limit of {MOST_NESTING} levels. The files "
                f"are in {', '.join(map(str, folders))}."
            ) from None
        except ValueError as error:
            if "Config group override" not in str(error):
                raise
            raise UsageError("A group such as algo or buffer takes a name, or a list.") from None


def _missing_file(error: MissingConfigException, files: SearchPath) -> UsageError:
    group, _, name = (error.missing_cfg_file or "").rpartition("/")
    if group == "hydra/launcher":
        launchers.require_plugin(name)
    if not (group and files.options(group)):
        return UsageError(_gist(error))
    return unknown_names.no_such_choice(group, name, files)


def _unknown_key(typed: Sequence[str], files: SearchPath, compose: Compose) -> UsageError | None:
    parsed = overrides.parse(typed)
    choices = [o for o in parsed if files.options(o.key_or_group)]
    try:
        config = compose([str(o.input_line) for o in choices])
    except HydraException:
        return None
    values: Any = OmegaConf.to_container(config)
    for override in parsed:
        key, adds = override.key_or_group, override.is_add() or override.is_force_add()
        if override not in choices and not adds and not overrides.has_key(values, key):
            algo = " ".join(str(o.input_line) for o in choices if o.key_or_group == "algo")
            return unknown_names.no_such_key(key, values, algo, files)
    return None


def _hint(error: BaseException) -> str:
    """The run's folder is named after `env.id`, so a file without one fails there first."""
    if "env.id" not in str(error) and "full_key: hydra.run.dir" not in str(error):
        return ""
    return (
        "\nA file in env/ needs `id:` at its top level. An experiment's file chooses a group in "
        "its defaults, as in `- override env: CartPole`."
    )


def _gist(error: BaseException) -> str:
    text = str(error).split("Config search path:")[0].strip()
    cause = error.__cause__
    return f"{text}: {str(cause).splitlines()[0]}" if cause and str(cause) else text
