"""PQN's targets, loss and layers."""

import pytest
import torch
from torch.nn.functional import layer_norm
from torch.testing import assert_close

from rlx.core.batch import Rollout
from rlx.nn.vision import CNN
from rlx.ops.returns import lambda_return
from tests.agents.updates import agent_of, assert_loss, updated


def test_lambda_returns_by_hand():
    reward, next_value = torch.tensor([[1.0, 2, 3, 4, 5, 6], [10, 20, 30, 40, 50, 60]])[..., None]
    terminated, truncated = (torch.arange(6)[:, None] == time for time in (1, 3))
    expected = [
        1 + 0.5 * (0.25 * 10 + 0.75 * 2),
        2,
        3 + 0.5 * (0.25 * 30 + 0.75 * 24),
        4 + 0.5 * 40,
        5 + 0.5 * (0.25 * 50 + 0.75 * 36),
        6 + 0.5 * 60,
    ]
    found = lambda_return(reward, next_value, terminated, truncated, 0.5, 0.75)
    assert found[:, 0].tolist() == pytest.approx(expected)


def test_an_update_regresses_on_the_returns_of_the_best_allowed_actions():
    options = "algo.epochs=1 algo.num_minibatches=1 algo.gamma=0.9 algo.q_lambda=0.6"
    agent = agent_of("pqn", "env=Taxi", options)
    shape, never = (5, 2), torch.zeros(5, 2, dtype=torch.bool)

    def random_obs():
        mask = torch.rand(*shape, 6) < 0.5
        return {"": torch.randint(500, shape), "@mask": mask | (torch.arange(6) == 0)}

    obs, next_obs, action = random_obs(), random_obs(), torch.randint(6, (*shape, 1))
    rollout = Rollout(obs, action.float(), torch.randn(shape), next_obs, never, never, never)
    old, metrics = updated(agent, rollout)
    network = old["policy"].network
    q, next_q = (network.head(network.encoder(torch.eye(500)[x[""]])) for x in (obs, next_obs))
    best = next_q.masked_fill(~next_obs["@mask"], -1e9).amax(-1).detach()
    later, targets = best[-1], []
    for time in reversed(range(5)):
        later = rollout.reward[time] + 0.9 * (0.4 * best[time] + 0.6 * later)
        targets.insert(0, later)
    loss = 0.5 * (q.gather(-1, action)[..., 0] - torch.stack(targets)) ** 2
    assert_loss(metrics, "critic", loss.mean(), network)


def test_after_a_convolution_each_pixel_is_normalised_over_its_channels():
    trunk, images = CNN((2, 5, 5), [4], [3], [1], layer_norm=True), torch.rand(3, 2, 5, 5)
    pixel = trunk[0](images)[:, :, 1, 2]
    assert_close(trunk(images)[:, :, 1, 2], layer_norm(pixel, [4]).relu())
