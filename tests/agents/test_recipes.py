"""What holds for every recipe in conf/algo."""

import numpy as np
import pytest
import torch

import rlx
from rlx.compiler.steps import Compiler
from rlx.core.batch import obs_from
from rlx.core.state import snapshot
from rlx.nn import Target
from tests import toys
from tests.devices import CudaRules, as_a_graph_would
from tests.helpers import (
    EACH_KIND,
    TIERED,
    a_skill,
    assert_identical,
    built,
    defaults,
    is_off_policy,
    is_offline,
    leaves,
    small,
    takes,
    train,
    train_to_budget,
)

# For Huber losses, whose gradients are bounded.
ADAM = "steps=3000 algo.optimizer=adam algo.lr=cosine:0.1:0"
DISTRIBUTIONAL = "steps=3000 algo.optimizer=adam algo.lr=cosine:0.2:0 algo.support=[0,12]"
NEEDS = {
    "lopsided": {"bounded"},
    "scalar": {"bounded"},
    "boxes": {"bounded"},
    "infinite": {"bounded", "unbounded"},
    "discrete": {"discrete"},
    "choices": {"discrete"},
    "hybrid": {"hybrid"},
}


@pytest.mark.parametrize("algo", EACH_KIND)
def test_targets_start_as_copies_and_every_weight_moves(algo):
    defers_updates = (
        "assessment_episodes" in defaults(algo)["algo"]
    )  # Then some updates would wait.
    with built(small(algo, "algo.assessment_episodes=0" * defers_updates)) as parts:
        agent = parts.learner.agent
        for network in agent.networks().values():
            if isinstance(network, Target):
                assert_identical(network.copy.state_dict(), network._source[0].state_dict())
        before = snapshot({k: dict(net.named_parameters()) for k, net in agent.networks().items()})
        train_to_budget(parts.learner)
    after = {name: network.state_dict() for name, network in agent.networks().items()}
    own = defaults(algo)["algo"]
    by_key = {
        "update_every": (240 - 20) // 4,
        "num_minibatches": 12 * 2 * min(20, own.get("num_minibatches", 0)),
        "epochs": 12 * 2 * 3,
        "replay_ratio": 12 + 11,
        "population": 4,
    }
    count = next((count for key, count in by_key.items() if key in own), 12)
    count -= 5 * (algo == "clad")  # Its second agent has a warm-up too.
    assert agent.updates == (240 if is_offline(algo) else count + 70 * ("pretrain_steps" in own))
    for name, weights in before.items():
        assert not any(torch.equal(after[name][key], value) for key, value in weights.items())


@pytest.mark.parametrize("action", NEEDS)
@pytest.mark.parametrize("algo", TIERED)
def test_each_action_space_works_throughout_or_is_refused(algo, action, tmp_path):
    options = f"env=tests.toys:Spaces env.kwargs={{obs:everything,action:{action}}} steps=40"
    options += until_assessed(algo)
    has_mixture = action == "hybrid" and defaults(algo)["algo"].get("components", 1) > 1
    if has_mixture or not all(takes(algo, kind) for kind in NEEDS[action]):
        advice = "algo.action_head=per_choice" if has_mixture else f"algo={algo} .*algo=ppo"
        with pytest.raises(rlx.UsageError, match=advice):
            train(algo, options)
        assert list(tmp_path.iterdir()) == []
        return
    run = train(algo, options, "model.normalize_obs=true env.frame_stack=2")
    assert run.metrics()[-1]["updates"] > 0
    policy, env = rlx.load(run.path), toys.Spaces("everything", action)
    for deterministic in (True, False):
        keywords = {"deterministic": deterministic, "reward": 0} | a_skill(algo)
        chosen = policy.act(env.observation_space.sample(), **keywords)
        toys.assert_belongs(chosen, env.action_space)


@pytest.mark.parametrize(("ending", "target"), [("truncated", 5.5), ("terminated", 1), ("both", 1)])
@pytest.mark.parametrize("algo", ["r2d1", "ppo"])
def test_with_memory_a_one_step_episode_bootstraps_only_from_a_time_limit(algo, ending, target):
    """Every value is held at 5, so the loss shows the target."""
    options = f"env=tests.toys:Constant env.kwargs={{ending:{ending},action:discrete,length:1}}"
    options += " model=gru algo.gamma=0.9 algo.lr=0 steps=40"
    options += " algo.rescale=false algo.dueling=false algo.huber_delta=9 buffer=replay" * (
        algo == "r2d1"
    )
    with built(small(algo, options)) as parts:
        agent = parts.learner.agent
        for network in [agent.critic] if algo == "ppo" else [agent.policy.network, agent.target]:
            *_, weight, bias = network.parameters()
            weight.data[:], bias.data[:] = 0, 5
        _, report = train_to_budget(parts.learner)
    assert report["loss/critic"] == pytest.approx((5 - target) ** 2 / (2 if algo == "r2d1" else 1))


