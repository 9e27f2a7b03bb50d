"""Never Give Up's bonus (Badia et al. 2020): episodic novelty, scaled by lifelong novelty."""

import numpy as np
import torch
from torch import Tensor, nn

from rlx.addons.episodic import EpisodicMemory
from rlx.addons.inputs import NormalizedObs, flattened
from rlx.addons.novelty import NoveltyConfig, RandomNetworkDistillation
from rlx.compiler.steps import step
from rlx.core.addon import AddonContext, Bonus
from rlx.core.spec import Array, Columns
from rlx.nn.networks import Network
from rlx.nn.product import ProductHead, product_size
from rlx.utils.settings import Count

_MOST_LIFELONG = 5
_INVERSE_WIDTH = 128


class NGUConfig(NoveltyConfig):
    neighbours: Count
    """The nearest embeddings in the episode's memory that the novelty is computed from."""
    memory: Count
    """The most embeddings that are kept for each env."""


class NGU(Bonus):
    Config = NGUConfig
    needs_whole_episodes = True
    added = ("normalizer",)

    def __init__(self, config: NGUConfig, context: AddonContext) -> None:
        super().__init__(config, context)
        spec = context.spec
        self.inputs, self.lessons = NormalizedObs(spec), config.minibatches()
        model, size = context.make_model(config.hidden), self.inputs.features.size
        self.lifelong = RandomNetworkDistillation(model, size, config.embedding_size)
        # It is trained to predict the action between two states, so it keeps what the agent
        # controls.
        self.embedding = Network(model, size, config.embedding_size)
        self.inverse = nn.Sequential(
            nn.Linear(2 * config.embedding_size, _INVERSE_WIDTH),
            nn.ReLU(),
            nn.Linear(_INVERSE_WIDTH, product_size(spec.action)),
        )
        self.product = ProductHead(spec.action, None)
        learned = nn.ModuleList([self.lifelong, self.embedding, self.inverse])
        self.optimizer = self.scheduled_optimizer("ngu", learned.parameters(), config.lr)
        self.memory = EpisodicMemory(
            spec.num_envs, config.embedding_size, config.neighbours, config.memory
        )
        self.coef = self.rates.add("ngu_coef", config.coef)
        self.normalizer = config.normalizer(context.spec.num_envs)

    def bonus(self, chunk: Columns) -> Array:
        names = [prefix + name for name in self.inputs.names for prefix in ("", "next_")]
        rows, first = flattened(chunk, [*names, "action"]), chunk["first"]
        *embedded, lifelong = self.embed_and_score(*self.states(rows))
        before, after = (self.to_numpy(part).reshape(*first.shape, -1) for part in embedded)
        episodic = np.zeros(first.shape, np.float32)
        for time, env in np.ndindex(first.shape):
            if first[time, env]:
                self.memory.clear(env)
                self.memory.visit(env, before[time, env])
            episodic[time, env] = self.memory.visit(env, after[time, env])
        for batch in self.lessons.add(rows):
            self.learn_ngu(*self.states(batch), torch.tensor(batch["action"], device=self.device))
        bonus = torch.tensor(episodic, device=self.device) * lifelong.view(first.shape)
        bonus = self.normalizer.scaled(bonus) if self.normalizer else bonus
        self.metrics.add("bonus/ngu", bonus)
        return self.to_numpy(self.coef * bonus)

    def states(self, rows: Columns) -> tuple[Tensor, Tensor]:
        return self.inputs.flatten(rows, "obs"), self.inputs.flatten(rows, "next_obs")

    @step
    @torch.no_grad()
    def embed_and_score(self, raw: Tensor, next_raw: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Both states' embeddings, and the second's lifelong novelty."""
        self.inputs.moments.update(next_raw)
        state, next_state, moments = self.inputs(raw), self.inputs(next_raw), self.lifelong.moments
        surprise = (self.lifelong.measure(next_state) - moments.mean.float()) / moments.std()
        lifelong = (1 + surprise).clamp(1, _MOST_LIFELONG)
        return self.embedding(state), self.embedding(next_state), lifelong

    @step
    def learn_ngu(self, raw: Tensor, next_raw: Tensor, action: Tensor) -> None:
        state, next_state = self.inputs(raw), self.inputs(next_raw)
        guess = self.inverse(torch.cat([self.embedding(state), self.embedding(next_state)], -1))
        inverse, error = -self.product(guess, None).log_prob(action), self.lifelong(next_state)
        self.optimizer.minimize(inverse.mean() + error.mean())
        self.metrics.add("loss/ngu_inverse", inverse)
        self.metrics.add("loss/ngu_rnd", error)
