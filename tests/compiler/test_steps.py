"""Captured steps do what eager ones do, for every recipe."""

import pytest
import torch

from rlx.builders.agents import agent_class
from rlx.compiler import backends
from rlx.compiler.steps import Compiler, step
from rlx.core.schedule import scheduled_keys
from rlx.core.state import snapshot
from rlx.jobs.runtime import attach_all
from tests.helpers import (
    RECIPES,
    TIERED,
    assert_close,
    assert_identical,
    built,
    defaults,
    small,
    tier,
    train_to_budget,
)

MASKED_DOT = "env=tests.games:Dot env.kwargs.masked=true"
PIXELS = (
    "env=tests.landscapes:Reacher env.pixels=32 env.frame_stack=1 model.vision.channels=[2,2,2,2]"
)
# Where frames look alike, ATC's gradient is mostly rounding error, and even eager runs part.
NOISE = "env=tests.toys:Spaces env.kwargs.obs=picture model.vision.channels=[4,4,4,4]"
ATC = "addon=atc addon.atc.batch_size=8 addon.atc.hidden=[8] addon.atc.embedding_size=4"
OPTIONS = [
    ("sac", "env=tests.games:Picky env.kwargs.action=hybrid algo.action_head=autoregressive"),
    ("sac_v", "algo.gradient=score algo.components=2 algo.action_prior=normal"),
    ("ppo_kl", "env=tests.landscapes:Corners algo.action_head=per_choice"),
    ("sac", PIXELS),
    ("sac", f"{NOISE} {ATC} addon.atc.lr=cosine:1e-3:0 addon.atc.warmup=5"),
    ("sac", "algo.learn_alpha=false algo.alpha=linear:1:0.1 algo.actor_every=2"),
    ("sac", "env=tests.toys:Spaces env.kwargs={obs:everything,action:boxes}"),
    ("rainbow", "algo.head=implicit"),
    ("ddpg", "algo.noise=ou algo.optimizer=rmsprop model.normalize_obs=true"),
    ("ddpg", "model._target_=tests.toys:CompilableNoisy"),
    ("dqn", "env=tests.toys:Spaces env.kwargs={obs:discrete,action:choices} algo.target_every=5"),
    ("ppo", "env=tests.toys:Spaces env.kwargs={obs:everything,action:hybrid}"),
    ("ppo", "model=[resnet,lstm] model.vision.channels=[2] algo.sequence_length=2 " + MASKED_DOT),
    ("r2d1", "algo.head=implicit algo.rescale=false algo.noisy=true " + MASKED_DOT),
    (
        "a2c",
        "addon=[rnd,ngu] addon.ngu.coef=linear:1:0 algo.share_layers=true algo.std_form=sigmoid",
    ),
    ("ppo", "algo.normalize_reward=true model.normalize_obs=true algo.value_clip=0.1"),
    ("ppo", "env=tests.games:Dot env.frame_stack=2 model.vision.normalize=true"),
]


def moving_rates(algo):
    """Overrides that put every rate of the recipe on a schedule."""
    values = defaults(algo)["algo"]
    rates = scheduled_keys(agent_class(values).Config) - {
        "alpha" if values.get("learn_alpha") else "alpha_lr"
    }
    return " ".join(
        f"algo.{name}=linear:{'3e-3:1e-4' if name.endswith('lr') else '0.3:0.01'}"
        for name in sorted(rates & values.keys())
        if not (name.endswith("lr") and "lr_range" in values)  # Those move by themselves.
    )


def run(arguments, backend=None, device="cpu"):
    with built(arguments, device) as parts:
        compiler = Compiler(backend, device=torch.device(device))
        if backend:
            attach_all(compiler, parts.learner)
        result = train_to_budget(parts.learner)
    assert compiler.eager == set()
    return result


@pytest.mark.parametrize("algo", TIERED)
def test_traced_equals_eager_while_schedules_move(algo):
    arguments = small(algo, moving_rates(algo))
    assert_identical(run(arguments, backends.interpret), run(arguments))


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "options"), OPTIONS)
def test_traced_equals_eager_with_options(algo, options):
    arguments = small(algo, options, "steps=100")
    assert_identical(run(arguments, backends.interpret), run(arguments))


def test_running_statistics_are_steps_too_and_equal_eager_ones():
    names, arguments = set(), small("dqn", "model.normalize_obs=true buffer.normalize_reward=true")
    traced = run(arguments, lambda trace: names.add(trace.name) or backends.interpret(trace))
    assert names == {"act", "learn", "update_moments", "observe"}
    assert_identical(traced, run(arguments))


# Wide enough for products that skip zeros.
WIDE = "model.hidden=[192,192] algo.batch_size=64 algo.learning_starts=60"
COMPILED = [
    ("sac", f"{WIDE} steps=100"),
    pytest.param("dqn", "preset=none", marks=pytest.mark.extended),
    *[
        pytest.param(algo, moving_rates(algo), marks=tier(algo, extended=("ppo", "dqn")))
        for algo in RECIPES
    ],
    *[pytest.param(*case, marks=pytest.mark.slow) for case in OPTIONS if "Noisy" not in case[1]],
]


