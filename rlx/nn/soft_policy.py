"""SAC's policy: a squashed Gaussian, a mixture of them, or a hybrid action's choices with one."""

from typing import Annotated, Literal, Self

from pydantic import model_validator
from torch import Tensor

from rlx.core.agent import Model
from rlx.core.batch import Obs
from rlx.core.spec import EnvSpec
from rlx.nn.distributions import Gaussian, masked
from rlx.nn.held_noise import GSDEConfig, StateDependentNoise
from rlx.nn.hybrid import ActionHead, conditional_network, hybrid_combinations
from rlx.nn.networks import Critics, Network
from rlx.nn.policies import Policy, RecurrentPolicy
from rlx.nn.squashed import Squashed, TanhGaussian, TanhMixture
from rlx.utils.errors import UsageError
from rlx.utils.settings import AnyCase, Count, Real, Settings


class GaussianConfig(Settings):
    log_std_range: tuple[Real, Real]
    """The range of the policy's log standard deviation."""
    log_std_form: Annotated[Literal["clamp", "tanh"], AnyCase] = "clamp"
    """How the network's output is brought into that range."""

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.log_std_range[0] >= self.log_std_range[1]:
            raise ValueError("log_std_range should be [low, high]")
        return self

    def gaussian(self, outputs: Tensor) -> Gaussian:
        """From a network's means, followed by what becomes the log standard deviations."""
        (mean, raw), (low, high) = outputs.chunk(2, -1), self.log_std_range
        if self.log_std_form == "tanh":
            return Gaussian(mean, low + 0.5 * (high - low) * (1 + raw.tanh()))
        return Gaussian(mean, raw.clamp(low, high))


class SoftPolicyConfig(GaussianConfig):
    components: Count
    """The number of Gaussians in the policy's mixture."""
    action_head: ActionHead
    """For hybrid actions: how the continuous part depends on the discrete choice."""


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
        self._gaussian = config.gaussian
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


class GSDESoftPolicy(SoftPolicy):
    """Its network gives only the means, clipped to [-2, 2]. The spread is that of gSDE's noise."""

    def __init__(self, spec: EnvSpec, model: Model, config: GSDEConfig) -> None:
        config.require_gsde_fits(spec.action, model)
        Policy.__init__(self, spec, model, spec.action.continuous)
        self.joint = None
        self.noise = StateDependentNoise(self.network.head.in_features, spec.action.size, config)

    def distribution(self, features: Tensor, obs: Obs) -> TanhGaussian:
        hidden = self.network.encoder(features)
        return TanhGaussian(Gaussian(self._mean(hidden), self.noise.log_std(hidden)))

    def explore(self, obs: Obs, carry: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.network.encoder(self.features(obs))
        noise, carry = self.noise.sample(hidden, carry)
        return (self._mean(hidden) + noise).tanh(), carry

    def _mean(self, hidden: Tensor) -> Tensor:
        return self.network.head(hidden).clamp(-2, 2)


class RecurrentSoftPolicy(RecurrentPolicy):
    """A squashed Gaussian, after a recurrent core."""

    def __init__(self, spec: EnvSpec, model: Model, config: GaussianConfig) -> None:
        super().__init__(spec, model, 2 * spec.action.continuous)
        self._gaussian = config.gaussian

    def distribution(self, inputs: Tensor) -> TanhGaussian:
        return TanhGaussian(self._gaussian(self.network(inputs)))

    def greedy_action(self, inputs: Tensor, obs: Obs) -> Tensor:
        return self.distribution(inputs).normal.mean.tanh()
