"""A feature extractor of the user's own, between the observation and the hidden layers."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rlx.utils.errors import UsageError


class Extracting(nn.Module):
    """`extractor` sees the input but for its last `bypassed` values, such as a critic's action."""

    def __init__(
        self,
        in_features: int,
        bypassed: int,
        extractor: Callable[[int], nn.Module],
        hidden: Callable[[int], nn.Module],
    ) -> None:
        super().__init__()
        self._seen, self._bypassed = in_features - bypassed, bypassed
        self.extractor = extractor(self._seen)
        if not isinstance(self.extractor, nn.Module):
            raise UsageError("model.extractor must name a torch.nn.Module.")
        with torch.no_grad():
            outputs = self.extractor.eval()(torch.zeros(2, self._seen))
        if outputs.ndim != 2 or len(outputs) != 2:
            raise UsageError(
                f"model.extractor must map [batch, {self._seen}] to [batch, outputs]. For a batch "
                f"of 2, it gives {list(outputs.shape)}."
            )
        self.hidden = hidden(outputs.shape[1] + bypassed)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self._bypassed:
            return self.hidden(self.extractor(inputs))
        extracted = self.extractor(inputs[:, : self._seen])
        return self.hidden(torch.cat([extracted, inputs[:, self._seen :]], -1))
