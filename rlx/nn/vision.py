"""Convolutional trunks: in each network's encoder, or one that all networks share."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from rlx.nn.networks import Target
from rlx.utils.errors import UsageError, nearest
from rlx.utils.imports import locate
from rlx.utils.settings import Count, Settings, Tau, word_or_whole

Shape = tuple[int, int, int]  # Channels, height, width.

# By the shortest side that each suits: channels, kernels and strides.
_LAYERS_BY_SIDE = {
    48: ((32, 64, 64), (8, 4, 3), (4, 2, 1)),  # Mnih et al. 2015.
    16: ((16, 32), (4, 3), (2, 2)),
    3: ((16,), (3,), (1,)),  # MinAtar's, Young and Tian 2019.
    1: ((16,), (1,), (1,)),
}
_SHARED_LAYERS = (32,) * 4, (3,) * 4, (2, 2, 2, 1)
_LEAST_SHARED_SIDE = 31  # Which those layers need. Smaller images get no shifts by default.
_USUAL_SHIFT = 4
_RESIDUAL_CHANNELS = (16, 32, 32)
_KINDS = ("auto", "cnn", "resnet", "none")


class VisionConfig(Settings):
    kind: str
    """The image trunk: `auto`, `cnn`, `resnet`, `none` (flatten the image) or `module:Name`."""
    channels: tuple[Count, ...] | None
    """The output channels of each convolution, or of each ResNet stage. `null` suits the image."""
    kernels: tuple[Count, ...] | None
    """The kernel size of each convolution. `null` suits the image."""
    strides: tuple[Count, ...] | None
    """The stride of each convolution. `null` suits the image."""
    width: Count | None
    """The width of a linear layer after the trunk. `null` leaves it out."""
    layer_norm: bool
    """Whether the CNN has LayerNorm before each ReLU. After a convolution, it is over the channels.
    """
    normalize: bool
    """Whether pixels are standardised, by the running mean of each and one deviation for all."""
    shared: bool
    """Whether all networks share one trunk, which the critic's loss trains."""
    frozen: bool
    """Whether the agent's losses leave the shared trunk unchanged."""
    tau: Tau | None
    """The Polyak coefficient of the shared trunk's target. `null` is `algo.tau`."""
    shift: Annotated[int | Literal["auto"], word_or_whole("auto")]
    """The most pixels by which a sampled image is shifted. `auto` is 4, or 0 for small images."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind not in _KINDS and ":" not in self.kind:
            hint = nearest(self.kind, _KINDS)
            raise ValueError(f"kind should be {', '.join(_KINDS)} or module:Name.{hint}")
        if self.kind not in ("auto", "cnn"):
            self.refuse_set(f"kind={self.kind}", "kernels", "strides")
        if self.layer_norm and self.kind not in ("auto", "cnn", "none"):
            raise ValueError(f"layer_norm has no effect with kind={self.kind}; set it to false")
        if self.kind not in ("auto", "cnn", "resnet"):
            self.refuse_set(f"kind={self.kind}", "channels")
        if self.frozen and not self.shared:
            raise ValueError("frozen needs shared=true, which model=pixels sets")
        return self

    def shift_for(self, shapes: Sequence[Shape]) -> int:
        if self.shift != "auto":
            return self.shift
        return _USUAL_SHIFT * all(min(shape[1:]) >= _LEAST_SHARED_SIDE for shape in shapes)

    def trunk_class(self) -> Any:
        own = {"auto": CNN, "cnn": CNN, "resnet": ResNet, "none": nn.Flatten}
        return own.get(self.kind) or locate(self.kind, "model.vision.kind")

    def trunk(self, shape: Shape) -> nn.Module:
        if self.kind == "resnet":
            return ResNet(shape, self.channels or _RESIDUAL_CHANNELS)
        if self.kind not in ("auto", "cnn"):
            return self.trunk_class()(shape)
        usual = next(layers for side, layers in _LAYERS_BY_SIDE.items() if min(shape[1:]) >= side)
        if self.shared and min(shape[1:]) >= _LEAST_SHARED_SIDE:
            usual = _SHARED_LAYERS
        given = self.channels, self.kernels, self.strides
        channels, kernels, strides = (own or other for own, other in zip(given, usual, strict=True))
        return CNN(shape, channels, kernels, strides, self.layer_norm)


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels of each pixel."""

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images.movedim(1, -1)).movedim(-1, 1)


