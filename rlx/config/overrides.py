"""Command-line overrides: their shorthands, and what to say when one is wrong."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlx.config.files import escaped, to_values
from rlx.core.limits import MOST_JOBS, MOST_NESTING
from rlx.utils.errors import UsageError, closest
from rlx.utils.nested import merged, native_key, nested
from rlx.utils.other_libraries import hint_for

# Mappings that take any key, so that adding one needs no plus sign.
OPEN_MAPPINGS = ("env.kwargs", "env.reset_options", "env.schedules", "eval.env", "algo.optimizers")
_OPEN = re.compile(
    r"(env\.kwargs|env\.reset_options|env\.schedules|env\.images|eval\.env|algo\.offline"
    r"|algo\.optimizers|algo\.optimizer\.kwargs|addon\.\w+\.optimizer)[.=]"
)
# A path that Hydra's grammar would trip over, and that is no list, sweep or quotation.
_PATH = re.compile(r"(demos|teacher|init_from|out)=([^,'\"\\\[(][^,'\"\\(]*)")
_FOLDER = re.compile(r"(hydra\.(?:run|sweep)\.dir)=([^'\"\\]+)")
# A value, or an item of one, with a letter that Hydra takes only within quotes.
_NOT_ASCII = re.compile(r"(?:\$\{[^{}]*\}|[^,\[\]{}()])+")
# Keys that take text or null. Nobody means the text "None" by them.
_TEXT_OR_NULL = {"init_from", "demos", "teacher", "ray.address", "env.index_kwarg"}
_TEXT_OR_NULL |= {f"wandb.{name}" for name in ("entity", "group", "name", "job_type", "tags")}
# Names, which stay as typed also where Hydra would read a number.
_NAMES = re.compile(r"(wandb\.(?:project|entity|group|name|job_type|tags)=)([\w.+,\[\]-]+)")


def expand(override: str) -> str:
    """The override as Hydra should see it."""
    if override.lower() in ("addon=null", "addon=none"):
        return "addon=[]"
    path = _PATH.fullmatch(override) or _FOLDER.fullmatch(override)
    if path and re.search(r"[~=\s()&#!;]|[^ -~]", path[2]):
        return f"{path[1]}='{path[2]}'"
    if names := _NAMES.fullmatch(override):
        return names[1] + re.sub(r"[\w.+-]+", _as_typed, names[2])
    key, equals, value = override.partition("=")
    if not value.isascii() and not re.search(r"['\"\\]", value):
        override = (
            key + equals + _NOT_ASCII.sub(partial(_quoted, "{" in value.replace("${", "")), value)
        )
    if _OPEN.match(override):
        return f"++{override}"
    return re.sub(r"^algo\.optimizer=(?!\{)", "algo.optimizer.name=", override)


def with_own_keys(texts: Sequence[str]) -> list[str]:
    """Where a command names a class of its own, that class's keys need no plus sign."""
    sections = [name for name in ("algo", "model") if f"{name}._target_" in keys_of(texts)]
    own = re.compile(rf"({'|'.join(sections)})\.(?!_target_=|optimizer=)\w+=")
    return [f"++{text}" if sections and own.match(text) else text for text in texts]


def _quoted(is_in_mapping: bool, item: re.Match[str]) -> str:
    key, colon, value = (
        item[0].partition(":") if is_in_mapping and ":" in item[0] else ("", "", item[0])
    )
    return item[0] if value.isascii() else f"{key}{colon}'{value.strip()}'"


def _as_typed(word: re.Match[str]) -> str:
    if not word[0].isascii():
        return f"'{word[0]}'"
    value = OverridesParser.create().parse_override(f"key={word[0]}").value()
    is_changed = isinstance(value, bool) or (value is not None and str(value) != word[0])
    return f"'{word[0]}'" if is_changed else word[0]


