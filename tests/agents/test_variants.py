"""Subclasses of SAC, TD3, DQN and PPO, as the manual describes them."""

import copy
import sys

import pytest
import torch
from torch import nn

import rlx
from rlx.agents import DQN, PPO, SAC, TD3
from rlx.agents.variants import expected
from rlx.compiler import backends
from rlx.core.state import snapshot
from rlx.nn.networks import Target
from rlx.nn.squashed import ActionSample
from tests.helpers import (
    assert_identical,
    assert_same_run,
    built,
    column,
    examples_of,
    record,
    resume,
    rows,
    saved,
    small,
    train,
    train_to_budget,
)

pytestmark = pytest.mark.extended
BASES = {"sac": SAC, "td3": TD3, "dqn": DQN, "ppo": PPO}
EXAMPLES = {
    "sac": "algo._target_=reset_sac:ResetSAC algo.reset_every=15 algo.q_penalty=linear:1:0.1",
    "ppo": "algo._target_=gentle_ppo:GentlePPO algo.action_cost=2",
}


@pytest.fixture
def examples():
    examples_of("changing-an-algorithm.md")
    yield
    for module in ("reset_sac", "gentle_ppo"):
        sys.modules.pop(module, None)


@pytest.fixture
def traced(monkeypatch):
    """`compile=true` traces each step, and needs no C++ compiler."""
    monkeypatch.setattr(backends, "cpp", backends.interpret)
    monkeypatch.setattr(backends, "has_cpp_compiler", lambda: True)


@pytest.fixture
def variant(monkeypatch):
    """Makes a subclass with these members. Returns the override that names it."""

    def make(algo, **members):
        kind = type("Variant", (BASES[algo],), {"compilable": True} | members)
        monkeypatch.setattr("tests.toys.Variant", kind, raising=False)
        return "algo._target_=tests.toys:Variant"

    return make


def final(algo, *options):
    with built(small(algo, "steps=80", *options)) as parts:
        return train_to_budget(parts.learner)


@pytest.mark.usefixtures("examples", "traced")
@pytest.mark.parametrize("algo", EXAMPLES)
def test_an_example_traces_and_resumes_to_the_eager_result(algo):
    train(algo, EXAMPLES[algo], "compile=true", stop_at=100)
    assert_same_run(resume("run").path, train(algo, EXAMPLES[algo], folder="eager").path)
    assert (record("run")["compile"], record("run")["eager_steps"]) == (True, [])
    assert column("run", f"loss/extra_{'critic' if algo == 'sac' else 'actor'}")[-1] > 0


@pytest.mark.slow
@pytest.mark.usefixtures("examples")
@pytest.mark.parametrize("algo", EXAMPLES)
def test_an_example_compiles_resumes_and_sweeps(algo, cli):
    options = f"{EXAMPLES[algo]} compile=true threads=1"
    train(algo, options, stop_at=100)
    assert cli("train -m", small(algo, options), "hydra.sweep.dir=sweep")[0] == 0
    assert_same_run(resume("run").path, "sweep/0")
    assert (record("run")["compile"], record("run")["eager_steps"]) == (True, [])


@pytest.mark.usefixtures("examples")
def test_an_example_that_is_turned_off_is_the_original():
    off = "algo.reset_every=0 algo.q_penalty=0"
    for algo, options in (("sac", off), ("ppo", "algo.action_cost=0")):
        ours, original = final(algo, EXAMPLES[algo], options)[0], final(algo)[0]
        assert_identical(ours["policy"], original["policy"])
        with pytest.raises(AssertionError):
            assert_identical(final(algo, EXAMPLES[algo])[0]["policy"], original["policy"])


@pytest.mark.parametrize("algo", BASES)
def test_an_extra_critic_loss_and_a_target_move_the_values(algo, variant):
    def lower_target(self, *arguments):
        return getattr(BASES[algo], target)(self, *arguments) - 1000

    target, key = ("advantage", "value") if algo == "ppo" else ("td_target", "q")
    options = "steps=160 algo.lr=0.03 algo.normalize_reward=" + ("false" if algo == "ppo" else "")
    plain = final(algo, options)[1][key]
    lowered = variant(algo, extra_critic_loss=lambda self, batch, q: 1000 * q)
    assert final(algo, options, lowered)[1][key] < plain
    assert final(algo, options, variant(algo, **{target: lower_target}))[1][key] < plain


@pytest.mark.parametrize("algo", ["sac", "td3", "ppo"])
@pytest.mark.parametrize("sign", [-1, 1])
def test_an_extra_actor_loss_moves_the_action(algo, sign, variant):
    def loss(self, batch, own):
        return -1000 * sign * (own.mode() if algo == "ppo" else own)

    train(algo, variant(algo, extra_actor_loss=loss), "algo.lr=0.03")
    assert sign * rlx.load("run").act([1, 0, 0]) > 1


@pytest.mark.parametrize("shape", [(2,), (2, 3), (3, 2)])
def test_a_mixtures_extra_loss_is_an_expectation(shape):
    weight = torch.tensor([[0.25, 1], [0.75, 0]], requires_grad=True)
    sample = ActionSample(torch.tensor([[[4.0], [2]], [[8], [100]]]), torch.zeros(2, 2), weight)
    loss = expected(lambda a: (a if shape == (2, 3) else a[:, 0]).expand(shape), sample).mean()
    assert loss.item() == (7 + 2) / 2
    assert torch.autograd.grad(loss, weight)[0].sum().item() == pytest.approx(114 / 2)


