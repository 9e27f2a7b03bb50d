"""From a sweep's overrides to each job's, and a quick way to compose jobs that differ little."""

import copy
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

from hydra.core.override_parser.types import Override, Transformer
from omegaconf import DictConfig, OmegaConf

from rlx.config import overrides
from rlx.core.limits import MOST_JOBS
from rlx.utils.errors import UsageError

_SAME_FOR_ALL_JOBS = re.compile(r"\$\{(oc\.env|rlx_words):[^$]*\}")
_JOB_NUMBER = "${hydra.job.num}"


@dataclass(frozen=True)
class Choice:
    """One override of one job. With a `key`, it does nothing but set that key to `value`."""

    text: str
    key: str | None = None
    value: Any = None


def choices_of_jobs(
    parsed: Sequence[Override], is_group: Callable[[str], bool]
) -> list[tuple[Choice, ...]]:
    """Of several overrides of a swept key, the last one counts."""
    swept = {override.get_key_element() for override in parsed if override.is_sweep_override()}
    last = {override.get_key_element(): override for override in parsed}
    kept = [o for o in parsed if o.get_key_element() not in swept or o is last[o.get_key_element()]]
    keys = [o.key_or_group for o in kept if not is_group(o.key_or_group)] if swept else []
    axes = [list(_choices(override, keys)) for override in kept]
    if (count := math.prod(map(len, axes))) > MOST_JOBS:
        raise UsageError(
            f"Sweeping {', '.join(sorted(swept))} gives {count:,} jobs, and the limit is "
            f"{MOST_JOBS:,}."
        )
    if not count:
        raise UsageError("This sweep has no jobs: one of its ranges is empty.")
    return list(product(*axes))


def _choices(override: Override, keys: Sequence[str]) -> Iterator[Choice]:
    """`keys` are all that the command sets, apart from groups."""
    if not override.is_sweep_override():
        yield Choice(_spelling(override))
        return
    key = override.key_or_group
    overlaps = any(key.startswith(f"{other}.") or other.startswith(f"{key}.") for other in keys)
    is_simple = all(map(str.isidentifier, key.split("."))) and not override.is_delete()
    is_simple = is_simple and not (overlaps or override.package or keys.count(key) != 1)
    is_simple = is_simple and key not in ("env.id", "algo.offline")  # These can choose the env.
    for element in override.sweep_iterator(Transformer.identity):
        text = f"{override.get_key_element()}={as_text(element)}"
        value = Override._convert_value(element)
        is_plain = not isinstance(value, dict) and not re.search(r"\$\{|\?\?\?", repr(value))
        yield Choice(text, key, value) if is_simple and is_plain else Choice(text)


def _spelling(override: Override) -> str:
    """Hydra's own, since folders are named by it, unless that would change the value."""
    if override.value_type is not None:
        text = f"{override.get_key_element()}={override.get_value_element_as_str()}"
        with suppress(UsageError):
            if repr(overrides.parse([text])[0].value()) == repr(override.value()):
                return text
    return str(override.input_line)


def as_text(element: Any) -> str:
    """One of a sweep's values, as an override would have it."""
    return Override._get_value_element_as_str(element)


class Template:
    """One job's composed config, from which the jobs that differ only in values are made.

    Hydra takes a fifth of a second to compose a job. This resolves just the interpolations again.
    """

    def __init__(self, config: DictConfig, values: dict[str, Any]) -> None:
        self._config, self._values = config, values
        self.choices = dict(config.hydra.runtime.choices)  # Of each group.
        written: Any = OmegaConf.to_container(config)
        self._subdir = str(written.pop("hydra")["sweep"]["subdir"])
        found = dict(_interpolations({key: written[key] for key in values}, ""))
        self._interpolated = list(found)
        # Hydra's own keys, such as the job's number or its overrides, would be the first job's.
        texts = [*found.values(), "" if self._subdir == _JOB_NUMBER else self._subdir]
        self.is_reusable = not any("hydra" in text for text in texts)

    def job(self, choices: Sequence[Choice], number: int) -> tuple[dict[str, Any], str]:
        """Its values, and the name of its folder."""
        changes = {choice.key: choice.value for choice in choices if choice.key}
        for key, value in changes.items():
            OmegaConf.update(self._config, key, value, merge=False)
        values = copy.deepcopy(self._values)
        for key in [*changes, *self._interpolated]:
            *path, name = key.split(".")
            section, value = values, OmegaConf.select(self._config, key, throw_on_missing=True)
            for part in path:
                section = section[part]
            is_container = OmegaConf.is_config(value)
            section[name] = OmegaConf.to_container(value, resolve=True) if is_container else value
        is_number = self._subdir == _JOB_NUMBER
        return values, str(number if is_number else self._config.hydra.sweep.subdir)


def _interpolations(tree: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, str]]:
    """The dotted keys whose values may depend on other keys, and those values as text."""
    for key, value in tree.items():
        if isinstance(value, dict) and all(type(k) is str and k.isidentifier() for k in value):
            yield from _interpolations(value, f"{prefix}{key}.")
        elif "${" in (text := str(value)) and not _SAME_FOR_ALL_JOBS.fullmatch(text):
            yield f"{prefix}{key}", text
