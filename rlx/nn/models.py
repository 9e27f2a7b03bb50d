"""From the `model` section to a `Model`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator
from torch import nn

from rlx.core.agent import CoreConfig, Model
from rlx.core.run_config import Constructor
from rlx.core.spec import EnvSpec
from rlx.nn.extractor import Extracting
from rlx.nn.observations import Features
from rlx.nn.selection import Selecting, with_keys
from rlx.nn.vision import ImageEncoder, SharedTrunk, TrunkProjection, VisionConfig
from rlx.utils.errors import UsageError, nearest
from rlx.utils.imports import locate_target
from rlx.utils.nested import without
from rlx.utils.randomness import isolated_rngs
from rlx.utils.settings import Count, Settings

# Every model has these keys. For a class that does not take one, a preset's value is ignored.
_COMMON_KEYS = ("hidden", "activation", "layer_norm")
# A model's class that has a parameter with one of these names gets that key, as in rlx 0.1.
_OPTIONAL_KEYS = ("extractor", "actor_hidden", "critic_hidden", "actor_obs", "critic_obs")

Layers = Callable[[int], nn.Module]  # Makes new layers for an input of this width.


def _key_names(value: Any) -> Any:
    """One key needs no list, and YAML reads a key such as 0 as a number."""
    return [str(key) for key in (value if isinstance(value, list | tuple) else [value])]


ObsKeys = Annotated[tuple[str, ...], BeforeValidator(_key_names)]


class OuterKeys(Settings):
    """The keys for what comes before and after the hidden layers."""

    normalize_obs: bool
    """Whether real-valued observations are standardised by running statistics, and clipped to ±10.
    """
    extractor: Constructor | None
    """A module of your own before each network's hidden layers. It sees only the observation."""
    actor_hidden: tuple[Count, ...] | None
    """The widths of the actor's hidden layers. `null` is `hidden`."""
    critic_hidden: tuple[Count, ...] | None
    """The widths of the hidden layers of each Q or V network. `null` is `hidden`."""
    actor_obs: ObsKeys | None
    """The keys of a Dict observation that the actor sees. `null` is all."""
    critic_obs: ObsKeys | None
    """The keys that each Q or V network sees. `null` is all."""
    vision: VisionConfig
    core: CoreConfig


def build_model(
    section: Mapping[str, Any],
    spec: EnvSpec,
    roles_built: set[str] | None = None,
    role: str = "actor",
) -> Model:
    """Its networks see the keys of `role`. By default those are the actor's, which leak nothing."""
    around, hidden = _outer_keys(section), _hidden_layers(section)
    if not spec.images and around.vision.kind not in ("auto", "none"):
        raise UsageError(
            f"model.vision.kind={around.vision.kind} needs an image, and rlx finds none in this "
            "observation. env.images=channels_last or channels_first declares one."
        )
    seen = _seen_by_role(around, spec)
    vision, shapes = around.vision, _shapes(seen[role])
    has_trunks = bool(shapes) and vision.kind != "none"
    with isolated_rngs():  # They are made only to be measured.
        whole, features = (Features(s.obs, False, _trunk(vision, s)) for s in (spec, seen[role]))
    dropped = [span for name, span in whole.columns().items() if not seen[role].leaf(name)]
    extractor = around.extractor and _layers_of(around.extractor, "model.extractor")

    def after_selection(in_features: int, hidden: Layers) -> nn.Module:
        if extractor:
            bypassed = max(0, in_features - features.size)
            hidden = partial(Extracting, bypassed=bypassed, extractor=extractor, hidden=hidden)
        if features.trunk and vision.width:
            return TrunkProjection(in_features, features.trunk.size, vision.width, hidden)
        if has_trunks and not features.trunk:
            return ImageEncoder(in_features, shapes, vision, hidden)
        return hidden(in_features)

    def encoder(in_features: int, hidden: Layers = hidden) -> nn.Module:
        """The role's keys, then any image trunks, then any extractor, then `hidden`."""
        layers = partial(after_selection, hidden=hidden)
        return Selecting(in_features, dropped, layers) if dropped else layers(in_features)

    def variant(**changes: Any) -> Model:
        kind = locate_target(section, "model")
        if lacking := changes.keys() - inspect.signature(kind).parameters.keys():
            raise UsageError(
                f"These networks need a model with {min(lacking)}, and {kind.__name__} takes none."
            )
        return build_model({**section, **changes}, spec, roles, role)

    roles = set() if roles_built is None else roles_built
    has_halves = (has_trunks and not features.trunk) or extractor or dropped
    halves = (hidden, partial(encoder, hidden=nn.Identity)) if has_halves else None
    core = None if around.core.kind == "none" else around.core
    given = {"actor": around.actor_hidden, "critic": around.critic_hidden}
    widths = {role: own for role, own in given.items() if own is not None}
    is_split = seen["actor"] != seen["critic"]
    seeing = partial(build_model, section, spec, roles) if is_split else None
    trunk = _trunk(vision, spec)
    parts = core, trunk, variant, halves, widths, roles, seeing
    return Model(encoder, around.normalize_obs, *parts, _normalizes_pixels(vision, spec))


