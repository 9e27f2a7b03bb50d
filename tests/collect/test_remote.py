"""Remote collection, with a stand-in for Ray. test_ray.py has the real one."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch

import rlx
from rlx.collect.remote_worker import user_files
from rlx.utils.imports import import_module
from tests.helpers import (
    TIERED,
    assert_identical,
    assert_same_run,
    built,
    defaults,
    is_off_policy,
    resume,
    rows,
    saved,
    small,
    train,
)

pytestmark = pytest.mark.extended
ACTORS = "ray.actors=2 ray.chunk_steps=5 ray.publish_every=7"
SERVED = [
    param
    for param in TIERED
    if is_off_policy(param.values[0]) or "population" in defaults(param.values[0])["algo"]
]


@pytest.mark.parametrize("algo", SERVED)
def test_a_run_with_actors_that_is_stopped_and_loses_one_ends_as_an_unbroken_one(algo, ray, capsys):
    options = f"{ACTORS} model.normalize_obs=true"
    if "assessment_episodes" in defaults(algo)["algo"]:  # Assessments are refused with actors.
        options += " algo.assessment_episodes=0"
    options += " algo.offline=false" * ("offline" in defaults(algo)["algo"])
    unbroken = train(algo, options, folder="unbroken")
    train(algo, options, stop_at=1)
    deaths = iter([False, False, True])
    ray.dies = lambda index: next(deaths, False)
    assert_same_run(resume("run").path, unbroken.path)
    assert capsys.readouterr().err.count("A new one takes over") == 1


def test_in_lockstep_each_round_is_played_by_the_weights_of_a_fixed_lag_before(ray):
    chance = random.Random(0)
    ray.is_ready = lambda index: chance.random() < (0.2 if index else 0.9)
    options = f"{ACTORS} ray.lag=2 ray.publish_every=10 algo.learning_starts=40"
    run = train("apex", options)
    requests = [request for index, request in ray.served if index == 1][:12]
    assert [request["step"] for request in requests] == list(range(0, 240, 20))
    assert [request["is_random"] for request in requests] == [True] * 2 + [False] * 10
    # Five updates follow each round from the third, and requests are made two rounds ahead.
    assert [request["version"] for request in requests] == [0] * 6 + [1, 1, 2, 2, 3, 3]
    ray.is_ready = lambda index: True
    assert_same_run(run.path, train("apex", options, folder="steady").path)


def test_each_actor_has_its_own_epsilon_envs_and_the_published_buffers(ray):
    options = f"{ACTORS} ray.actors=3 ray.lag=0 ray.publish_every=1 model.normalize_obs=true"
    with built(small("apex", options, "env.num_envs=1 algo.learning_starts=0")) as parts:
        parts.learner.run_iteration()
        chunk = parts.collector.collect(parts.learner.clock)
    agents = [handle.worker._actor._agent for handle in ray.handles]
    epsilons = [agent.config.actor_epsilon(agent.epsilon, agent.rank).item() for agent in agents]
    assert epsilons == pytest.approx([0.4, 0.4**4.5, 0.4**8])
    assert len(np.unique(chunk["obs"][0], axis=0)) == 3
    assert agents[2].policy.features.moments.count == 15
    for name in ("policy", "target"):
        assert_identical(*(getattr(a, name).state_dict() for a in (agents[2], parts.learner.agent)))


def test_actors_give_each_step_its_n_step_error_as_a_first_priority(ray):
    with built(small("apex", ACTORS, "algo.gamma=0.9 algo.learning_starts=200")) as parts:
        parts.learner.run_iteration()
    agent, buffer = parts.learner.agent, parts.learner.buffer
    batch = buffer.batch(np.arange(20))
    assert batch.discount[0] == pytest.approx(0.9**3)
    q = agent.policy.q_values(batch.obs, "exploit").gather(1, batch.action.long())[:, 0]
    errors = (
        batch.reward + batch.discount * agent.policy.q_values(batch.next_obs, "exploit").amax(1) - q
    )
    expected = (errors.detach().abs().numpy() + 1e-6) ** 0.6
    assert buffer.state_dict()["priorities"]["weights"] == pytest.approx(expected, rel=1e-4)


def test_free_running_waits_for_no_straggler_and_mixes_up_no_steps(ray, capsys):
    chance = random.Random(0)
    ray.is_ready = lambda index: chance.random() < (0.05 if index == 1 else 0.9)
    options = "env=tests.games:Dot env.frame_stack=3 buffer.capacity=999 buffer.n_step=2 steps=300"
    with built(
        small("apex", ACTORS, options, "ray.actors=3 ray.lockstep=false env.num_envs=1")
    ) as parts:
        learner, chunks = parts.learner, []
        while not learner.clock.done:
            chunks.append(learner.collector.collect(learner.clock))
            learner.buffer.add(chunks[-1])
    assert "no repeat or resume is exact" in capsys.readouterr().err
    counts = np.bincount([index for index, _ in ray.served])
    assert 0 < 3 * counts[1] < counts[0]
    obs, next_obs, first = (
        np.concatenate([c[k] for c in chunks]) for k in ("obs", "next_obs", "first")
    )
    assert np.array_equal(obs[1:][~first[1:]], next_obs[:-1][~first[1:]])
    assert np.array_equal(learner.buffer.batch(np.arange(300)).obs, np.concatenate(obs))
    assert first.mean() > 1 / 4  # The episodes alone begin every fourth step.


def test_a_signal_ends_the_wait_for_actors_and_nothing_is_lost(ray):
    with built(small("cem", ACTORS)) as parts:
        learner = parts.learner
        ray.is_ready, learner.clock.is_stopping = lambda index: index == 0, lambda: len(ray.served)
        learner.run_iteration()
        assert (learner.clock.step, learner.agent.updates) == (0, 0)
        ray.is_ready, learner.clock.is_stopping = lambda index: True, bool
        learner.run_iteration()
    with built(small("cem")) as local:
        local.learner.run_iteration()
    torch.testing.assert_close(learner.agent.mean(), local.learner.agent.mean())


def test_evaluation_follows_the_first_actors_curriculum(ray):
    run = train("sac", ACTORS, "env=tests.toys:Walk env.wrappers=[tests.toys:Curriculum]")
    assert saved(run.path)["env"]["Curriculum#0"]["level"] == pytest.approx(0.01 * 240 / 4)
    assert rows(run.path)[-1]["train/episodes"] == 4 * (60 // 17)


def test_an_envs_exception_passes_through_and_an_actor_that_keeps_dying_ends_the_run(ray):
    with pytest.raises(ZeroDivisionError) as caught:
        train("sac", ACTORS, "env=tests.toys:Faulty env.kwargs.fault=raises")
    assert caught.value.__notes__[-1].startswith("In actor 0")
    ray.dies = lambda index: index == 1
    with pytest.raises(rlx.RunError, match="Actor 1 has died 3 times in a row"):
        train("sac", ACTORS, folder="other")


def test_the_code_to_ship_is_what_the_users_env_imports_with_its_packages_data():
    Path("shipped_parts").mkdir()
    files = {"shipped_env.py": "import shipped_parts", "shipped_parts/__init__.py": ""}
    for name, text in (files | {"shipped_parts/arm.xml": "<arm/>", "unused.py": ""}).items():
        Path(name).write_text(text)
    import_module("shipped_env", "env")
    assert user_files().keys() == {*files, "shipped_parts/arm.xml"}


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("ppo", "ray.actors=2", "algo=ppo is on-policy"),
        ("sac", "ray.actors=2 env.workers=1", "cannot combine with ray.actors"),
        ("dqn", "ray.actors=2 ray.lockstep=false addon=ngu", "needs whole episodes"),
        ("cem", "ray.actors=5", "for a population of 4"),
    ],
)
def test_what_actors_cannot_serve_is_refused(algo, options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train(algo, options)
