"""Brings what an earlier release stored up to date, in memory. No file is changed."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class AddedKey:
    key: str  # Dotted, such as `env.workers` or `algo.optimizer.eps`.
    old_value: Any  # What keeps the behaviour from before the key. The default may be another.
    # For a key of an algorithm, model, buffer or add-on: the `_target_` of each class that has it.
    targets: tuple[str, ...] = ()


ADDED_KEYS = [
    AddedKey("wandb.name", None),
    AddedKey("wandb.job_type", None),
    AddedKey("wandb.upload_best", False),
    AddedKey("env.build_targets", False),
    AddedKey("env.index_kwarg", None),
    AddedKey("env.reset_options", None),
    AddedKey("env.mask_from", "info"),
    AddedKey("env.success", "last"),
    AddedKey("env.seed_scheme", 1),
    AddedKey("eval.env_state", "train"),
    AddedKey("eval.in_training_env", False),
    AddedKey("eval.stop_at", None),
    AddedKey("env.schedules", {}),
    AddedKey("callbacks", []),
    AddedKey("model.extractor", None),
    AddedKey("model.actor_hidden", None),
    AddedKey("model.critic_hidden", None),
    AddedKey("model.actor_obs", None),
    AddedKey("model.critic_obs", None),
    AddedKey("env.backend", "auto"),
    AddedKey("env.global_state", False),
    AddedKey("model.vision.layer_norm", False),
    AddedKey("buffer.normalize_reward", False, ("rlx.buffers.replay.Replay",)),
    AddedKey("defaults_version", 1),
    AddedKey("init_warmup", "policy"),
    AddedKey("env.time_limit", "truncate"),
    AddedKey("buffer.normalize_reward", False, ("rlx.buffers.segments.Segments",)),
    AddedKey("addon.atc.first_updates", 0),
    AddedKey("addon.clad.switch_at", None),
    AddedKey("addon.gail.absorbing", False),
    AddedKey("addon.gail.accuracy_of", "both"),
    AddedKey("addon.gail.trains", "each_step"),
    AddedKey("addon.ngu.replay", 0),
    AddedKey("addon.ngu.return_gamma", None),
    AddedKey("addon.rnd.replay", 0),
    AddedKey("addon.rnd.return_gamma", None),
    AddedKey("model.vision.normalize", False),
]

# The `@step` methods of rlx 0.1 that have other names now.
_RENAMED_STEPS = {
    "assess": "compute_advantages",
    "divergence": "rollout_kl",
    "pay": "stage_reward",
    "rate_gail": "gail_accuracy",
    "rate_ngu": "embed_and_score",
    "rate_rnd": "rnd_bonus",
    "rate_skills": "log_accuracy",
}


def upgraded_runtime(runtime: Mapping[str, Any]) -> dict[str, Any]:
    """A run's runtime, with today's names for the steps that it keeps eager.

    The old names stay too, since a user's own agent may have a step of that name.
    """
    eager = set(runtime["eager_steps"])
    if runtime["versions"]["rlx"].startswith("0.1."):
        eager |= {new for old, new in _RENAMED_STEPS.items() if old in eager}
    return {**runtime, "eager_steps": sorted(eager)}


def upgraded(values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a run's config, in which each added key that it lacks has its old value."""
    result = copy.deepcopy(dict(values))
    for _, section, name, old_value in _places(result):
        section.setdefault(name, copy.deepcopy(old_value))
    return result


def old_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """The added keys that have their old value in this config. It may be from before them."""
    places = _places(values)
    return {key: old for key, section, name, old in places if section.get(name, old) == old}


def _places(values: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any], str, Any]]:
    """For each added key that applies: the dotted key, its mapping, its name there, its value."""
    for added in ADDED_KEYS:
        keys = [added.key]
        if added.key.startswith("algo."):  # A student is a whole `algo` section too.
            keys.append(added.key.replace("algo.", "algo.student.", 1))
        for key in keys:
            *path, name = key.split(".")
            section: Any = values
            target = None
            for part in path:
                section = section.get(part) if isinstance(section, Mapping) else None
                if isinstance(section, Mapping):
                    target = section.get("_target_", target)
            if isinstance(section, dict) and (not added.targets or target in added.targets):
                yield key, section, name, added.old_value
