"""Augmented temporal contrast (Stooke et al. 2021): the trunk learns to match nearby frames."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from rlx.compiler.steps import step
from rlx.core.addon import Addon, AddonConfig, AddonContext
from rlx.core.agent import Agent
from rlx.core.batch import Obs
from rlx.core.data_spec import DataSpec
from rlx.core.protocols import TransitionSampler
from rlx.core.schedule import Rate
from rlx.nn import MLP, Policy, Target
from rlx.nn.observations import Features
from rlx.ops.images import shifted
from rlx.utils.errors import UsageError
from rlx.utils.settings import Count, Positive, Tau, Whole

_MOST_EMPTY_BATCHES = 100


class ATCConfig(AddonConfig):
    update_ratio: Rate
    """ATC's updates for each gradient step of the agent."""
    first_updates: Whole = 0
    """Further updates on the steps of the agent's warm-up, before the agent learns."""
    lr: Rate
    """The learning rate."""
    warmup: Whole
    """ATC's first updates, over which its learning rate rises from 0."""
    max_grad_norm: Positive | None
    """Clips the gradient norm. `null` does not."""
    batch_size: Annotated[Count, Field(ge=2)]
    """Pairs of observations in each update."""
    gap: Count
    """Env steps from the anchor to the positive."""
    shift: Whole
    """The most pixels by which an image is shifted at random."""
    embedding_size: Count
    """The width of the code in which observations are compared."""
    hidden: tuple[Count, ...]
    """The hidden layers of the predictor."""
    tau: Tau
    """The Polyak coefficient of the momentum encoder."""


class ATC(Addon):
    Config = ATCConfig

    config: ATCConfig

    def __init__(self, config: ATCConfig, context: AddonContext) -> None:
        super().__init__(config, context)
        if (trunk := self.features.trunk) is None:
            raise UsageError(
                "addon=atc trains a shared trunk, and this run has none. It needs an image in the "
                "observation, as env.pixels=84 gives, and model.vision.shared=true."
            )
        if (
            context.data_spec.keeps_only_latest_chunk
            and config.gap >= context.data_spec.chunk_steps
        ):
            raise UsageError("addon.atc.gap must be less than algo.rollout_steps.")
        if config.first_updates and not (
            context.data_spec.is_off_policy and context.data_spec.warmup
        ):
            raise UsageError("addon.atc.first_updates needs an off-policy agent with a warm-up.")
        size, hidden = config.embedding_size, config.hidden
        self.compressor = nn.Linear(trunk.size, size)
        self.predictor = nn.Sequential(
            *MLP(size, hidden, "relu"), nn.Linear((size, *hidden)[-1], size)
        )
        self.bilinear = nn.Linear(size, size, bias=False)
        encoder = nn.Sequential(trunk.convolutions, self.compressor)
        self.momentum = Target(encoder)
        self.scheduled_lr, self.lr = self.rates.add("atc_lr", config.lr), torch.zeros(())
        weights = nn.ModuleList([encoder, self.predictor, self.bilinear]).parameters()
        self.optimizer = self.make_optimizer(weights, self.lr, config.max_grad_norm)
        self.rates.add("atc_update_ratio", config.update_ratio)
        self.updates, self.owed, self.has_paired = 0, 0.0, False

    @classmethod
    def why_unsupported(cls, agent: type[Agent], data_spec: DataSpec) -> str | None:
        return None if agent.shares_trunk else "cannot share an image trunk"

    @property
    def samples_buffer(self) -> bool:
        return True

    @property
    def needs_saved_buffer(self) -> bool:
        return self.config.first_updates > 0

    @property
    def features(self) -> Features:
        assert isinstance(self.context.policy, Policy)
        return self.context.policy.features

    def needs_fitting(self) -> bool:
        is_time = self.context.clock.step >= self.context.data_spec.warmup
        return is_time and self.updates < self.config.first_updates

    def learn(self, sampler: TransitionSampler, updates: int) -> None:
        self.owed += updates * self.context.clock.read(self.config.update_ratio)
        while self.owed >= 1:
            self.owed -= 1
            self.fit_step(sampler)

    def fit_step(self, sampler: TransitionSampler) -> None:
        config = self.config
        if not self.updates:
            self.momentum.follow()  # The trunk may have been loaded, or trained, by now.
        self.updates += 1
        self.lr.copy_(self.scheduled_lr * min(1, self.updates / max(1, config.warmup)))
        anchor, positive, in_one_episode = sampler.pairs(config.batch_size, config.gap)
        self.has_paired = self.has_paired or in_one_episode.is_meta or bool(in_one_episode.any())
        if self.has_paired:
            self.learn_atc(self.augmented(anchor), self.augmented(positive), in_one_episode)
        else:
            self.require_pairs()
        trunk = self.features.trunk
        if self.updates == config.first_updates and trunk and trunk.target:
            trunk.target.follow()  # It would still be the untrained trunk.

    def require_pairs(self) -> None:
        if self.updates >= _MOST_EMPTY_BATCHES:
            raise UsageError(
                f"addon=atc finds no two steps of one episode that are {self.config.gap} apart. "
                "Lower addon.atc.gap, or raise algo.learning_starts."
            )

    def augmented(self, obs: Obs) -> Obs:
        leaves, most = {"": obs} if isinstance(obs, Tensor) else obs, self.config.shift
        return {leaf.key: shifted(leaves[leaf.key], most) for leaf in self.context.spec.images}

    @step
    def learn_atc(self, anchor: Obs, positive: Obs, in_one_episode: Tensor) -> None:
        logits = self.logits(anchor, positive)
        share = in_one_episode / in_one_episode.sum().clamp(min=1)
        loss = -(share * logits.log_softmax(-1).diagonal()).sum()
        self.optimizer.minimize(loss)
        self.momentum.follow(self.config.tau)
        is_right = logits.argmax(-1) == torch.arange(len(logits), device=logits.device)
        self.metrics.add("loss/atc", loss)
        self.metrics.add("atc/accuracy", (share * is_right).sum())

    def logits(self, anchor: Obs, positive: Obs) -> Tensor:
        """How well each anchor matches each positive: [anchors, positives]."""
        features = self.features
        assert features.trunk is not None
        code = self.compressor(features.trunk.convolutions(features.pixels(anchor)))
        return (
            self.bilinear(code + self.predictor(code)) @ self.momentum(features.pixels(positive)).T
        )
