"""Sorts runs into tasks, and each task's runs into groups, and names both."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from rlx.reports.options import ReportOptions
from rlx.reports.runs import RunData
from rlx.reports.settings import Parent
from rlx.runs.folder import natural_order
from rlx.utils.errors import UsageError, nearest

Item = TypeVar("Item")
View = dict[str, str]  # Settings as text, by dotted key.

_ABOUT_THE_AGENT = {"env.num_envs", "env.frame_stack", "env.images", "env.action_mask"}
_ABOUT_THE_AGENT |= {
    "env.observe_last_step",
    "env.clip_reward",
    "env.time_limit",
    "env.mask_from",
    "env.global_state",
}
_OF_ONE_ENV = ("env.kwargs", "env.reset_options", "env.index_kwarg")  # Another id drops these.
_NAMES = {"algo": "algo.name", "env": "env.id"}


@dataclass(frozen=True)
class Task:
    title: str
    settings: View
    groups: dict[str, list[RunData]]  # By label.


class Grouping:
    """Of one report. `runs` are all that it reads."""

    def __init__(self, runs: Sequence[RunData], options: ReportOptions) -> None:
        self._by = [_NAMES.get(key, key) for key in options.group_by]
        self._ignored, self._names = options.ignore, options.labels
        self._seen: dict[str, None] = {}  # The titles and labels, before `labels=`.
        known = {key for run in runs for key in (*run.settings, *run.incidental, *run.variant)}
        known |= {key for run in runs for key in _settings_of_ancestors(run.parent)} | {"forked_at"}
        for option, keys in (("group_by", self._by), ("ignore", self._ignored)):
            for key in keys:
                if not any(_is_under(name, [key]) for name in known):
                    raise UsageError(f"{option}: no run has the key {key}.{nearest(key, known)}")

    def tasks(self, runs: Sequence[RunData], is_evaluation: bool) -> list[Task]:
        """A task is the env in which the metric was measured: evaluation's, or training's."""
        runs = self._with_parents_named(runs)
        views = {id(run): self._views(run, is_evaluation) for run in runs}
        shown = {key for run in runs for key in run.variant}
        tasks = []
        # Without these, a reader would take the title for the env that the runs trained on.
        own = {key for run in runs for key in _set_for_evaluation(run) if is_evaluation}
        by_title = split(runs, lambda run: views[id(run)][0], "env.id", shown | own)
        for title, members in by_title.items():
            for key in set.intersection(*(_set_for_evaluation(run) for run in members)) - shown:
                title = title.replace(f" {key}=", f" eval.{key}=")
            groups = split(members, lambda run: views[id(run)][1], "algo.name", self._by)
            tasks.append((title, Task(title, views[id(members[0])][0], self._renamed(groups))))
        return [replace(task, title=title) for title, task in self._renamed(dict(tasks)).items()]

    def pooled_keys(self, runs: Iterable[RunData]) -> list[str]:
        """The keys in which the runs of one group differ, since `group_by` left them out."""
        views = [self._kept(run.settings) for run in runs] if self._by else []
        keys = {key for view in views for key in view if not key.startswith("eval.env")}
        return sorted(key for key in keys if len({view.get(key) for view in views}) > 1)

    def require_labels_used(self, metrics: Iterable[str]) -> None:
        for key in self._names:
            if not any(set(_words(key)) <= set(_words(label)) for label in (*self._seen, *metrics)):
                listing = "".join(f"\n  {label}" for label in list(self._seen)[:40])
                raise UsageError(f"labels: no group or task has '{key}'. They are:{listing}")

    def _views(self, run: RunData, is_evaluation: bool) -> tuple[View, View]:
        """The settings that make its task, and those that make its group."""
        settings = {
            k: v
            for k, v in run.settings.items()
            if k.removeprefix("eval.") not in run.variant or not k.startswith("eval.")
        }
        settings = self._kept(settings)
        task = {key: text for key, text in settings.items() if _is_about_the_task(key)}
        group = {k: v for k, v in settings.items() if not (k in task and k.startswith("eval."))}
        if is_evaluation:
            task = _evaluation_env(task, self._kept(run.variant))
        if self._by:
            # The training env's key is left to the group, unless evaluation has its own value.
            own = _set_for_evaluation(run) | run.variant.keys() if is_evaluation else set()
            task = {k: v for k, v in task.items() if k in own or not _is_under(k, self._by)}
            chosen = run.incidental | settings
            group = {key: text for key, text in chosen.items() if _is_under(key, self._by)}
        return task, group

    def _kept(self, settings: Mapping[str, str]) -> View:
        return {key: text for key, text in settings.items() if not _is_under(key, self._ignored)}

    def _with_parents_named(self, runs: Sequence[RunData]) -> list[RunData]:
        """`init_from` stands for the parent's settings, so that its seeds are one value."""
        names = self._names_of([run.parent for run in runs if run.parent])
        return [replace(run, settings=run.settings | names.get(id(run.parent), {})) for run in runs]

    def _names_of(self, parents: Sequence[Parent]) -> dict[int, View]:
        if not parents:
            return {}
        older = self._names_of([parent.parent for parent in parents if parent.parent])

        def view(parent: Parent) -> View:
            return self._kept(parent.settings | older.get(id(parent.parent), {}))

        labelled = split(parents, view, "algo.name").items()
        return {id(one): {"init_from": f"({label})"} for label, same in labelled for one in same}

    def _renamed(self, by_label: Mapping[str, Item]) -> dict[str, Item]:
        """Labels that would get the same name also keep their other words."""
        self._seen |= dict.fromkeys(by_label)
        renamed = {label: self._name_and_rest(label) for label in by_label}
        uses, old_labels = Counter(name for name, _ in renamed.values()), dict[str, str]()
        for label, (short, rest) in renamed.items():
            name = " ".join([short, *rest]) if uses[short] > 1 else short
            if old_labels.setdefault(name, label) != label:
                raise UsageError(
                    f"labels: both '{old_labels[name]}' and '{label}' would be called '{name}'. "
                    "Give each its own name, or join them with ignore=KEY."
                )
        return {name: by_label[label] for name, label in old_labels.items()}

    def _name_and_rest(self, label: str) -> tuple[str, list[str]]:
        """A key of `labels=` fits a label that has all its words, unless a fuller key does."""
        words = _words(label)
        fitting = {key: own for key in self._names if (own := set(_words(key))) <= set(words)}
        keys = [key for key, own in fitting.items() if not any(own < k for k in fitting.values())]
        if not keys:
            return label, []
        rest = [word for word in words if not any(word in fitting[key] for key in keys)]
        return " ".join(self._names[key] for key in keys), rest


