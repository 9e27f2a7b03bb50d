"""Search ranges, read from Hydra's sweep syntax."""

import math
from contextlib import suppress
from dataclasses import dataclass

from hydra.core.override_parser.types import (
    ChoiceSweep,
    IntervalSweep,
    Override,
    RangeSweep,
    Transformer,
)

from rlx.config import overrides
from rlx.config.expansion import as_text
from rlx.utils.errors import UsageError


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    log: bool
    whole: bool


@dataclass(frozen=True)
class Range:
    key: str  # With its plus signs, if it adds a key.
    values: Interval | tuple[str, ...]  # Choices are written as an override would have them.

    def extremes(self) -> list[str]:
        """Overrides that between them show whether the range's values are allowed."""
        values = self.values
        ends = (values.low, values.high) if isinstance(values, Interval) else values
        return [f"{self.key}={value}" for value in ends]

    def fraction(self) -> str | None:
        """An override with a value that is no whole number, if the range can give one."""
        values = self.values
        if not isinstance(values, Interval) or values.whole:
            return None
        return f"{self.key}={values.low + (values.high - values.low) / math.pi}"


def split_ranges(texts: list[str]) -> tuple[list[str], list[Range]]:
    """The overrides that set one value, and the ranges."""
    pairs = list(zip(texts, overrides.parse(texts), strict=True))
    fixed = [text for text, override in pairs if not override.is_sweep_override()]
    ranges = {o.key_or_group: _range(o) for _, o in pairs if o.is_sweep_override()}
    return fixed, list(ranges.values())


def _range(override: Override) -> Range:
    text = str(override.input_line)
    key, sweep = text.partition("=")[0], override.value()
    if override.is_hydra_override() or key == "seed":
        raise UsageError(f"{key} cannot be searched. seeds= sets how many seeds a trial has.")
    if isinstance(sweep, IntervalSweep) and sweep.start is not None and sweep.end is not None:
        if sweep.tags - {"log"} or sweep.start >= sweep.end or (sweep.tags and sweep.start <= 0):
            raise UsageError(
                f"{text}: an interval runs from low to high, and its only tag is log, which "
                "needs both ends above 0."
            )
        is_whole = isinstance(sweep.start, int)
        return Range(key, Interval(sweep.start, sweep.end, "log" in sweep.tags, is_whole))
    is_list = isinstance(sweep, ChoiceSweep | RangeSweep) and not sweep.tags
    choices = _choices(override) if is_list else ()
    if not choices:
        raise UsageError(f"{text}: list the choices, or give an interval().")
    return Range(key, choices)


def _choices(override: Override) -> tuple[str, ...]:
    """Stored studies hold Python's spelling of each, so that is kept wherever it means the same."""

    def spelling(plain: str, exact: str) -> str:
        with suppress(UsageError):
            ours, theirs = (overrides.parse([f"key={text}"])[0].value() for text in (plain, exact))
            if repr(ours) == repr(theirs):
                return plain
        return exact

    elements = override.sweep_iterator(Transformer.identity)
    plain = map(str, override.sweep_iterator(Transformer.str))
    return tuple(map(spelling, plain, map(as_text, elements)))
