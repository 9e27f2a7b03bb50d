"""Agents and models as people write them get the right result, or a refusal."""

import pytest
import torch

import rlx
from rlx.agents.td3 import TD3
from rlx.nn import Network
from tests.helpers import assert_identical, assert_same_run, resume, saved, train


class Homely(TD3):
    """Keeps its parts in lists, makes some of them late, and counts as it acts."""

    def __init__(self, config, spec, model):
        super().__init__(config, spec, model)
        self.extras = [Network(model, 1, 1), {"weight": torch.zeros(1, requires_grad=True)}]
        self.extra_optimizer = self.optimizer(
            "extra", [*self.extras[0].parameters(), self.extras[1]["weight"]]
        )
        self.history, self.acted = torch.zeros(0), 0

    def act(self, obs, carry):
        self.acted += 1
        return super().act(obs, carry)[0] * 0.99**self.acted, None

    def update(self, batch):
        loss = self.extras[0](torch.ones(1, 1)).sum() + self.extras[1]["weight"].sum()
        self.descend("extra", self.extra_optimizer, loss)
        self.history = torch.cat([self.history, batch.reward[:1]])
        self.last = {"reward": self.history.mean(), "count": len(self.history)}
        super().update(batch._replace(reward=batch.reward - self.last["reward"]))


class Noise:
    def __call__(self):
        return 0


class WithCallable(TD3):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.noise = Noise()


class NoPolicy(TD3):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        del self.policy


def agent(name):
    return f"algo._target_={__name__}:{name}"


def test_state_that_is_made_late_or_grows_resumes_exactly():
    train("td3", agent("Homely"), stop_at=100)
    assert_same_run(resume("run").path, train("td3", agent("Homely"), folder="unbroken").path)


def test_evaluation_leaves_no_mark_on_an_agent_that_changes_as_it_acts():
    busy = train("td3", agent("Homely"), "eval.deterministic=false eval.every=50")
    quiet = train("td3", agent("Homely"), "eval.every=0", folder="quiet")
    assert_identical(saved(busy.path)["agent"], saved(quiet.path)["agent"])


def test_init_from_finds_networks_and_weights_in_lists_and_dicts():
    source = saved(train("td3", agent("Homely"), folder="source").path)["agent"]["extras"]
    run = train("td3", agent("Homely"), "init_from=source steps=20 seed=1")
    assert source[1]["weight"] != 0
    assert_identical(saved(run.path)["agent"]["extras"], source)


@pytest.mark.parametrize(
    ("name", "message"),
    [("WithCallable", "noise is a Noise, which a checkpoint cannot"), ("NoPolicy", "self.policy")],
)
def test_what_would_fail_later_is_refused_at_the_start(name, message, tmp_path):
    with pytest.raises(rlx.UsageError, match=message):
        train("td3", agent(name))
    assert list(tmp_path.iterdir()) == []


def test_any_layer_with_a_training_mode_is_put_in_it():
    run = train("sac", "model._target_=tests.toys:Spectral model.hidden= algo.lr=0.03")
    layer = rlx.load(run.path)._eval_policy._agent.critic.members[0].encoder[0]
    assert torch.linalg.matrix_norm(layer.weight, 2).item() == pytest.approx(1, abs=0.05)
