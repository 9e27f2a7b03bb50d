"""What the exploration bonuses share: their inputs, their training data, and RND's error."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from rlx.core.addon import Addon
from rlx.core.agent import Model
from rlx.core.batch import obs_from
from rlx.core.optim import Optimizer, OptimizerConfig
from rlx.core.schedule import Rate
from rlx.core.settings import Count, Settings
from rlx.core.spec import LAST_STEP, MASK, Columns, EnvSpec
from rlx.core.state import Stateful
from rlx.nn.networks import Network
from rlx.nn.normalizers import RunningMoments
from rlx.nn.observations import Features

_CLIP = 5  # Standard deviations.


class NoveltyConfig(Settings):
    coef: Rate
    lr: Rate
    batch_size: Count
    hidden: tuple[Count, ...]
    features: Count


def optimizer_for(addon: Addon, name: str, weights: Iterable[Tensor], lr: Rate) -> Optimizer:
    return Optimizer(weights, OptimizerConfig(), addon.rates.add(f"{name}_lr", lr))


class Inputs(nn.Module):
    """The env's own observation as a vector, with every value standardised, pixels too."""

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        leaves = tuple(leaf for leaf in spec.obs if leaf.name not in (MASK, LAST_STEP))
        self.names = [leaf.name for leaf in leaves]
        self.features = Features(leaves, normalize=False)
        self.moments = RunningMoments(self.features.size)

    def raw(self, rows: Columns, field: str) -> Tensor:
        device, prefix = self.moments.mean.device, field.removesuffix("obs")
        columns = {name: torch.tensor(rows[prefix + name], device=device) for name in self.names}
        return self.features(obs_from(columns))

    def forward(self, raw: Tensor) -> Tensor:
        return ((raw - self.moments.mean.float()) / self.moments.std()).clamp(-_CLIP, _CLIP)


class Lessons(Stateful):
    """Deals out each transition once, in shuffled batches of a fixed size."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.waiting: list[Columns] = []

    def add(self, rows: Columns) -> Iterator[Columns]:
        self.waiting.append({name: array.copy() for name, array in rows.items()})
        count = sum(len(next(iter(part.values()))) for part in self.waiting)
        if count < self.size:
            return
        joined = {name: np.concatenate([part[name] for part in self.waiting]) for name in rows}
        order, used = torch.randperm(count, device="cpu").numpy(), count - count % self.size
        self.waiting = [{name: array[order[used:]] for name, array in joined.items()}]
        for picks in order[:used].reshape(-1, self.size):
            yield {name: array[picks] for name, array in joined.items()}


def flattened(chunk: Columns, names: Iterable[str]) -> Columns:
    """These fields, [time * env, ...]."""
    return {name: chunk[name].reshape(-1, *chunk[name].shape[2:]) for name in names}


class Distillation(nn.Module):
    """A predictor of a fixed random network, and the moments of its errors."""

    def __init__(self, model: Model, inputs: int, features: int) -> None:
        super().__init__()
        self.predictor, self.fixed = (Network(model, inputs, features) for _ in range(2))
        for network in (self.predictor, self.fixed.requires_grad_(False)):
            network.initialize_orthogonally(head_gain=1.0)
        self.moments = RunningMoments()

    def forward(self, inputs: Tensor) -> Tensor:
        return (self.predictor(inputs) - self.fixed(inputs)).square().mean(-1)

    def measure(self, inputs: Tensor) -> Tensor:
        """The errors, which count toward their moments."""
        errors = self(inputs)
        self.moments.update(errors)
        return errors
