"""Values that change over a run: `3e-4`, `linear:3e-4:0`, `cosine:1:0.05:10%`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_args

from pydantic import BaseModel, PlainValidator

from rlx.utils.errors import nearest

_CURVES: dict[str, Callable[[float, float, float], float]] = {
    "linear": lambda start, end, done: start + (end - start) * done,
    "cosine": lambda start, end, done: end + (start - end) * (1 + math.cos(math.pi * done)) / 2,
    "exp": lambda start, end, done: start * (end / start) ** done,
    "quadratic": lambda start, end, done: end + (start - end) * (1 - done) ** 2,
    "step": lambda start, end, done: start,
}
_SYNTAX = "should be a number or KIND:START:END[:LENGTH], as in linear:1e-3:0 or exp:1:0.05:10%"


@dataclass(frozen=True)
class Schedule:
    """Moves from `start` to `end` over `steps` env steps, or else `share` of the budget."""

    start: float
    end: float
    kind: str = "linear"
    steps: float | None = None
    share: float = 1.0

    def at(self, step: int, budget: int) -> float:
        length = self.steps or self.share * budget
        if step >= length:
            return self.end
        return _CURVES[self.kind](self.start, self.end, step / length)

    @property
    def constant(self) -> bool:
        return self.start == self.end

    @property
    def is_tied_to_budget(self) -> bool:
        return not self.constant and self.steps is None


def parse_schedule(value: Any, highest: float = math.inf, lowest: float = 0) -> Schedule:
    """Read a number or a schedule whose values lie between `lowest` and `highest`."""
    if isinstance(value, Schedule):
        return value
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError(_SYNTAX)
    parts = [part.strip() for part in str(value).split(":")]
    kind, *parts = ["linear", parts[0], parts[0]] if len(parts) == 1 else parts
    try:
        start, end, length = parts if len(parts) == 3 else [*parts, "100%"]
        first, last, amount = float(start), float(end), float(length.removesuffix("%"))
    except ValueError:
        raise ValueError(_SYNTAX) from None
    if kind not in _CURVES:
        raise ValueError(f"the kinds of schedule are {', '.join(_CURVES)}.{nearest(kind, _CURVES)}")
    if not all(math.isfinite(number) and lowest <= number <= highest for number in (first, last)):
        limit = (
            f"{lowest:g} or more" if highest == math.inf else f"between {lowest:g} and {highest:g}"
        )
        raise ValueError(f"should be {'finite' if lowest == -math.inf else limit}")
    if kind == "exp" and (0 in (first, last) or (first < 0) != (last < 0)):
        raise ValueError("an exp schedule cannot start or end at 0, or pass through it")
    if length.endswith("%") and 0 < amount < math.inf:
        return Schedule(first, last, kind, share=amount / 100)
    if not 1 < amount < math.inf:
        raise ValueError("the length is a number of env steps above 1, or a share such as 10%")
    return Schedule(first, last, kind, steps=amount)


Rate = Annotated[Schedule, PlainValidator(lambda value: parse_schedule(value))]
Probability = Annotated[Schedule, PlainValidator(lambda value: parse_schedule(value, 1))]


def scheduled_keys(settings: type[BaseModel]) -> set[str]:
    """The keys that take a schedule. They are read at every iteration, so a resume may set them."""

    def has_schedule(annotation: Any) -> bool:
        return annotation is Schedule or any(map(has_schedule, get_args(annotation)))

    return {name for name, field in settings.model_fields.items() if has_schedule(field.annotation)}
