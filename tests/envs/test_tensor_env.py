"""Envs in torch: the shipped ones against Gymnasium's, compiled, and on a device."""

import random
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

import rlx
from rlx.buffers.replay import Replay, ReplayConfig
from rlx.builders.buffers import buffer_context
from rlx.compiler import backends
from rlx.compiler.native.program import Program
from rlx.compiler.steps import Compiler
from rlx.core.run_config import RunConfig
from rlx.envs.classic import CartPole, Pendulum
from rlx.jobs.runtime import attach_all
from tests import batches
from tests.compiler.test_steps import run
from tests.devices import CudaRules, as_a_graph_would
from tests.envs.test_batched import collected, on
from tests.helpers import assert_close, assert_identical, built, record, saved, small, train

needs_compiler = pytest.mark.skipif(not backends.has_cpp_compiler(), reason="needs a C++ compiler")


@pytest.mark.parametrize(("kind", "name"), [(CartPole, "CartPole-v1"), (Pendulum, "Pendulum-v1")])
def test_each_step_is_gymnasiums(kind, name):
    ours, theirs, ends = kind(), gym.make(name), 0
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    assert ours.max_episode_steps == theirs.spec.max_episode_steps
    theirs.reset(seed=0), theirs.action_space.seed(0)
    for _ in range(1000):
        state = torch.tensor(np.array([theirs.unwrapped.state]), dtype=torch.float32)
        state, action = state if kind is CartPole else state.unbind(1), theirs.action_space.sample()
        state, reward, terminated = ours.step(state, torch.tensor(np.array([action])))
        obs, expected, is_terminal, truncated, _ = theirs.step(action)
        np.testing.assert_allclose(ours.observe(state)[0], obs, rtol=1e-5, atol=1e-5)
        assert (reward.item(), terminated.item()) == (pytest.approx(expected, 1e-4), is_terminal)
        if is_terminal or truncated:
            ends += 1
            theirs.reset()
    assert ends >= 5


@pytest.mark.parametrize(("kind", "high"), [(CartPole, [0.05] * 4), (Pendulum, [np.pi, 1])])
def test_first_states_are_uniform_within_gymnasiums_bounds(kind, high):
    torch.manual_seed(0)
    state = kind().reset(20_000)
    scaled = (state if kind is CartPole else torch.stack(state, 1)).numpy() / high
    quantiles = np.quantile(scaled, [0, 0.25, 0.5, 0.75, 1], axis=0).T
    np.testing.assert_allclose(quantiles, [[-1, -0.5, 0, 0.5, 1]] * len(high), atol=0.03)


def test_transitions_end_with_the_true_last_observation():
    steps, _, row = collected("dqn", on("Tensors env.kwargs.masks=true"), 60)
    _, length, step = np.moveaxis(steps["next_obs"], -1, 0)
    assert np.array_equal(steps["next_obs"], steps["obs"] + [0, 0, 1])
    assert np.array_equal(steps["terminated"], step == length)
    assert np.array_equal(steps["truncated"], step == 5)
    ends = steps["terminated"] | steps["truncated"]
    assert np.array_equal(steps["first"][1:], ends[:-1])
    assert np.array_equal(steps["first"], step == 1)
    assert (steps["action"][..., 0] != (step - 1) % 3).all()
    assert np.array_equal(steps["next_obs/@mask"], batches.allowed(step))
    assert row["train/length"] == pytest.approx(step[ends].mean())
    assert row["train/success"] == pytest.approx(steps["terminated"].sum() / ends.sum())


CASES = [
    ("ppo", "env=TensorCartPole env.num_envs=16 steps=800"),
    ("sac", "env=TensorPendulum env.num_envs=16 env.frame_stack=2 algo.update_every=32 steps=480"),
    ("r2d1", on("Tensors env.kwargs.masks=true log.info=[counts] env.schedules.bonus=linear:0:9")),
    ("diayn", "env=TensorPendulum"),
]


@pytest.mark.parametrize(("algo", "options"), CASES)
@pytest.mark.extended
def test_traced_equals_eager(algo, options):
    arguments = small(algo, options)
    assert_identical(run(arguments, backends.interpret), run(arguments))