def test_a_shared_trunk_is_reset_only_when_it_is_named():
    pixels = "env=tests.games:Dot env.kwargs.continuous=true model.vision.channels=[2]"
    with built(small("sac", pixels)) as parts:
        agent = parts.learner.agent
    trunk = agent.policy.features.trunk
    weight = next(trunk.parameters())
    before = weight.clone()
    agent.reset_network(agent.policy, agent.critic)
    assert torch.equal(weight, before)
    agent.reset_network(trunk)
    assert not torch.equal(weight, before)
    (target,) = (part for part in agent.policy.modules() if isinstance(part, Target))
    assert all(torch.equal(*pair) for pair in target.pairs_with_source())


@pytest.mark.parametrize("algo", BASES)
def test_after_update_follows_each_update(algo, variant):
    counts = []
    state, _ = final(algo, variant(algo, after_update=lambda self: counts.append(self.updates)))
    assert counts == list(range(1, state["updates"] + 1)) != []


@pytest.mark.parametrize("algo", BASES)
def test_a_reset_renews_a_network_its_target_and_its_optimiser_and_nothing_else(algo):
    with built(small(algo, "steps=80 model.normalize_obs=true")) as parts:
        agent = parts.learner.agent
        unused = snapshot(agent.critic_optimizer.state_dict())
        train_to_budget(parts.learner)
        before = snapshot(agent.state_dict())
        old, moments = copy.deepcopy(agent.critic), snapshot(agent.policy.features.state_dict())
        agent.reset_network(agent.critic)
        after = snapshot(agent.state_dict())
    for new_weight, old_weight in zip(agent.critic.parameters(), old.parameters(), strict=True):
        assert not torch.equal(new_weight, old_weight)
    assert_identical(after["critic_optimizer"], unused)
    assert_identical(agent.policy.features.state_dict(), moments)
    changed = {"critic", "critic_optimizer", "policy" * (algo == "dqn")}
    if target := {"sac": "target", "dqn": "target", "td3": "target_critic"}.get(algo):
        changed.add(target)
        assert all(torch.equal(*pair) for pair in getattr(agent, target).pairs_with_source())
    kept = before.keys() - changed
    assert_identical({key: after[key] for key in kept}, {key: before[key] for key in kept})


def test_a_plain_number_can_be_logged(variant):
    own = variant("sac", after_update=lambda self: self.metrics.add("count", self.updates))
    state, metrics = final("sac", own)
    assert metrics["count"] == (1 + state["updates"]) / 2


def test_a_network_of_another_agent_cannot_be_reset():
    with built(small("sac")) as parts, pytest.raises(ValueError, match="attributes of this agent"):
        parts.learner.agent.reset_network(nn.Linear(1, 1))


def test_init_from_works_between_a_class_and_its_subclass(variant, capsys):
    def init(self, config, spec, model):
        SAC.__init__(self, config, spec, model)
        self.dynamics = nn.Linear(3, 3)

    own = variant("sac", __init__=init)
    train("sac", folder="base")
    train("sac", own, "init_from=base steps=2", folder="child")
    train("sac", "init_from=child steps=2", folder="back")
    for name in ("policy", "critic", "target"):
        assert_identical(saved("back")["agent"][name], saved("base")["agent"][name])
    assert capsys.readouterr().err.count("dynamics") == 2


def test_mistakes_in_a_variant_are_pointed_out(variant, capsys):
    train("sac", variant("sac", extra_critc_loss=lambda *_: None), "steps=2")
    assert "SAC never calls Variant.extra_critc_loss" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="extra_critic_loss has no gradient"):
        final("sac", variant("sac", extra_critic_loss=lambda self, batch, q: q.detach()))
    with pytest.raises(rlx.UsageError, match=r"must have the shape \[8\], and has \[8, 1\]"):
        final("sac", variant("sac", td_target=lambda self, batch: batch.reward[:, None]))
    with pytest.raises(rlx.UsageError, match="Did you mean"):
        train("sac", variant("sac"), "algo.taux=1", folder="typo")


@pytest.mark.usefixtures("traced")
def test_a_print_in_a_compiled_step_appears_at_every_update(variant, capsys):
    own = variant("td3", extra_critic_loss=lambda *_: print("in the loss"))
    train("td3", own, "compile=true steps=60")
    out, err = capsys.readouterr()
    assert out.count("in the loss") == rows("run")[-1]["updates"] > 0
    assert "'learn' runs eagerly, as it could not be compiled: it prints" in err


@pytest.mark.usefixtures("traced")
def test_a_breakpoint_in_a_compiled_step_is_reached_at_every_update(variant, monkeypatch):
    stops = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: stops.append(1))
    train("td3", variant("td3", extra_critic_loss=lambda *_: breakpoint()), "compile=true")
    assert len(stops) == rows("run")[-1]["updates"] > 0


@pytest.mark.usefixtures("traced")
@pytest.mark.parametrize("name", ["weight", "updates"])
def test_a_python_number_that_changes_is_not_frozen(name, variant, capsys):
    def init(self, config, spec, model):
        TD3.__init__(self, config, spec, model)
        self.weight = 1.0

    own = variant(
        "td3",
        __init__=init,
        extra_critic_loss=lambda self, batch, q: getattr(self, name) * q.square(),
        after_update=lambda self: setattr(self, "weight", 1.0 + self.updates // 30),
    )
    train("td3", own, "compile=true", stop_at=100)
    assert_same_run(resume("run").path, train("td3", own, folder="eager").path)
    assert f"it reads self.{name}" in capsys.readouterr().err


def test_an_optimiser_whose_gradients_are_always_zero_is_pointed_out(variant, capsys):
    def update_actor(self, features, batch):
        self.descend("actor", self.actor_optimizer, self.policy(batch.obs).round().sum())

    train("td3", variant("td3", update_actor=update_actor))
    err = capsys.readouterr().err
    assert (err.count("has been zero"), err.count("optimiser 'actor' has been zero")) == (1, 1)
