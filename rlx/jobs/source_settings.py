"""The settings that a run takes from the run of its `init_from`, so that the weights fit.

The defaults of the two may differ: by their presets, or because the source is of an older release.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlx.config.compose import Job
from rlx.config.presets import CONVOLUTION_KEYS
from rlx.runs.lookup import find_checkpoint
from rlx.utils.errors import UsageError
from rlx.utils.nested import dotted, merged, nested

_OF_TRUNK = ("model.vision.normalize",)
_OF_ENCODER = (
    "model.normalize_obs",
    "model.hidden",
    "model.activation",
    "model.layer_norm",
    "model.vision.width",
    *_OF_TRUNK,
)
_OF_THE_REST = (
    "algo.critics",
    "algo.critic_layer_norm",
    "algo.share_layers",
    "algo.gsde",
    "algo.dueling",
    "algo.stream_width",
    "algo.atoms",
    "algo.support",
    "algo.normalize_reward",
    "buffer.normalize_reward",
    "addon.gail.absorbing",
)
# Another value than the source's would replace what that has learned.
_STARTING_VALUES = ("algo.alpha", "algo.initial_std")


def source_config(job: Job) -> Mapping[str, Any]:
    """Empty if there is none. A source that cannot be read is reported when the run loads it."""
    if job.values["init_from"] is not None and job.given is not None:
        with suppress(UsageError):
            config = find_checkpoint(Path(str(job.values["init_from"]))).state()["config"]
            return config | {"algo": config["algo"].get("student") or config["algo"]}
    return {}


def fitted(job: Job, source: Mapping[str, Any]) -> dict[str, Any]:
    """The job's config, with the source's values for those of these keys that the user left."""
    values = job.values
    if values["init_from"] is None or job.given is None:
        return values
    ours, theirs = dotted(values), dotted(source)
    keys = [*_OF_ENCODER, *_OF_THE_REST]
    if job.preset.owner is None and theirs.get("algo.learn_alpha", True):
        keys += [key for key in _STARTING_VALUES if key in job.preset.settings]
    if str(values["init_part"]).lower() != "all":  # A shared trunk has no hidden layers.
        keys = [*(_OF_TRUNK if ours.get("model.vision.shared") else _OF_ENCODER)]
    keys += [key for key in CONVOLUTION_KEYS if key in job.preset.settings]
    for key in keys:
        if key in ours and key in theirs and key not in job.given:
            values = merged(values, nested(key, theirs[key]))
    return values
