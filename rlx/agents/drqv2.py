"""DrQ-v2: Yarats et al. 2022, arXiv:2107.09645.

DrQ-v2 is TD3 for images. One CNN, which only the critics train, sees randomly shifted images. The
TD target has 3-step returns, and only the critics have target networks. One falling standard
deviation is that of the noise in acting, in the TD target, and in the actor's loss.
"""

import torch
from torch import Tensor

from rlx.agents.td3 import TD3, TD3Config
from rlx.agents.variants import plus_extra
from rlx.core.batch import Batch
from rlx.nn import Target


class DrQv2Config(TD3Config):
    bc_coef: None = None
    """Always `null`: it has no cloning loss."""


class DrQv2(TD3):
    Config = DrQv2Config
    compilable = True

    def make_targets(self) -> None:
        self.target_critic = Target(self.critic)

    def update_targets(self) -> None:
        self.target_critic.follow(self.config.tau)

    @torch.no_grad()
    def td_target(self, batch: Batch) -> Tensor:
        """y = r + discount * min Q'(s', pi(s') + noise), with the online CNN and actor: [batch]."""
        features = self.policy.features(batch.next_obs)
        next_q = self.target_critic(features, self.smoothed(self.policy.network(features).tanh()))
        return batch.reward + batch.discount * next_q.amin(0)

    def update_actor(self, features: Tensor, batch: Batch) -> None:
        """Maximise min Q(s, pi(s) + noise). The gradient passes straight through the clipping."""
        action = self.policy.network(features).tanh()
        noisy = action + (self.smoothed(action) - action).detach()
        loss = -self.critic(features, noisy).amin(0).mean()
        loss = plus_extra(self, "actor", loss, self.extra_actor_loss(batch, action))
        self.descend("actor", self.actor_optimizer, loss)
