"""Revisited behaviour-regularised actor-critic (ReBRAC): Tarasov et al. 2023, arXiv:2305.09836.

ReBRAC is TD3+BC with deeper networks, LayerNorm in the critics, and a second penalty: the TD target
is lowered by the distance from the target action to the one that the data took next.
"""

from dataclasses import replace

import torch
from torch import Tensor

from rlx.agents.td3_bc import TD3BC, TD3BCConfig
from rlx.core.agent import Model
from rlx.core.batch import Batch
from rlx.core.data_spec import DataSpec
from rlx.utils.settings import NonNegative


class ReBRACConfig(TD3BCConfig):
    critic_bc_coef: NonNegative
    """The weight of the distance to the data's next action, in the TD target."""
    critic_layer_norm: bool
    """Gives the critics LayerNorm, even if `model.layer_norm` is false."""

    def data_spec(self, num_envs: int) -> DataSpec:
        return replace(super().data_spec(num_envs), needs_next_action=True)

    def critic_model(self, model: Model) -> Model:
        return model.variant(layer_norm=True) if self.critic_layer_norm and model.variant else model


class ReBRAC(TD3BC):
    Config = ReBRACConfig
    compilable = True

    config: ReBRACConfig

    @torch.no_grad()
    def td_target(self, batch: Batch) -> Tensor:
        """y = r + discount * (min Q'(s', a') - critic_bc_coef * |a' - the data's next action|^2).

        a' is pi'(s') with TD3's noise. After a time limit the data has no next action, and there is
        no penalty.
        """
        assert batch.next_action is not None and batch.has_next_action is not None
        features = self.policy.features.target_features(batch.next_obs)
        action = self.smoothed(self.target_actor(features).tanh())
        distance = batch.has_next_action * (action - batch.next_action).square().sum(-1)
        next_q = self.target_critic(features, action).amin(0)
        return batch.reward + batch.discount * (next_q - self.config.critic_bc_coef * distance)

    def actor_terms(self, features: Tensor, action: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Here Q is the minimum of the critics, and the squares are summed."""
        return self.critic(features, action).amin(0), (action - batch.action).square().sum(-1)
