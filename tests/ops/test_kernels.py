"""Every CPU kernel against its reference in float64."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
import torchvision

from mmcyclemlp import ops
from mmcyclemlp.ops import diagnostics, reference
from mmcyclemlp.ops.cpu import backend, build, kernels, mixer, mixer_backward, panels, patches, products, scratch
from mmcyclemlp.ops.cpu.composed import layers as composed
from mmcyclemlp.ops.cpu.composed import linear, mlp, norm, shift
from mmcyclemlp.ops.cpu.heads import resized_scores, roi_align, winograd
from mmcyclemlp.ops.cpu.scratch import release_scratch
from mmcyclemlp.ops.reference import Layer, Mixer

from ..helpers import assert_close
from .test_cycle_fc import TOLERANCES

MAPS = [(2, 9, 11, 21, 3), (1, 3, 2, 80, 7), (3, 13, 8, 40, 7)]
WIDE_MAP = (2, 9, 9, 390, 3)  # Its MLP keeps its first product, and its products are too deep for one call.


@pytest.fixture(autouse=True)
def _loaded():
    build.load()


def op(name, x, *arguments):
    """An op of the back end in force, or its specification."""
    module = reference if ops.backend_for(x) == "reference" else backend if hasattr(backend, name) else composed
    return getattr(module, name)(x, *arguments)


def shift_linear(x, offsets, weight, bias, residual):
    if ops.backend_for(x) == "reference":
        return reference.shift_linear(x, offsets, weight, bias, residual)
    return composed.linear(x, Layer(weight, bias), offsets, residual)


def layer_norm(x, weight, bias):
    return op("layer_norm", x, Layer(weight, bias), 1e-5)


def norm_mlp(x, tensors, add_input):
    norm, *layers = map(Layer, tensors[::2], tensors[1::2])
    return op("norm_mlp", x, norm, layers, 1e-5, add_input)


def cases(batch, height, width, channels, stepsize):
    """For each op: a function of (offsets, *tensors), and the tensors' shapes."""
    x, row, hidden = (batch, height, width, channels), (channels,), 2 * channels + 3
    layers = [row, row, (hidden, channels), (hidden,), (channels, hidden), row]

    return {
        "shift": (lambda o, x: ops.cycle_shift(x.permute(0, 3, 1, 2), o[0] + o[1]), [x]),
        "linear": (lambda o, x, *p: shift_linear(x, o[0], *p), [x, (channels, channels), row, x]),
        "bare": (lambda o, x, w: shift_linear(x, o[1], w, None, None), [x, (7, channels)]),
        "unshifted": (lambda _, x, w, r: shift_linear(x, None, w, None, r), [x, (channels, channels), x]),
        "norm": (lambda _, *t: layer_norm(*t), [x, row, row]),
        "mlp": (lambda _, x, *p: norm_mlp(x, p, True), [x, *layers]),
        "mlp_alone": (lambda _, x, *p: norm_mlp(x, p, False), [x, *layers]),
    }


def offsets_for(channels, stepsize):
    return torch.stack([ops.cycle_offsets(channels, window) for window in ((1, stepsize), (stepsize, 1), (1, 1))])


