"""The options of `rlx report`."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from rlx.runs.folder import natural_order
from rlx.utils.settings import AnyCase, Real, Settings

# Each x axis: its key in a metrics row, and its name in a figure.
AXES = {
    "steps": ("step", "env steps"),
    "updates": ("updates", "updates"),
    "time": ("time/elapsed", "wall clock (seconds)"),
    "training_time": ("time/training", "training time (seconds)"),
}


def _items(value: Any) -> Any:
    """`a,b` or `[a,b]`."""
    if isinstance(value, str):
        value = [
            item.strip(" '\"") for item in value.removeprefix("[").removesuffix("]").split(",")
        ]
    return list(dict.fromkeys(filter(None, value))) if isinstance(value, list | tuple) else value


def _axis(value: Any) -> Any:
    return next((name for name, (key, _) in AXES.items() if key == value), value)


def _labels(value: Any) -> dict[str, str]:
    if isinstance(value, str):
        try:
            value = yaml.load(
                value if value.lstrip()[:1] == "{" else f"{{{value}}}", yaml.BaseLoader
            )
        except yaml.YAMLError:
            value = None
    if not (isinstance(value, dict) and all(isinstance(text, str) for text in value.values())):
        raise ValueError(
            "should be like '{sac: SAC, algo.lr=0.001: Ours}'. Put double quotes around a name "
            "that has a comma, a colon or brackets"
        )
    # YAML takes `{sac:SAC}`, with no space, for a key alone.
    pairs = [(key, text) if text else str(key).rpartition(":")[::2] for key, text in value.items()]
    if not all(key and text for key, text in pairs):
        raise ValueError("needs a new name for each label, as in '{sac: SAC, td3: TD3}'")
    return {str(key): text for key, text in pairs}


def _smoothing(value: float) -> float:
    if value > 1 and not value.is_integer():
        raise ValueError("should be a number of points, or a weight below 1")
    return value


Items = BeforeValidator(_items)


class ReportOptions(Settings):
    out: str | None = None
    metric: Annotated[tuple[str, ...], Items] = ()
    group_by: Annotated[tuple[str, ...], Items] = ()
    ignore: Annotated[tuple[str, ...], Items] = ()
    labels: Annotated[dict[str, str], PlainValidator(_labels)] = Field(default_factory=dict)
    format: Annotated[tuple[Annotated[Literal["pdf", "svg", "png"], AnyCase], ...], Items] = ()
    width: Annotated[Real, Field(ge=1.5, le=20)] = 3.25  # Inches.
    title: str | None = None
    xlabel: str | None = None
    ylabel: str | None = None
    x: (
        Annotated[Literal["steps", "updates", "time", "training_time"], BeforeValidator(_axis)]
        | None
    ) = None
    smooth: Annotated[Real, Field(ge=0), AfterValidator(_smoothing)] = 0

    def name_of(self, metric: str) -> str:
        return self.labels.get(metric, metric)

    def ordered(self, labels: Iterable[str]) -> list[str]:
        """In the order of `labels=`, and then by name."""
        given = list(self.labels.values())
        by_name = sorted(labels, key=natural_order)
        return sorted(by_name, key=lambda label: [*given, label].index(label))
