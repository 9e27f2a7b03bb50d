import pytest
import torch
from torch.testing import assert_close

from rlx.core.spec import ObsLeaf
from rlx.nn.normalizers import RunningMoments
from rlx.nn.observations import Features

LEAVES = (
    ObsLeaf("obs/grid", (2, 2), "float32"),
    ObsLeaf("obs/kinds", (2,), "int64", (2, 3)),
    ObsLeaf("obs/speed", (), "float32"),
)


def observation(speed):
    grid = torch.tensor([[[1.0, 2.0], [3.0, 4.0]]])
    return {"speed": torch.tensor([speed]), "kinds": torch.tensor([[1, 2]]), "grid": grid}


def test_leaves_are_flattened_by_name_and_categories_are_one_hot():
    features = Features(LEAVES, normalize=False)
    assert features.size == 10
    assert features(observation(9.0)).tolist() == [[1, 2, 3, 4, 9, 0, 1, 0, 0, 1]]


def test_only_real_values_are_normalised_and_they_are_clipped():
    features = Features(LEAVES, normalize=True)
    features.update_moments(observation(2.0))
    features.update_moments(observation(6.0))
    assert features(observation(8.0)).tolist() == [[0, 0, 0, 0, 2, 0, 1, 0, 0, 1]]
    assert features(observation(1e6))[0, 4] == 10


def test_pixels_lose_their_own_means_and_share_one_deviation():
    leaves = (ObsLeaf("obs", (1, 1, 2), "uint8"),)
    features = Features(leaves, normalize=False, normalize_pixels=True)
    images = torch.tensor([[200, 0], [200, 6], [200, 0], [200, 6]], dtype=torch.uint8)
    features.update_moments(images.view(2, 2, 1, 1, 2))
    unit = (9 / 2) ** 0.5  # The pixels' variances are 0 and 9.
    seen = features(torch.tensor([[203, 3], [200, 6], [0, 255]]).view(3, 1, 1, 2))
    assert_close(seen, torch.tensor([[3 / unit, 0], [0, 3 / unit], [-10, 10]]), atol=1e-3, rtol=0)


@pytest.mark.parametrize("envs", [3, 15, 16])
def test_the_sample_of_images_has_every_envs(envs):
    features = Features((ObsLeaf("obs", (1, 1, envs), "uint8"),), False, normalize_pixels=True)
    features.update_moments(255 * torch.eye(envs).view(envs, 1, 1, envs).expand(64, -1, -1, -1, -1))
    assert features.pixel_moments.count <= 64
    assert features.pixel_moments.mean.min() > 0.5 / envs


def test_running_moments_equal_those_of_all_rows():
    torch.manual_seed(0)
    rows, moments = 1000 + torch.randn(60, 3), RunningMoments(3)
    for part in rows.split([1, 9, 50]):
        moments.update(part)
    assert_close(moments.mean, rows.double().mean(0))
    assert_close(moments.variance, rows.double().var(0, correction=0))
