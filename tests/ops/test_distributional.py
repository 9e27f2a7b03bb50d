import pytest
import torch
from torch.testing import assert_close

from rlx.ops.distributional import project, quantile_huber


def test_mass_is_split_between_neighbours_kept_on_an_atom_and_clipped_at_the_edges():
    values, probs = torch.tensor([[0.5, 2, 9], [-7, -2, -1]]), torch.tensor([[0.4, 0.5, 0.1]] * 2)
    expected = torch.tensor([[0, 0.3, 0.7], [0.95, 0.05, 0]])
    assert_close(project(values, probs, torch.tensor([-2.0, 0, 2])), expected)


def test_quantile_huber_by_hand():
    quantiles, fractions = torch.tensor([[0.0, 1]]), torch.tensor([[0.25, 0.75]])
    # Errors 0.5 and -4 for the first quantile, -0.5 and -5 for the second; delta 2.
    first = (0.25 * 0.125 + 0.75 * 2 * 3) / 2 / 2
    second = (0.25 * 0.125 + 0.25 * 2 * 4) / 2 / 2
    loss = quantile_huber(quantiles, fractions, torch.tensor([[0.5, -4]]), delta=2)
    assert loss.item() == pytest.approx(first + second)