def obs_keys(section: Mapping[str, Any]) -> dict[str, list[str]]:
    """The keys of each role that has been given some."""
    around = _outer_keys(section)
    given = {"actor": around.actor_obs, "critic": around.critic_obs}
    return {role: sorted(set(keys)) for role, keys in given.items() if keys is not None}


def plain_model(section: Mapping[str, Any], spec: EnvSpec, hidden: Sequence[int]) -> Model:
    """Image trunks of the section's kind, shared with nothing, followed by ReLU layers."""
    layers = {"_target_": "rlx.nn.MLP", "hidden": hidden, "activation": "relu", "layer_norm": False}
    around = {key: section[key] for key in OuterKeys.model_fields if key not in _OPTIONAL_KEYS}
    around["vision"] = around["vision"] | {"shared": False, "frozen": False}
    return build_model(around | layers, spec)


def check_keys(section: Mapping[str, Any]) -> None:
    """Refuse a value of the wrong type or range, in the keys that every model has."""
    _outer_keys(section)


def normalizes_obs(section: Mapping[str, Any], spec: EnvSpec) -> bool:
    around = _outer_keys(section)
    return around.normalize_obs or _normalizes_pixels(around.vision, spec)


def image_shift(section: Mapping[str, Any], spec: EnvSpec) -> int:
    """The most pixels by which a buffer moves an image."""
    return _outer_keys(section).vision.shift_for(_shapes(spec)) if spec.images else 0


def describe_trunks(section: Mapping[str, Any], spec: EnvSpec) -> str:
    """The image trunks' layers as text, including the strides, which the weights do not show."""
    vision = _outer_keys(section).vision
    if not spec.images or vision.kind == "none":
        return "none"
    with isolated_rngs():
        layers = [" ".join(str(vision.trunk(shape)).split()) for shape in _shapes(spec)]
    inputs = ", with model.vision.normalize=true" * vision.normalize
    return f"{'shared' if vision.shared else 'one for each network'}, {'; '.join(layers)}{inputs}"


def classes_in(section: Mapping[str, Any]) -> list[Any]:
    around = _outer_keys(section)
    trunks = [] if around.vision.kind == "none" else [around.vision.trunk_class()]
    extractors = [locate_target(around.extractor, "model.extractor")] if around.extractor else []
    return [locate_target(section, "model"), *trunks, *extractors]


def extractor_of(section: Mapping[str, Any]) -> dict[str, Any] | None:
    return _outer_keys(section).extractor