def compare(name, size, dtype):
    function, shapes = cases(*size)[name]
    offsets = offsets_for(*size[3:])
    rounded = [(torch.randn(shape) / (shape[-1] ** 0.5 if len(shape) in (2, 3) else 1)).to(dtype) for shape in shapes]
    results = []
    for which, kind in (("reference", torch.float64), ("cpp", dtype)):
        leaves = [tensor.to(kind, copy=True).requires_grad_() for tensor in rounded]
        with ops.backend(which):
            out = function(offsets, *leaves)
        upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(dtype).to(kind)
        results.append([out, *torch.autograd.grad(out, leaves, upstream)])
    for expected, found in zip(*results, strict=True):
        assert found.dtype == dtype
        assert_close(found, expected, TOLERANCES[dtype])
    with torch.no_grad(), ops.backend("cpp"):  # Inference has kernels of its own.
        assert_close(function(offsets, *leaves), results[0][0], TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", cases(*MAPS[0]))
def test_values_and_gradients(name, dtype):
    for size in MAPS:
        compare(name, size, dtype)


@pytest.mark.parametrize("name", ["linear", "bare", "unshifted", "mlp", "mlp_alone"])
@pytest.mark.parametrize("library", ["panels", "blas", "onednn"])
def test_many_tiles_on_each_product_library(name, library, monkeypatch, threads):
    if library != "blas" and not panels.size():
        pytest.skip("this needs oneDNN on x86")
    monkeypatch.setattr(scratch, "_MIN_TILE_ROWS", 70)
    monkeypatch.setattr(scratch, "_TILE_VALUES_PER_THREAD", 0)
    monkeypatch.setattr(products, "prefers_onednn", lambda: library == "onednn")
    monkeypatch.setattr(panels, "prefers_onednn", lambda: name != "bare")
    monkeypatch.setattr(panels, "_fewest_pixels", lambda: 1 if library == "panels" else 1 << 60)
    for size in (MAPS[1], MAPS[2], WIDE_MAP):
        compare(name, size, torch.float32)


@pytest.mark.skipif(not panels.size(), reason="this needs oneDNN on x86")
@pytest.mark.parametrize(("window", "stride", "padding"), [(7, 4, 2), (3, 2, 1), (2, 2, 0)])
@pytest.mark.parametrize("shape", [(1, 7, 7, 3), (3, 22, 37, 5), (2, 16, 19, 90)])
def test_patch_conv_matches_convolution(shape, window, stride, padding, monkeypatch, threads):
    monkeypatch.setattr(scratch, "_MIN_TILE_ROWS", 70)
    monkeypatch.setattr(scratch, "_TILE_VALUES_PER_THREAD", 0)
    leaves = [torch.randn(size, requires_grad=True) for size in (shape, (11, shape[3], window, window), (11,))]
    exact = [leaf.detach().double().requires_grad_() for leaf in leaves]
    found = patches.patch_conv(*leaves, stride, padding, False)
    expected = F.conv2d(exact[0].permute(0, 3, 1, 2), *exact[1:], stride, padding).permute(0, 2, 3, 1)
    upstream = torch.randn_like(found)
    assert_close(found, expected, 1e-5)
    grads = torch.autograd.grad(found, leaves, upstream), torch.autograd.grad(expected, exact, upstream.double())
    for a, b in zip(*grads, strict=True):
        assert_close(a, b, 1e-5)


@pytest.mark.skipif(not panels.size(), reason="this needs oneDNN on x86")
@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (3, 600, 147, 35), (2, 17, 64, 130)])
def test_transposed_products(shape, onednn, monkeypatch, threads):
    monkeypatch.setattr(panels, "prefers_onednn", lambda: onednn)
    batch, depth, rows, columns = shape
    left, right = torch.randn(batch, depth + 3, rows)[:, 3:], torch.randn(batch, depth + 1, columns)[:, :-1]
    out, expected = torch.full((batch, rows, columns), torch.nan), left.double().mT @ right.double()
    for times in (1, 2):
        panels.transposed_product(left, right, out, add=times > 1)
        assert_close(out, times * expected, 1e-5)


@pytest.mark.skipif(not panels.size(), reason="this needs oneDNN on x86")
@pytest.mark.parametrize("inputs", [1, 32, 67, 1601])
def test_products_under_autocast_round_their_operands_only(inputs, threads):
    x, weight, residual = torch.randn(3, 5, 9, inputs), torch.randn(21, inputs), torch.randn(3, 5, 9, 21)
    for operand in (x, weight):
        operand.view(torch.int32).bitwise_or_(1)  # No ties, which panels round away from zero.
    x[0, 0, 0, 0], x[1, 0, 0, -1] = torch.tensor(-1, dtype=torch.int32).view(torch.float32), torch.inf
    kind = torch.bfloat16 if products.cpu_multiplies(torch.bfloat16) else torch.float32
    expected = reference.shift_linear(x.to(kind).double(), None, weight.to(kind).double(), None, residual.double())
    with torch.autocast("cpu"):
        found = shift_linear(x, None, weight, None, residual)
    torch.testing.assert_close(found, expected.float(), rtol=1e-4, atol=1e-4, equal_nan=True)


@pytest.mark.skipif(not panels.size(), reason="this needs oneDNN on x86")
def test_an_mlp_of_more_pixels_than_one_product_takes(threads):
    compare("mlp", (2, 29, 31, 70, 3), torch.float32)


