import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rlx.ops.returns import discounted_sum, gae, running_return


def test_gae_by_hand_with_each_kind_of_ending():
    # Columns: no ending; terminated at t=1; truncated at t=1; both at t=1.
    reward = torch.tensor([[1.0], [2.0], [3.0]]).expand(3, 4)
    value, next_value = torch.ones(3, 4), torch.full((3, 4), 4.0)
    terminated, truncated = torch.zeros(2, 3, 4, dtype=torch.bool)
    terminated[1, [1, 3]] = truncated[1, [2, 3]] = True
    # Errors are 2, 3, 4, but 1 where terminated; the trace decays by 0.5 * 0.5.
    expected = torch.tensor([[3, 2.25, 2.75, 2.25], [4, 1, 3, 1], [4, 4, 4, 4]])
    assert_close(gae(reward, value, next_value, terminated, truncated, 0.5, 0.5), expected)


@given(length=st.integers(1, 70), seed=st.integers(0, 1000))
def test_discounted_sum_equals_the_backward_loop(length, seed):
    generator = torch.Generator().manual_seed(seed)
    value, discount, coin = torch.rand(3, length, 2, generator=generator)
    discount = discount * (coin > 0.1)
    expected, following = torch.empty_like(value), 0
    for t in reversed(range(length)):
        expected[t] = following = value[t] + discount[t] * following
    assert_close(discounted_sum(value, discount), expected)


def test_running_return_carries_over_and_restarts_with_the_episode():
    first = torch.tensor([[False, True], [False, False], [True, False]])
    returns = running_return(torch.ones(3, 2), first, torch.tensor([4.0, 8.0]), 0.5)
    assert_close(returns, torch.tensor([[3, 1], [2.5, 1.5], [1, 1.75]]))
