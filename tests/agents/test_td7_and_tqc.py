"""Their updates against independent ones in stock torch, and TD7's assessments."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import rlx
from rlx.agents import assessment
from rlx.agents.assessment import AssessmentConfig, WorstEpisode
from rlx.trainer.loop import Trainer
from tests.agents.test_updates import assert_same_networks, descend, make, polyak, transitions
from tests.helpers import assert_same_run, built, resume, saved, small, train


def test_tqc():
    options = (
        "algo.quantiles=4 algo.dropped_quantiles=1 algo.critics=3 algo.alpha=0.3 algo.tau=0.25"
    )
    agent, twin = make("tqc", options)
    batch = transitions(torch.rand(8, 2))
    torch.manual_seed(1)
    errors = agent.update(batch)

    def quantiles(critics, obs, action):
        return [member(torch.cat([obs, action], 1)) for member in critics.members]

    torch.manual_seed(1)
    action, log_prob, _ = twin.policy.distribution(
        batch.next_obs, batch.next_obs
    ).sample_with_log_prob()
    pooled = torch.cat(quantiles(twin.target.copy, batch.next_obs, action), 1)
    kept = pooled.topk(9, largest=False).values - 0.3 * log_prob[:, None]
    targets = (batch.reward[:, None] + batch.discount[:, None] * kept).detach()
    loss, estimates = 0, quantiles(twin.critic, batch.obs, batch.action)
    for estimate in estimates:
        for index, fraction in enumerate([1 / 8, 3 / 8, 5 / 8, 7 / 8]):
            error = targets - estimate[:, index, None]
            huber = torch.where(error.abs() < 1, error**2 / 2, error.abs() - 0.5)
            sided = torch.where(error > 0, fraction, 1 - fraction) * huber
            loss = loss + (batch.weight[:, None] * sided).mean() / 12
    descend(twin.critic.parameters(), loss)
    action, log_prob, _ = twin.policy.distribution(batch.obs, batch.obs).sample_with_log_prob()
    q = torch.cat(quantiles(twin.critic, batch.obs, action), 1).mean(1)
    descend(twin.policy.parameters(), (0.3 * log_prob - q).mean())
    polyak(twin.target, twin.critic, 0.25)

    assert_same_networks(agent, twin)
    assert_close(errors, sum((e.mean(1) - targets.mean(1)).abs() for e in estimates).detach() / 3)


def test_td7():
    agent, twin = make(
        "td7", "algo.target_every=2 algo.target_noise=0.6 algo.assessment_episodes=0"
    )
    policy, seen, limits = twin.policy, [], (0, 0)

    def scaled(x):
        return x / x.abs().mean(1, keepdim=True)

    def informed(network, inputs, *embeddings):
        joined = torch.cat([scaled(network.stem(inputs)), *embeddings], 1)
        return network.head(network.encoder(joined))

    def q_values(critics, embedder, obs, action):
        zs = scaled(embedder.state(obs))
        zsa = embedder.transition(torch.cat([zs, action], 1))
        return torch.cat([informed(q, torch.cat([obs, action], 1), zsa, zs) for q in critics], 1)

    def act(actor, embedder, obs):
        return informed(actor, obs, scaled(embedder.state(obs))).tanh()

    live, settled, lagging = policy.embedder, policy.settled.copy, twin.target_embedder.copy
    for count in range(1, 6):
        obs, action, reward, next_obs, discount, weight, *_ = batch = transitions(torch.rand(8, 2))
        torch.manual_seed(count)
        errors = agent.update(batch)

        predicted = live.transition(torch.cat([scaled(live.state(obs)), action], 1))
        descend(
            live.parameters(), ((predicted - scaled(live.state(next_obs)).detach()) ** 2).mean()
        )
        torch.manual_seed(count)
        noise = (0.6 * torch.randn(8, 2)).clamp(-0.5, 0.5)
        following = (act(twin.target_actor.copy, lagging, next_obs) + noise).clamp(-1, 1)
        value = q_values(twin.target_critic.copy, lagging, next_obs, following).min(1).values
        target = reward + discount * value.clamp(*limits)
        seen += target.tolist()
        size = (q_values(twin.critic, settled, obs, action) - target[:, None]).abs()
        huber = torch.where(size < 1, size**2 / 2, size)
        descend(twin.critic.parameters(), (weight[:, None] * huber).mean())
        if count % 2 == 0:
            q = q_values(twin.critic, settled, obs, act(policy.network, settled, obs))
            descend(policy.network.parameters(), -q.mean())
            polyak(twin.target_actor, policy.network, 1)
            polyak(twin.target_critic, twin.critic, 1)
            polyak(lagging, settled, 1)
            polyak(settled, live, 1)
            limits = min(seen), max(seen)

        assert_close(errors, size.detach().max(1).values.clamp(min=1))
        assert_close(agent.value_range.limits.tolist(), [float(limit) for limit in limits])
        twin.value_range = copy.deepcopy(agent.value_range)
        assert_same_networks(agent, twin)
    kinds = [
        {type(layer) for layer in part.modules()} for part in (twin.critic, live, policy.network)
    ]
    assert [nn.ELU in kind for kind in kinds] == [True, True, False]


def assessor(episodes=3, starts=10, envs=1):
    config = AssessmentConfig(
        assessment_episodes=episodes, assessment_starts=starts, assessment_slack=0.1
    )
    kept = []
    return WorstEpisode(config, envs, lambda: kept.append(1)), kept


def steps(reward, first, ended):
    fields = {"reward": reward, "first": first, "terminated": ended, "truncated": ended}
    return {k: np.array(v, float if k == "reward" else bool) for k, v in fields.items()}


@pytest.mark.parametrize("shift", [0, -200])
def test_a_policy_is_kept_if_its_worst_episode_reaches_the_bar(shift):
    judge, kept = assessor()

    def assess(updates, *returns):
        """Whether it was kept, after exactly these episodes."""
        judge.begin(updates)
        kept.clear()
        for value in returns:
            assert judge.is_running
            judge.observe(steps([[shift], [value]], [[1], [0]], [[0], [1]]))
        assert not judge.is_running
        return bool(kept)

    assert [assess(0, 50), assess(3, 49), assess(6, 100)] == [
        True,
        False,
        True,
    ]
    # From 10 updates on it takes three episodes, and the bar has fallen to 90, once.
    assert [
        assess(10, 120, 89),
        assess(12, 89),
        assess(14, 120, 91, 95),
    ] == [False, False, True]
    assert [assess(16, 95, 90.5), assess(18, 91, 91, 91)] == [False, True]


def test_an_episode_that_another_policy_began_does_not_count():
    judge, kept = assessor(envs=2)
    judge.observe(steps([[1, 100]], [[1, 1]], [[1, 0]]))
    judge.begin(1)
    judge.observe(steps([[2, 100]], [[1, 0]], [[0, 1]]))
    assert judge.is_running
    judge.observe(steps([[3, 100]], [[0, 1]], [[1, 0]]))
    assert (judge.is_running, judge.bar, len(kept)) == (False, 5, 2)


def test_short_episodes_do_not_crowd_out_a_long_one():
    judge, kept = assessor(episodes=2, starts=0, envs=2)
    for time in range(6):
        assert judge.is_running
        judge.observe(steps([[-1, -1]], [[1, time == 0]], [[1, time == 5]]))
    assert (judge.is_running, judge.bar, len(kept)) == (False, -6, 1)


def test_the_short_rest_of_a_long_episode_is_not_judged(monkeypatch):
    monkeypatch.setattr(assessment, "LONGEST_EPISODE", 4)
    judge, _ = assessor(episodes=2, starts=0)
    for time in range(9):
        assert judge.is_running
        judge.observe(steps([[1]], [[time % 5 == 0]], [[time % 5 == 4]]))
    assert (judge.is_running, judge.bar) == (False, 4)


def test_an_endless_episode_does_not_halt_learning(monkeypatch):
    monkeypatch.setattr(assessment, "LONGEST_EPISODE", 4)
    judge, _ = assessor()
    for index in range(12):
        judge.observe(steps([[index]], [[index == 0]], [[0]]))
        assert judge.is_running == (index % 4 != 3)
        if not judge.is_running:
            judge.begin(0)
    assert judge.bar == 8 + 9 + 10 + 11


EPISODES = "env=Pendulum env.max_episode_steps=50 env.num_envs=1 algo.update_every=1 steps=260"


def test_updates_wait_for_an_assessment_and_the_kept_policy_is_the_one_that_played():
    with built(small("td7", EPISODES, "algo.assessment_starts=1000")) as parts:
        learner, obs, history = parts.learner, torch.randn(4, 3), {}
        policy, bars = learner.agent.policy, set()
        while not learner.clock.done:
            bar, kept, playing = (
                learner.agent.assessment.bar,
                policy(obs),
                policy.current_action(obs),
            )
            learner.run_iteration()
            history[learner.clock.step] = learner.agent.updates
            assert torch.equal(policy(obs), playing if learner.agent.assessment.bar > bar else kept)
            bars.add(bar)
    # The episode that began in the warm-up is no assessment.
    assert [history[step] for step in (99, 100, 149, 150, 260)] == [0, 80, 80, 130, 230]
    assert len(bars) > 2


@pytest.mark.slow
def test_a_run_stopped_while_updates_catch_up_resumes_exactly(monkeypatch):
    whole = train("td7", EPISODES, folder="whole")
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_save_is_due", stopping_at_update(40))
        with pytest.raises(InterruptedError):
            train("td7", EPISODES)
    assert_same_run(resume("run").path, whole.path)


def stopping_at_update(count):
    def is_due(trainer, now):
        if trainer.learner.agent.updates > count:
            raise InterruptedError
        return trainer.learner.agent.updates == count

    return is_due


def test_sampled_actions_outside_training_are_around_the_kept_policy():
    agent, _ = make("td7", "algo.noise_std=0")
    agent.policy.network.head.bias.data += 1
    obs = torch.randn(4, 3)
    assert torch.equal(agent.act_in_evaluation(obs, None)[0], agent.policy(obs))
    assert not torch.equal(agent.act(obs, None)[0], agent.policy(obs))


def test_the_encoder_of_td7_is_all_before_the_actors_head():
    first = train("td7", "algo.assessment_episodes=0 steps=60", folder="first")
    options = f"init_from={first.path} init_part=encoder seed=1 steps=2 algo.assessment_episodes=0"
    ours, theirs = (saved(run.path)["agent"]["policy"] for run in (train("td7", options), first))
    loaded = {name for name in ours if torch.equal(ours[name], theirs[name])}
    parts = "network.encoder", "network.stem", "embedder.state"
    assert {name for name in ours if name.startswith(parts)} <= loaded
    assert "network.head.weight" not in loaded
    with pytest.raises(rlx.UsageError, match="algo=distill learns"):
        train("distill_q", f"teacher={first.path}", folder="student")


def test_a_student_of_tqc_is_taught_every_quantile():
    agent, _ = make("tqc", "algo.quantiles=4")
    assert agent.critic_values(torch.randn(5, 3), torch.rand(5, 2)).shape == (5, 8)


@pytest.mark.parametrize(("every", "last"), [(3, 1), ("null", 4)])
def test_a_refresh_gives_new_steps_the_largest_priority_held(every, last):
    with built(small("td7", f"buffer.refresh_every={every} buffer.n_step=1 steps=32")) as parts:
        buffer, tops = parts.learner.buffer, []
        for chunk in (parts.collector.collect(parts.learner.clock) for _ in range(16)):
            if len(buffer.storage.transitions()) < 32:
                buffer.add(chunk)
        for _, error in zip(buffer.batches_due(), [32.0, 1, 1], strict=True):
            buffer._priorities.update_priorities(np.arange(32), np.full(32, error))
            buffer.update_priorities(torch.full((8,), float(error)))
            tops.append(buffer.state_dict()["priorities"]["top"])
    assert tops == pytest.approx([4, 4, last], rel=1e-5)


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("td7", "ray.actors=1", "assessment_episodes=0"),
        ("td7", "addon=gail demos=auto", "assessment_episodes=0"),
        ("tqc", "algo.quantiles=2", "below quantiles"),
        (
            "sac",
            "buffer=prioritized buffer.alpha=null buffer.beta=null buffer.refresh_every=5",
            "no effect",
        ),
    ],
)
def test_refusals(algo, options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train(algo, options)
