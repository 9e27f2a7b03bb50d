"""Returns. Every argument of a sum along time is [time, env] unless it says otherwise."""

import torch
from torch import Tensor

_RESCALING_SLOPE = 1e-3


def discounted_sum(value: Tensor, discount: Tensor) -> Tensor:
    """Solve y[t] = value[t] + discount[t] * y[t + 1], with y = 0 after the last step.

    Each pass doubles the horizon, so a traced graph has log(time) stages rather than time.
    """
    reach = 1
    while reach < len(value):
        beyond = torch.zeros_like(value[:reach])
        value = value + discount * torch.cat([value[reach:], beyond])
        discount = discount * torch.cat([discount[reach:], beyond])
        reach *= 2
    return value


def running_return(reward: Tensor, first: Tensor, before: Tensor, gamma: float) -> Tensor:
    """The discounted sum of each episode's rewards so far; `before`, [env], precedes step 0."""
    discount = gamma * ~first
    reward = torch.cat([reward[:1] + discount[:1] * before, reward[1:]])
    return discounted_sum(reward.flip(0), discount.flip(0)).flip(0)


def gae(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """Generalised advantage estimates (Schulman et al. 2016).

    Termination cuts the bootstrap from `next_value`; either kind of episode end cuts the trace.
    """
    error = reward + gamma * ~terminated * next_value - value
    return discounted_sum(error, gamma * gae_lambda * ~(terminated | truncated))


def lambda_return(
    reward: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    trace: float,
) -> Tensor:
    """G_t = r_t + gamma * ((1 - trace) * next_value_t + trace * G_{t+1}).

    At a time limit, and at the last step, `next_value` alone counts. At a termination neither does.
    """
    goes_on = torch.cat([~truncated[:-1], torch.zeros_like(truncated[-1:])])
    discount, onward = gamma * ~terminated, trace * goes_on
    return discounted_sum(reward + discount * (1 - onward) * next_value, discount * onward)


def retrace(
    reward: Tensor, discount: Tensor, q: Tensor, next_value: Tensor, ratio: Tensor, first: Tensor
) -> Tensor:
    """Retrace targets (Munos et al. 2016) for `q`, the values of the actions taken.

    `ratio` is the policy's probability of each over the behaviour's. The trace stops before a
    `first` step, and after the last, where `next_value` alone counts.
    """
    trace = ratio.clamp(max=1) * ~first
    onward = discount * torch.cat([trace[1:], torch.zeros_like(trace[:1])])
    return q + discounted_sum(reward + discount * next_value - q, onward)


def rescale(value: Tensor) -> Tensor:
    """The invertible squashing of values from Pohlen et al. 2018."""
    return value.sign() * ((value.abs() + 1).sqrt() - 1) + _RESCALING_SLOPE * value


def unrescale(value: Tensor) -> Tensor:
    # The root of the quadratic in sqrt(|x| + 1), in the form that subtracts nothing.
    constant = value.abs() + 1 + _RESCALING_SLOPE
    root = 2 * constant / (1 + (1 + 4 * _RESCALING_SLOPE * constant).sqrt())
    return value.sign() * (root.square() - 1)
