"""Priorities, n-step returns, HER, nested observations and frame stacks, in any combination."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rlx
from rlx.core.spec import ObsLeaf
from rlx.envs.goals import GoalRules
from tests import toys
from tests.buffers.test_replay import GAMMA, film, history, make
from tests.helpers import built, resume, rows, small, train, train_to_budget

BITS = "env=tests.toys:BitFlip env.kwargs.bits=3"


class Rules:
    """A goal is [number, kind], and is reached by any other of its kind."""

    shape, decides_termination = (2,), True

    def reward(self, achieved, desired):
        return achieved[:, 0] - 2 * desired[:, 0]

    def terminated(self, achieved, desired):
        return achieved[:, 1] == desired[:, 1]


def experience(spec, length, seed, frames):
    """Each transition shows its own number, so that a batch tells where everything came from."""
    columns, rng = history(spec, length, seed), np.random.default_rng(seed)
    numbers = np.arange(length * spec.num_envs).reshape(length, -1)
    columns["action"][..., 0] = numbers
    for name, offset in (("next_obs/achieved_goal", 0), ("next_obs/desired_goal", 1000)):
        newest = columns[name] if frames == 1 else columns[name][:, :, -1]
        newest[..., 0], newest[..., 1] = numbers + offset, rng.integers(4, size=numbers.shape)
    goals = [
        columns[f"next_obs/{kind}_goal"].reshape(length * spec.num_envs, -1)[:, -2:]
        for kind in ("achieved", "desired")
    ]
    columns["terminated"] |= Rules().terminated(*goals).reshape(numbers.shape)
    columns["reward"][...] = Rules().reward(*goals).reshape(numbers.shape)
    columns["first"][1:] |= columns["terminated"][:-1]
    return film(columns, spec)


def episode_of(row, first, held):
    begin, end = row, row
    while begin > held.start and not first[begin]:
        begin -= 1
    while end + 1 < held.stop and not first[end + 1]:
        end += 1
    return range(begin, end + 1)


def expected_window(column, row, episode, n_step, goal):
    """The reward, discount and last row, step by step. `goal` is None unless relabelled."""
    total = 0
    for count, last in enumerate(range(row, min(row + n_step, episode.stop)), 1):
        reward, terminated = column["reward"][last], column["terminated"][last]
        if goal is not None:
            achieved, own = (
                column[f"next_obs/{k}_goal"][last].reshape(-1)[-2:] for k in ("achieved", "desired")
            )
            reward = achieved[0] - 2 * goal[0]
            terminated = achieved[1] == goal[1] or (terminated and achieved[1] != own[1])
        total += GAMMA ** (count - 1) * reward
        if terminated:
            break
    return total, 0 if terminated else GAMMA**count, last


@settings(max_examples=100)
@given(
    envs=st.integers(1, 3),
    capacity=st.integers(3, 40),
    n_step=st.integers(1, 4),
    frames=st.sampled_from([1, 2]),
    strategy=st.sampled_from([None, "future", "final", "episode"]),
    prioritized=st.booleans(),
    chunks=st.lists(st.integers(1, 15), min_size=1, max_size=5),
    seed=st.integers(0, 1000),
)
def test_every_combination_equals_a_list_based_model(
    envs, capacity, n_step, frames, strategy, prioritized, chunks, seed
):
    shape = (2,) if frames == 1 else (frames, 2)
    leaves = tuple(
        ObsLeaf(f"obs/{key}", shape, "float32") for key in ("achieved_goal", "desired_goal")
    )
    leaves += (ObsLeaf("obs/camera", (*shape[:-1], 1, 2, 2), "uint8"),)
    options = {"alpha": 0.5, "beta": 1} if prioritized else {}
    options |= {"strategy": strategy, "relabel": 0.8} if strategy else {}
    spec, replay = make(
        envs, capacity, n_step, batch_size=24, leaves=leaves, goals=Rules, **options
    )
    everything, stop, priority, top = experience(spec, sum(chunks), seed, frames), 0, {}, 1.0
    for length in chunks:
        stop += length
        replay.add({name: array[stop - length : stop] for name, array in everything.items()})
        priority |= dict.fromkeys(range((stop - length) * envs, stop * envs), top)
        held, batch = range(max(0, stop - capacity // envs), stop), next(replay.batches_due())
        numbers = batch.action[:, 0].long().tolist()
        for index, number in enumerate(numbers):
            row, env = divmod(number, envs)
            column = {name: array[:, env] for name, array in everything.items()}
            episode = episode_of(row, column["first"], held)
            assert row in held
            goal = batch.next_obs["desired_goal"][index].reshape(-1)[-2:].numpy()
            if is_relabelled := goal[0] < 1000:
                source, source_env = divmod(int(goal[0]), envs)
                allowed = {
                    "future": range(row, episode.stop),
                    "final": episode[-1:],
                    "episode": episode,
                }
                assert (source in allowed[strategy], source_env) == (True, env)
                assert goal[1] == column["next_obs/achieved_goal"][source].reshape(-1)[-1]
            reward, discount, last = expected_window(
                column, row, episode, n_step, goal if is_relabelled else None
            )
            assert (batch.reward[index], batch.discount[index]) == pytest.approx(
                (reward, discount), rel=1e-5, abs=1e-4
            )
            for field, prefix, at in ((batch.obs, "obs", row), (batch.next_obs, "next_obs", last)):
                for key in ("achieved_goal", "camera"):
                    assert np.array_equal(field[key][index], column[f"{prefix}/{key}"][at])
                desired = (
                    np.broadcast_to(goal, shape)
                    if is_relabelled
                    else column[f"{prefix}/desired_goal"][at]
                )
                assert np.array_equal(field["desired_goal"][index], desired)

        drawn = np.array([priority[number] ** 0.5 for number in numbers])
        assert batch.weight.numpy() == pytest.approx(
            drawn.min() / drawn if prioritized else 1, rel=1e-4
        )
        errors = {number: number % 7 + 0.5 for number in numbers}
        replay.update_priorities(torch.tensor([errors[number] for number in numbers]))
        priority, top = priority | errors, max(top, *errors.values())


@pytest.mark.parametrize(
    ("strategy", "sources"), [("future", [2, 3, 4]), ("final", [4]), ("episode", [1, 2, 3, 4])]
)
def test_four_in_five_goals_are_relabelled_evenly_from_what_the_strategy_allows(strategy, sources):
    leaves = tuple(
        ObsLeaf(f"obs/{key}", (2,), "float32") for key in ("achieved_goal", "desired_goal")
    )
    spec, replay = make(1, 9, leaves=leaves, goals=Rules, strategy=strategy, relabel=0.8)
    columns = experience(spec, 7, 0, frames=1)
    columns["first"][:, 0] = [1, 1, 0, 0, 0, 1, 0]
    replay.add(columns)
    goals, counts = (
        replay.batch(np.full(8000, 2)).next_obs["desired_goal"][:, 0].unique(return_counts=True)
    )
    assert goals.tolist() == [*sources, 1002]
    assert counts / 8000 == pytest.approx([0.8 / len(sources)] * len(sources) + [0.2], abs=0.02)


def test_a_rule_that_mistakes_batches_is_asked_row_by_row():
    achieved, desired = np.float32([[0, 1], [1, 1], [0, 0]]), np.float32([[0, 1], [0, 1], [0, 0]])
    rules = GoalRules(toys.BitFlip(2), np.inf)
    assert rules.terminated(achieved, desired).tolist() == [True, False, True]
    assert rules.reward(achieved, desired).tolist() == [0, -1, 0]
    assert GoalRules(toys.Reach(), np.inf).reward(achieved, desired).tolist() == [0, -1, 0]
    assert rules._takes_batches == {"compute_reward": True, "compute_terminated": False}


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("dqn", "buffer=her", "needs a goal env"),
        (
            "dqn",
            f"buffer=her {BITS} env.kwargs.bonus=1",
            "does not give the rewards that step returned",
        ),
        ("dqn", "buffer.alpha=0.5", "It comes with buffer=prioritized"),
        ("dqn", f"buffer=her env={__name__}:Informed", "asks for the key 'cost'"),
        ("dqn", "+buffer.alpha=0.5", "buffer=prioritized sets both"),
        ("ppo", f"buffer=her {BITS}", "algo=ppo cannot learn from a Replay"),
    ],
)
def test_what_cannot_combine_is_refused_by_name(algo, options, message):
    with pytest.raises(rlx.UsageError, match=message):
        train(algo, options)


class Informed(toys.BitFlip):
    def compute_reward(self, achieved, desired, info):
        return -1.0 if achieved is getattr(self, "state", None) else info["cost"]


class Raising(toys.BitFlip):
    """Its rewards follow a curriculum's state, and lie beyond what clipping lets by."""

    cost = 0.0

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1) - 3.0 - self.cost

    def state_dict(self):
        return {"cost": self.cost}

    def load_state_dict(self, state):
        self.cost = state["cost"]


def test_relabelled_rewards_are_clipped_like_the_real_ones():
    with built(
        small("dqn", f"buffer=her env={__name__}:Raising env.clip_reward=true buffer.n_step=1")
    ) as parts:
        train_to_budget(parts.learner)
    buffer = parts.learner.buffer
    assert buffer.batch(np.array(buffer.storage.transitions())).reward.unique().tolist() == [-1]


def test_rules_that_have_moved_on_do_not_stop_a_resume(monkeypatch):
    train("dqn", f"buffer=her env={__name__}:Raising steps=600 log.every=520", stop_at=1)
    monkeypatch.setattr(Raising, "load_state_dict", lambda self, state: setattr(self, "cost", 1))
    assert resume("run").status == "finished"


def test_terminations_that_her_cannot_recompute_are_pointed_out(capsys):
    train("sac", "buffer=her env=tests.toys:Reach")
    assert capsys.readouterr().err.count("has no compute_terminated") == 1


def test_fetch_runs_by_its_bare_name():
    assert "eval/success" in rows(train("sac", "buffer=her env=fetchreach steps=40").path)[-1]
