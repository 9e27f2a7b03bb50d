"""A state-value critic: a network of its own, or a head on the policy's hidden layers."""

import torch
from torch import Tensor, nn

from rlx.core.agent import Model
from rlx.nn.distributions import Distribution
from rlx.nn.networks import Network, apply_to_rows
from rlx.nn.policies import ProductPolicy
from rlx.nn.recurrent import NO_LAYERS, RecurrentCore

Inputs = tuple[Tensor, Tensor]  # Of the policy's network, and of the critic's.


class ValueCritic(nn.Module):
    def __init__(self, policy: ProductPolicy, model: Model, outputs: int, is_head: bool) -> None:
        super().__init__()
        self.is_head = is_head
        model = model if is_head else model.for_critic()
        self.core = RecurrentCore(model, policy.features) if model.core and not is_head else None
        self.state_size = self.core.state_size if self.core else 0
        if is_head or self.core:
            self.network = Network(NO_LAYERS, policy.network.head.in_features, outputs)
        else:
            self.network = Network(model, policy.features.size, outputs)

    def value(self, policy: ProductPolicy, inputs: Inputs) -> Tensor:
        is_head = self.is_head
        return self.network(
            apply_to_rows(policy.network.encoder, inputs[0]) if is_head else inputs[1]
        )

    def initialize_orthogonally(self) -> None:
        self.network.initialize_orthogonally(head_gain=1.0)
        if self.core:
            self.core.initialize_orthogonally()


def policy_and_value(
    policy: ProductPolicy, critic: ValueCritic, inputs: Inputs, mask: Tensor | None
) -> tuple[Distribution, Tensor]:
    """The action distribution and the values. Layers that they share run once."""
    hidden = apply_to_rows(policy.network.encoder, inputs[0])
    value = critic.network(hidden if critic.is_head else inputs[1])
    return policy.distribution_after(hidden, mask), value


def step_cores(
    policy: ProductPolicy, critic: ValueCritic, state: Tensor, carry: Tensor | None
) -> tuple[Inputs, Tensor | None]:
    """One step through the recurrent cores, if any. Returns the networks' inputs and the next
    carry.
    """
    if policy.core is None or carry is None:
        return (state, state), None
    hidden, own = policy.core(state, carry[..., : policy.state_size])
    if critic.core is None:
        return (hidden, hidden), own
    critics_hidden, critics = critic.core(state, carry[..., policy.state_size :])
    return (hidden, critics_hidden), torch.cat([own, critics], -1)


def unroll_cores(
    policy: ProductPolicy,
    critic: ValueCritic,
    state: Tensor,
    carry: Tensor | None,
    first: Tensor | None,
) -> Inputs:
    """The same for sequences, [time, batch, ...], from the carry at their first step."""
    if policy.core is None or carry is None:
        return state, state
    hidden = policy.core.unroll(state, carry[0, :, : policy.state_size], first)
    if critic.core is None:
        return hidden, hidden
    return hidden, critic.core.unroll(state, carry[0, :, policy.state_size :], first)