@needs_compiler
@pytest.mark.parametrize(
    ("algo", "options"),
    [
        pytest.param(*case, marks=pytest.mark.slow if index else pytest.mark.extended)
        for index, case in enumerate(CASES)
    ],
)
def test_compiled_agrees_with_eager_and_has_no_python_between_steps(algo, options, monkeypatch):
    stages, repeat = set(), Program.repeat

    def noting(program, count):
        stages.add(len(program._stages))
        repeat(program, count)

    monkeypatch.setattr(Program, "repeat", noting)
    arguments = small(algo, options)
    assert_close(run(arguments, backends.cpp), run(arguments), tolerance=5e-4)
    assert stages == {1} or "masks" in options  # Their cumsum is an operator of torch.


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("ppo", "env=TensorCartPole model.normalize_obs=true model=gru algo.sequence_length=5"),
        ("sac", "env=TensorPendulum env.frame_stack=2"),
        (
            "dqn",
            on("Tensors env.kwargs.masks=true log.info=[counts] env.schedules.bonus=linear:0:9"),
        ),
        ("dqn", on("Isaac env.kwargs.device=meta")),
    ],
)
@pytest.mark.extended
def test_nothing_reaches_the_host_from_the_env_to_the_update(algo, options):
    """A meta tensor has no values, so any read of one would raise."""
    with built(small(algo, options, "steps=60 eval.every=0"), "meta") as parts:
        compiler = Compiler(as_a_graph_would, device=torch.device("meta"))
        attach_all(compiler, parts.learner)
        while not parts.learner.clock.done:
            parts.learner.run_iteration()
        with CudaRules() as rules:
            parts.learner.run_iteration()
    assert parts.learner.agent.updates > 0
    assert compiler.eager == set()
    assert not any(rules.uploads)


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.extended
def test_replay_on_the_device_gives_the_batches_of_replay_on_the_host(n_step):
    arguments = small("dqn", on("Tensors"))
    with built(arguments) as parts:
        config = RunConfig.parse(rlx.config.compose.TrainCommand(arguments).job().values)
        agent, clock = parts.learner.agent, parts.learner.clock
        context = buffer_context(config, agent, (), clock, parts.envs, None)
        settings = ReplayConfig(capacity=60, n_step=n_step)
        host, device = (
            Replay(settings, parts.data_spec, replace(context, offers_tensors=offers))
            for offers in (False, True)
        )
        assert (host.takes_tensors, device.takes_tensors) == (False, True)
        for _ in range(40):
            chunk = parts.collector.collect(clock)
            host.add(chunk), device.add(chunk)
            torch.testing.assert_close(device.sample(), host.sample())


class Counter(batches.Tensors):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def step(self, state, action):
        state, reward, ended, info = super().step(state, action)
        if self.fault == "assigns":
            self.bonus += 1
        if self.fault == "dtype":
            state["step"] = state["step"].double()
        if self.fault == "not_finite":
            reward = reward / (state["step"] - 2) * 0
        if self.fault == "branches" and ended.any():
            reward = reward + 1
        return state, reward, ended, ended if self.fault == "truncates" else info


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        ("assigns", rlx.UsageError, "step assigns to self.bonus"),
        ("dtype", rlx.UsageError, "Keep its structure, dtypes and shapes"),
        ("truncates", rlx.UsageError, "set max_episode_steps"),
        ("not_finite", rlx.RunError, "the reward is NaN"),
    ],
)
@pytest.mark.extended
def test_a_faulty_env_stops_the_run(fault, kind, message):
    with pytest.raises(kind, match=message):
        train("dqn", f"env={__name__}:Counter env.kwargs.fault={fault}")


@pytest.mark.extended
def test_an_env_that_cannot_be_traced_runs_eagerly_with_the_same_result(monkeypatch, capsys):
    monkeypatch.setattr(backends, "cpp", backends.interpret)
    options = f"env={__name__}:Counter env.kwargs.fault=branches"
    compiled = train("dqn", options, "compile=true")
    assert record(compiled)["eager_steps"] == ["act_and_step"]
    assert "it reads a tensor's value" in " ".join(capsys.readouterr().err.split())
    assert_identical(
        saved(compiled)["agent"], saved(train("dqn", options, folder="eager"))["agent"]
    )


class Tasks(rlx.TensorEnv):
    """Each env has a task of its own, which is its reward. It reuses its tensor."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)
    max_episode_steps = 1

    def __init__(self):
        self.tasks = torch.zeros(4, 1)

    def reset(self, count):
        return self.tasks[:count].copy_(torch.arange(count)[:, None])

    def step(self, state, action):
        return state, state[:, 0], state[:, 0] < 0


def test_evaluation_resets_the_envs_together_as_training_does():
    run = train("dqn", f"env={__name__}:Tasks env.max_episode_steps=null env.num_envs=4 steps=8")
    assert rlx.evaluate(run, episodes=4)["returns"] == [0, 1, 2, 3]


DRAWS = {
    "numpy": np.random.random,
    "python": random.random,
    "own": np.random.default_rng(0).random,
    "torch": partial(torch.rand, (), generator=torch.Generator()),
}


class Draws(Tasks):
    max_episode_steps = 50

    def __init__(self, source, method):
        self.source, self.method = source, method

    def reset(self, count):
        return torch.zeros(count, 1) + (DRAWS[self.source]() if self.method == "reset" else 0)

    def step(self, state, action):
        return super().step(state + (DRAWS[self.source]() if self.method == "step" else 0), action)


@pytest.mark.parametrize("method", ["reset", "step"])
@pytest.mark.parametrize("source", DRAWS)
@pytest.mark.extended
def test_numbers_that_compiled_code_would_repeat_are_refused(source, method):
    with pytest.raises(rlx.UsageError, match="compiled code"):
        train("dqn", f"env={__name__}:Draws env.kwargs={{source:{source},method:{method}}}")
