"""What the exploration bonuses share: their settings, and RND's error."""

import torch
from torch import Tensor, nn

from rlx.addons.inputs import MinibatchQueue, MinibatchReplay
from rlx.core.addon import AddonConfig
from rlx.core.agent import Model
from rlx.core.schedule import Rate
from rlx.nn.networks import Network
from rlx.nn.normalizers import RewardNormalizer, RunningMoments
from rlx.utils.settings import Count, Fraction, Whole


class NoveltyConfig(AddonConfig):
    coef: Rate
    """The weight of the bonus, in the units of the reward."""
    lr: Rate
    """The learning rate."""
    batch_size: Count
    """New steps for each gradient step."""
    hidden: tuple[Count, ...]
    """The hidden layers of each network."""
    embedding_size: Count
    """The outputs of each network."""
    replay: Whole = 0
    """The latest steps that its batches are drawn from. With 0, it learns from each step once."""
    return_gamma: Fraction | None = None
    """If set, the bonus is divided by the standard deviation of its sum under this discount."""

    def minibatches(self) -> MinibatchQueue | MinibatchReplay:
        size = self.batch_size
        return MinibatchReplay(size, self.replay) if self.replay else MinibatchQueue(size)

    def normalizer(self, num_envs: int) -> "BonusNormalizer | None":
        return None if self.return_gamma is None else BonusNormalizer(num_envs, self.return_gamma)


class BonusNormalizer(RewardNormalizer):
    """A bonus's return goes on across episodes."""

    def scaled(self, bonus: Tensor) -> Tensor:
        return self(bonus, torch.zeros_like(bonus, dtype=torch.bool))


class RandomNetworkDistillation(nn.Module):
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
