"""The refusals of a choice or a key that does not exist, with what may have been meant."""

from collections.abc import Mapping
from typing import Any, Protocol

from rlx.config import overrides
from rlx.utils.errors import UsageError, nearest
from rlx.utils.other_libraries import hint_for


class SearchPath(Protocol):
    def options(self, group: str) -> list[str]: ...

    def file(self, name: str) -> dict[str, Any] | None: ...


def no_such_choice(group: str, name: str, files: SearchPath) -> UsageError:
    options = files.options(group)
    hint = nearest(name, [own for own in options if own.startswith(name)] or options)
    for other in ("algo", "model", "buffer", "addon"):
        if name in files.options(other):
            hint = f" Did you mean {other}={name}?"
    listing = f"The choices are {', '.join(options)}; --config-dir adds your own."
    return UsageError(f"There is no {group} '{name}'.{hint}\n{listing}")


def no_such_key(key: str, values: Mapping[str, Any], algo: str, files: SearchPath) -> UsageError:
    """`algo` is the override that chose the algorithm, if there is one."""
    group, _, name = key.partition(".")
    is_chosen = "." in name and overrides.has_key(values, key.rpartition(".")[0])
    if group in ("buffer", "addon") and not is_chosen:
        owners = [
            option
            for option in files.options(group)
            if name in (files.file(f"{group}/{option}") or {}) or name.startswith(f"{option}.")
        ]
        if len(owners) == 1:
            return UsageError(f"There is no key {key} here. It comes with {group}={owners[0]}.")
    if group == "algo" and not hint_for(key) and _is_of_an_algorithm(name, files):
        chosen = f" with {algo}" if algo else ""
        return UsageError(f"There is no key {key}{chosen}. It belongs to other algorithms.")
    own = {k: v for k, v in values.items() if k != "hydra" or key.startswith("hydra")}
    return overrides.no_such_key(key, own, algo if group in ("algo", "buffer") else "")


def _is_of_an_algorithm(name: str, files: SearchPath) -> bool:
    """Then it is no misspelling, and a key of a similar name would mislead."""
    names = (f"{group}/{own}" for group in ("algo", "algo/base") for own in files.options(group))
    return any(name in ((files.file(own) or {}).get("algo") or ()) for own in names)
