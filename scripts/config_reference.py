"""Rewrites docs/reference.md from the settings classes and the files in conf/.

A key's meaning is the string that follows its field, in the class that declares it.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import yaml

from rlx.buffers.replay import ReplayConfig
from rlx.config.compose import TrainCommand
from rlx.core.optim_config import OptimizerConfig
from rlx.core.run_config import Parallelism, RunConfig
from rlx.core.schedule import scheduled_keys
from rlx.jobs.changes import is_free
from rlx.nn import MLP
from rlx.nn.batch_norm import BatchNormConfig
from rlx.nn.models import OuterKeys
from rlx.utils.imports import locate_target
from rlx.utils.nested import dotted
from rlx.utils.settings import Settings

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "reference.md"
INTERVALS = "eval.every", "log.every", "checkpoint.every"  # These follow the number of envs.
INTRODUCTION = """\
# Config reference

Every config key, with its default. [Configuration](configuration.md) says how to set them.
`python scripts/config_reference.py` writes this page from the code.

The defaults are those of `preset=none`; a [preset](presets.md) may change some.
A default in parentheses belongs to a key that the recipe does not list: add it with a plus sign, as
in `+algo.pretrain_steps=1000`. The defaults of `eval.every`, `log.every` and `checkpoint.every`
[grow from 128 envs on](batched-envs.md#intervals).

| Note | Meaning |
| --- | --- |
| schedule | The key takes a number or a [schedule](configuration.md#schedules). |
| resume | The key can [change when a run resumes](resume.md#changing-settings). |
"""


def page() -> str:
    base = dotted(yaml.safe_load((ROOT / "conf" / "rlx.yaml").read_text()))
    base = {key: value for key, value in base.items() if key != "defaults"} | {"preset": "auto"}
    resolved = dotted(compose("env.num_envs=1"))
    base |= {key: resolved[key] for key in ("env.id", *INTERVALS)}
    parts = [INTRODUCTION, section("Run", "", base, RunConfig, Parallelism, nests=False)]
    for name, settings in subsections(RunConfig).items():
        parts.append(section(f"`{name}`", f"{name}.", base, settings))
    parts.append(section("`model`", "model.", base, MLP.Config, OuterKeys))
    norms = dotted(compose("algo=crossq"))
    parts.append(section("`model.batch_norm`", "model.batch_norm.", norms, BatchNormConfig))
    parts.append("These defaults are those of `algo=crossq`.\n")
    buffers = dotted(compose("algo=sac", "buffer=[prioritized,her]", "preset=paper"))
    parts.append(section("`buffer`", "buffer.", buffers, ReplayConfig))
    parts.append("Keys for priorities need `buffer=prioritized`, and those for HER `buffer=her`.\n")
    parts.append(section("`algo.optimizer`", "algo.optimizer.", buffers, OptimizerConfig))
    base |= {"buffer._target_": buffers["buffer._target_"], "preset": "none"}
    plain = "buffer.capacity", "buffer.n_step", "buffer.normalize_reward"
    parts += algorithms(base | {key: buffers[key] for key in plain})
    for name in TrainCommand([]).options("addon"):
        values = compose(f"addon={name}")
        settings = locate_target(values["addon"][name], name).Config
        parts.append(section(f"`addon={name}`", f"addon.{name}.", dotted(values), settings))
    return "\n".join(parts)


def algorithms(base: Mapping[str, Any]) -> Iterator[str]:
    """A section for each class, with the defaults of the recipe that is named after its module."""
    recipes = {name: compose(f"algo={name}") for name in TrainCommand([]).options("algo")}
    for name, values in recipes.items():
        target = values["algo"]["_target_"]
        if target.split(".")[-2] != name:
            continue
        own, settings = dotted(values), locate_target(values["algo"], "algo").Config
        yield section(f"`algo={name}`", "algo.", own, settings, nests=False)
        others = {key: value for key, value in own.items() if not key.startswith("algo.")}
        if changed := changes(others, base):
            yield f"It also sets {changed}.\n"
        if changed := changes(dotted(compose(f"algo={name}", "preset=paper")), own):
            yield f"`preset=paper` has {changed}.\n"
        variants = [
            f"| `{other}` | {changes(dotted(theirs), own)} |\n"
            for other, theirs in recipes.items()
            if other != name and theirs["algo"]["_target_"] == target
        ]
        if variants:
            yield f"| `algo=` | It is `{name}` with |\n| --- | --- |\n{''.join(variants)}"


def compose(*choices: str) -> dict[str, Any]:
    return TrainCommand(["preset=none", *choices]).job().values


def changes(values: Mapping[str, Any], base: Mapping[str, Any]) -> str:
    hidden = re.compile(r"wandb\.|addon|preset|env\.id|algo\.name|.*_target_")
    keys = [key for key in values if values[key] != base.get(key) and not hidden.match(key)]
    addons = [key.split(".")[1] for key in values if re.fullmatch(r"addon\.\w+\._target_", key)]
    overrides = [f"addon={name}" for name in addons] + [f"{k}={text(values[k])}" for k in keys]
    return ", ".join(f"`{override}`" for override in overrides)


def section(
    title: str, prefix: str, values: Mapping[str, Any], *classes: type[Settings], nests: bool = True
) -> str:
    lines = sorted(line for settings in classes for line in rows(prefix, values, settings, nests))
    return f"## {title}\n\n| Key | Default | Meaning | Notes |\n{'| --- ' * 4}|\n{''.join(lines)}"


def rows(
    prefix: str, values: Mapping[str, Any], settings: type[Settings], nests: bool
) -> Iterator[str]:
    inner = subsections(settings)
    for name, field in settings.model_fields.items():
        key = prefix + name
        if name in inner:
            is_listed = nests and name != "optimizer"  # That has a section of its own.
            yield from rows(f"{key}.", values, inner[name], nests) if is_listed else ()
        elif key not in ("algo", "model", "buffer", "addon"):  # These name classes of their own.
            default = f"`{text(values[key])}`" if key in values else f"(`{text(field.default)}`)"
            is_scheduled = name in scheduled_keys(settings)
            notes = ["schedule"] * is_scheduled + ["resume"] * (is_scheduled or is_free(key))
            words = ", ".join(f"`{word}`" for word in choices(field.annotation))
            described = meaning(settings, name) + (f" One of {words}." if words else "")
            yield f"| `{key}` | {default} | {described} | {', '.join(notes)} |\n"


def subsections(settings: type[Settings]) -> dict[str, type[Settings]]:
    kinds = {name: field.annotation for name, field in settings.model_fields.items()}
    return {k: v for k, v in kinds.items() if isinstance(v, type) and issubclass(v, Settings)}


def choices(annotation: Any) -> tuple[str, ...]:
    """The words that a key takes, unless it takes numbers or flags too."""
    parts = [part for part in get_args(annotation) if part is not type(None)]
    if get_origin(annotation) is Literal:
        return tuple(parts)
    return choices(parts[0]) if len(parts) == 1 or get_origin(annotation) is Annotated else ()


def meaning(settings: type[Settings], name: str) -> str:
    for owner in settings.__mro__:
        if name in inspect.get_annotations(owner):
            if name not in field_docstrings(owner):
                break
            return field_docstrings(owner)[name]
    raise SystemExit(f"{settings.__name__}.{name} needs a docstring, in the line after it.")


@cache
def field_docstrings(owner: type) -> dict[str, str]:
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(after.value).split())
        for field, after in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def text(value: Any) -> str:
    """A value as one would type it."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(text, value))}]"
    if isinstance(value, str) and (variable := re.search(r"WANDB_\w+(,rlx)?", value)):
        return "$" + variable[0].replace(",", "`, or `")
    words = {"None": "null", "True": "true", "False": "false"}
    return words.get(str(value), str(value))


if __name__ == "__main__":
    PAGE.write_text(page())