class CNN(nn.Sequential):
    """Unpadded convolutions, each followed by a ReLU."""

    compilable = True

    def __init__(
        self,
        shape: Shape,
        channels: Sequence[int],
        kernels: Sequence[int],
        strides: Sequence[int],
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        layers = f"channels {list(channels)}, kernels {list(kernels)} and strides {list(strides)}"
        if not len(channels) == len(kernels) == len(strides):
            raise UsageError(f"model.vision: {layers} need one entry for each layer.")
        depth, side = shape[0], min(shape[1:])
        for count, kernel, stride in zip(channels, kernels, strides, strict=True):
            if kernel > side:
                raise UsageError(
                    f"model.vision: {layers} leave nothing of a {shape[1]}x{shape[2]} image."
                )
            norms = [ChannelNorm(count)] if layer_norm else []
            self.extend([nn.Conv2d(depth, count, kernel, stride), *norms, nn.ReLU()])
            depth, side = count, (side - kernel) // stride + 1


class ResNet(nn.Sequential):
    """IMPALA's (Espeholt et al. 2018): each stage halves the image, then has two blocks."""

    compilable = True

    def __init__(self, shape: Shape, channels: Sequence[int]) -> None:
        super().__init__()
        for before, count in zip([shape[0], *channels], channels, strict=False):
            self.extend([nn.Conv2d(before, count, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)])
            self.extend([_Residual(count), _Residual(count)])
        self.append(nn.ReLU())


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + self.second(self.first(inputs.relu()).relu())


class ImageEncoder(nn.Module):
    """An encoder whose input begins with the pixels of images, as `Features` lays them out.

    Each image has its own trunk. Their features and the rest of the input go through `hidden`.
    """

    def __init__(
        self,
        in_features: int,
        shapes: Sequence[Shape],
        config: VisionConfig,
        hidden: Callable[[int], nn.Module],
    ) -> None:
        super().__init__()
        self._shapes = tuple(shapes)
        self._sizes = [math.prod(shape) for shape in shapes]
        self._sizes.append(width := in_features - sum(self._sizes))
        self.trunks = nn.ModuleList()
        for shape in shapes:
            trunk, size = _flat_trunk(config, shape)
            if config.width:
                norms = [nn.LayerNorm(config.width)] if config.layer_norm else []
                trunk.extend([nn.Linear(size, config.width), *norms, nn.ReLU()])
            self.trunks.append(trunk)
            width += config.width or size
        self.hidden = hidden(width)

    def forward(self, inputs: Tensor) -> Tensor:
        *images, rest = inputs.split(self._sizes, -1)
        # Pixels need no gradient, though an action beside them may.
        parts = [
            trunk(pixels.detach().unflatten(-1, shape))
            for trunk, pixels, shape in zip(self.trunks, images, self._shapes, strict=True)
        ]
        parts += [rest] if self._sizes[-1] else []
        return self.hidden(parts[0] if len(parts) == 1 else torch.cat(parts, -1))


class Convolutions(nn.ModuleList):
    """From the pixels of all images, [..., pixels], to the outputs of a trunk for each."""

    def __init__(self, shapes: Sequence[Shape], config: VisionConfig) -> None:
        trunks, self.sizes = zip(*(_flat_trunk(config, shape) for shape in shapes), strict=True)
        super().__init__(trunks)
        self._shapes = tuple(shapes)

    def forward(self, pixels: Tensor) -> Tensor:
        images = pixels.split([math.prod(shape) for shape in self._shapes], -1)
        parts = [
            trunk(image.reshape(-1, *shape)).unflatten(0, pixels.shape[:-1])
            for trunk, image, shape in zip(self, images, self._shapes, strict=True)
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


class SharedTrunk(nn.Module):
    """Part of `Features` (Yarats et al. 2019). If frozen, it passes no gradient to the agent."""

    def __init__(self, shapes: Sequence[Shape], config: VisionConfig) -> None:
        super().__init__()
        self.convolutions = Convolutions(shapes, config)
        self.size = sum(self.convolutions.sizes)
        self.is_frozen = config.frozen
        self.tau = config.tau
        self.target: Target | None = None

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.convolutions(pixels)
        return features.detach() if self.is_frozen else features


class TrunkProjection(nn.Module):
    """An encoder whose input begins with a shared trunk's outputs. It projects those to `width`."""

    def __init__(
        self, in_features: int, trunk_size: int, width: int, hidden: Callable[[int], nn.Module]
    ) -> None:
        super().__init__()
        self._trunk_size, self._has_rest = trunk_size, in_features > trunk_size
        self.projection = nn.Sequential(
            nn.Linear(trunk_size, width), nn.LayerNorm(width), nn.Tanh()
        )
        self.hidden = hidden(width + in_features - trunk_size)

    def forward(self, inputs: Tensor) -> Tensor:
        narrow = self.projection(inputs[:, : self._trunk_size])
        return self.hidden(
            torch.cat([narrow, inputs[:, self._trunk_size :]], -1) if self._has_rest else narrow
        )


def _flat_trunk(config: VisionConfig, shape: Shape) -> tuple[nn.Sequential, int]:
    trunk = nn.Sequential(config.trunk(shape), nn.Flatten()).eval()
    with torch.no_grad():
        return trunk, trunk(torch.zeros(2, *shape)).shape[-1]
