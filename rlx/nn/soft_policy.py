"""SAC's policy: a squashed Gaussian, a mixture of them, or a hybrid action's choices with one."""

from typing import Self

from pydantic import model_validator
from torch import Tensor

from rlx.core.agent import Model
from rlx.core.batch import Obs
from rlx.core.spec import EnvSpec
from rlx.nn.distributions import Gaussian, masked
from rlx.nn.hybrid import ActionHead, conditional_network, hybrid_combinations
from rlx.nn.networks import Critics, Network
from rlx.nn.policies import Policy
from rlx.nn.squashed import Squashed, TanhGaussian, TanhMixture
from rlx.utils.errors import UsageError
from rlx.utils.settings import Count, Real, Settings


class SoftPolicyConfig(Settings):
    log_std_range: tuple[Real, Real]
    """The policy's log standard deviation is clamped to this range."""
    components: Count
    """The number of Gaussians in the policy's mixture."""
    action_head: ActionHead
    """For hybrid actions: how the continuous part depends on the discrete choice."""

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.log_std_range[0] >= self.log_std_range[1]:
            raise ValueError("log_std_range should be [low, high]")
        return self


class SoftPolicy(Policy):
    """Its outputs: a logit for each component, if there are several; then means and log stds."""

    def __init__(self, spec: EnvSpec, model: Model, config: SoftPolicyConfig) -> None:
        action, head = spec.action, config.action_head
        if action.choices and config.components > 1:
            raise UsageError(
                "algo.components needs actions that are all continuous. With hybrid ones, "
                "algo.action_head=per_choice has a Gaussian for each choice."
            )
        joint = hybrid_combinations(action) if action.choices else None
        parts = joint.count if joint else config.components
        logits = parts if joint or parts > 1 else 0
        gaussians = 1 if joint and head == "independent" else parts
        network = conditional_network(head, joint) if joint else Network
        super().__init__(spec, model, logits + gaussians * 2 * action.continuous, network)
        self.joint, self._logits, self._gaussians = joint, logits, gaussians
        self._log_std_range = config.log_std_range
        self._critic: tuple[Critics, ...] = ()  # In a tuple, so that it is no part of the actor.

    def set_critics(self, critic: Critics) -> None:
        """A mixture's deterministic action is the component mean with the highest Q value."""
        self._critic = (critic,)

    def distribution(self, features: Tensor, obs: Obs) -> Squashed:
        """pi(.|s), given the `features` of `obs`. `obs` itself gives any action mask."""
        outputs, count, mask = self.network(features), self._logits, self.features.mask(obs)
        if not count:
            return TanhGaussian(self._gaussian(outputs))
        logits = masked(outputs[:, :count], self.joint.allowed(mask) if self.joint else None)
        blocks = outputs[:, count:].unflatten(-1, (self._gaussians, -1)).expand(-1, count, -1)
        return TanhMixture(logits.log_softmax(-1), self._gaussian(blocks), self.joint)

    def forward(self, obs: Obs) -> Tensor:
        features = self.features(obs)
        pi = self.distribution(features, obs)
        means = pi.normal.mean
        if isinstance(pi, TanhGaussian):
            return means.tanh()
        if pi.joint is not None:
            return pi.action(means, pi.log_weights.argmax(-1))
        q = self._critic[0](features, means.tanh().transpose(0, 1)).amin(0)
        return pi.action(means, q.argmax(0))

    def _gaussian(self, outputs: Tensor) -> Gaussian:
        mean, log_std = outputs.chunk(2, -1)
        return Gaussian(mean, log_std.clamp(*self._log_std_range))