def parse(overrides: Iterable[str], loader: ConfigLoader | None = None) -> list[Override]:
    """`loader` lets glob() list a group's options."""
    parser, parsed = OverridesParser.create(loader), []
    for text in overrides:
        bare = re.sub(r"'[^']*'|\"[^\"]*\"", "", text)
        levels = accumulate((letter in "[{(") - (letter in "]})") for letter in bare)
        if (key := text.partition("=")[0]).count(".") + max(levels, default=0) >= MOST_NESTING:
            raise UsageError(
                f"{key[:60]} is nested deeper than the limit of {MOST_NESTING} levels."
            )
        _check_ranges(key, bare)
        try:
            parsed += parser.parse_overrides([expand(text)])
        except HydraException:
            raise UsageError(
                f"Cannot read '{text}'. An override is key=value, as in algo.lr=1e-3 or "
                "model.hidden=[64,64]; a value with brackets or commas in it needs inner quotes."
            ) from None
    return parsed


def _check_ranges(key: str, text: str) -> None:
    """Before Hydra parses it, since some of its functions list a whole range."""
    for arguments in re.findall(r"\brange\(([^()]*)\)", text):
        with suppress(HydraException, ZeroDivisionError, AttributeError):
            sweep: Any = OverridesParser.create().parse_override(f"key=range({arguments})").value()
            if not abs((sweep.stop - sweep.start) / sweep.step) <= MOST_JOBS:
                raise UsageError(
                    f"The range of {key} has more values than the limit of {MOST_JOBS:,}."
                )


def apply(values: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Lay `overrides` over a config that is already composed."""
    result = dict(values)
    for override in parse(overrides):
        key = override.key_or_group
        if override.is_sweep_override() or override.is_delete():
            raise UsageError(f"'{override.input_line}' must set one key to one value here.")
        if not override.is_force_add() and not has_key(result, key):
            raise no_such_key(key, values)
        result = merged(result, nested(key, _resolved(override, values)))
    return result


def _resolved(override: Override, values: Mapping[str, Any]) -> Any:
    """Its value, with interpolations and their escapes read as in a new run."""
    if "${" not in repr(value := override.value()):
        return value
    try:
        config = OmegaConf.create(escaped(values) | {"_value_": value})
        return to_values(config)["_value_"]
    except OmegaConfBaseException as error:
        raise UsageError(f"Cannot read '{override.input_line}': {error}") from None


def with_native_keys(values: dict[str, Any], typed: Iterable[str]) -> None:
    """Correct, in place, what Hydra makes of `costs.1=9`: a key "1" beside the integer 1."""
    for text in typed:
        section: Any = values
        for part in text.lstrip("+").partition("=")[0].split("."):
            if not isinstance(section, dict) or part not in section:
                break
            if (key := native_key(part, section)) != part:
                section.update(merged(section, {key: section.pop(part)}))
            section = section[key]


def with_nulls(values: dict[str, Any], keys: Iterable[str] = _TEXT_OR_NULL) -> dict[str, Any]:
    """`values`, with null where one of `keys` has Python's spelling of it."""
    for key in _TEXT_OR_NULL.intersection(keys):
        section, _, name = key.rpartition(".")
        holder = values.get(section) if section else values
        if isinstance(holder, dict) and holder.get(name) == "None":
            values = merged(values, nested(key, None))
    return values


def unquoted_env_words(texts: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The key and the text of each unquoted string that overrides give to an env or a wrapper."""

    def words(key: str, value: Any) -> Iterator[tuple[str, str]]:
        if isinstance(value, str) and re.search(r"kwargs|reset_options|wrappers", key):
            yield key, value
        elif isinstance(value, dict | list):
            for name, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from words(f"{key}.{name}", item)

    for override in parse([text for text in texts if re.match(r"\+*(eval\.)?env[.=]", text)]):
        yield from words(override.key_or_group, override._value)  # `value()` drops the quotes.


def run_folder(texts: Sequence[str]) -> Path:
    """The folder that a resume's overrides of Hydra's own keys name."""
    name = apply({"hydra": {"run": {"dir": None}}}, texts)["hydra"]["run"]["dir"]
    if not str(name or "").strip():
        raise UsageError("hydra.run.dir is empty. Name a folder for the fork.")
    return Path(str(name)).expanduser().absolute()


def keys_of(texts: Iterable[str]) -> frozenset[str]:
    return frozenset(expand(text).lstrip("+~").partition("=")[0] for text in texts)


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
    if "algo" in values:  # A run's config, and not a command's options.
        hint = (
            hint_for(
                key, lambda own: has_key(values, own) or not own.startswith(("algo.", "buffer.n_"))
            )
            or hint
        )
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
