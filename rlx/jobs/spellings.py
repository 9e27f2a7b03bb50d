"""Refuses an env argument such as `flag=no`, which Hydra would pass on as a non-empty string."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from gymnasium.envs.registration import load_env_creator

from rlx.config.overrides import unquoted_env_words
from rlx.envs.names import creator_of
from rlx.utils.errors import UsageError, say
from rlx.utils.nested import dotted

_MEANINGS = {"yes": "true", "on": "true", "no": "false", "off": "false", "none": "null"}
_ALSO_NAMES = ("on", "off", "none")  # Often the name of a mode, in just this spelling.


def check_spellings(env: Mapping[str, Any], typed: Sequence[str]) -> None:
    """`env` is the section that the overrides in `typed` have set."""
    words = {key: word for key, word in unquoted_env_words(typed) if word.lower() in _MEANINGS}
    in_files = {k: v for k, v in dotted(env["kwargs"], "env.kwargs.").items() if v == "None"}
    for key, word in (in_files | words).items():
        takes_text = _takes_text(str(env["id"]), key)
        message = (
            f"{key}={word} gives the env the text '{word}'. Write {_MEANINGS[word.lower()]}, or if "
            f"you mean that text, quote it: \"{key}='{word}'\""
        )
        if key in words and (
            takes_text is False or (takes_text is None and word not in _ALSO_NAMES)
        ):
            raise UsageError(message)
        if not takes_text and not any(f"'{word}'" in text for text in typed):
            say(message)


def _takes_text(env_id: str, key: str) -> bool | None:
    """Whether the constructor's parameter for `key` is a string. None if it does not tell."""
    with suppress(KeyError, ValueError, TypeError):
        creator = creator_of(env_id)
        creator = load_env_creator(creator) if isinstance(creator, str) else creator
        name = key.removeprefix("eval.").removeprefix("env.kwargs.")
        parameter = inspect.signature(creator).parameters[name]
        if isinstance(parameter.default, str) or str(parameter.annotation) in ("str", str(str)):
            return True
        if parameter.default not in (None, parameter.empty) or "bool" in str(parameter.annotation):
            return False
    return None
