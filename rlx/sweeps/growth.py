"""Joins the jobs of a repeated command with those that the sweep's folder already holds."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from rlx.config import overrides
from rlx.jobs.stored_config import differences, require_same_config, with_kept
from rlx.runs.folder import Folder
from rlx.sweeps.task import Task
from rlx.utils.errors import UsageError, say
from rlx.utils.nested import dotted

_TO_ADD = "To add jobs, list the old values too, as in algo.lr=OLD,NEW.\n"


def grown(saved: Sequence[Task], asked: Sequence[Task], folder: Folder) -> list[Task]:
    """`saved`, and then those of `asked` that are new. None of `saved` moves or is dropped."""
    by_overrides = {frozenset(_typed(task).items()): task for task in saved}
    by_seed = defaultdict(list)
    for task in saved:
        by_seed[task.values["seed"]].append(task)
    new, repeated = [], set()
    for task in asked:
        if old := by_overrides.get(frozenset(_typed(task).items())):
            require_same_config(old.values, task.values, folder, task.overrides)
        else:  # It may spell out a default, or a change that a resume made.
            old = next((own for own in by_seed[task.values["seed"]] if _is_same(own, task)), None)
        repeated |= {old.name} if old else set()
        new += [] if old else [task]
    if not new:
        return list(saved)
    if len(repeated) < len(saved):
        _require_only_swept_keys_differ(saved, asked, new, folder)
    changes = [text for text in saved[0].changes if all(text in task.changes for task in saved)]
    if changes:
        say(f"The new jobs get the changes of the sweep's earlier resumes: {' '.join(changes)}")
    say(f"{folder.path} holds {len(saved)} jobs. This adds {len(new)}.")
    added = _like_the_others(_with_free_names(new, asked, saved, folder), saved)
    return with_labels([*saved, *(task.changed(changes) for task in added)])


def with_labels(tasks: Sequence[Task]) -> list[Task]:
    """Each is labelled with the overrides that not all have."""
    uses = Counter(text for task in tasks for text in {own.lstrip("+") for own in task.overrides})

    def label(task: Task) -> str:
        own = [text.lstrip("+") for text in task.overrides if uses[text.lstrip("+")] < len(tasks)]
        return " ".join(own) or f"{task.values['algo']['name']} on {task.values['env']['id']}"

    return [replace(task, label=label(task)) for task in tasks]


def _typed(task: Task) -> dict[str, str]:
    """Its overrides by key, without those about where and how the sweep runs."""
    texts = overrides.take(task.overrides, "hydra", "jobs")[1]
    return {key.lstrip("+"): value for key, _, value in (text.partition("=") for text in texts)}


def _is_same(old: Task, task: Task, **but: Any) -> bool:
    configs = [old.values, *([overrides.apply(old.values, old.changes)] if old.changes else [])]
    typed = [*old.overrides, *task.overrides]  # Either may have a key that the other lacks.
    pairs = [(own | but, task.values | but) for own in configs]
    return any(
        not differences(a, b, task.overrides, old.overrides) and not _only_in(a, b, typed)
        for a, b in pairs
    )


def _only_in(old: dict[str, Any], new: dict[str, Any], typed: Sequence[str]) -> bool:
    return bool((dotted(old).keys() - dotted(new).keys()) & overrides.keys_of(typed))


def _require_only_swept_keys_differ(
    saved: Sequence[Task], asked: Sequence[Task], new: Sequence[Task], folder: Folder
) -> None:
    """For a command that leaves out some old jobs. It may be another experiment, by mistake."""
    swept = {"seed"} | _varying(saved) | _varying(asked)
    by_setting = {frozenset((_typed(old) | {"seed": ""}).items()): old for old in saved}
    first = _typed(saved[0])
    for task in new:
        own = _typed(task)
        if old := by_setting.get(frozenset((own | {"seed": ""}).items())):
            # Other keys may follow the seed, as in init_from=runs/${seed}. Hydra escapes the brace.
            if not any("${" in text.replace("\\", "") for text in own.values()):
                require_same_config(
                    old.values | {"seed": 0}, task.values | {"seed": 0}, folder, task.overrides
                )
            continue
        is_like_old = all(
            own.get(key) == first.get(key) for key in (own.keys() | first.keys()) - swept
        )
        if not (is_like_old or any(_is_same(old, task, seed=0) for old in by_setting.values())):
            require_same_config(
                saved[0].values | {"seed": 0},
                task.values | {"seed": 0},
                folder,
                task.overrides,
                saved[0].overrides,
                _TO_ADD,
            )


def _varying(tasks: Iterable[Task]) -> set[str]:
    """The keys that not all of them set alike."""
    typed = list(map(_typed, tasks))
    uses = Counter(item for own in typed for item in own.items())
    return {key for (key, _), used in uses.items() if used < len(typed)}


def _like_the_others(new: Sequence[Task], saved: Sequence[Task]) -> Iterator[Task]:
    """With the defaults that the old jobs have: those of its algorithm and env, if there is one."""

    def pair(task: Task) -> tuple[str, str]:
        return task.values["algo"]["name"], task.values["env"]["id"]

    typed, alike = {old.name: _typed(old).items() for old in saved}, defaultdict(list)
    for old in saved:
        alike[pair(old)].append(old)
    for task in new:
        own = _typed(task).items()
        old = max(alike[pair(task)] or saved, key=lambda old: len(typed[old.name] & own))
        yield replace(
            task, values=with_kept(old.values, task.values, task.overrides, old.overrides)
        )


def _with_free_names(
    new: Sequence[Task], asked: Sequence[Task], saved: Sequence[Task], folder: Folder
) -> list[Task]:
    """Numbered jobs get the next numbers. Any other name comes from `hydra.sweep.subdir`."""
    taken = {task.name for task in saved}
    if [task.name for task in asked] == list(map(str, range(len(asked)))):
        free = (name for name in map(str, count(len(saved))) if name not in taken)
        return [replace(task, name=next(free)) for task in new]
    if name := next((task.name for task in new if task.name in taken), None):
        raise UsageError(
            f"{folder.path / name} holds another job. Let hydra.sweep.subdir tell the two apart."
        )
    return list(new)