def split(
    items: Iterable[Item], view: Callable[[Item], View], name_key: str, shown: Collection[str] = ()
) -> dict[str, list[Item]]:
    """By a label: a name, and the settings that tell those of that name apart, or are `shown`."""
    by_settings: dict[frozenset[tuple[str, str]], list[Item]] = defaultdict(list)
    for item in items:
        by_settings[frozenset(view(item).items())].append(item)
    variants = [dict(settings) for settings in by_settings]
    namesakes = Counter(own.get(name_key) for own in variants)
    having = Counter((own.get(name_key), *item) for own in variants for item in own.items())
    labelled = {}
    for own, members in zip(variants, by_settings.values(), strict=True):
        name = own.get(name_key)
        telling = [
            f"{key}={text}"
            for key, text in sorted(own.items())
            if having[name, key, text] < namesakes[name] or (key in shown and key != name_key)
        ]
        label = " ".join(filter(None, [name, *telling])) or (
            "all" if len(variants) == 1 else "others"
        )
        while label in labelled:  # Values with spaces in them can read alike.
            label += "'"
        labelled[label] = members
    return dict(sorted(labelled.items(), key=lambda item: natural_order(item[0])))


def _is_about_the_task(key: str) -> bool:
    is_env = key.startswith(("env.", "eval.env")) and not _is_under(key, _ABOUT_THE_AGENT)
    return is_env or key == "eval.max_steps"


def _evaluation_env(task: View, variant: View) -> View:
    """`task`, with the keys of `eval.env`, and then of `variant`, in place of training's."""
    own = {k.removeprefix("eval."): v for k, v in task.items() if k.startswith("eval.env.")}
    own = _laid_over(own, variant)
    dropped = (
        list(_OF_ONE_ENV) if own.get("env.id", task.get("env.id")) != task.get("env.id") else []
    )
    if variant.get("env_state", task.get("eval.env_state")) != "train":
        dropped.append("env.schedules")
    kept = {k: v for k, v in task.items() if not _is_under(k, ["eval.env", *dropped])}
    return {
        key: text
        for key, text in _laid_over(kept, own).items()
        if text != "null" or key.startswith("env.kwargs.")
    }


def _laid_over(base: View, changes: View) -> View:
    """A key also replaces those under it, and one above it."""

    def is_replaced(key: str) -> bool:
        return _is_under(key, changes) or any(_is_under(other, [key]) for other in changes)

    return {key: text for key, text in base.items() if not is_replaced(key)} | changes


def _set_for_evaluation(run: RunData) -> set[str]:
    return {key.removeprefix("eval.") for key in run.settings if key.startswith("eval.env.")}


def _settings_of_ancestors(parent: Parent | None) -> Iterator[str]:
    while parent:
        yield from parent.settings
        parent = parent.parent


def _is_under(key: str, sections: Iterable[str]) -> bool:
    return any(key == section or key.startswith(f"{section}.") for section in sections)


def _words(label: str) -> list[str]:
    """A parent's label, in parentheses, is part of one word."""
    return re.findall(r"[^\s(]*\(.*\)\S*|\S+", label)
