"""TD7's networks, which see learned embeddings beside the state and the action."""

import torch
from torch import Tensor, nn

from rlx.core.agent import Model
from rlx.core.batch import Obs
from rlx.core.spec import EnvSpec
from rlx.nn.networks import Network, Target
from rlx.nn.observations import Features
from rlx.nn.policies import Policy


def avg_l1_norm(values: Tensor) -> Tensor:
    """The paper's AvgL1Norm: each row is scaled to a mean absolute value of 1."""
    return values / values.abs().mean(-1, keepdim=True).clamp(min=1e-8)


class Embedder(nn.Module):
    """Embeds a state, and predicts the embedding of the next from that and an action."""

    def __init__(self, model: Model, features: int, action_size: int, size: int) -> None:
        super().__init__()
        self.state = Network(model, features, size)
        self.transition = Network(model.without_vision(), size + action_size, size)

    def forward(self, features: Tensor) -> Tensor:
        return avg_l1_norm(self.state(features))

    def predict(self, embedding: Tensor, action: Tensor) -> Tensor:
        return self.transition(torch.cat([embedding, action], -1))


class EmbeddingNetwork(Network):
    """Embeds its first input, and joins that with `count` given embeddings before the hidden
    layers.
    """

    def __init__(self, model: Model, inputs: int, size: int, count: int, outputs: int) -> None:
        super().__init__(model.without_vision(), (1 + count) * size, outputs)
        self.stem = Network(model.vision_alone(), inputs, size)

    def forward(self, inputs: Tensor, *embeddings: Tensor) -> Tensor:
        return super().forward(torch.cat([avg_l1_norm(self.stem(inputs)), *embeddings], -1))


class EmbeddingCritics(nn.ModuleList):
    def __init__(self, model: Model, inputs: int, size: int, count: int) -> None:
        model = model.for_critic()
        super().__init__(EmbeddingNetwork(model, inputs, size, 2, 1) for _ in range(count))

    def forward(
        self, state: Tensor, action: Tensor, embedding: Tensor, predicted: Tensor
    ) -> Tensor:
        """[count, batch]."""
        inputs = torch.cat([state, action], -1)
        return torch.stack([member(inputs, predicted, embedding).squeeze(-1) for member in self])


class _Chain(nn.Module):
    """Every module between an observation and the action."""

    def __init__(self, features: Features, embed: Network, actor: EmbeddingNetwork) -> None:
        super().__init__()
        self.features, self.embed, self.actor = features, embed, actor

    def forward(self, obs: Obs) -> Tensor:
        state = self.features(obs)
        return self.actor(state, avg_l1_norm(self.embed(state))).tanh()


class EmbeddedPolicy(Policy):
    """TD7's actor. It takes embeddings from `settled`, a periodic copy of `embedder`.

    With `keeps_best`, calling it uses `best`, the policy checkpoint, and not the current actor.
    """

    def __init__(
        self, spec: EnvSpec, model: Model, embedders: Model, size: int, keeps_best: bool
    ) -> None:
        def actor(model: Model, inputs: int, outputs: int) -> EmbeddingNetwork:
            return EmbeddingNetwork(model, inputs, size, 1, outputs)

        super().__init__(spec, model, spec.action.continuous, actor)
        self.embedder = Embedder(embedders, self.features.size, spec.action.size, size)
        self.settled = Target(self.embedder)
        chain = _Chain(self.features, self.settled.copy.state, self.network)
        self._chain = (chain,)  # In a tuple, so that its weights are not saved again.
        self.best = Target(chain) if keeps_best else None

    def encoder_names(self) -> list[str]:
        return ["network.encoder", "network.stem", "embedder.state"]

    def own_parameters(self) -> list[nn.Parameter]:
        return list(self.network.parameters())

    def current_action(self, obs: Obs) -> Tensor:
        return self._chain[0](obs)

    def forward(self, obs: Obs) -> Tensor:
        return self.current_action(obs) if self.best is None else self.best(obs)
