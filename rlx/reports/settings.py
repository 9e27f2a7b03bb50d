"""The settings that shaped a run's result, as text that is the same for equal values."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlx.runs.folder import RunFolder
from rlx.runs.upgrade import upgraded
from rlx.utils.errors import UsageError
from rlx.utils.nested import dotted
from rlx.utils.tagged_json import tagged

# Settings that move no expected result, so that runs which differ only here are seeds of one.
_INCIDENTAL = {"seed", "preset", "minutes", "device", "threads", "compile", "env.resume"}
_INCIDENTAL |= {"env.workers", "env.seed_scheme", "eval.in_training_env", "ray.address"}
_INCIDENTAL |= {"eval.every", "eval.episodes", "eval.video", "eval.video_episodes"}
_INCIDENTAL |= {"defaults_version"}
_INCIDENTAL_SECTIONS = ("log.", "checkpoint.", "wandb.")
_MOST_ANCESTORS = 20


@dataclass(frozen=True)
class Parent:
    """The run that a fine-tuned run started from."""

    settings: dict[str, str]
    seed: int
    parent: "Parent | None"

    def seeds(self) -> tuple[int, ...]:
        return self.seed, *(self.parent.seeds() if self.parent else ())


def settings_of(record: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
    """Those that matter, and the incidental ones.

    A value that a resume changed keeps its history: `0.001>0.0001@50000`.
    """
    first, last = dotted(record["started_with"]), dotted(record["config"])
    settings = texts_of(first)
    for resume in record["resumes"]:
        for key, value in resume["changed"].items():
            history = f"{settings.get(key)}>{_text(value)}@{resume['step']}"
            settings[key] = history if resume["step"] else _text(value)
    for key, source in record.get("sources", {}).items():  # What a file held, wherever it was.
        settings[key] = f"{Path(first[key]).name}@{source['checksum'][:8]}"
    # Without a schedule to stretch, an extended run is the same as one that was longer all along.
    scheduled = [key for key in settings if key.startswith(("algo.", "env.schedules."))]
    if not any(":" in settings[key] for key in scheduled if not key.endswith("_target_")):
        settings["steps"] = _text(last["steps"])
    if "forked_at" in record:
        settings["forked_at"] = str(record["forked_at"])
    # These decide when callbacks act, and when `eval.stop_at` is checked.
    timing = {"log.every", "eval.every"} if first["callbacks"] else set()
    timing |= set() if last["eval.stop_at"] is None else {"eval.every"}
    incidental = {
        key: settings.pop(key)
        for key in list(settings)
        if (key in _INCIDENTAL or key.startswith(_INCIDENTAL_SECTIONS)) and key not in timing
    }
    return settings, incidental


def texts_of(values: Mapping[str, Any]) -> dict[str, str]:
    """By dotted key. An empty mapping, like a schedule that is `null`, is left out."""
    texts = {}
    for key, value in dotted(values).items():
        if key == "callbacks" or key.endswith("env.wrappers"):  # These have several spellings.
            value = value if isinstance(value, list) else [] if value is None else [value]
        if value != {} and not (value is None and "env.schedules." in key):
            texts[key] = _text(value)
    return texts


def parent_of(record: Mapping[str, Any], folder: Path, depth: int = 0) -> Parent | None:
    if (described := record.get("parent") or _found_parent(record, folder)) is None:
        return None
    own = described | {key: upgraded(described[key]) for key in ("config", "started_with")}
    settings, _ = settings_of(own)
    settings.pop("eval.env_state")
    if own["checkpoint"] != "last":
        settings["checkpoint"] = str(own["checkpoint"])
    parent = parent_of(own, folder, depth + 1) if depth < _MOST_ANCESTORS else None
    return Parent(settings, int(float(own["config"]["seed"])), parent)


def _found_parent(record: Mapping[str, Any], folder: Path) -> dict[str, Any] | None:
    """A run of rlx 0.1 has only the path, from a working directory that it did not record."""
    if record["started_with"]["init_from"] is None:
        return None
    path, checkpoint = Path(str(record["started_with"]["init_from"])).expanduser(), "last"
    if path.name == "best" or path.parent.name == "checkpoints":
        path, checkpoint = path.parents[path.name != "best"], path.name
    for place in (*folder.absolute().parents, Path.cwd()):
        with suppress(UsageError):
            return RunFolder(place / path).record() | {"checkpoint": checkpoint}
    return None


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    if not isinstance(value, bool):
        try:
            return repr(float(value)).removesuffix(".0")  # 1e6, 1000000 and "1e6" are one value.
        except (TypeError, ValueError):
            pass
    return value if isinstance(value, str) else json.dumps(tagged(value), sort_keys=True)
