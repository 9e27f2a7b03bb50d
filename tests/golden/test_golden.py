"""Every recipe gives the numbers that it gave when they were stored."""

import pytest

from rlx.core.agent import Agent
from tests.golden.trajectory import assert_follows
from tests.golden.write import HERE, train
from tests.helpers import RECIPES, tiered


@pytest.mark.parametrize("recipe", tiered("sac", "td3", "td7", "dqn", "ppo", extended=RECIPES))
def test_a_recipe_follows_its_golden_trajectory(recipe):
    assert_follows(train(recipe), HERE / "recipes" / f"{recipe}.npz")


@pytest.mark.parametrize("recipe", ["sac", "dqn", "ppo"])
def test_a_loss_that_is_changed_by_one_percent_is_noticed(recipe, monkeypatch):
    descend = Agent.descend
    monkeypatch.setattr(
        Agent, "descend", lambda *arguments: descend(*arguments[:3], 1.01 * arguments[3])
    )
    run = train(recipe)
    with pytest.raises(AssertionError, match=r"metric (grad_norm|loss)/"):
        assert_follows(run, HERE / "recipes" / f"{recipe}.npz")
