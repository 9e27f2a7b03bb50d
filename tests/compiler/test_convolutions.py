"""The convolutions of compiled steps, against torch's in float64."""

import pytest
import torch
from torch.nn.functional import conv2d
from torch.testing import assert_close

from rlx.compiler.native.products import has_avx2
from tests.compiler.test_native import compiled, needs_compiler, threads  # noqa: F401

pytestmark = needs_compiler

# The images, then each layer's filters, size and strides: with remainders of every tile and block.
ODD = (5, 3, 23, 19), [(21, (3, 2), (2, 1)), (9, (2, 5), (3, 2))]
LARGE = {
    "atari": ((7, 4, 84, 84), [(32, (8, 8), (4, 4)), (64, (4, 4), (2, 2)), (64, (3, 3), (1, 1))]),
    # Wide enough for the routes that skip zeros, again with remainders.
    "sparse": (
        (5, 9, 17, 29),
        [(48, (2, 16), (1, 1)), (133, (2, 3), (2, 1)), (41, (2, 1), (1, 2)), (5, (2, 2), (1, 1))],
    ),
    "one image": ((1, 2, 9, 9), [(300, (1, 1), (1, 1)), (1, (9, 9), (1, 1))]),
}


def tensors_of(shape, layers):
    torch.manual_seed(0)
    found, channels = [torch.rand(shape)], shape[1]
    for filters, size, _ in layers:
        weight = torch.randn(filters, channels, *size)
        found += [weight / weight[0].numel() ** 0.5, torch.randn(filters) / 10]
        channels = filters
    return found


def network(layers):
    def outputs_and_gradients(*tensors):
        x, *weights = leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        for (*_, strides), weight, bias in zip(layers, weights[::2], weights[1::2], strict=True):
            x = conv2d(x.relu(), weight, bias, strides)
        flat = x.flatten(1)
        return [flat.detach(), *torch.autograd.grad(flat.sin().sum(), leaves)]

    return outputs_and_gradients


def assert_right(function, tensors):
    run, compiler = compiled(function)
    found = run(*tensors)
    exact = function(*(tensor.double() for tensor in tensors))
    assert_close([tensor.double() for tensor in found], exact, rtol=1e-4, atol=1e-4)
    assert compiler.eager == set()
    return found, compiler


@pytest.mark.parametrize(
    ("shape", "layers"),
    [pytest.param(*ODD, marks=pytest.mark.extended, id="odd")]
    + [pytest.param(*case, marks=pytest.mark.slow, id=name) for name, case in LARGE.items()],
)
def test_outputs_and_gradients_are_right(shape, layers):
    _, compiler = assert_right(network(layers), tensors_of(shape, layers))
    assert compiler.uses_torch_kernels != has_avx2()


@pytest.mark.slow
@pytest.mark.skipif(not has_avx2(), reason="torch's own convolutions promise no such thing")
def test_threads_change_no_bit(threads):  # noqa: F811
    shape, layers = LARGE["atari"]
    answers = []
    for count in (1, 3):
        threads(count)
        found, _ = assert_right(network(layers), tensors_of(shape, layers))
        answers.append([found[0], found[1], *found[2::2]])  # Inductor sums a bias's gradient.
    assert all(map(torch.equal, *answers))


@pytest.mark.slow
def test_other_kinds_and_layouts_are_right_too():
    def function(wide, *tensors):
        first, second, third = leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        x = conv2d(wide[:, 5:305].unflatten(1, (3, 10, 10)), first)  # A slice, and no bias.
        x.view(4, -1)[:, ::2].mul_(3)  # The next layer has to see this.
        x = conv2d(conv2d(x, second, stride=2).tanh(), second, padding=1)
        y = conv2d(x.contiguous(memory_format=torch.channels_last), third).permute(0, 2, 3, 1)
        return [y.detach().view(-1), *torch.autograd.grad(y.square().mean(), leaves)]

    torch.manual_seed(0)
    shapes = (4, 310), (8, 3, 3, 3), (8, 8, 2, 2), (5, 8, 2, 2)
    assert_right(function, [torch.randn(shape) / 3 for shape in shapes])


@pytest.mark.slow
def test_a_relu_keeps_a_nan():
    run, _ = compiled(lambda x, w: conv2d(x, w).relu())
    x = torch.tensor([-1, torch.nan, 2]).view(1, 1, 1, 3)
    expected = torch.tensor([0, torch.nan, 2]).view_as(x)
    assert_close(run(x, torch.ones(1, 1, 1, 1)), expected, equal_nan=True)
