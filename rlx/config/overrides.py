"""Command-line overrides: their shorthands, and what to say when one is wrong."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from rlx.utils.errors import UsageError, closest
from rlx.utils.nested import merged, nested

# Mappings that take any key, so that adding one needs no plus sign.
_OPEN = re.compile(r"(env\.kwargs|env\.images|eval\.env)[.=]")
# A path that Hydra's grammar would trip over, and that is no list, sweep or quotation.
_PATH = re.compile(r"(demos|teacher|init_from|out)=([^,'\"\\\[(][^,'\"\\(]*)")
# Names, which stay as typed also where Hydra would read a number.
_NAMES = re.compile(r"(wandb\.(?:project|entity|group|name|job_type|tags)=)([\w.+,\[\]-]+)")


def expand(override: str) -> str:
    """The override as Hydra should see it."""
    if override.lower() in ("addon=null", "addon=none"):
        return "addon=[]"
    if (path := _PATH.fullmatch(override)) and re.search(r"[~=\s]|[^ -~]", path[2]):
        return f"{path[1]}='{path[2]}'"
    if names := _NAMES.fullmatch(override):
        return names[1] + re.sub(r"[\w.+-]+", _as_typed, names[2])
    if _OPEN.match(override):
        return f"++{override}"
    return re.sub(r"^algo\.optimizer=(?!\{)", "algo.optimizer.name=", override)


def _as_typed(word: re.Match[str]) -> str:
    value = OverridesParser.create().parse_override(f"key={word[0]}").value()
    is_changed = isinstance(value, bool) or (value is not None and str(value) != word[0])
    return f"'{word[0]}'" if is_changed else word[0]


def parse(overrides: Iterable[str], loader: ConfigLoader | None = None) -> list[Override]:
    """`loader` lets glob() list a group's options."""
    parser, parsed = OverridesParser.create(loader), []
    for text in overrides:
        try:
            parsed += parser.parse_overrides([expand(text)])
        except HydraException:
            raise UsageError(
                f"Cannot read '{text}'. An override is key=value, as in algo.lr=1e-3 or "
                "model.hidden=[64,64]; a value with brackets or commas in it needs inner quotes."
            ) from None
    return parsed


def apply(values: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Lay `overrides` over a config that is already composed."""
    result = dict(values)
    for override in parse(overrides):
        key = override.key_or_group
        if override.is_sweep_override() or override.is_delete():
            raise UsageError(f"'{override.input_line}' must set one key to one value here.")
        if not override.is_force_add() and not has_key(result, key):
            raise no_such_key(key, values)
        result = merged(result, nested(key, override.value()))
    return result


def take(texts: Sequence[str], *keys: str) -> tuple[list[str], list[str]]:
    """The overrides of `keys` or of anything under them, and the others."""
    own = [text for text in texts if re.split(r"[=./]", text.lstrip("+"))[0] in keys]
    return own, [text for text in texts if text not in own]


def has_key(values: Any, key: str) -> bool:
    for part in key.split("."):
        if isinstance(values, list) and part.isdigit():
            values = dict(zip(map(str, range(len(values))), values, strict=True))
        if not isinstance(values, Mapping) or part not in values:
            return False
        values = values[part]
    return True


def no_such_key(key: str, values: Mapping[str, Any], choice: str = "") -> UsageError:
    """`choice` is the override that decided which keys there are."""
    keys = [known for known in _all_keys(values) if not known.endswith("_target_")]
    keys = [known for known in keys if not key.startswith(f"{known}.")]
    by_name = {known.rpartition(".")[2]: known for known in reversed(keys)}
    # Perhaps the right name in the wrong section: lr for algo.lr.
    moved = by_name.get(closest(key.rpartition(".")[2], by_name, cutoff=0.8) or "")
    match = closest(key, keys, cutoff=0.85) or moved or closest(key, keys)
    hint = f" Did you mean '{match}'?" if match else ""
    return UsageError(f"There is no key {key}{choice and f' with {choice}'}.{hint}")


def with_hint(error: UsageError, texts: Sequence[str], keys: Iterable[str]) -> UsageError:
    """If `error` is about a key that was meant to be one of a command's own `keys`, say so."""
    for key in (override.key_or_group for override in parse(texts)):
        if str(error).startswith(f"There is no key {key}.") and closest(key, keys, cutoff=0.8):
            return no_such_key(key, dict.fromkeys(keys))
    return error


def _all_keys(values: Mapping[str, Any], prefix: str = "") -> list[str]:
    keys = [f"{prefix}{key}" for key in values]
    for key, value in values.items():
        if isinstance(value, Mapping):
            keys += _all_keys(value, f"{prefix}{key}.")
    return keys
