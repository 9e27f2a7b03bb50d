"""What a GPU run needs, as far as it can be shown without one. tests/test_gpu.py has the rest."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from rlx.collect.action_selector import ActionSelector
from rlx.compiler import backends
from rlx.compiler.cuda_graphs import GraphInputs, _call_and_undo
from rlx.compiler.steps import Compiler, step
from rlx.compiler.tracing import storage_of
from rlx.core.state import Stateful, snapshot
from rlx.jobs.runtime import attach_all
from rlx.utils import transfers
from rlx.utils.errors import RunError
from tests.devices import CudaRules, as_a_graph_would
from tests.helpers import assert_same_run, built, leaves, small, train, train_to_budget

META = torch.device("meta")


@pytest.mark.parametrize(
    "operation",
    [
        lambda there, here: there @ here,
        lambda there, here: torch.conv2d(there[None, None], here[None, None]),
        lambda there, here: there.add_(here),
        lambda there, here: here[0, 0].add_(there[0, 0]),
        lambda there, here: torch._foreach_add_([there], [here]),
        lambda there, here: there.index_select(0, here[0].long()),
        lambda there, here: here[there[0].long()],
        lambda there, here: torch.stack([there[0, 0], here[0, 0]]),
    ],
)
def test_the_check_refuses_what_cuda_refuses(operation):
    with pytest.raises(RuntimeError, match="two devices"), CudaRules():
        operation(torch.zeros(2, 2, device=META), torch.zeros(2, 2))


def test_the_check_takes_what_cuda_takes_and_counts_the_waits():
    there, here = torch.zeros(2, device=META), torch.zeros(2)
    with CudaRules() as rules:
        there * here[0], there[here.long()], there.copy_(here), here.to(META, non_blocking=True)
    assert rules.uploads == [True, True, False]


@pytest.mark.parametrize(
    ("algo", "options", "most"),
    [("sac", "", 5), ("dqn", "buffer=prioritized", 6), ("dqn", "env=tests.games:Dot", 14)],
)
def test_the_host_waits_for_no_upload_in_a_step(algo, options, most, monkeypatch):
    monkeypatch.setattr("rlx.collect.action_selector.checked_actions", lambda *_: np.zeros(0))
    options += " env.num_envs=1 algo.update_every=1 buffer.n_step=1"
    with built(small(algo, options), "meta") as parts:
        parts.collector.random_until = 1000  # A meta tensor has no values to act on.
        act = ActionSelector(parts.envs, parts.learner.agent)
        while parts.learner.clock.step < 25:
            parts.learner.run_iteration()
        with CudaRules() as rules:
            act(None)
            parts.learner.run_iteration()
    assert not any(rules.uploads)
    assert 0 < len(rules.uploads) <= most


def test_one_block_carries_tensors_of_any_dtype_and_layout():
    tensors = {
        "flags": torch.tensor([True, False, True]),
        "scalar": torch.tensor(7),
        "none": torch.zeros(0, 3),
        "strided": torch.arange(400.0).view(20, 20).T,
        "image": torch.arange(9, dtype=torch.uint8).view(1, 3, 3),
    }
    placed = transfers._upload(tensors, torch.device("cpu"))
    torch.testing.assert_close(placed, tensors, rtol=0, atol=0)
    assert len(set(map(storage_of, placed.values()))) == 1
    assert all(
        tensor.storage_offset() * tensor.element_size() % 256 == 0 for tensor in placed.values()
    )


@pytest.mark.parametrize(
    ("algo", "options"), [("sac", ""), ("dqn", "buffer=prioritized env=tests.games:Dot")]
)
def test_a_run_whose_tensors_travel_in_blocks_gives_the_same_result(algo, options, monkeypatch):
    direct = train(algo, options, folder="direct")
    monkeypatch.setattr(transfers, "_needs_upload", lambda *_: True)
    assert_same_run(train(algo, options).path, direct.path)


def test_a_graphs_input_is_copied_exactly_when_it_may_have_changed():
    fixed, (kept, changed, output) = list(torch.zeros(3, 2)), (torch.ones(2) for _ in range(3))
    inputs = GraphInputs(fixed, {storage_of(output)})
    inputs.fill([kept, changed, output])
    fixed[0].fill_(-1)  # It stays, if nothing is copied.
    changed[1:].add_(1)
    output.numpy()[:] = 5  # As a replay does: torch does not see it.
    inputs.fill([kept, changed, output])
    assert [tensor.tolist() for tensor in fixed] == [[-1, -1], [1, 2], [5, 5]]
    inputs.fill([kept.clone(), changed, output])
    assert fixed[0].tolist() == [1, 1]


def test_warm_up_calls_do_not_step_past_the_end_of_a_chunk():
    def warmed_up(trace):
        for _ in range(3):
            _call_and_undo(run := backends.interpret(trace), trace)
        return run

    with built(small("sac", "env=TensorPendulum algo.update_every=2 steps=30")) as parts:
        attach_all(compiler := Compiler(warmed_up), parts.learner)
        train_to_budget(parts.learner)
    assert (len(parts.collector._chunk["first"]), compiler.eager) == (1, set())


class Noisy:
    @step
    def on_the_host(self, x):
        return x * torch.rand(())

    @step
    def on_the_device(self, x):
        return x * torch.rand((), device=x.device)


def test_a_step_with_a_cpu_scalar_is_not_made_a_graph(capsys):
    owner, compiler = Noisy(), Compiler(as_a_graph_would)
    compiler.attach(owner)
    for method in (owner.on_the_host, owner.on_the_device):
        method(torch.ones(2, device=META))
    assert compiler.eager == {"on_the_host"}
    assert "uses a tensor on the CPU (rand" in capsys.readouterr().err


def test_a_failed_capture_ends_the_run_rather_than_going_on_eagerly():
    def failing(trace):
        raise RunError("the capture failed")

    Compiler(failing).attach(owner := Noisy())
    with pytest.raises(RunError, match="capture failed"):
        owner.on_the_device(torch.ones(2))


def test_a_runs_compiled_steps_end_with_it_and_not_at_a_later_collection(monkeypatch):
    made = []

    def backend(trace):
        made.append(weakref.ref(run := backends.interpret(trace)))
        return run

    monkeypatch.setattr(backends, "cpp", backend)
    monkeypatch.setattr(backends, "has_cpp_compiler", lambda: True)
    gc.disable()
    try:
        train("sac", "compile=true steps=40")
        assert [reference() for reference in made] == [None, None]
    finally:
        gc.enable()


class Late(Stateful):
    def __init__(self):
        self.made = self.nested = self.kept_on_host = None


def test_tensors_made_after_init_resume_on_the_device_that_they_were_on():
    late = Late()
    late.made, late.kept_on_host = torch.ones(2, device=META), [torch.ones(2)]
    late.nested = {"there": [torch.ones(2, device=META)], "here": torch.ones(2)}
    with META:
        state = late.state_dict()
    state["made"], state["nested"]["there"] = torch.ones(2), [torch.ones(2)]  # As a file has them.

    def devices(saved, device):
        with torch.device(device):
            (resumed := Late()).load_state_dict(saved)
        return {key: tensor.device.type for key, tensor in leaves(vars(resumed)).items()}

    expected = {"made": "meta", "nested.there.0": "meta"}
    assert devices(state, "meta") == expected | {"nested.here": "cpu", "kept_on_host.0": "cpu"}
    assert set(devices(state, "cpu").values()) == {"cpu"}
    (from_a_cpu_run := Late()).made = torch.ones(2)
    from_a_cpu_run.nested = from_a_cpu_run.kept_on_host = {"x": torch.ones(2)}
    assert set(devices(snapshot(from_a_cpu_run.state_dict()), "meta").values()) == {"meta"}


def test_a_learner_loads_an_agents_late_tensor_onto_the_runs_device():
    with built(small("ppo"), "meta") as parts:
        parts.learner.agent.late = torch.ones(2, device=META)
        state = parts.learner.state_dict()
    state["agent"]["late"] = torch.ones(2)
    with built(small("ppo"), "meta") as parts:
        parts.learner.load_state_dict(state)
        assert parts.learner.agent.late.is_meta


@pytest.mark.parametrize("algo", ["cem", "cmaes", "openai_es"])
def test_evolution_puts_no_float64_on_the_device_which_mps_lacks(algo):
    class NoDoubles(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            assert not (torch.is_tensor(result) and result.dtype is torch.float64), function
            return result

    with built(small(algo)) as parts:
        agent = parts.learner.agent
        agent.metrics._dtype = torch.float32  # As on MPS.
        with NoDoubles():
            agent.update(np.arange(len(agent.members()), dtype=float))
    assert agent.metrics.report()["fitness_max"] == 3
