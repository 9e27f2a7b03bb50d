"""The C++ that compiled steps run, against eager torch."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rlx.compiler import backends
from rlx.compiler.native.cache import cache_folder
from rlx.compiler.native.plan import Kernel, Recording, View, place_buffers
from rlx.compiler.native.products import simplify
from rlx.compiler.steps import Compiler, step, without_copy

needs_compiler = pytest.mark.skipif(not backends.has_cpp_compiler(), reason="needs a C++ compiler")


def compiled(function):
    class Owner:
        @step
        def run(self, *tensors):
            return function(*tensors)

    owner, compiler = Owner(), Compiler(backends.cpp)
    compiler.attach(owner)
    return owner.run, compiler


@pytest.fixture
def threads():
    usual = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(usual)


def products(*matrices):
    """Each pair as it lies, and with both sides transposed in memory."""
    pairs = zip(matrices[::2], matrices[1::2], strict=True)
    return [c for a, b in pairs for c in (a @ b, a.T.contiguous().T @ b.T.contiguous().T)]


# Rows, inner, columns: with remainders of every tile, block and share.
ODD = [(67, 75, 131), (3, 5, 7)]
LARGE = [
    (301, 259, 70),
    (33, 130, 517),
    (256, 256, 256),
    (9, 700, 12),
    (2, 400, 400),
    (600, 1, 300),
]


@needs_compiler
@pytest.mark.parametrize("shapes", [ODD, LARGE], ids=len)
@pytest.mark.slow
def test_products_are_right_and_the_same_by_every_route(shapes, threads):
    torch.manual_seed(0)
    answers = []
    for count, density in itertools.product((1, 2), (1, 0.3)):
        threads(count)
        torch.manual_seed(0)
        matrices = []
        for rows, inner, columns in shapes:
            left = torch.randn(rows, inner) * (torch.rand(rows, inner) < density)
            left[0] = torch.arange(inner) % 3  # One row is the same, however sparse the others are.
            matrices += [left, torch.randn(inner, columns)]
        run, compiler = compiled(products)
        answers.append(run(*matrices))
        exact = products(*(matrix.double() for matrix in matrices))
        assert_close([c.double() for c in answers[-1]], exact, rtol=1e-4, atol=2e-4)
        assert compiler.eager == set()
    if torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        assert all(torch.equal(answer[0][0], answers[0][0][0]) for answer in answers)


@needs_compiler
def test_tanh_draws_operators_and_errors(threads):
    threads(1)  # An error inside an OpenMP loop ends the process.
    table = torch.arange(10.0)

    def function(x, index):
        draws = [torch.rand(3), torch.randn(5), torch.randn(3), torch.randn(40), torch.rand(40)]
        return x.tanh(), draws, x[8:40].sort(descending=True).values, table[index]

    special = torch.tensor([torch.nan, torch.inf, -torch.inf, 0, 1e30, -1e-30, 9.1, -9.1])
    x = torch.cat([special, torch.linspace(-12, 12, 99_992), torch.logspace(-30, 1, 10_000)])
    (run, compiler), index = compiled(function), torch.tensor([2, 7])
    run(torch.zeros_like(x), 0 * index)
    torch.manual_seed(0)
    tanh, *rest = run(torch.cat([x, x])[len(x) :], index)  # It does not begin its storage.
    torch.manual_seed(0)
    assert_close(rest, list(function(x, index)[1:]), rtol=0, atol=0)
    assert_close(tanh.double(), x.double().tanh(), rtol=5e-7, atol=0, equal_nan=True)
    assert (tanh[1:].abs().max(), compiler.eager) == (1, set())

    with pytest.raises(RuntimeError, match="out of bounds"):
        run(x, torch.tensor([2, 10]))

    kept, lent = run(x, index)[3], without_copy(run)(x, index)[3]
    run(x, index + 1)
    assert (kept.tolist(), lent.tolist()) == ([2, 7], [3, 8])


@pytest.mark.slow
@needs_compiler
@pytest.mark.parametrize("name", ["step.so", "plan.pickle"])
def test_a_damaged_cache_entry_is_built_again(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RLX_CACHE_DIR", str(tmp_path))
    code = "from tests.compiler.test_native import *; compiled(torch.neg)[0](torch.ones(2))"
    subprocess.run([sys.executable, "-c", code], check=True)
    (file,) = cache_folder().glob(f"*/{name}")
    file.write_bytes(b"")
    run, compiler = compiled(torch.neg)
    assert (run(torch.ones(2)).tolist(), compiler.eager) == ([-1, -1], set())
    assert "Compiling" in capsys.readouterr().err


@pytest.mark.slow
@needs_compiler
def test_a_cpu_without_avx_compiles_too(monkeypatch):
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    code = (
        "from tests.compiler.test_native import *; x = torch.randn(64, 64); "
        "run, compiler = compiled(lambda x: (x @ x.T).tanh() + 0 * torch.rand(3).sum()); "
        "assert_close(run(x), (x @ x.T).tanh()); assert not compiler.eager"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_tracing_imports_no_compiler():
    """They would add seconds to the start of every run."""
    code = (
        "from tests.compiler.test_native import *; backends.cpp = backends.interpret; "
        "run, compiler = compiled(torch.neg); run(torch.ones(2)); "
        "print(compiler.eager, {'torch._dynamo', 'torch._inductor'} & set(sys.modules))"
    )
    child = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert child.stdout.strip() == "set() set()"


@given(st.lists(st.sets(st.integers(1, 8), max_size=3), min_size=1), st.data())
def test_buffers_in_use_together_never_overlap(calls, data):
    def views(buffers):
        return [View(buffer, 0, torch.uint8, (), ()) for buffer in buffers]

    sizes = {buffer: data.draw(st.integers(1, 300)) for buffer in range(1, 9)}
    *calls, outputs = calls
    kernels = [Kernel("", views([0, *buffers])) for buffers in calls]
    places, size = place_buffers(Recording(1, kernels, views(outputs), sizes, {8: None}))
    times = [{8}, *calls, outputs | {8}]
    for now in range(len(times)):
        live = set().union(*times[: now + 1]) & set().union(*times[now:])
        used = [byte for b in live for byte in range(places[b], places[b] + sizes[b])]
        assert len(set(used)) == len(used)
        assert max(used) < size
    assert all(place % 64 == 0 for place in places.values())


def test_columns_that_nothing_reads_are_not_computed():
    weight, shapes = torch.randn(8, 20), []

    class Owner:
        @step
        def slope(self, state, action):
            action.requires_grad_()
            value = (torch.cat([state, action], 1) @ weight.T).square().sum()
            return torch.autograd.grad(value, action)[0]

    def simplified(trace):
        simplify(trace.module)
        nodes = trace.module.graph.find_nodes(op="call_function", target=torch.ops.aten.mm.default)
        shapes.extend(tuple(node.meta["shape"]) for node in nodes)
        return backends.interpret(trace)

    owner, (state, action) = Owner(), torch.randn(5, 20).split([17, 3], 1)
    Compiler(simplified).attach(owner)
    assert_close(owner.slope(state, action), Owner().slope(state, action.clone()))
    assert shapes == [(5, 8), (5, 3)]


@needs_compiler
@pytest.mark.slow
def test_caches_with_spaces_in_their_paths_work_and_a_damaged_header_is_dropped(monkeypatch):
    for name in ("RLX_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"):
        (folder := Path(f"it's my {name}").absolute()).mkdir()
        monkeypatch.setenv(name, str(folder))
    code = (
        "from tests.compiler.test_native import *; run, compiler = compiled(torch.{}); "
        "run(torch.ones(2)); assert not compiler.eager"
    )
    for function in ("neg", "exp"):
        subprocess.run([sys.executable, "-c", code.format(function)], check=True)
    (header,) = Path().glob("*INDUCTOR*/rlx/*/prefix.h.*ch")
    with header.open("r+b") as file:
        file.truncate(header.stat().st_size // 2)
    subprocess.run([sys.executable, "-c", code.format("sin")], check=True)


@needs_compiler
def test_a_step_that_the_compiler_rejects_says_why(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("RLX_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("rlx.compiler.native.source._START", "#include <nowhere.h>\n")
    run, compiler = compiled(torch.neg)
    assert (run(torch.ones(1)).item(), compiler.eager) == (-1, {"run"})
    assert re.search(r"runs eagerly.*error.*nowhere\.h", capsys.readouterr().err)
