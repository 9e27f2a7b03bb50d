"""The SAC family, TD7, pixels and skills learn, and their controls do not."""

import numpy as np
import pytest
import torch

import rlx
from rlx.buffers.uniform_sampler import UniformSampler
from rlx.core.spec import SKILL
from rlx.nn import observations
from tests import landscapes
from tests.envs.test_packages import make
from tests.test_learning import final_return, trained

pytestmark = pytest.mark.slow

SMALL = "model.hidden=[64,64] algo.lr=1e-3 algo.batch_size=128 algo.learning_starts=1000"
BANDIT = f"{SMALL} algo.learn_alpha=false algo.alpha=0.1"


@pytest.mark.parametrize(
    ("algo", "steps", "options"),
    [
        ("sac_v", 20_000, "model.hidden=[64,64]"),
        ("sac_v", 20_000, "model.hidden=[64,64] algo.gradient=score"),
        ("tqc", 15_000, ""),
        ("td7", 20_000, ""),
        ("redq", 4000, ""),
        ("droq", 4000, ""),
    ],
)
def test_it_swings_the_pendulum_up_and_its_myopic_control_does_not(algo, steps, options):
    scores = [
        final_return(algo, "Pendulum", steps, f"{options} {more}") for more in ("", "algo.gamma=0")
    ]
    assert scores[0] > -250 > scores[1]


def samples(algo, env, steps, options):
    policy = rlx.load(trained(algo, f"tests.landscapes:{env}", steps, options).path)
    torch.manual_seed(0)
    return [policy.act([1], deterministic=False) for _ in range(2000)]


@pytest.mark.parametrize(("algo", "components"), [("sac_gmm", 4), ("sac_v", 4), ("sac_gmm", 1)])
def test_a_mixture_keeps_two_peaks_and_one_gaussian_does_not(algo, components):
    drawn = samples(algo, "Peaks", 5000, f"{BANDIT} algo.components={components}")
    shares = [np.mean([landscapes.closeness(a, peak) > 0.5 for a in drawn]) for peak in (0, 3)]
    print("Result: shares", shares)
    assert (min(shares) > 0.25) == (components > 1)


@pytest.mark.parametrize("head", ["independent", "per_choice", "autoregressive"])
@pytest.mark.parametrize(
    ("algo", "steps", "options"),
    [
        ("sac", 5000, BANDIT),
        (
            "ppo",
            40_000,
            "env.num_envs=8 algo.rollout_steps=64 algo.epochs=4 algo.lr=2e-3 "
            "algo.initial_std=0.5 algo.normalize_advantage=false algo.entropy_coef=0.1",
        ),
    ],
)
def test_a_conditional_head_keeps_both_corners_and_an_independent_one_does_not(
    algo, steps, options, head
):
    drawn = samples(algo, "Corners", steps, f"{options} algo.action_head={head}")
    shares = [
        np.mean(
            [a["corner"] == corner and landscapes.closeness(a["move"], corner) > 0.5 for a in drawn]
        )
        for corner in (0, 3)
    ]
    print("Result: shares", shares)
    assert (min(shares) > 0.25) == (head != "independent")


def test_the_normal_prior_gives_smaller_actions():
    sizes = [
        np.square(
            samples("sac", "Peaks", 3000, f"{BANDIT} env.kwargs.height=0 algo.action_prior={prior}")
        ).mean()
        for prior in ("normal", "uniform")
    ]
    print("Result: mean squares", sizes)
    assert sizes[0] < 0.5 * sizes[1]


REACHER = "tests.landscapes:Reacher"
REACHING = f"{SMALL} algo.batch_size=64 algo.alpha=0.1 algo.gamma=0.9"
PIXELS = "env.pixels=32 env.frame_stack=1"


def test_sac_reaches_from_pixels_nearly_as_well_as_from_the_state():
    state, pixels, dark = (
        final_return("sac", REACHER, 10_000, f"{REACHING} {view}")
        for view in ("", PIXELS, f"{PIXELS} env.kwargs.dark=true")
    )
    assert pixels > 0.8 * state > dark


def test_atc_matches_frames_unless_they_are_shuffled_and_its_trunk_is_enough_to_reach(monkeypatch):
    recorder = rlx.record(make(REACHER, *PIXELS.split()), "demos.npz")
    recorder.action_space.seed(0)
    recorder.play(lambda obs: recorder.action_space.sample(), 250)

    def pretrained():
        run = trained("atc", REACHER, 2000, f"{PIXELS} demos=demos.npz algo.batch_size=32")
        print("Result: accuracy", accuracy := run.metrics()[-1]["atc/accuracy"])
        return run.path, accuracy * 128

    path, times_chance = pretrained()
    frozen = f"{REACHING} {PIXELS} model.vision.frozen=true"
    loaded = final_return("sac", REACHER, 10_000, f"{frozen} init_from={path} init_part=encoder")
    assert loaded > 1.5 * final_return("sac", REACHER, 10_000, frozen)
    pairs = UniformSampler.pairs
    monkeypatch.setattr(UniformSampler, "pairs", lambda *a: (pairs(*a)[0], *pairs(*a)[1:]))
    assert times_chance > 10 > 2 > pretrained()[1]


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("sac", REACHING),
        ("dqn", "env.kwargs.discrete=true algo.update_every=1"),
        ("ppo", "env.num_envs=8 algo.rollout_steps=128 algo.epochs=16"),
    ],
)
def test_atc_learns_beside_the_agent(algo, options):
    run = trained(
        algo, REACHER, 3000 if algo != "ppo" else 8000, f"{options} {PIXELS} model=pixels addon=atc"
    )
    print("Result: accuracy", accuracy := run.metrics()[-1]["atc/accuracy"])
    assert accuracy > 10 / 128


def skill_accuracy(algo, steps):
    options = (
        f"{SMALL} env.skills=4 addon.{algo}.hidden=[64,64] addon.{algo}.lr=1e-3 algo.gamma=0.9"
    )
    accuracy = trained(algo, "tests.landscapes:Point", steps, options).metrics()[-1][
        "skills/accuracy"
    ]
    print("Result: accuracy", accuracy)
    return accuracy


def test_diayns_skills_can_be_told_apart_unless_the_policy_does_not_see_them(monkeypatch):
    assert skill_accuracy("diayn", 20_000) > 0.8
    join = observations._join
    monkeypatch.setattr(
        observations, "_join", lambda obs, leaves: join(obs, leaves) * (leaves[0].name != SKILL)
    )
    assert skill_accuracy("diayn", 20_000) < 0.4


def test_clads_fresh_agent_has_the_skills_of_the_original_discriminator():
    assert skill_accuracy("clad", 40_000) > 0.7
