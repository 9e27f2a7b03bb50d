"""`model.extractor`, `model.actor_hidden` and `model.critic_hidden`."""

import pytest
import torch
from torch import nn

import rlx
from rlx.nn.noisy import NoisyLinear
from tests.helpers import assert_same_run, built, defaults, resume, small, tiered, train

WIDTHS = "model.actor_hidden=[5,6] model.critic_hidden=[7]"


@pytest.fixture
def extractor(monkeypatch):
    inputs = []

    class Noting(nn.Linear):
        def __init__(self, in_features, width=9):
            super().__init__(in_features, width)

        def forward(self, obs):
            inputs.append(obs)
            return super().forward(obs).sin()

    monkeypatch.setattr("tests.toys.Noting", Noting, raising=False)
    return inputs


def widths(network):
    linear = [layer for layer in network.modules() if isinstance(layer, nn.Linear | NoisyLinear)]
    return [len(next(layer.parameters())) for layer in linear]


def test_the_extractor_sees_the_observation_and_the_critic_also_the_action(extractor):
    options = "model.extractor={_target_:tests.toys:Noting,width:4}"
    with built(small("sac", options, WIDTHS)) as parts:
        agent, obs = parts.learner.agent, torch.randn(2, 3)
    extractor.clear()
    low, high = (agent.q_values(obs, torch.full((2, 1), action)) for action in (-1.0, 1.0))
    assert len(extractor) == 4
    assert all(torch.equal(seen, obs) for seen in extractor)
    assert not torch.equal(low, high)
    assert (widths(agent.policy), widths(agent.critic)) == ([4, 5, 6, 2], [4, 7, 1] * 2)


@pytest.mark.parametrize("algo", tiered("ppo", extended=("sac", "dqn")))
def test_every_recipe_trains_an_extractor_and_resumes(algo, extractor):
    options = f"model.extractor=tests.toys:Noting {WIDTHS}"
    options += " model.residual=false" * ("residual" in defaults(algo)["model"])  # Widths differ.
    train(algo, options, stop_at=60)
    assert_same_run(resume("run").path, train(algo, options, folder="whole").path)
    assert 9 in widths(rlx.load("run").agent.policy)
    assert {6, 7} & {*widths(rlx.load("run").agent.policy)}


def test_a_width_without_a_network_is_pointed_out(capsys):
    train("dqn", WIDTHS, "steps=2")
    err = capsys.readouterr().err
    assert "model.actor_hidden" in err
    assert "model.critic_hidden" not in err


def test_an_extractor_with_the_wrong_output_is_refused(monkeypatch):
    monkeypatch.setattr("tests.toys.Flat", lambda in_features: nn.Flatten(0), raising=False)
    with pytest.raises(rlx.UsageError, match=r"must map \[batch, 3\] to \[batch, outputs\]"):
        train("sac", "model.extractor=tests.toys:Flat")
