import random

import pytest
import torch
from torchvision.ops import deform_conv2d

from mmcyclemlp import ops
from mmcyclemlp.models import CycleFC

from ..helpers import assert_close

TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


@pytest.fixture(params=["reference", "cpp"])
def backend(request):
    with ops.backend(request.param):
        yield request.param


def shifted_by_loops(x, offsets):
    out = torch.zeros_like(x)
    for c, (dy, dx) in enumerate(offsets.tolist()):
        for y in range(max(0, -dy), min(x.shape[2], x.shape[2] - dy)):
            for column in range(max(0, -dx), min(x.shape[3], x.shape[3] - dx)):
                out[:, c, y, column] = x[:, c, y + dy, column + dx]
    return out


def random_case(seed):
    draw = random.Random(seed)
    channels, size = draw.randint(1, 40), (draw.randint(1, 12), draw.randint(1, 12))
    window = (draw.randint(1, 7), draw.randint(1, 7))
    offsets = ops.cycle_offsets(channels, window, draw.randint(1, 2), draw.choice([None, seed]))
    x = torch.randn(draw.randint(1, 3), channels, size[0], 2 * size[1], dtype=torch.float64)[..., ::2]
    return draw.choice([x, x.contiguous(), x.contiguous(memory_format=torch.channels_last)]), offsets


def test_offsets_follow_the_released_pattern():
    assert ops.cycle_offsets(4, (1, 3)).tolist() == [[0, 0], [0, 1], [0, -1], [0, 0]]
    assert ops.cycle_offsets(8, (7, 1))[:, 0].tolist() == [0, 1, 2, 3, -3, -2, -1, 0]
    assert ops.cycle_offsets(3, (1, 3), dilation=2)[:, 1].tolist() == [0, 2, -2]


@pytest.mark.parametrize("window", [(3, 3), (4, 4), (7, 2), (2, 7)])
def test_offsets_visit_each_place_of_the_window(window):
    places = {(y - window[0] // 2, x - window[1] // 2) for y in range(window[0]) for x in range(window[1])}
    assert set(map(tuple, ops.cycle_offsets(len(places), window).tolist())) == places
    assert set(map(tuple, ops.cycle_offsets(999, window, seed=1).tolist())) == places


def test_random_offsets_depend_on_their_seed_alone():
    first = ops.cycle_offsets(64, (1, 7), seed=1)
    torch.manual_seed(5)
    assert torch.equal(first, ops.cycle_offsets(64, (1, 7), seed=1))
    assert not torch.equal(first, ops.cycle_offsets(64, (1, 7), seed=2))


def test_a_ramp_by_eye(backend):
    ramp = torch.arange(1.0, 6.0).expand(1, 3, 1, 5)
    out = ops.cycle_shift(ramp, ops.cycle_offsets(3, (1, 3)))
    assert out[0, :, 0].tolist() == [[1, 2, 3, 4, 5], [2, 3, 4, 5, 0], [0, 1, 2, 3, 4]]


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_shift_is_exact(backend, dtype):
    for seed in range(25):
        x, offsets = random_case(seed)
        x = x.to(dtype)
        assert torch.equal(ops.cycle_shift(x, offsets), shifted_by_loops(x, offsets))


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_cycle_fc_matches_deformable_convolution(backend, dtype):
    for seed in range(12):
        x, offsets = random_case(seed)
        exact = [t.requires_grad_() for t in (x, torch.randn(5, x.shape[1]).double(), torch.randn(5).double())]
        field = offsets.double().reshape(1, -1, 1, 1).expand(len(x), -1, *x.shape[2:])
        expected = deform_conv2d(x, field, exact[1][..., None, None], exact[2])
        rounded = [t.detach().to(dtype).requires_grad_() for t in exact]
        found = ops.cycle_fc(rounded[0], offsets, *rounded[1:])
        upstream = torch.randn_like(expected)
        assert_close(found, expected, TOLERANCES[dtype])
        for a, b in zip(
            torch.autograd.grad(found, rounded, upstream.to(dtype)),
            torch.autograd.grad(expected, exact, upstream),
            strict=True,
        ):
            assert_close(a, b, TOLERANCES[dtype])


def test_first_and_second_derivatives(backend):
    offsets = ops.cycle_offsets(4, (2, 3))
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 4, 3, 2), (3, 4), (3,))]
    for function in (lambda x, *_: ops.cycle_shift(x, offsets) ** 2, lambda x, w, b: ops.cycle_fc(x, offsets, w, b)):
        assert torch.autograd.gradcheck(function, inputs)
        assert torch.autograd.gradgradcheck(function, inputs)


def test_an_empty_batch(backend):
    layer, x = CycleFC(6, 4, (1, 7)), torch.zeros(0, 6, 5, 5, requires_grad=True)
    assert ops.cycle_shift(x, layer.offsets).shape == x.shape
    layer(x).sum().backward()
    assert x.grad.shape == x.shape
    assert torch.equal(layer.weight.grad, torch.zeros(4, 6))


def test_nan_does_not_leak_into_the_padding(backend):
    out = ops.cycle_shift(torch.full((1, 1, 1, 2), torch.nan), torch.tensor([[0, 1]]))
    assert out[0, 0, 0, 1] == 0


def test_autocast_lowers_the_product_but_not_the_shift(backend):
    layer, x = CycleFC(8, 8, 3), torch.randn(1, 8, 4, 4)
    with torch.autocast("cpu", torch.bfloat16):
        out, shifted = layer(x), ops.cycle_shift(x, layer.offsets)
    assert (out.dtype, shifted.dtype) == (torch.bfloat16, torch.float32)
    assert_close(out, layer(x), 2e-2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.cycle_shift(torch.zeros(1, 3, 2, 2), torch.zeros(4, 2).long()), r"shape \(3, 2\)"),
        (lambda: ops.cycle_shift(torch.zeros(1, 3, 2, 2), torch.zeros(3, 2)), "integer offsets"),
        (lambda: ops.cycle_shift(torch.zeros(3, 2, 2), torch.zeros(2, 2).long()), "N, C, H, W"),
        (lambda: ops.cycle_fc(torch.zeros(1, 3, 2, 2), torch.zeros(3, 2).long(), torch.zeros(3, 4)), "weight"),
        (lambda: ops.cycle_offsets(3, (0, 3)), "positive"),
        (lambda: ops.backend("cuda").__enter__(), "Unknown back end"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
