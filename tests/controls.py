"""Algorithms with their own idea taken out, for algo._target_=tests.controls.Name."""

import torch

from rlx.agents.crossq import CrossQ
from rlx.nn.batch_norm import batch_statistics


class TwoPasses(CrossQ):
    """CrossQ whose critics standardise (s, a) and (s', a') each by its own statistics."""

    compilable = True

    def update_critic(self, features, batch):
        with torch.no_grad(), batch_statistics(self.policy, False):
            next_features = self.policy.features(batch.next_obs)
            sample = self.policy.distribution(next_features, batch.next_obs).sample_with_log_prob()
            next_q = self.critic(next_features, sample.action).amin(0)
            y = batch.reward + batch.discount * (next_q + self.entropy_bonus(sample.log_prob))
        q = self.critic(features, batch.action)
        self.descend("critic", self.critic_optimizer, (q - y).square().mean())
        return (q.detach() - y).abs().mean(0)
