"""Refuses an env argument such as `flag=no`, which Hydra would pass on as a non-empty string."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from gymnasium.envs.registration import load_env_creator

from rlx.config.overrides import unquoted_env_words
from rlx.envs.names import creator_of
from rlx.utils.errors import UsageError, say

_MEANINGS = {"yes": "true", "on": "true", "no": "false", "off": "false", "none": "null"}
_ALSO_NAMES = ("on", "off", "none")  # Often the name of a mode, in just this spelling.


def check_spellings(env: Mapping[str, Any], typed: Sequence[str]) -> None:
    """`env` is the section that the overrides in `typed` have set."""
    words = dict(unquoted_env_words(typed))
    in_files = {f"env.kwargs.{k}": v for k, v in env["kwargs"].items() if isinstance(v, str)}
    for key, word in (in_files | words).items():
        if key not in words and any(f"'{word}'" in text for text in typed):
            continue
        takes_text, meaning = _takes_text(str(env["id"]), key), _MEANINGS.get(word.lower())
        problem = f"{key}={word} gives the env the text '{word}'."
        if meaning is None and takes_text is False:
            say(f"{problem} That parameter's default is no text, so this may be a typo.")
        if meaning is None or takes_text:
            continue
        message = (
            f"{problem} Write {meaning}, or if you mean that text, quote it: \"{key}='{word}'\""
        )
        if takes_text is False or (key in words and word not in _ALSO_NAMES):
            raise UsageError(message)
        say(message)


def _takes_text(env_id: str, key: str) -> bool | None:
    """Whether the constructor's parameter for `key` is a string. None if it does not tell."""
    with suppress(KeyError, ValueError, TypeError, UsageError):  # It may be an id of envpool's.
        creator = creator_of(env_id)
        creator = load_env_creator(creator) if isinstance(creator, str) else creator
        name = key.removeprefix("eval.").removeprefix("env.kwargs.")
        parameter = inspect.signature(creator).parameters[name]
        if isinstance(parameter.default, str) or str(parameter.annotation) in ("str", str(str)):
            return True
        if isinstance(parameter.default, int | float) or "bool" in str(parameter.annotation):
            return False
    return None
