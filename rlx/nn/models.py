"""From the `model` section to a `Model`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import nn

from rlx.core.agent import CoreConfig, Model
from rlx.core.spec import EnvSpec
from rlx.nn.vision import ImageEncoder, SharedTrunk, TrunkProjection, VisionConfig
from rlx.utils.errors import UsageError, nearest
from rlx.utils.imports import locate_target
from rlx.utils.nested import without
from rlx.utils.randomness import isolated_rngs
from rlx.utils.settings import Settings

# Every model has these keys. For a class that does not take one, a preset's value is ignored.
_COMMON_KEYS = ("hidden", "activation", "layer_norm")


class OuterKeys(Settings):
    """The keys for what comes before and after the hidden layers."""

    normalize_obs: bool
    """Whether real-valued observations are standardised by running statistics, and clipped to ±10.
    """
    vision: VisionConfig
    core: CoreConfig


def build_model(section: Mapping[str, Any], spec: EnvSpec) -> Model:
    around, encoder = _outer_keys(section), _hidden_layers(section)
    vision, trunk, halves = around.vision, None, None
    shapes = _shapes(spec)
    if not shapes and vision.kind not in ("auto", "none"):
        raise UsageError(
            f"model.vision.kind={vision.kind} needs an image, and rlx finds none in this "
            "observation. env.images=channels_last or channels_first declares one."
        )
    if shapes and vision.kind != "none" and not vision.shared:
        seeing = partial(ImageEncoder, shapes=shapes, config=vision)
        halves = encoder, partial(seeing, hidden=nn.Identity)
        encoder = partial(seeing, hidden=encoder)
    elif shapes and vision.kind != "none":
        trunk = partial(SharedTrunk, shapes, vision)
        if vision.width:
            with isolated_rngs():  # It is made only to be measured.
                encoder = partial(
                    TrunkProjection, trunk_size=trunk().size, width=vision.width, hidden=encoder
                )

    def variant(**changes: Any) -> Model:
        kind = locate_target(section, "model")
        if lacking := changes.keys() - inspect.signature(kind).parameters.keys():
            raise UsageError(
                f"These critics need a model with {min(lacking)}, and {kind.__name__} takes none."
            )
        return build_model({**section, **changes}, spec)

    core = None if around.core.kind == "none" else around.core
    return Model(encoder, around.normalize_obs, core, trunk, variant, halves)


def plain_model(section: Mapping[str, Any], spec: EnvSpec, hidden: Sequence[int]) -> Model:
    """Image trunks of the section's kind, shared with nothing, followed by ReLU layers."""
    layers = {"_target_": "rlx.nn.MLP", "hidden": hidden, "activation": "relu", "layer_norm": False}
    around = {key: section[key] for key in OuterKeys.model_fields}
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
    vision = _outer_keys(section).vision
    trunks = [] if vision.kind == "none" else [vision.trunk_class()]
    return [locate_target(section, "model"), *trunks]


def unused_keys(section: Mapping[str, Any], spec: EnvSpec) -> list[str]:
    """The keys that have no effect, given the others and the observation."""
    around = _outer_keys(section)
    keys = [] if any(leaf.is_real for leaf in spec.obs) else ["normalize_obs"]
    if not spec.images or around.vision.kind == "none":
        keys += [f"vision.{key}" for key in VisionConfig.model_fields if key != "kind"]
    keys += [] if around.vision.shared else ["vision.tau"]
    keys += ["activation", "layer_norm"] if section.get("hidden") == [] else []
    return keys + (["core.width"] if around.core.kind == "none" else [])


def unsupported_keys(section: Mapping[str, Any]) -> list[str]:
    """The common keys that the model's class does not take."""
    parameters = inspect.signature(locate_target(section, "model")).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return []
    return [key for key in _COMMON_KEYS if key in section and key not in parameters]


def _outer_keys(section: Mapping[str, Any]) -> OuterKeys:
    return OuterKeys.parse({k: section.get(k) for k in OuterKeys.model_fields}, "model")


def _hidden_layers(section: Mapping[str, Any]) -> Callable[[int], nn.Module]:
    encoder = locate_target(section, "model")
    arguments = without(section, "_target_", *OuterKeys.model_fields, *unsupported_keys(section))
    if "Config" in vars(encoder):
        arguments = dict(encoder.Config.parse(arguments, "model"))
    signature = inspect.signature(encoder)
    try:
        signature.bind(1, **arguments)
    except TypeError as error:
        strays = [key for key in arguments if key not in signature.parameters]
        hint = nearest(strays[0], signature.parameters) if strays else ""
        raise UsageError(f"model: {encoder.__name__}{signature}: {error}.{hint}") from None
    return lambda in_features: encoder(in_features, **arguments)


def _shapes(spec: EnvSpec) -> list[tuple[int, int, int]]:
    return [(_depth(leaf.shape), leaf.shape[-2], leaf.shape[-1]) for leaf in spec.images]


def _depth(shape: tuple[int, ...]) -> int:
    """Stacked frames become channels."""
    return shape[-3] * (shape[0] if len(shape) == 4 else 1)