@pytest.mark.skipif(not panels.size(), reason="this needs oneDNN on x86")
@pytest.mark.parametrize("gated", [True, False])
@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize(
    ("size", "at_once"), [(MAPS[1], 1), (MAPS[2], 1), ((5, 6, 7, 21, 3), 7000), (WIDE_MAP, 1 << 21)]
)
def test_a_whole_mixer(size, at_once, fold, gated, monkeypatch, threads):
    monkeypatch.setattr(scratch, "_MIN_TILE_ROWS", 70)
    monkeypatch.setattr(scratch, "_TILE_VALUES_PER_THREAD", 0)
    monkeypatch.setattr(mixer_backward, "_VALUES_AT_ONCE", at_once)
    channels, offsets, add_input = size[3], offsets_for(*size[3:]), gated == fold
    row, square = (channels,), (channels, channels)
    shapes = [size[:4], row, row, square, row, square, row, square, row, square, None]
    shapes += [(5, channels), (5,), (3 * channels, 5), (3 * channels,)] if gated else []
    found = [s and (torch.randn(s) / (s[1] ** 0.5 if len(s) == 2 else 1)).requires_grad_() for s in shapes]
    exact = [t if t is None else t.detach().double().requires_grad_() for t in found]
    out = mixer.norm_mixer(found[0], found[1:], [*offsets[:2], None], 1e-5, add_input, fold)
    layers = Layer(*exact[1:3]), Mixer.from_tensors(exact[3:], list(offsets))
    expected, upstream = reference.norm_mixer(exact[0], *layers, 1e-5, add_input), torch.randn_like(out)
    out.backward(upstream)
    expected.backward(upstream.double())
    assert_close(out, expected, 1e-5)
    for a, b in zip(found, exact, strict=True):
        if a is not None:
            assert_close(a.grad, b.grad, 1e-5)


def test_gelu_over_its_whole_range():
    z = torch.cat([torch.linspace(-15, 15, 30001), torch.tensor([-1e30, 1e30])])[None]
    exact = z.double().requires_grad_()
    expected = F.gelu(exact)
    out, again, slope = torch.empty_like(z), torch.empty_like(z), torch.ones_like(z)
    kernels.gelu(z, torch.zeros(z.shape[1]), out)
    kernels.gelu_backward(slope, z, torch.zeros(z.shape[1]), again)
    torch.testing.assert_close(out.double(), expected, rtol=3e-7, atol=1.5e-6)
    torch.testing.assert_close(again[:, :-2].double(), expected[:, :-2], rtol=3e-7, atol=1.5e-6)
    torch.testing.assert_close(
        slope[:, :-2].double(), torch.autograd.grad(expected.sum(), exact)[0][:, :-2], rtol=0, atol=1e-6
    )


def test_gelu_passes_nan_on():
    z = torch.full((1, 20), torch.nan)
    kernels.gelu(z, torch.zeros(20), z)
    assert z.isnan().all()


def test_norm_keeps_its_precision_under_a_large_mean():
    x, ones = torch.randn(5, 64) + 1000, torch.ones(64)
    assert_close(layer_norm(x, ones, 0 * ones), F.layer_norm(x.double(), (64,)), 1e-4)


def test_opcheck():
    def leaf(*shape):
        return torch.randn(shape, requires_grad=True)

    x, offsets = leaf(2, 4, 5, 6), offsets_for(6, 3)
    samples = {
        shift.shift: (x, offsets[0]),
        linear.shift_linear: (x, offsets[0], leaf(6, 6), leaf(6), leaf(2, 4, 5, 6)),
        norm.layer_norm: (x, leaf(6), leaf(6), 1e-5),
        mlp.norm_mlp: (x, leaf(6), leaf(6), leaf(9, 6), leaf(9), leaf(6, 9), leaf(6), 1e-5, True, True),
        roi_align.roi_align: (x, torch.tensor([[1.0, 0, 0, 3, 3]]), 2, 1.0, 0),
    }
    wide = [leaf(1, 20, 20, 130), leaf(130), leaf(130), leaf(9, 130), leaf(9), leaf(130, 9), leaf(130)]
    on_panels = [
        (winograd.conv3x3, (x, leaf(7, 6, 3, 3), leaf(7))),
        (patches.patch_conv, (x, leaf(7, 6, 3, 3), leaf(7), 2, 1, False)),
        (mlp.norm_mlp, (*wide, 1e-5, True, True)),
    ]
    for op, sample in [*samples.items(), *(on_panels if panels.size() else [])]:
        torch.library.opcheck(op, sample)


