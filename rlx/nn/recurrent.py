"""Recurrent cores, in plain tensor operations so that they trace and export."""

import torch
from torch import Tensor, nn

from rlx.core.agent import Model
from rlx.nn.networks import apply_to_rows, encoder_with_width, initialize_orthogonally
from rlx.nn.observations import Features

# For the network after a core. The hidden layers are inside the core, before its cell.
NO_LAYERS = Model(nn.Identity, normalize_obs=False)


class RecurrentCore(nn.Module):
    """The configured encoder, then a GRU or LSTM cell with torch's equations.

    The last action and reward skip the encoder. A state is zero at the start of an episode.
    """

    def __init__(self, model: Model, features: Features) -> None:
        super().__init__()
        assert model.core is not None
        self._is_lstm, self.width = model.core.kind == "lstm", model.core.width
        self.state_size = self.width * (2 if self._is_lstm else 1)
        self._encoded = features.size - features.last_step_size
        self.encoder, width = encoder_with_width(model, self._encoded)
        gates = self.width * (4 if self._is_lstm else 3)
        self.entry = nn.Linear(width + features.last_step_size, gates)
        self.loop = nn.Linear(self.width, gates)

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step, with any leading dimensions. Returns the output and the next state."""
        state = self._cell(self._input_terms(features), state)
        return state[..., : self.width], state

    def unroll(self, features: Tensor, state: Tensor, first: Tensor | None = None) -> Tensor:
        """The outputs for [time, batch, ...]. The state is reset at each `first`."""
        outputs = []
        for time, input_term in enumerate(self._input_terms(features).unbind()):
            if first is not None:
                state = torch.where(first[time, :, None], 0, state)
            state = self._cell(input_term, state)
            outputs.append(state[..., : self.width])
        return torch.stack(outputs)

    @torch.no_grad()
    def burn_in(self, features: Tensor, state: Tensor, is_real: Tensor) -> Tensor:
        """The state after [time, batch, ...], where a step that is not real changes nothing."""
        for time, input_term in enumerate(self._input_terms(features) if len(features) else ()):
            state = torch.where(is_real[time, :, None], self._cell(input_term, state), state)
        return state

    def initialize_orthogonally(self) -> None:
        initialize_orthogonally(self.encoder)
        for gates in (self.entry, self.loop):
            initialize_orthogonally(gates, gain=1.0)

    def _input_terms(self, features: Tensor) -> Tensor:
        """The inputs' term of each gate. It is computed for all time steps at once."""
        if self._encoded == features.shape[-1]:
            return self.entry(apply_to_rows(self.encoder, features))
        encoded = apply_to_rows(self.encoder, features[..., : self._encoded])
        return self.entry(torch.cat([encoded, features[..., self._encoded :]], -1))

    def _cell(self, input_term: Tensor, state: Tensor) -> Tensor:
        if self._is_lstm:
            output, cell = state.chunk(2, -1)
            write, keep, candidate, show = (input_term + self.loop(output)).chunk(4, -1)
            cell = keep.sigmoid() * cell + write.sigmoid() * candidate.tanh()
            return torch.cat([show.sigmoid() * cell.tanh(), cell], -1)
        (reset, keep, candidate), own = input_term.chunk(3, -1), self.loop(state).chunk(3, -1)
        candidate = (candidate + (reset + own[0]).sigmoid() * own[2]).tanh()
        return candidate + (keep + own[1]).sigmoid() * (state - candidate)
