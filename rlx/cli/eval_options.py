"""The options of `rlx eval`, most of which `rlx collect` has too."""

from collections.abc import Sequence
from typing import Any

from rlx.config import overrides
from rlx.utils.errors import UsageError
from rlx.utils.settings import Settings, Whole

KEYS_FOR_MANY = (
    "checkpoint",
    "seed",
    "episodes",
    "deterministic",
    "max_steps",
    "env_state",
    "skill",
)
_KEYS = (*KEYS_FOR_MANY, "video", "video_episodes", "window", "out")


class EvalChoice(Settings):
    """Those that are not keys of the `eval` section."""

    checkpoint: Whole | str = "latest"
    seed: Whole | None = None
    window: bool = False
    skill: Whole | None = None
    out: str | None = None


def given_settings(changes: Sequence[str], keys: Sequence[str] = _KEYS) -> dict[str, Any]:
    """Overrides of `keys`, and of the env to play in."""
    changes = [change.removeprefix("eval.") for change in changes]  # As rlx train spells them.
    for change in (change for change in changes if change.startswith("env=")):
        raise UsageError(f"There is no key env. To play in another env: env.id={change[4:]}")
    changes = [f"++{change}" if change.startswith("env.") else change for change in changes]
    values = overrides.apply(dict.fromkeys(keys), changes)
    return {key: value for key, value in values.items() if value is not None}


def choose(changes: Sequence[str]) -> tuple[EvalChoice, dict[str, Any]]:
    """The command's own options, and its changes to the run's `eval` section."""
    given = given_settings(changes)
    own = {key: given.pop(key) for key in EvalChoice.model_fields if key in given}
    return EvalChoice.parse(own), given
