"""Reads the flag by which an env says that its task is done."""

from collections.abc import Mapping
from typing import Any

import numpy as np

# In `info`: one of the steps of a repeated action had the flag, though the last has not.
WITHIN_REPEAT = "success_within_repeat"
KEYS = frozenset({"is_success", "success", WITHIN_REPEAT})
ONLY_MID_EPISODE = (
    "An episode had the success flag before its last step, and none has ended with it so far. "
    "The success rate counts last steps alone; env.success=any counts every step."
)


def success_flag(info: Any) -> float | None:
    value = info.get("is_success", info.get("success")) if isinstance(info, Mapping) else None
    if value is None:
        return None
    return float(value if isinstance(value, int | float | np.generic) else np.mean(value))
