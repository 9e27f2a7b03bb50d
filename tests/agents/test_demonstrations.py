"""Learning from demonstrations and teachers, against hand-computed cases."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import tensor
from torch.testing import assert_close

import rlx
from rlx.agents.demos import cloning_loss, margin_loss
from rlx.config.compose import TrainCommand
from rlx.core.batch import Batch, Transitions
from rlx.jobs.policy import SavedAgent
from tests.agents.test_updates import make, transitions
from tests.helpers import (
    assert_identical,
    assert_same_run,
    built,
    defaults,
    resume,
    rows,
    saved,
    small,
    source,
    train,
    train_to_budget,
)

pytestmark = pytest.mark.extended
LINEAR = "model.hidden=[]"


def set_linear(network, weight, bias):
    network.head.weight.data[...], network.head.bias.data[...] = tensor(weight), tensor(bias)


def test_the_margin_loss():
    q = tensor([[1.0, 3.0, 2.5], [1.0, 3.0, 2.0], [1.0, 3.0, 2.0], [1.0, 3.0, 0.5]])
    allowed = tensor([[1, 1, 1], [1, 1, 1], [1, 1, 1], [1, 0, 1]]).bool()
    assert_close(margin_loss(q, tensor([1, 1, 0, 0]), allowed, 0.8), tensor([0.3, 0, 2.8, 0.3]))


def test_dqfd_adds_both_horizons_and_a_margin_on_demonstrations_alone():
    options = "env.kwargs.action=discrete algo.n_step_coef=0.5 algo.margin_coef=2 algo.double=false"
    agent, _ = make("dqfd", f"{LINEAR} {options}")
    set_linear(agent.policy.network, 0.0, [1.0, 2.0, 0.0])
    set_linear(agent.target.copy, 0.0, [0.0, 1.0, 4.0])
    obs, action, is_demo = torch.zeros(2, 3), tensor([[0.0], [0.0]]), tensor([False, True])
    short = Batch(obs, action, tensor([-2.5, 1]), obs, tensor([1.0, 0]), torch.ones(2), is_demo)
    batch = short._replace(reward=tensor([2.0, 1.5]), discount=tensor([0.5, 0]), one_step=short)
    loss, errors, _ = agent.td_loss(batch)
    # The 1-step targets are 1.5 and 1, the n-step ones 4 and 1.5; Huber's loss turns at 1.
    assert_close(loss, tensor([0.125 + 0.5 * 2.5, 0 + 0.5 * 0.125 + 2 * (2 + 0.8 - 1)]))
    assert_close(errors, tensor([-0.5, 0]))


def test_actor_critics_add_both_horizons_and_rank_by_the_first():
    agent, _ = make("ddpgfd", f"{LINEAR} algo.n_step_coef=0.5")
    set_linear(agent.critic.members[0], 0.0, [1.0])
    set_linear(agent.target_critic.copy.members[0], 0.0, [10.0])
    short, long = transitions(torch.zeros(8, 2)), transitions(torch.zeros(8, 2))
    errors = agent.update(long._replace(weight=short.weight, one_step=short))
    one, many = (1 - view.reward - 10 * view.discount for view in (short, long))
    expected = (short.weight * (one.square() + 0.5 * many.square())).mean()
    assert agent.metrics.report()["loss/critic"] == pytest.approx(expected.item(), rel=1e-5)
    assert_close(errors, one.abs())


def test_the_cloning_loss_is_a_mean_over_the_demonstrations():
    action, shown = torch.zeros(4, 2), tensor([[9.0, 9], [1, 2], [3, 0], [1, 1]])
    is_demo, is_better = tensor([[0, 1, 1, 1], [1, 1, 0, 1]]).bool()
    assert_close(cloning_loss(action, shown, is_demo, is_better).mean(), tensor((5 + 2) / 3))


@pytest.mark.parametrize(("q_filter", "distances"), [(True, 0.5), (False, 0.5 + 1.0)])
@pytest.mark.parametrize("algo", ["ddpg_bc", "sac_bc"])
def test_the_q_filter_clones_only_what_the_critic_rates_higher(algo, q_filter, distances):
    options = f"{LINEAR} algo.critic_lr=0 algo.bc_coef=3 algo.q_filter={q_filter}"
    options += " algo.log_std_range=[-20,-19] algo.learn_alpha=false algo.alpha=0" * (
        algo == "sac_bc"
    )
    agent, _ = make(algo, options)
    set_linear(agent.policy.network, 0.0, 0.0)
    for critic in agent.critic.members:
        set_linear(critic, [0, 0, 0, 1.0, 0], 0.0)  # Q is the action's first dimension.
    action = tensor([[1.0, 1]] * 6 + [[0.5, -0.5], [-1, 0]])
    agent.update(transitions(action)._replace(is_demo=torch.arange(8) >= 6))
    assert agent.metrics.report()["loss/actor"] == pytest.approx(3 * distances / 2, abs=1e-5)
    pull = tensor([0.5, -0.5]) + (0 if q_filter else tensor([-1.0, 0]))
    assert_close(agent.policy.network.head.bias[:2], 0.1 * (tensor([1.0, 0]) + 3 * pull))


@pytest.mark.parametrize(
    ("form", "rewards"),
    [
        ("logit", [math.log(3), -math.log(3)]),
        ("positive", [-math.log(0.25), -math.log(0.75)]),
        ("negative", [math.log(0.75), math.log(0.25)]),
    ],
)
def test_gails_reward_mixes_with_each_envs_own(form, rewards):
    options = f"addon.gail.hidden=[] addon.gail.reward={form} addon.gail.weight=0.25"
    options += " addon.gail.absorbing=false"
    with built(small("gail", "env=tests.toys:Spaces", options)) as parts:
        learner, chunk = parts.learner, parts.envs.spec.columns(1, 2)
    set_linear(learner.addons["gail"].discriminator, [0, 0, 0, math.log(3), 0], 0.0)
    chunk["action"][0], chunk["reward"][0] = [[7, 0], [-1, 0]], [4, -8]  # The env clips 7 to 1.
    learner.buffer.add(chunk)
    (rollout,) = learner.buffer.batches_due()
    assert_close(rollout.reward[0], 0.25 * tensor(rewards) + tensor([3, -6]))


@pytest.mark.parametrize(("limit", "is_told_apart"), [(1, True), (0, False)])
def test_the_discriminator_favours_the_expert_unless_its_accuracy_stops_it(limit, is_told_apart):
    np.savez(
        "ones.npz", obs=np.random.default_rng(0).uniform(-1, 1, (99, 3)), action=np.ones((99, 2))
    )
    options = f"demos=ones.npz addon.gail.max_accuracy={limit} addon.gail.lr=0.01 steps=400"
    options += " addon.gail.accuracy_of=both"
    with built(small("gail", "env=tests.toys:Spaces", options)) as parts:
        _, report = train_to_budget(parts.learner)
    obs, action = torch.zeros(2, 3), tensor([[1.0, 1], [0, 0]])
    expert, own = parts.learner.addons["gail"].reward(Transitions(obs, action, torch.zeros(2), obs))
    assert ("loss/gail" in report, bool(expert > 0 > own + 1)) == (is_told_apart,) * 2


def test_gail_logs_the_tasks_return():
    logged = rows(train("gail", "env=tests.toys:Constant steps=60").path)[-1]
    assert (logged["train/return"], logged["eval/return"]) == (5, 5)


def test_bc_finds_the_likeliest_gaussian_and_never_learns_from_held_out_episodes():
    episode = np.repeat(np.arange(10), 100)
    action = np.random.default_rng(0).normal([0.3, -0.2], [0.1, 0.15], (1000, 2))
    ends = np.arange(1000) % 100 == 99
    np.savez("demos.npz", obs=np.outer(episode, [0, 0, 1e-6]), action=action, truncated=ends)
    options = "demos=demos.npz algo.holdout=0.2 algo.batch_size=256 algo.lr=cosine:0.05:0 steps=400"
    with built(small("bc", "env=tests.toys:Spaces", LINEAR, options)) as parts:
        _, report = train_to_budget(learner := parts.learner)
        held = torch.cat([batch.obs[:, 2] for batch in learner.buffer.held_out()])
        learned = learner.buffer.sampler().sample(2000).obs[:, 2]
    assert (len(held), len(held.unique()), len(learned.unique())) == (200, 2, 8)
    assert not torch.isin(held, learned).any()
    pi = learner.agent.distribution(torch.zeros(1, 3))
    assert_close(
        [pi.mean[0], pi.log_std[0].exp()],
        [tensor([0.3, -0.2]), tensor([0.1, 0.15])],
        atol=0.015,
        rtol=0,
    )
    assert report["holdout/loss"] == pytest.approx(1 + math.log(2 * math.pi * 0.015), abs=0.2)


def test_a_student_is_labelled_with_the_softmax_of_q_for_each_choice():
    student, _ = make(
        "distill", "env=tests.games:Picky env.kwargs.action=several algo.temperature=2"
    )
    teacher, _ = make("dqn", f"{LINEAR} env=tests.games:Picky env.kwargs.action=several")
    set_linear(teacher.policy.network, 0.0, [2 * math.log(n) for n in (1, 2, 9, 3, 4, 9)])
    obs = {"": torch.zeros(1, 5), "@mask": tensor([[1, 1, 1, 1, 0]]).bool()}
    steps = Transitions(obs, torch.zeros(1, 2), torch.zeros(1), obs)
    label = student.label(teacher, steps)
    assert_close(label.exp(), tensor([[0.3, 0.7, 0, 0.4, 0.6, 0]]))
    student.policy.network.head.weight.data[...] = student.policy.network.head.bias.data[...] = 0
    kl = sum(p * math.log(p / 0.5) for p in (0.3, 0.7, 0.4, 0.6))
    assert_close(student.loss(student.distribution(obs), steps._replace(label=label)), tensor([kl]))


def test_a_sampled_teacher_is_labelled_with_the_moments_of_its_actions():
    (student, _), (teacher, _) = make("distill"), make("td3", f"{LINEAR} algo.noise_std=0.05")
    set_linear(teacher.policy.network, 0.0, [math.atanh(0.5), 0.0])
    obs = torch.zeros(500, 3)
    mean, log_std = student.label(teacher, Transitions(obs, obs, obs, obs)).chunk(2, 1)
    assert_close(mean.mean(0), tensor([0.5, 0]), atol=0.003, rtol=0)
    assert_close(
        (mean.var(0) + (2 * log_std).exp().mean(0)).sqrt(), tensor([0.05] * 2), atol=0.002, rtol=0
    )


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("distill", "ppo model=gru", "has a memory"),
        ("distill", "sac env.frame_stack=2", "other spaces than the teacher's"),
        ("distill_q", "ppo", "no plain feed-forward Q networks"),
        ("distill_q", "sac checkpoint.buffer=false", "has no buffer"),
    ],
)
def test_a_teacher_that_cannot_teach_is_refused(algo, options, message):
    train(*options.split(), "steps=20", folder="teacher")
    with pytest.raises(rlx.UsageError, match=message):
        train(algo, "teacher=teacher")


def test_distilled_critics_of_another_size_approach_the_teachers_and_seed_a_run():
    teacher = source("teacher", "env=Pendulum", "env.max_episode_steps=17")
    options = "model.hidden=[32] algo.batch_size=64 algo.lr=cosine:0.02:0"
    logged = rows(train("distill_q", options, f"teacher={teacher}", folder="student").path)
    assert logged[-1]["loss/critic"] < 0.05 * logged[0]["loss/critic"]
    seeded = train("sac", "init_from=student model.hidden=[32] steps=4")
    own, student = saved(seeded.path)["agent"], saved("student")["agent"]["student"]
    for part in ("policy", "critic", "target"):
        assert_identical(own[part], student[part])
    assert (
        own["temperature"]["log_alpha"] == SavedAgent(teacher, "latest").agent.temperature.log_alpha
    )


def test_r2_is_the_share_of_the_teachers_variance_that_the_critics_explain():
    agent, _ = make("distill_q", LINEAR)
    for critic in agent.student.critic.members:
        set_linear(critic, [1.0, 0, 0, 0, 0], 0.0)
    obs, label = torch.zeros(4, 3), torch.zeros(4, 6)
    obs[:, 0], label[:, :2] = tensor([0.0, 2, 4, 4]), tensor([[0.0], [2], [4], [6]])
    halves = [
        Transitions(o, o[:, :2], o, o, y) for o, y in zip(obs.chunk(2), label.chunk(2), strict=True)
    ]
    assert agent.validate(halves) == pytest.approx({"holdout/loss": 1, "holdout/r2": 1 - 1 / 5})


def test_ppo_goes_on_from_a_cloned_policy():
    cloned = train("bc", "model.activation=tanh steps=10", folder="cloned")
    seeded = train("ppo", "init_from=cloned algo.lr=0 steps=20")
    assert_identical(saved(seeded.path)["agent"]["policy"], saved(cloned.path)["agent"]["policy"])


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("dqfd", ""),
        pytest.param(
            "sacfd", "buffer=[prioritized,her] env=tests.toys:Reach", marks=pytest.mark.slow
        ),
        pytest.param("ddpg_bc", "buffer=prioritized", marks=pytest.mark.slow),
        pytest.param("dqfd", "ray.actors=2 ray.chunk_steps=5", marks=pytest.mark.slow),
    ],
)
def test_resume_is_exact_in_pretraining_and_across_its_end(algo, options):
    options += " log.every=20 steps=60"
    assert train(algo, options, stop_at=0).step == 0
    early = {path: path.read_bytes() for path in Path("run/checkpoints/0").iterdir()}
    resume("run", stop_at=0)
    for path, content in early.items():  # As after a kill: the record is ahead of the checkpoint.
        path.write_bytes(content)
    for _ in range(3):
        assert resume("run", stop_at=0).step == 0
    assert [row["offline_updates"] for row in rows("run")] == [20, 40, 60, 70]
    assert "eval/return" in rows("run")[-1]
    assert_same_run(resume("run").path, train(algo, options, folder="unbroken").path)


def test_a_student_gets_its_teachers_wrappers_and_watches_it_in_its_own_env():
    wrapped = "env.wrappers=[tests.toys:Curriculum] steps=20"
    train("sac", wrapped, folder="teacher")
    for folder, gravity in [("run", 10), ("light", 2)]:
        train("distill", wrapped, f"teacher=teacher env.kwargs.g={gravity}", folder=folder)
    assert saved("run")["env"] == saved("teacher")["env"] != {"Curriculum#0": {"level": 0}}
    assert len({saved(run)["sources"]["teacher"]["played"] for run in ("run", "light")}) == 2


@pytest.mark.parametrize("algo", ["dqfd", "sacfd"])
def test_a_papers_priorities_give_way_to_another_buffer(algo):
    assert defaults(algo)["buffer"]["alpha"] < 0.6 < defaults(algo)["buffer"]["demo_bonus"]
    assert "alpha" not in TrainCommand([f"algo={algo}", "buffer=replay"]).job().values["buffer"]
