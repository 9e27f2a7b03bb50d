"""No forbidden action is played, in warm-up, training, evaluation or the targets."""

import numpy as np
import pytest
import torch

import rlx
from rlx.agents.dqn import DQN
from rlx.builders.agents import agent_class
from rlx.core.spec import ActionSpec
from tests import games
from tests.agents.test_updates import make
from tests.helpers import TIERED, built, defaults, rows, small, takes, train

pytestmark = pytest.mark.extended
PICKY = "env=tests.games:Picky"
MASKING = [param for param in TIERED if takes(*param.values, "discrete")]
MASKING = [param for param in MASKING if param.values != ("atc",)]  # Picky has no image.
MASKING += [pytest.param(algo, marks=pytest.mark.slow) for algo in ("sac", "sac_v", "sac_bc")]


@pytest.mark.parametrize("algo", MASKING)
def test_every_discrete_recipe_keeps_to_the_mask(algo):
    assert agent_class(defaults(algo)["algo"]).obeys_masks
    action = "hybrid" if takes(algo, "bounded") else "several"
    run = train(algo, PICKY, f"env.kwargs.action={action} steps=100")
    assert rows(run.path)[-1]["updates"] > 0
    policy, env = rlx.load(run.path), games.Picky(action)
    obs, info = env.reset(seed=0)
    for step in range(6):
        keywords = {"action_mask": info["action_mask"], "reward": 0, "deterministic": step % 2}
        obs, *_, info = env.step(policy.act(obs, **keywords))


@pytest.mark.parametrize(
    "kwargs", ["action:one", "action:several,form:tuple", "action:hybrid,form:dict"]
)
def test_a_mask_may_be_flat_or_nested_and_absent_at_the_end(kwargs):
    assert rows(train("ppo", PICKY, f"env.kwargs={{{kwargs}}} steps=40").path)[-1]["updates"] > 0


def test_the_env_of_these_tests_notices_an_ignored_mask():
    with pytest.raises(AssertionError):
        train("dqn", PICKY, "env.action_mask=false")


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("dqn", "algo.double=true"),
        ("dqn", "algo.double=false"),
        ("r2d1", "algo.rescale=false"),
        ("sac_discrete", "algo.learn_alpha=false algo.alpha=0.1 algo.tau=0.2"),
    ],
)
def test_the_target_leaves_forbidden_actions_out(algo, options):
    """The network rates the forbidden action highly, and that must not reach the step before."""
    agent, twin = make(algo, f"env=tests.games:Tempting buffer.n_step=1 {options}")
    with built(small(algo, f"env=tests.games:Tempting buffer.n_step=1 {options}")) as parts:
        parts.collector.random_until = 1000
        while not parts.learner.clock.step > 30:
            parts.learner.buffer.add(parts.collector.collect(parts.learner.clock))
        batch = next(parts.learner.buffer.batches_due())
    errors = []
    for learner, favour in ((agent, 50.0), (twin, -50.0)):
        for name, network in learner.networks().items():
            heads = [m for m in network.modules() if getattr(m, "out_features", 0) == 2]
            for head in heads if "target" in name or algo != "sac_discrete" else ():
                head.bias.data[1] += favour
        learner.policy.network.value = None  # Dueling would spread the change over both actions.
        if algo == "r2d1":
            learner.target.copy.value = None
        errors.append(learner.update(batch._replace(action=torch.zeros_like(batch.action))))
    assert batch.discount.any()
    torch.testing.assert_close(*errors)


def test_random_actions_are_uniform_over_what_is_allowed():
    mask = np.tile(np.array([1, 0, 0, 1, 1], bool), (6000, 1))
    actions = ActionSpec(0, (2, 3)).uniform(6000, np.random.default_rng(0), mask).astype(int)
    assert not actions[:, 0].any()
    assert np.bincount(actions[:, 1]) / 6000 == pytest.approx([0, 0.5, 0.5], abs=0.02)
    with built(small("dqn", PICKY, "algo.epsilon=1")) as parts:
        obs = {"": torch.zeros(6000, 5), "@mask": torch.tensor(mask)}
        explored = parts.learner.agent.act(obs, None)[0].long().flatten().bincount() / 6000
    assert explored.tolist() == pytest.approx([1 / 3, 0, 0, 1 / 3, 1 / 3], abs=0.02)


def test_discrete_sac_aims_at_a_share_of_the_entropy_that_the_mask_leaves():
    options = "env=tests.games:Dot env.kwargs.masked=true algo.entropy_ratio=0.9 algo.alpha=100"
    # A near-uniform policy has ln 3, which is above 0.9 ln 3 and below 0.9 ln 4.
    assert rows(train("sac_discrete", options, "steps=60").path)[-1]["alpha"] < 100


class Heedless(DQN):
    obeys_masks = False


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (f"{PICKY} env.kwargs.form=short", "a 0 or 1 for each of the 5 options"),
        (f"{PICKY} env.kwargs.form=logits", "a 0 or 1 for each of the 5 options"),
        (f"{PICKY} env.kwargs.form=empty", "step 1 of an episode: .*no option"),
        (f"{PICKY} env.kwargs.form=missing", "step 1 of an episode: the action_mask is missing"),
        (f"{PICKY} env.kwargs.form=cut", "step 6 of an episode: .*also at a time limit"),
        (f"{PICKY} env.kwargs.form=late", "the first reset gave none"),
        (f"{PICKY} algo._target_={__name__}:Heedless", "does not set obeys_masks"),
        ("env.action_mask=true", "at reset: the action_mask is missing"),
    ],
)
def test_a_faulty_mask_is_refused(options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train("dqn", options)


def test_a_loaded_policy_insists_on_what_it_was_trained_with():
    with pytest.raises(rlx.UsageError, match=r"needs act.*action_mask"):
        rlx.load(train("dqn", PICKY, "steps=40").path).act([0] * 5)
    policy = rlx.load(train("r2d1", "steps=40", folder="other").path)
    with pytest.raises(rlx.UsageError, match="trained without an action mask"):
        policy.act([0] * 4, action_mask=[1, 1])
    policy.act([0] * 4)
    with pytest.raises(rlx.UsageError, match=r"needs act.*reward"):
        policy.act([0] * 4)