@pytest.mark.skipif(not panels.size(), reason="this needs oneDNN on x86")
@pytest.mark.parametrize("outputs", [11, 64, 141])
@pytest.mark.parametrize("shape", [(1, 1, 1, 3), (2, 7, 10, 19), (1, 61, 59, 64)])
def test_winograd_matches_convolution(shape, outputs, threads):
    leaves = [torch.randn(size, requires_grad=True) for size in (shape, (outputs, shape[3], 3, 3), (outputs,))]
    exact = [leaf.detach().double().requires_grad_() for leaf in leaves]
    found = winograd.conv3x3(*leaves)
    expected = F.conv2d(exact[0].permute(0, 3, 1, 2), *exact[1:], padding=1).permute(0, 2, 3, 1)
    upstream = torch.randn_like(found)
    assert_close(found, expected, 3e-5)
    for a, b in zip(
        torch.autograd.grad(found, leaves, upstream),
        torch.autograd.grad(expected, exact, upstream.double()),
        strict=True,
    ):
        assert_close(a, b, 3e-5)


@pytest.mark.skipif(not panels.size(), reason="this needs oneDNN on x86")
@pytest.mark.parametrize("is_sparse", [False, True])
def test_winograd_takes_a_pyramid_with_its_norm_and_relu(is_sparse, threads):
    maps = [torch.randn(2, *size, 19) for size in ((45, 38), (9, 10), (1, 2))]
    weight, scale, bias = torch.randn(70, 19, 3, 3), torch.randn(70), torch.randn(70)
    wanted = [torch.rand(x.shape[:3]) < (0.05 if is_sparse else 1) for x in maps]
    results = winograd.convolve(maps, weight, winograd.Epilogue(scale, bias, relu=True), wanted if is_sparse else ())
    for x, mask, found in zip(maps, wanted, results, strict=True):
        product = F.conv2d(x.double().permute(0, 3, 1, 2), weight.double(), padding=1).permute(0, 2, 3, 1)
        assert_close(found[mask], (product * scale + bias).relu()[mask], 3e-5)
    assert (results[0] == 0).all(3).any() == is_sparse


@pytest.mark.skipif(not (panels.size() and products.cpu_multiplies(torch.bfloat16)), reason="this needs bfloat16")
@pytest.mark.parametrize("channels", [1, 19, 64, 97])
def test_winograd_in_bfloat16_stays_within_a_few_roundings(channels, threads):
    x, weight = torch.randn(2, 45, 38, channels), torch.randn(70, channels, 3, 3)
    winograd.convolve([torch.full_like(x, torch.nan)], weight, winograd.Epilogue())  # This spoils the working memory.
    (found,) = winograd.convolve([x], weight, winograd.Epilogue(), in_bfloat16=True)
    expected = F.conv2d(x.double().permute(0, 3, 1, 2), weight.double(), padding=1).permute(0, 2, 3, 1)
    assert 2**-10 < (found - expected).norm() / expected.norm() < 2**-6


@pytest.mark.skipif(not panels.size(), reason="this needs oneDNN on x86")
def test_a_relu_in_the_convolution_passes_nan_on():
    x = torch.full((1, 4, 4, 3), torch.nan)
    assert winograd.convolve([x], torch.ones(5, 3, 3, 3), winograd.Epilogue(relu=True))[0].isnan().all()


@pytest.mark.skipif(not panels.size(), reason="this needs oneDNN on x86")
@pytest.mark.parametrize("size", [(2, 29, 31, 70), (3, 13, 8, 40), (2, 9, 9, 390)])
@pytest.mark.parametrize("name", ["mixer", "mlp", "patches"])
def test_gradients_under_autocast_are_as_good_as_bfloat16(name, size, threads):
    channels = size[3]
    row, square, offsets = (channels,), (channels, channels), list(offsets_for(channels, 3))
    function, shapes = {
        "mixer": (
            lambda x, *p: op("norm_mixer", x, Layer(*p[:2]), Mixer.from_tensors(p[2:], offsets), 1e-5, True),
            [row, row, *[square, row] * 4, (5, channels), (5,), (3 * channels, 5), (3 * channels,)],
        ),
        "mlp": (lambda x, *p: norm_mlp(x, p, True), cases(*size, 3)["mlp"][1][1:]),
        "patches": (lambda x, *p: op("patch_conv", x, Layer(*p), 2, 1), [(11, channels, 3, 3), (11,)]),
    }[name]
    leaves = [(torch.randn(s) / (s[1] ** 0.5 if len(s) == 2 else 1)).requires_grad_() for s in (size, *shapes)]
    exact = [leaf.detach().double().requires_grad_() for leaf in leaves]
    for slot in range(4):  # Whatever a product reads past the end of its operands must not matter.
        scratch.scratch(slot, torch.empty(0, dtype=torch.bfloat16), 1 << 20).fill_(torch.nan)
    with torch.autocast("cpu"):
        found = function(*leaves)
    with ops.backend("reference"):
        expected = function(*exact)
    upstream = torch.randn_like(found)
    grads = torch.autograd.grad(found, leaves, upstream), torch.autograd.grad(expected, exact, upstream.double())
    errors = [float((a - b).norm() / b.norm()) for a, b in zip(*grads, strict=True)]
    assert all(error < 2e-2 for error in errors), errors
    assert (errors[0] > 1e-4) == products.cpu_multiplies(torch.bfloat16)