def unused_keys(section: Mapping[str, Any], spec: EnvSpec) -> list[str]:
    """The keys that have no effect, given the others and the observation."""
    around = _outer_keys(section)
    keys = [] if any(leaf.is_real for leaf in spec.obs) else ["normalize_obs"]
    if not spec.images or around.vision.kind == "none":
        keys += [f"vision.{key}" for key in VisionConfig.model_fields if key != "kind"]
    keys += [] if around.vision.shared else ["vision.tau"]
    has_layers = section.get("hidden") != [] or around.actor_hidden or around.critic_hidden
    keys += [] if has_layers else ["activation", "layer_norm"]
    return keys + (["core.width"] if around.core.kind == "none" else [])


def unsupported_keys(section: Mapping[str, Any]) -> list[str]:
    """The common keys that the model's class does not take."""
    parameters = inspect.signature(locate_target(section, "model")).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return []
    return [key for key in _COMMON_KEYS if key in section and key not in parameters]


def _normalizes_pixels(vision: VisionConfig, spec: EnvSpec) -> bool:
    return vision.normalize and vision.kind != "none" and bool(spec.images)


def _seen_by_role(around: OuterKeys, spec: EnvSpec) -> dict[str, EnvSpec]:
    if private := set(around.actor_obs or ()) & set(spec.critic_keys):
        raise UsageError(f"model.actor_obs: only critics may see '{min(private)}'.")
    actor = with_keys(spec, around.actor_obs, "model.actor_obs")
    actor = replace(actor, obs=tuple(x for x in actor.obs if x.top_key not in spec.critic_keys))
    critic = with_keys(spec, around.critic_obs, "model.critic_obs")
    untrained = [leaf for leaf in actor.images if leaf not in critic.images]
    if untrained and _trunk(around.vision, spec) and not around.vision.frozen:
        raise UsageError(
            f"Only the critics train a shared image trunk, and they do not see "
            f"'{untrained[0].top_key}'. Set model.vision.shared=false."
        )
    return {"actor": actor, "critic": critic}


def _trunk(vision: VisionConfig, spec: EnvSpec) -> Callable[[], SharedTrunk] | None:
    is_shared = spec.images and vision.kind != "none" and vision.shared
    return partial(SharedTrunk, _shapes(spec), vision) if is_shared else None


def _outer_keys(section: Mapping[str, Any]) -> OuterKeys:
    values = {key: section.get(key) for key in OuterKeys.model_fields}
    return OuterKeys.parse(values | dict.fromkeys(_taken_by_class(section)), "model")


def _taken_by_class(section: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(locate_target(section, "model")).parameters
    given = [key for key in _OPTIONAL_KEYS if section.get(key) is not None]
    return {key: section[key] for key in given if key in parameters}


def _hidden_layers(section: Mapping[str, Any]) -> Layers:
    own = without(section, *OuterKeys.model_fields, *unsupported_keys(section))
    return _layers_of(own | _taken_by_class(section), "model")


def _layers_of(section: Mapping[str, Any], key: str) -> Layers:
    kind, arguments = locate_target(section, key), without(section, "_target_")
    signature = inspect.signature(kind)
    if "Config" in vars(kind):
        parsed = dict(kind.Config.parse(arguments, key))
        # A class whose Config derives from MLP's need not take the keys that MLP has gained since.
        gained = {"batch_norm", "residual"} - arguments.keys() - signature.parameters.keys()
        arguments = without(parsed, *gained)
    try:
        signature.bind(1, **arguments)
    except TypeError as error:
        strays = [name for name in arguments if name not in signature.parameters]
        hint = nearest(strays[0], signature.parameters) if strays else ""
        raise UsageError(f"{key}: {kind.__name__}{signature}: {error}.{hint}") from None
    return lambda in_features: kind(in_features, **arguments)


def _shapes(spec: EnvSpec) -> list[tuple[int, int, int]]:
    return [(_depth(leaf.shape), leaf.shape[-2], leaf.shape[-1]) for leaf in spec.images]


def _depth(shape: tuple[int, ...]) -> int:
    """Stacked frames become channels."""
    return shape[-3] * (shape[0] if len(shape) == 4 else 1)
