"""Typed, frozen settings, and the wording of their refusals."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError

from rlx.utils.errors import UsageError, nearest
from rlx.utils.other_libraries import hint_for


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Real = Annotated[float, BeforeValidator(_number)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Tau = Annotated[Real, Field(gt=0, le=1)]  # The share of the way that a target network moves.
Whole = Annotated[int, BeforeValidator(_number), Field(ge=0)]
Count = Annotated[int, BeforeValidator(_number), Field(ge=1)]
AnyCase = BeforeValidator(_lower_case)


def word_or_whole(word: str, least: int = 0) -> PlainValidator:
    """For a key that takes `word` or a number. A union would describe a fault once for each."""

    def check(value: Any) -> Any:
        if _lower_case(value) != word and not (type(value) is int and value >= least):
            raise ValueError(f"should be {word} or a whole number from {least}")
        return _lower_case(value)

    return PlainValidator(check)


class Settings(BaseModel):
    """One section of the config. Subclasses declare each key with its type and range."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        protected_namespaces=(),
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], section: str = "") -> Self:
        """Check `values`, which stand under the key `section`; refuse naming every fault."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = (_describe(cls, fault, section) for fault in error.errors())
            raise UsageError("\n".join(dict.fromkeys(faults))) from None

    def refuse_set(self, reason: str, *keys: str) -> None:
        """For validators: refuse any of `keys` that is set, as `reason` leaves it no effect."""
        for key in keys:
            if getattr(self, key) is not None:
                raise ValueError(f"{key} has no effect with {reason}")


def _describe(settings: type[BaseModel], fault: Mapping[str, Any], section: str) -> str:
    path = [str(part) for part in fault["loc"]]
    key = ".".join(filter(None, [section, *path]))
    if fault["type"] == "missing":
        return f"{key} is missing from the config."
    if fault["type"] == "extra_forbidden":
        for part in path[:-1]:
            field = settings.model_fields.get(part)
            inner = field.annotation if field else None
            settings = (
                inner if isinstance(inner, type) and issubclass(inner, BaseModel) else settings
            )
        fields = settings.model_fields

        def exists(own: str) -> bool:
            if own == "buffer.n_step":
                return "rollout_steps" not in fields
            return section != "algo" or not own.startswith("algo.") or own.split(".")[1] in fields

        return f"There is no key {key}.{hint_for(key, exists) or nearest(path[-1], fields)}"
    reason = fault["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".")
    reason += "" if reason.endswith("?") else "."
    value = fault["input"]
    if isinstance(value, Mapping):  # A check across several keys, which names them itself.
        return f"{key}: {reason}" if key else reason
    choices = re.findall(r"'([^']+)'", reason) if fault["type"] == "literal_error" else []
    if value is None:
        value = "null"
    elif str(value).lower() in ("none", "nil", "~") and fault["type"] != "literal_error":
        reason += " If the key can be left unset, write null."
    if path[-1:] == ["[key]"]:
        return f"{key.rsplit('.', 2)[0]} has the key {value!r}. Quote a name such as on or no."
    return f"{key}={value}: {reason}{nearest(str(value), choices)}"