@pytest.mark.skipif(not backends.has_cpp_compiler(), reason="needs a C++ compiler")
@pytest.mark.parametrize(("algo", "options"), COMPILED, ids=lambda value: value[:24])
def test_compiled_agrees_with_eager_and_repeats_from_its_cache(algo, options, capsys):
    arguments = small(algo, "steps=120", options)
    cold = run(arguments, backends.cpp)
    assert_close(cold, run(arguments), tolerance=2e-4)
    capsys.readouterr()
    assert_identical(run(arguments, backends.cpp), cold)
    assert "Compiling" not in capsys.readouterr().err


class Counter:
    def __init__(self):
        self.total, self.calls = torch.zeros(2), 0
        self.counts, self.history = {"calls": 0}, []

    @step
    def add(self, amounts, twice=False):
        self.total += (amounts["a"] - 0.5 * amounts["b"]) * (2 if twice else 1)
        return {"total": self.total, "noise": torch.rand(())}

    @step
    def add_through_another(self, amount):
        return self.add({"a": amount, "b": 0 * amount})["total"]

    @step
    def add_to_a_constant(self, amount):
        return torch.tensor([1.0, 2.0]).add_(amount)

    @step
    def count_in_python(self, amount):
        self.total += amount
        self.calls += 1

    @step
    def count_in_containers(self, amount):
        self.counts["calls"] += 1
        self.history.append(amount)

    @step
    def change_the_argument(self, amount):
        self.total += amount.mul_(3)

    @step
    def branch_on_data(self, amount):
        self.total += amount
        if amount.sum() > 0:
            self.total += 1


def captured(backend=backends.interpret):
    counter, compiler = Counter(), Compiler(backend)
    compiler.attach(counter)
    return counter, compiler


def test_capture_leaves_no_mark_and_specialises_on_shapes_and_flags():
    (counter, compiler), one = captured(), torch.ones(2)
    torch.manual_seed(0)
    first = counter.add({"a": one, "b": one})
    torch.manual_seed(0)
    assert first["noise"] == torch.rand(())
    counter.add({"a": 3 * one, "b": one})
    counter.add({"a": one, "b": 0 * one}, twice=True)
    counter.add({"a": torch.tensor(1.0), "b": torch.tensor([0.0, 9.0, 2.0])[::2]})
    assert counter.add_through_another(one).tolist() == [7, 6]
    assert (first["total"].tolist(), compiler.eager) == ([0.5, 0.5], set())


@pytest.mark.parametrize(
    ("name", "total", "calls"),
    [("count_in_python", 1, 2), ("branch_on_data", 2, 0), ("change_the_argument", 3, 0)],
)
def test_a_step_that_cannot_be_traced_stays_eager_and_right(name, total, calls, capsys):
    counter, compiler = captured()
    getattr(counter, name)(torch.full((2,), 2.0))
    getattr(counter, name)(torch.full((2,), -1.0))
    assert (counter.total.tolist(), counter.calls) == ([total, total], calls)
    assert compiler.eager == {name}
    assert capsys.readouterr().err.count("runs eagerly") == 1


def test_a_step_that_changes_a_list_or_dict_stays_eager_and_right():
    counter, compiler = captured()
    for _ in range(5):
        counter.count_in_containers(torch.ones(2))
    assert (counter.counts, len(counter.history)) == ({"calls": 5}, 5)
    assert compiler.eager == {"count_in_containers"}


def test_a_backend_that_computes_something_else_is_caught(capsys):
    def forgetful(trace):
        def run(tensors):
            return list(trace.module(*tensors, *snapshot(trace.state)))

        return run

    counter, compiler = captured(forgetful)
    counter.add({"a": torch.ones(2), "b": torch.zeros(2)})
    assert (counter.total.tolist(), compiler.eager) == ([1, 1], {"add"})
    assert "differs from the eager one" in capsys.readouterr().err


def test_a_float_argument_is_refused_rather_than_frozen():
    with pytest.raises(TypeError, match="make it a tensor"):
        captured()[0].add_through_another(1.0)


def test_arguments_that_come_again_are_read_again():
    counter, compiler = captured()
    amounts, strided = {"a": torch.ones(2), "b": torch.zeros(2)}, torch.ones(4)[::2]
    for _ in range(2):
        counter.add(amounts)
        counter.add_through_another(strided)
        amounts["a"] = 10 * amounts["a"]
        strided *= 100
    assert (counter.total.tolist(), compiler.eager) == ([112, 112], set())


def test_a_constant_that_a_step_changes_starts_afresh_at_each_call():
    counter, compiler = captured()
    totals = [counter.add_to_a_constant(torch.ones(2)).tolist() for _ in range(2)]
    assert (totals, compiler.eager) == ([[2, 3], [2, 3]], set())
