"""The hidden layers of a network: one after another, or in residual blocks."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, Self

from pydantic import model_validator
from torch import Tensor, nn

from rlx.nn.batch_norm import BatchNorm, BatchNormConfig
from rlx.utils.settings import AnyCase, Count, Fraction, Settings

ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "mish": nn.Mish,
    "leaky_relu": nn.LeakyReLU,
}
Activation = Literal["relu", "tanh", "elu", "gelu", "silu", "mish", "leaky_relu"]

_EXPANSION = 4  # A residual block's inner width, over its own.


class Dropout(nn.Dropout):
    """During updates it acts in target networks too, as DroQ's does."""


class Residual(nn.Sequential):
    def forward(self, inputs: Tensor) -> Tensor:
        return inputs + super().forward(inputs)


class MLP(nn.Sequential):
    """Linear layers of the `hidden` widths. Dropout, LayerNorm and the activation follow each.

    Batch norm comes first, and after each activation, as in CrossQ. With `residual`, each width is
    a block: SimBa's, or with batch norm FlashSAC's.
    """

    compilable = True

    class Config(Settings):
        hidden: tuple[Count, ...]
        """The widths of each network's hidden layers. `[]` is a linear model."""
        activation: Annotated[Activation, AnyCase]
        """The activation after each hidden layer."""
        layer_norm: bool
        """Whether each hidden layer has LayerNorm before its activation."""
        dropout: Fraction = 0.0
        """The dropout rate after each hidden linear layer."""
        batch_norm: BatchNormConfig | None = None
        """Batch normalisation, as `crossq` and `flashsac` have it. `null` is none."""
        residual: bool = False
        """Whether each of the widths is a residual block, four times as wide inside."""

        @model_validator(mode="after")
        def _check(self) -> Self:
            if self.residual and len(set(self.hidden)) > 1:
                raise ValueError(f"residual blocks need equal widths, not {list(self.hidden)}")
            if self.residual and self.layer_norm and self.batch_norm:
                raise ValueError("a residual block has one norm: layer_norm or batch_norm")
            return self

    def __init__(
        self,
        in_features: int,
        hidden: Sequence[int],
        activation: str,
        layer_norm: bool = False,
        dropout: float = 0.0,
        batch_norm: BatchNormConfig | None = None,
        residual: bool = False,
    ) -> None:
        super().__init__()
        self._activation, self._dropout = ACTIVATIONS[activation], dropout
        self._has_layer_norm, self._batch_norm_config = layer_norm, batch_norm
        if hidden:
            blocks = self._flashsac_blocks if batch_norm else self._simba_blocks
            self.extend((blocks if residual else self._plain_layers)(in_features, hidden))

    def _plain_layers(self, in_features: int, hidden: Sequence[int]) -> Iterator[nn.Module]:
        yield from self._batch_norm(in_features)
        for before, width in zip([in_features, *hidden], hidden, strict=False):
            yield from (*self._linear(before, width), *self._layer_norm(width))
            yield from (self._activation(), *self._batch_norm(width))

    def _simba_blocks(self, in_features: int, hidden: Sequence[int]) -> Iterator[nn.Module]:
        """x + W2 act(W1 LayerNorm x): Lee et al. 2025, arXiv:2410.09754."""
        yield nn.Linear(in_features, hidden[0])
        for width in hidden:
            inner = _EXPANSION * width
            widening = *self._layer_norm(width), *self._linear(width, inner), self._activation()
            yield Residual(*widening, nn.Linear(inner, width))
        yield from self._layer_norm(hidden[0])

    def _flashsac_blocks(self, in_features: int, hidden: Sequence[int]) -> Iterator[nn.Module]:
        """x + act(BN(W2 act(BN(W1 x)))). A bias before a batch norm would have no effect."""

        def layer(before: int, width: int) -> list[nn.Module]:
            linear = self._linear(before, width, has_bias=False)
            return [*linear, *self._batch_norm(width), self._activation()]

        yield from (*self._batch_norm(in_features), nn.Linear(in_features, hidden[0], bias=False))
        for width in hidden:
            yield Residual(*layer(width, _EXPANSION * width), *layer(_EXPANSION * width, width))
        yield nn.RMSNorm(hidden[0], eps=1e-6)

    def _linear(self, before: int, width: int, has_bias: bool = True) -> list[nn.Module]:
        drops = [Dropout(self._dropout)] if self._dropout else []
        return [nn.Linear(before, width, has_bias), *drops]

    def _layer_norm(self, width: int) -> list[nn.Module]:
        return [nn.LayerNorm(width)] if self._has_layer_norm else []

    def _batch_norm(self, width: int) -> list[nn.Module]:
        return [BatchNorm(width, self._batch_norm_config)] if self._batch_norm_config else []
