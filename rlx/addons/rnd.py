"""Random network distillation (Burda et al. 2019): the bonus is a predictor's error."""

import torch
from torch import Tensor

from rlx.addons.inputs import NormalizedObs, flattened
from rlx.addons.novelty import NoveltyConfig, RandomNetworkDistillation
from rlx.compiler.steps import step
from rlx.core.addon import AddonContext, Bonus
from rlx.core.spec import Array, Columns

_MAX_BONUS = 10  # Before the coefficient. At first, the errors' standard deviation is nearly 0.


class RND(Bonus):
    Config = NoveltyConfig
    added = ("normalizer",)

    def __init__(self, config: NoveltyConfig, context: AddonContext) -> None:
        super().__init__(config, context)
        self.inputs, self.lessons = NormalizedObs(context.spec), config.minibatches()
        size = self.inputs.features.size
        self.networks = RandomNetworkDistillation(
            context.make_model(config.hidden), size, config.embedding_size
        )
        self.optimizer = self.scheduled_optimizer("rnd", self.networks.parameters(), config.lr)
        self.coef = self.rates.add("rnd_coef", config.coef)
        self.normalizer = config.normalizer(context.spec.num_envs)

    def bonus(self, chunk: Columns) -> Array:
        rows = flattened(chunk, [f"next_{name}" for name in self.inputs.names])
        bonus = self.rnd_bonus(self.inputs.flatten(rows, "next_obs"), len(chunk["first"]))
        for batch in self.lessons.add(rows):
            self.learn_rnd(self.inputs.flatten(batch, "next_obs"))
        return self.to_numpy(bonus).reshape(chunk["first"].shape)

    @step
    @torch.no_grad()
    def rnd_bonus(self, raw: Tensor, length: int) -> Tensor:
        self.inputs.moments.update(raw)
        errors = self.networks.measure(self.inputs(raw))
        if self.normalizer:
            bonus = self.normalizer.scaled(errors.view(length, -1))
        else:
            bonus = (errors / self.networks.moments.std()).clamp(max=_MAX_BONUS)
        self.metrics.add("bonus/rnd", bonus)
        return self.coef * bonus

    @step
    def learn_rnd(self, raw: Tensor) -> None:
        loss = self.networks(self.inputs(raw)).mean()
        self.optimizer.minimize(loss)
        self.metrics.add("loss/rnd", loss)
