"""What `preset=` lays over a recipe. The recipes in conf/algo hold the papers' settings.

A table in conf/preset/tuned/ has a recipe's `general` defaults, for any env, and its `entries`, for
particular envs. A recipe inherits both from what it extends, or from its table's `parent`.
It lays `over_inherited` on an entry that is not its own. A table's `gives_way` adds to
`_GIVES_WAY`, for its own settings.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache, reduce
from pathlib import Path
from typing import Any

from rlx.config.includes import SHIPPED, ConfigFile, content_of, files_of
from rlx.utils.nested import dotted, merged, nested

_TABLES = SHIPPED / "preset" / "tuned"
# Each means something only beside the others. If one is set, the others are not inherited.
_COUPLED = (
    {"algo.update_every", "algo.gradient_steps"},
    {"algo.alpha", "algo.learn_alpha"},
    {"algo.rollout_steps", "algo.sequence_length"},
    {"algo.gsde", "algo.gsde_every", "algo.gsde_std", "algo.components"},
)
CONVOLUTION_KEYS = tuple(f"model.vision.{key}" for key in ("channels", "kernels", "strides"))
# No preset sets the first key if one of the others is set, since it would spoil those.
_GIVES_WAY = {
    "algo.learn_alpha": {
        "algo.target_entropy",
        "algo.entropy_per_dimension",
        "algo.alpha_lr",
        "algo.alpha_max_grad_norm",
    },
    "algo.share_layers": {
        f"algo.{role}_{key}" for role in ("actor", "critic") for key in ("lr", "max_grad_norm")
    }
    | {"model.actor_obs", "model.critic_obs"},
    "algo.actor_lr": {"algo.lr", "algo.share_layers"},
    "algo.normalize_advantage": {"algo.rollout_steps"},  # A single step cannot be normalised.
    "algo.critic_layer_norm": {"model._target_"},
    "buffer.n_step": {"buffer._target_", "buffer.strategy"},  # Relabelling biases n-step returns.
    "buffer.normalize_reward": {"buffer._target_"},
    **{key: {"model", "model.vision.kind", *CONVOLUTION_KEYS} for key in CONVOLUTION_KEYS},
}


@dataclass(frozen=True)
class Request:
    """What a command says besides its choices of preset, algo and env."""

    folders: Sequence[Path] = ()  # They are searched for files before rlx's own.
    given: frozenset[str] = frozenset()  # The keys that its overrides and other files set.


@dataclass(frozen=True)
class Preset:
    settings: dict[str, Any] = field(default_factory=dict)  # By dotted key.
    owner: str | None = None  # The recipe whose entry this is. None if no entry matches the env.
    untested: str | None = None  # If rlx has no result for the entry: where its settings are from.
    buffer: str | None = None  # The choice that it makes in that group.
    is_fallback: bool = False  # Whether `auto` found no entry, and so gives the general defaults.

    def tree(self) -> dict[str, Any]:
        return reduce(merged, (nested(*item) for item in self.settings.items()), {})


def find(preset: str, algo: str, env: str, request: Request | None = None) -> Preset:
    request = request or Request()
    recipe, env_files = (files_of(x, request.folders) for x in (f"algo/{algo}", f"env/{env}"))
    names = [env, *(str(file.settings.get("env.id")) for file in reversed(env_files))]
    lineage, known = list(_lineage(recipe)), {key for file in recipe for key in file.settings}

    def handed_down(
        settings: Mapping[str, Any], owner: str, is_own: bool = False
    ) -> dict[str, Any]:
        """Without what the user or a later file sets, and the keys that this algorithm lacks."""
        shared = {file.path for file in files_of(f"algo/{owner}")}
        later = [file for file in recipe if file.is_users or file.path not in shared]
        taken = request.given.union(*(file.settings for file in (*later, *env_files)))
        gives_way = _GIVES_WAY | table(owner).get("gives_way", {})
        taken |= {key for key, others in gives_way.items() if taken.intersection(others)}
        if not is_own:
            taken = taken.union(*(keys for keys in _COUPLED if keys & taken))
        return {
            key: value
            for key, value in dotted(settings).items()
            if key not in taken and (key in known or not key.startswith("algo."))
        }

    for index, owner in enumerate(lineage):
        for entry in (found for name in names if (found := _entry(owner, preset, name))):
            settings = handed_down(entry["settings"], owner, is_own=owner == algo)
            if index and "algo.gsde" in dotted(entry["settings"]).keys() - settings.keys():
                continue  # The rest of it is of no use without.
            for heir in reversed(lineage[:index]):
                settings |= handed_down(table(heir).get("over_inherited", {}), heir)
            return Preset(settings, owner, entry.get("untested"), entry.get("buffer"))
    if preset not in ("auto", "none"):
        return Preset()
    general = [handed_down(table(owner).get("general", {}), owner) for owner in reversed(lineage)]
    settings = {key: value for own in general for key, value in own.items()}
    return Preset(settings, is_fallback=preset == "auto")


def is_tuned(algo: str, env: str) -> bool:
    """For one of rlx's recipes, and a registered env."""
    return any(_entry(owner, "auto", env) for owner in _shipped_lineage(algo))


def in_effect(preset: Preset, values: Mapping[str, Any]) -> Preset:
    """With only the settings that nothing has overridden in the config `values`."""
    final = dotted(values)
    return replace(preset, settings={k: v for k, v in preset.settings.items() if final.get(k) == v})


def algos_with(preset: str) -> list[str]:
    return [name for name in _recipes() if any(preset in _presets(e) for e in entries(name))]


@cache
def all_keys() -> frozenset[str]:
    """Those that some table sets."""
    parts = [table(name).get("general", {}) for name in _recipes()]
    parts += [entry["settings"] for name in _recipes() for entry in entries(name)]
    return frozenset(key for part in parts for key in dotted(part))


def entries(algo: str) -> list[dict[str, Any]]:
    return list(table(algo).get("entries", ()))


@cache
def table(algo: str) -> dict[str, Any]:
    file = _TABLES / f"{algo}.yaml"
    return content_of(file)[1] if file.is_file() else {}


def _recipes() -> list[str]:
    return sorted(file.stem for file in _TABLES.glob("*.yaml"))


def _lineage(recipe: Sequence[ConfigFile]) -> Iterator[str]:
    """The recipe's own name, and then those that it inherits from, the nearest first."""
    for file in reversed(recipe):
        group, _, name = file.path.rpartition("/")
        if group != "algo":
            continue
        yield name
        if "parent" in table(name):
            parent = table(name)["parent"]
            yield from _shipped_lineage(parent) if parent else ()
            return


@cache
def _shipped_lineage(algo: str) -> tuple[str, ...]:
    return tuple(_lineage(files_of(f"algo/{algo}")))


def _presets(entry: Mapping[str, Any]) -> list[str]:
    return [entry["preset"]] if isinstance(entry["preset"], str) else entry["preset"]


def _entry(algo: str, preset: str, env: str) -> dict[str, Any] | None:
    """The first that matches this env, whatever its version or letter case."""
    name = re.sub(r"^ale_py:|^tensor(?=cartpole$|pendulum$)|-v\d+$", "", env.lower())
    for entry in entries(algo):
        if preset in _presets(entry) and any(fnmatchcase(name, e.lower()) for e in entry["envs"]):
            return entry
    return None
