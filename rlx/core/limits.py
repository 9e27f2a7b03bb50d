"""Upper limits of sizes. Within them, a run is held to the memory that it can use."""

from collections.abc import Mapping
from typing import Any

from rlx.utils.nested import dotted

# Beyond these, merely setting a run up would take minutes, or all of the machine's processes.
LIMITS = {
    "env.num_envs": 100_000,
    "env.workers": 1024,
    "env.frame_stack": 10_000,
    "env.pixels": 8192,
    "env.skills": 100_000,
    "algo.critics": 1000,
    "buffer.n_step": 100_000,
    "ray.actors": 10_000,
    "ray.lag": 10_000,
    "threads": 1024,
}
MOST_JOBS = 20_000  # Of a sweep, and at a time.
MOST_NESTING = 32  # Levels of lists and mappings in a config.
MOST_VALUES = 200_000  # In a config file, with its aliases expanded.
_COUNTS_OF_STEPS = ("steps", "starts", "every", "episodes")  # These take time, and no memory.


def check_limits(values: Mapping[str, Any]) -> None:
    """For a validator of the whole config."""
    for key, limit in LIMITS.items():
        section, _, name = key.rpartition(".")
        holder = values.get(section) if section else values
        value = holder.get(name) if isinstance(holder, Mapping) else None
        if isinstance(value, int | float) and value > limit:
            raise ValueError(f"{key}={value:,.0f} is above its limit of {limit:,}")


def largest_sizes(values: Mapping[str, Any]) -> str:
    """The keys to lower first, if a run does not fit in memory."""
    sizes = {}
    for key, value in dotted({k: values[k] for k in ("model", "algo", "addon", "ray")}).items():
        is_chunk = key in ("algo.rollout_steps", "ray.chunk_steps")
        items = value if isinstance(value, list) else [value]
        if is_chunk or not key.endswith(_COUNTS_OF_STEPS):
            sizes[key] = max((x for x in items if isinstance(x, int | float)), default=0)
    large = sorted((key for key in sizes if sizes[key] > 4096), key=lambda key: -sizes[key])
    return " or ".join(large[:3] or ["model.hidden", "env.num_envs", "buffer.capacity"])