@pytest.mark.parametrize(("ending", "value"), [("truncated", 10), ("terminated", 1), ("both", 1)])
@pytest.mark.parametrize(
    "algo", [p for p in TIERED if "gamma" in defaults(*p.values)["algo"] and not a_skill(*p.values)]
)
def test_a_time_limit_bootstraps_and_a_termination_does_not(algo, ending, value):
    action, own = "box" if takes(algo, "bounded") else "discrete", defaults(algo)["algo"]
    # To an agent with memory, the end of a one-step episode is a state that it never learns about.
    length = 17 if "burn_in" in own and value == 10 else 1
    options = [
        f"env=tests.toys:Constant env.kwargs={{ending:{ending},action:{action},length:{length}}}",
        f"algo.gamma=0.9 steps={1400 if value == 10 else 400}",
        # Linear regression by plain descent settles on the fixed point, where Adam would jitter.
        "model.hidden=[] algo.optimizer=sgd algo.lr=0.25 algo.max_grad_norm=null",
        "algo.lr_range=[1e-5,0.25]" if "lr_range" in own else "",
        "algo.tau=1" if is_off_policy(algo) and "tau" in own else "",
        "algo.actor_lr=0" if "actor_lr" in own and not is_off_policy(algo) else "",
        "algo.optimizer.betas=null",
        # The logged value would be in the buffer's unit.
        "buffer.normalize_reward=false" if is_off_policy(algo) else "",
        "algo.cql_coef=0" if "cql_coef" in own else "",
        "algo.unit_weights=false" if "unit_weights" in own else "",
        "algo.replay_ratio=4" if "replay_ratio" in own else "",
        # The actions must vary, for the critic to learn that they do not matter.
        "algo.normalize_reward=false" if "normalize_reward" in own else "",
        "addon.gail.weight=0" if algo == "gail" else "",
        "algo.critics=2 algo.actor_every=1" if own.get("gradient_steps") == 20 else "",
        "algo.margin_coef=0" if "margin_coef" in own else "",
        "algo.n_step_coef=0.1 algo.optimizer.weight_decay=0" if "n_step_coef" in own else "",
        "algo.noise_std=1" if "noise_std" in own else "",
        "algo.learn_alpha=false algo.alpha=0" if "alpha" in own else "",
        "algo.target_every=1" if "target_every" in own else "",
        # Distributions have many outputs, and losses whose gradients need Adam's scaling.
        DISTRIBUTIONAL if own.get("head", "scalar") != "scalar" or "unit_weights" in own else "",
        ADAM if "dropped_quantiles" in own or defers_updates(algo) else "",
        unassessed(algo),
        # A recurrent network is not linear.
        "algo.optimizer=adam algo.lr=cosine:0.03:0" if "burn_in" in own else "",
    ]
    with built(small(algo, *options)) as parts:
        learner = parts.learner
        while not learner.clock.done:
            learner.run_iteration()
            report = learner.report()
    assert report.get("q", report.get("value")) == pytest.approx(value, rel=0.02)


@pytest.mark.parametrize("captured", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("algo", TIERED)
def test_no_tensor_is_left_on_the_cpu(algo, captured):
    """On the meta device, under CUDA's rules. A captured step must also be fit for a graph."""
    action = (
        "hybrid" if takes(algo, "unbounded") else "boxes" if takes(algo, "bounded") else "choices"
    )
    options = f"env=tests.toys:Spaces env.kwargs={{obs:everything,action:{action}}} steps=32"
    options += unassessed(algo)  # Random actions are never assessed, so updates would wait.
    evolves = "population" in defaults(algo)["algo"]
    if not (evolves or is_offline(algo)):
        options += " addon=[rnd,ngu] addon.rnd.batch_size=8 addon.ngu.batch_size=8"
    arguments = small(algo, options, "model.normalize_obs=true")
    with built(arguments, device="meta") as parts, CudaRules():
        agent, compiler = parts.learner.agent, Compiler(as_a_graph_would)
        for part in parts.learner.agent_and_addons if captured else ():
            compiler.attach(part)
        parts.collector.random_until = 1000  # A meta tensor has no values to act on.
        while not (evolves or parts.learner.clock.done):
            parts.learner.run_iteration()
        if evolves:
            agent.update(np.arange(len(agent.members()), dtype=float))
        obs = obs_from({k: torch.tensor(v, device="meta") for k, v in parts.envs.obs.items()})
        outputs = [agent.act(obs, carry := agent.initial_carry(2))[0]]
        size = getattr(agent.policy, "state_size", 0)
        outputs += (
            agent.policy.act_with_state(obs, carry[:, :size]) if size else [agent.policy(obs)]
        )
    held = [leaf for leaf in leaves(agent.state_dict()).values() if torch.is_tensor(leaf)]
    assert agent.updates > 0
    assert compiler.eager == set()
    assert all(tensor.is_meta for tensor in [*outputs, *held])


def defers_updates(algo):
    return "assessment_episodes" in defaults(algo)["algo"]


def until_assessed(algo):
    """Updates that wait for an assessment begin a whole episode after the warm-up."""
    return " steps=80" if defers_updates(algo) else ""


def unassessed(algo):
    return " algo.assessment_episodes=0" if defers_updates(algo) else ""
