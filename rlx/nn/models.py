"""From the `model` section to a `Model`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import nn

from rlx.core.agent import CoreConfig, Model
from rlx.core.run_config import Constructor
from rlx.core.spec import EnvSpec
from rlx.nn.extractor import Extracting
from rlx.nn.observations import Features
from rlx.nn.vision import ImageEncoder, SharedTrunk, TrunkProjection, VisionConfig
from rlx.utils.errors import UsageError, nearest
from rlx.utils.imports import locate_target
from rlx.utils.nested import without
from rlx.utils.randomness import isolated_rngs
from rlx.utils.settings import Count, Settings

# Every model has these keys. For a class that does not take one, a preset's value is ignored.
_COMMON_KEYS = ("hidden", "activation", "layer_norm")
# A model's class that has a parameter with one of these names gets that key, as in rlx 0.1.
_OPTIONAL_KEYS = ("extractor", "actor_hidden", "critic_hidden")

Layers = Callable[[int], nn.Module]  # Makes new layers for an input of this width.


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
    vision: VisionConfig
    core: CoreConfig


def build_model(
    section: Mapping[str, Any], spec: EnvSpec, roles_built: set[str] | None = None
) -> Model:
    around, hidden = _outer_keys(section), _hidden_layers(section)
    vision, shapes = around.vision, _shapes(spec)
    if not shapes and vision.kind not in ("auto", "none"):
        raise UsageError(
            f"model.vision.kind={vision.kind} needs an image, and rlx finds none in this "
            "observation. env.images=channels_last or channels_first declares one."
        )
    has_trunks = bool(shapes) and vision.kind != "none"
    trunk = partial(SharedTrunk, shapes, vision) if has_trunks and vision.shared else None
    with isolated_rngs():  # It is made only to be measured.
        features = Features(spec.obs, False, trunk)
    extractor = around.extractor and _layers_of(around.extractor, "model.extractor")

    def encoder(in_features: int, hidden: Layers = hidden) -> nn.Module:
        """Any image trunks, then any extractor, then `hidden`."""
        if extractor:
            bypassed = max(0, in_features - features.size)
            hidden = partial(Extracting, bypassed=bypassed, extractor=extractor, hidden=hidden)
        if features.trunk and vision.width:
            return TrunkProjection(in_features, features.trunk.size, vision.width, hidden)
        if has_trunks and not trunk:
            return ImageEncoder(in_features, shapes, vision, hidden)
        return hidden(in_features)

    def variant(**changes: Any) -> Model:
        kind = locate_target(section, "model")
        if lacking := changes.keys() - inspect.signature(kind).parameters.keys():
            raise UsageError(
                f"These networks need a model with {min(lacking)}, and {kind.__name__} takes none."
            )
        return build_model({**section, **changes}, spec, roles)

    roles = set() if roles_built is None else roles_built
    has_halves = (has_trunks and not trunk) or extractor
    halves = (hidden, partial(encoder, hidden=nn.Identity)) if has_halves else None
    core = None if around.core.kind == "none" else around.core
    given = {"actor": around.actor_hidden, "critic": around.critic_hidden}
    widths = {role: own for role, own in given.items() if own is not None}
    return Model(encoder, around.normalize_obs, core, trunk, variant, halves, widths, roles)


def plain_model(section: Mapping[str, Any], spec: EnvSpec, hidden: Sequence[int]) -> Model:
    """Image trunks of the section's kind, shared with nothing, followed by ReLU layers."""
    layers = {"_target_": "rlx.nn.MLP", "hidden": hidden, "activation": "relu", "layer_norm": False}
    around = {key: section[key] for key in OuterKeys.model_fields if key not in _OPTIONAL_KEYS}
    around["vision"] = around["vision"] | {"shared": False, "frozen": False}
    return build_model(around | layers, spec)


def normalizes_obs(section: Mapping[str, Any]) -> bool:
    return _outer_keys(section).normalize_obs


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
    return f"{'shared' if vision.shared else 'one for each network'}, {'; '.join(layers)}"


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
    if "Config" in vars(kind):
        arguments = dict(kind.Config.parse(arguments, key))
    signature = inspect.signature(kind)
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
