"""Which settings a run may change when it resumes."""

from collections.abc import Mapping
from typing import Any

from rlx.core.schedule import scheduled_keys
from rlx.utils.errors import UsageError
from rlx.utils.imports import locate_target
from rlx.utils.nested import differing_keys, dotted

_FREE_KEYS = {"steps", "minutes", "device", "threads", "compile", "env.resume", "env.workers"}
_FREE_KEYS |= {
    "eval.every",
    "eval.episodes",
    "eval.max_steps",
    "eval.stop_at",
    "eval.in_training_env",
}
_FREE_KEYS |= {"ray.address", "buffer.beta", "eval.video", "eval.video_episodes"}
_MOVABLE = {"demos", "teacher"}  # Their checksums must stay the same.
_FREE_SECTIONS = ("log.", "checkpoint.", "wandb.")


def is_free(key: str) -> bool:
    """Whether any run may change this key. Keys that take a schedule may change too."""
    return key in _FREE_KEYS or key.startswith(_FREE_SECTIONS)


def check_changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """Refuse by name a change that could not take effect. Returns the keys that changed."""
    keys = differing_keys(before, after)
    for key in keys:
        has_moved = key in _MOVABLE and before[key] and after[key]
        if not (
            is_free(key)
            or has_moved
            or _is_rate(key, before)
            or _is_env_schedule(key, before, after)
        ):
            raise UsageError(
                f"{key} cannot change when a run resumes. These can: the algorithm's rates and "
                f"other scheduled values, log.*, checkpoint.*, wandb.*, "
                f"{', '.join(sorted(_FREE_KEYS))}.\n"
                "For anything else, start a new run from this one's weights with init_from=RUN."
            )
    return keys


def _is_rate(key: str, values: Mapping[str, Any]) -> bool:
    owner, _, name = key.rpartition(".")
    sections = {"algo": values["algo"]} | {f"addon.{k}": v for k, v in values["addon"].items()}
    if name not in sections.get(owner, ()):
        return False
    return name in scheduled_keys(locate_target(sections[owner], owner).Config)


def _is_env_schedule(key: str, *configs: Mapping[str, Any]) -> bool:
    """One may change, but not come or go."""
    return key.startswith("env.schedules.") and all(dotted(c).get(key) is not None for c in configs)


def stays_finished(
    finished_by: str | None, before: Mapping[str, Any], after: Mapping[str, Any]
) -> bool:
    """Whether what ended a run with the config `before` early also ends one with `after`."""
    if finished_by != "eval.stop_at":
        return finished_by is not None
    reached, asked = before["eval"]["stop_at"], after["eval"]["stop_at"]
    return asked is not None and float(asked) <= float(reached)