@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_roi_align_matches_torchvision(sampling_ratio, threads):
    x = torch.randn(2, 37, 13, 17, requires_grad=True)
    corners = torch.rand(60, 2) * 50 - 12
    rois = torch.cat([torch.randint(2, (60, 1)), corners, corners + torch.rand(60, 2) ** 3 * 60], 1)
    expected = torchvision.ops.roi_align(x, rois, 7, 0.5, sampling_ratio, aligned=True)
    found = roi_align.roi_align(x.permute(0, 2, 3, 1), rois, 7, 0.5, sampling_ratio).permute(0, 3, 1, 2)
    upstream = torch.randn_like(expected)
    assert_close(found, expected, 1e-5)
    assert_close(*(torch.autograd.grad(out, x, upstream)[0] for out in (found, expected)), 1e-5)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(
    ("shape", "size"),
    [((2, 150, 9, 7), (36, 28)), ((3, 2, 3, 5), (97, 41)), ((1, 16, 20, 30), (7, 30)), ((1, 5, 1, 1), (4, 1))],
)
def test_resized_scores_match_resizing_them(shape, size, align_corners, threads):
    scores, labels = (20 * torch.randn(shape)).requires_grad_(), torch.randint(-1, shape[1], (shape[0], *size))
    exact = scores.detach().double().requires_grad_()
    resized = F.interpolate(exact, size, mode="bilinear", align_corners=align_corners)
    expected = F.cross_entropy(resized, labels, ignore_index=-1, reduction="sum")
    loss, right = resized_scores.cross_entropy(scores, labels, -1, align_corners)
    assert_close(loss, expected, 1e-6)
    assert_close(torch.autograd.grad(3 * loss, scores)[0], torch.autograd.grad(3 * expected, exact)[0], 2e-5)
    assert right == (resized.argmax(1) == labels).sum()
    matrices = [resized_scores.resizing(n, [m], align_corners) for n, m in zip(shape[2:], size, strict=True)]
    assert torch.equal(resized_scores.best_classes(scores, *matrices).long(), resized.argmax(1))


def test_second_derivatives_of_resized_scores():
    scores, labels = torch.randn(2, 5, 4, 3, requires_grad=True), torch.randint(-1, 5, (2, 13, 9))
    expected = F.cross_entropy(
        F.interpolate(scores, (13, 9), mode="bilinear"), labels, ignore_index=-1, reduction="sum"
    )
    penalties = [
        torch.autograd.grad(loss, scores, create_graph=True)[0].square().sum()
        for loss in (resized_scores.cross_entropy(scores, labels, -1, False)[0], expected)
    ]
    assert_close(*(torch.autograd.grad(penalty, scores)[0] for penalty in penalties), 1e-5)


def test_resized_scores_hide_no_fault():
    scores, labels = torch.randn(1, 3, 2, 2), torch.zeros(1, 8, 8, dtype=torch.int64)
    with pytest.raises(IndexError, match="label 3, but the model has 3 classes"):
        resized_scores.cross_entropy(scores, labels + 3, 255, False)
    for value in (torch.nan, torch.inf):
        scores[0, 2, 1, 1] = value
        assert not resized_scores.cross_entropy(scores, labels, 255, False)[0].isfinite()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_kernels_are_the_default_and_pass_their_own_check(device):
    assert ops.backend_for(torch.zeros(1, device=device)) == {"cpu": "cpp", "cuda": "triton"}[device]
    assert 0 < diagnostics.largest_error(device) < diagnostics.TOLERANCE


def test_threads_and_inference_mode_do_not_share_working_memory():
    function, shapes = cases(2, 40, 40, 32, 3)["mlp"]
    inputs = [[torch.randn(shape) for shape in shapes] for _ in range(8)]
    release_scratch()
    with torch.inference_mode():
        expected = [function(None, *tensors) for tensors in inputs]
    assert torch.equal(function(None, *inputs[0]), expected[0])
    with ThreadPoolExecutor(4) as pool:
        for found, wanted in zip(pool.map(lambda tensors: function(None, *tensors), inputs), expected, strict=True):
            assert_close(found, wanted, 1e-5)
