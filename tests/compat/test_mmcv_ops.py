"""The provided ops, called through mmcv as mmdet calls them, against definitions written out here."""

import itertools
import math

import mmcv.ops
import pytest
import torch
import torch.nn.functional as F
from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

from mmcyclemlp.compat.finder import mmcv_has_own_ops

from ..helpers import assert_close, run

pytestmark = [pytest.mark.lane, pytest.mark.skipif(mmcv_has_own_ops(), reason="mmcv has its own ops")]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def overlap(a, b, offset=0, mode="iou"):
    def area(left, top, right, bottom):
        return max(0, right - left + offset) * max(0, bottom - top + offset)

    shared = area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
    return shared / (area(*a) + area(*b) - shared if mode == "iou" else area(*a))


def random_boxes(count):
    return (torch.rand(count, 2, 2, dtype=torch.float64) * 12 + 1).cumsum(1).flatten(1)


def doubles(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def assert_same_function(found, expected, inputs):
    """Equal values, and equal gradients for each of ``inputs``."""
    upstream = torch.randn_like(expected)
    assert_close(found, expected, 1e-12)
    gradients = (torch.autograd.grad(out, inputs, upstream, retain_graph=True) for out in (found.cpu(), expected))
    for ours, theirs in zip(*gradients, strict=True):
        assert_close(ours, theirs, 1e-11)


def bilinear(maps, y, x):
    """(C, *positions) values of (C, H, W) maps that are zero outside. Each pixel's weight is a tent around it."""
    down, across = (
        (1 - (p[..., None] - torch.arange(n)).abs()).relu() for p, n in zip((y, x), maps.shape[1:], strict=True)
    )
    return torch.einsum("chw,...h,...w->c...", maps, down, across)


def greedy_nms(boxes, scores, threshold, offset):
    kept = []
    for i in sorted(range(len(scores)), key=lambda i: -scores[i]):
        if all(overlap(boxes[i], boxes[j], offset) <= threshold for j in kept):
            kept.append(i)
    return kept


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("offset", [0, 1])
def test_nms(offset, device):
    boxes, scores = (torch.rand(150, 2, 2) * 12 + 1).cumsum(1).flatten(1), torch.rand(150)
    _, kept = mmcv.ops.nms(boxes.to(device), scores.to(device), 0.4, offset)
    assert kept.tolist() == greedy_nms(boxes.tolist(), scores.tolist(), 0.4, offset)
    assert len(mmcv.ops.nms(boxes[:0].to(device), scores[:0].to(device), 0.4)[1]) == 0


def sampled_roi_align(x, roi, size, scale, ratio, aligned):
    """The mean of bilinear samples in each bin, for a box inside the map."""
    axes = []
    for start, end, bins, extent in ((roi[1], roi[3], size[1], x.shape[3]), (roi[2], roi[4], size[0], x.shape[2])):
        length = (end - start) * scale if aligned else max((end - start) * scale, 1)
        samples = bins * (ratio or math.ceil(length / bins))
        positions = start * scale - 0.5 * aligned + (torch.arange(samples, dtype=x.dtype) + 0.5) * length / samples
        axes.append(2 * positions / (extent - 1) - 1)
    grid = torch.stack(torch.meshgrid(*axes, indexing="xy"), -1)[None]
    return F.adaptive_avg_pool2d(F.grid_sample(x[int(roi[0])][None], grid, align_corners=True), size)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("ratio", "aligned"), [(0, True), (2, True), (0, False)])
def test_roi_align(ratio, aligned, device):
    x = torch.randn(2, 3, 14, 16, dtype=torch.float64, requires_grad=True)
    rois = torch.tensor([[0, 2.5, 3, 20, 22], [1, 4, 4, 5, 5.5], [1, 3, 2, 27, 9]], dtype=torch.float64)
    found = mmcv.ops.roi_align(x.to(device), rois.to(device), (3, 2), 0.5, ratio, "avg", aligned).cpu()
    expected = torch.cat([sampled_roi_align(x, roi.tolist(), (3, 2), 0.5, ratio, aligned) for roi in rois])
    upstream = torch.randn_like(expected)
    assert_close(found, expected, 1e-12)
    assert_close(*(torch.autograd.grad(out, x, upstream)[0] for out in (found, expected)), 1e-12)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("gamma", "alpha", "weighted"), [(2.0, 0.25, False), (1.5, 0.6, True), (0.0, 0.5, False)])
def test_focal_loss_matches_mmdets_python_one(gamma, alpha, weighted, device):
    logits = (8 * torch.randn(40, 5, dtype=torch.float64)).requires_grad_()
    target, weight = torch.randint(5 if weighted else 6, (40,)), torch.rand(5, dtype=torch.float64)
    found = mmcv.ops.sigmoid_focal_loss(
        logits.to(device), target.to(device), gamma, alpha, weight.to(device) if weighted else None, "none"
    ).cpu()
    expected = py_sigmoid_focal_loss(
        logits, F.one_hot(target, 6)[:, :5], weight[target] if weighted else None, gamma, alpha, "none"
    )
    assert_close(found, expected, 1e-12)
    assert_close(*(torch.autograd.grad(out.sum(), logits)[0] for out in (found, expected)), 1e-10)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_focal_loss_is_computed_in_float32(dtype, device):
    target = torch.full((2000,), 80, device=device)
    hard, easy = (
        torch.full((2000, 80), value, dtype=dtype, device=device, requires_grad=True) for value in (3.0, -7.0)
    )
    loss = mmcv.ops.sigmoid_focal_loss(hard, target, 2.0, 0.25, None, "sum")  # Above float16's largest number.
    assert loss.item() == pytest.approx(160_000 * 0.75 * (1 + math.exp(-3)) ** -2 * math.log1p(math.exp(3)), rel=1e-4)
    (
        1e6 * mmcv.ops.sigmoid_focal_loss(easy, target, 2.0, 0.25, None, "sum")
    ).backward()  # Below its smallest, unscaled.
    assert float(easy.grad[0, 0]) == pytest.approx(1e6 * 0.75 * 3 * math.exp(-21), rel=0.02)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("mode", "offset"), [("iou", 0), ("iou", 1), ("iof", 0), ("iof", 1)])
def test_bbox_overlaps(mode, offset, device):
    first, second = random_boxes(9), random_boxes(9)
    expected = torch.tensor(
        [[overlap(a, b, offset, mode) for b in second.tolist()] for a in first.tolist()], dtype=torch.float64
    )
    first, second = first.to(device), second.to(device)
    assert_close(mmcv.ops.bbox_overlaps(first, second[:5], mode, False, offset), expected[:, :5], 1e-12)
    assert_close(mmcv.ops.bbox_overlaps(first, second, mode, True, offset), expected.diagonal(), 1e-12)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("method", "offset"), [("naive", 0), ("linear", 0), ("linear", 1), ("gaussian", 0)])
def test_soft_nms(method, offset, device):
    decay = {
        "naive": lambda iou: float(iou < 0.3),
        "linear": lambda iou: 1 if iou < 0.3 else 1 - iou,
        "gaussian": lambda iou: math.exp(-iou * iou / 0.4),
    }[method]
    boxes, scores = random_boxes(60), torch.rand(60, dtype=torch.float64)
    left, expected, corners = dict(enumerate(scores.tolist())), {}, boxes.tolist()
    while left:
        best = max(left, key=left.get)
        expected[best] = left.pop(best)
        left = {i: score * decay(overlap(corners[best], corners[i], offset)) for i, score in left.items()}
        left = {i: score for i, score in left.items() if score >= 0.05}
    found, kept = mmcv.ops.soft_nms(boxes.to(device), scores.to(device), 0.3, 0.4, 0.05, method, offset)
    assert kept.tolist() == list(expected) and len(kept) < 60
    assert_close(found, [[*corners[i], score] for i, score in expected.items()], 1e-12)
    assert len(mmcv.ops.soft_nms(boxes[:0], scores[:0])[1]) == 0


def test_nms_match():
    boxes, scores = random_boxes(40).tolist(), torch.rand(40).tolist()
    groups = {best: [] for best in greedy_nms(boxes, scores, 0.3, 0)}
    for i in sorted(range(40), key=lambda i: -scores[i]):
        groups[next(best for best in groups if overlap(boxes[best], boxes[i]) >= 0.3)].append(i)
    dets = torch.tensor([[*box, score] for box, score in zip(boxes, scores, strict=True)], dtype=torch.float64)
    assert [group.tolist() for group in mmcv.ops.nms_match(dets, 0.3)] == list(groups.values())


# Inside, tiny, partly outside, wholly outside, and inside out.
ROIS = [[0, 2.5, 3, 20, 22], [1, 4, 4, 5, 5.5], [1, -9, 12, 41, 39], [0, 50, 50, 60, 60], [0, 20, 20, 9, 9]]


@pytest.mark.parametrize("device", DEVICES)
def test_roi_pool(device):
    x = doubles(2, 3, 14, 16)
    expected = x.new_zeros(len(ROIS), 3, 3, 2)
    for (k, (image, x1, y1, x2, y2)), i, j in itertools.product(enumerate(ROIS[:-1]), range(3), range(2)):
        rows, columns = (
            slice(
                max(0, math.floor((a + n * (b + 1 - a) / bins) / 2)),
                max(0, math.ceil((a + (n + 1) * (b + 1 - a) / bins) / 2)),
            )
            for a, b, n, bins in ((y1, y2, i, 3), (x1, x2, j, 2))
        )
        if (window := x[image, :, rows, columns]).numel():
            expected[k, :, i, j] = window.amax((1, 2))
    rois = torch.tensor(ROIS, dtype=torch.float64, device=device)
    assert_same_function(mmcv.ops.roi_pool(x.to(device), rois, (3, 2), 0.5), expected, [x])
    assert mmcv.ops.roi_pool(x.to(device), rois[:0], (3, 2), 0.5).shape == (0, 3, 3, 2)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ratio", [0, 2])
def test_deformable_roi_pool(ratio, device):
    x, offset = doubles(2, 3, 14, 16), doubles(4, 2, 3, 2)
    expected = x.new_zeros(4, 3, 3, 2)
    for (k, (image, x1, y1, x2, y2)), i, j in itertools.product(enumerate(ROIS[:-1]), range(3), range(2)):
        axes = []
        for start, size, n, bins, shift in (
            (y1, y2 - y1, i, 3, offset[k, 1, i, j]),
            (x1, x2 - x1, j, 2, offset[k, 0, i, j]),
        ):
            count = ratio or math.ceil(size / 2 / bins)
            fractions = (n + (torch.arange(count, dtype=torch.float64) + 0.5) / count) / bins
            axes.append((start + size * (fractions + 0.1 * shift)) / 2 - 0.5)
        ys, xs = torch.meshgrid(*axes, indexing="ij")
        is_near = (ys >= -1) & (ys <= 14) & (xs >= -1) & (xs <= 16)
        expected[k, :, i, j] = (bilinear(x[image], ys.clamp(0, 13), xs.clamp(0, 15)) * is_near).mean((1, 2))
    rois, maps = torch.tensor(ROIS[:-1], dtype=torch.float64, device=device), x.to(device)
    found = mmcv.ops.deform_roi_pool(maps, rois, offset.to(device), (3, 2), 0.5, ratio, 0.1)
    assert_same_function(found, expected, [x, offset])
    unmoved = mmcv.ops.deform_roi_pool(maps, rois, None, (3, 2), 0.5, ratio, 0.1)
    assert_same_function(unmoved, mmcv.ops.roi_align(maps, rois, (3, 2), 0.5, ratio).cpu(), [x])


def sampled_convolution(x, offset, mask, weight, stride, padding, dilation, groups):
    """Sample each tap where its offset points, and then convolve the samples."""
    taps, size = list(itertools.product(*map(range, weight.shape[2:]))), offset.shape[2:]
    offset, mask = offset.unflatten(1, (-1, len(taps), 2)), mask.unflatten(1, (-1, len(taps)))
    images = []
    for n, image in enumerate(x):
        parts = []
        for g, channels in enumerate(image.chunk(offset.shape[1])):
            samples = []
            for t, tap in enumerate(taps):
                ys, xs = (torch.arange(size[a]) * stride[a] - padding[a] + tap[a] * dilation[a] for a in (0, 1))
                samples.append(
                    mask[n, g, t] * bilinear(channels, ys[:, None] + offset[n, g, t, 0], xs + offset[n, g, t, 1])
                )
            parts.append(torch.stack(samples, 1))
        images.append(torch.cat(parts).flatten(0, 1))
    return F.conv2d(torch.stack(images), weight.flatten(1)[..., None, None], groups=groups)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["plain", "weight alone", "modulated", "modulated without bias"])
def test_deformable_convolution(kind, device):
    x, offset, mask = doubles(2, 8, 7, 6), doubles(2, 4 * 12, 4, 8), doubles(2, 4 * 6, 4, 8)
    weight, bias, geometry = doubles(6, 4, 3, 2), doubles(6), ((2, 1), (1, 2), (1, 2), 2)
    if kind == "weight alone":
        x, offset = x.detach(), offset.detach()
    inputs = {"plain": [x, offset, weight], "modulated": [x, offset, mask, weight, bias]}
    inputs |= {"weight alone": [weight], "modulated without bias": [x, offset, mask, weight]}
    moved = [tensor.to(device) for tensor in (x.contiguous(memory_format=torch.channels_last), offset, mask, weight)]
    if "modulated" in kind:
        found = mmcv.ops.modulated_deform_conv2d(*moved, bias.to(device) if kind == "modulated" else None, *geometry, 4)
        expected = sampled_convolution(x, offset, mask, weight, *geometry) + (kind == "modulated") * bias[:, None, None]
    else:
        found = mmcv.ops.deform_conv2d(*moved[:2], moved[3], *geometry, 4)
        expected = sampled_convolution(x, offset, torch.ones_like(mask), weight, *geometry)
    assert_same_function(found, expected, inputs[kind])


def test_larger_offset_maps_are_read_from_their_start_as_dyhead_expects():
    x, offset, mask, weight = doubles(2, 2, 3, 3), doubles(2, 18, 5, 6), doubles(2, 9, 5, 6), doubles(2, 2, 3, 3)
    read = [maps.flatten(1)[:, : 9 * maps.shape[1]].unflatten(1, (-1, 3, 3)) for maps in (offset, mask)]
    expected = sampled_convolution(x, *read, weight, (1, 1), (1, 1), (1, 1), 1)
    assert_same_function(
        mmcv.ops.modulated_deform_conv2d(x, offset, mask, weight, None, 1, 1), expected, [x, offset, mask]
    )


def test_a_tap_in_the_padding_gives_its_offset_no_gradient():
    offset = torch.zeros(1, 18, 1, 1, requires_grad=True)
    mmcv.ops.deform_conv2d(torch.ones(1, 1, 1, 1), offset, torch.ones(1, 1, 3, 3), 1, 1).backward()
    assert offset.grad.view(9, 2).tolist() == [[0, 0]] * 4 + [[-1, -1]] + [[0, 0]] * 4


@pytest.mark.parametrize("device", DEVICES)
def test_masked_convolution(device):
    layer, x, mask = (
        mmcv.ops.MaskedConv2d(3, 4, (3, 5), padding=(1, 2)).double(),
        doubles(1, 3, 6, 7),
        torch.rand(1, 6, 7) > 0.5,
    )
    expected = F.conv2d(x, layer.weight, layer.bias, padding=(1, 2)) * mask
    assert_close(layer.to(device)(x.to(device), mask.to(device)), expected, 1e-12)


@pytest.mark.parametrize("device", DEVICES)
def test_carafe(device):
    x, masks = doubles(2, 4, 3, 4), doubles(2, 2 * 9, 6, 8)
    expected = x.new_zeros(2, 4, 6, 8)
    for row, column, (tap, (dy, dx)) in itertools.product(
        range(6), range(8), enumerate(itertools.product((-1, 0, 1), repeat=2))
    ):
        if 0 <= row // 2 + dy < 3 and 0 <= column // 2 + dx < 4:
            weights = masks[:, [tap, tap, 9 + tap, 9 + tap], row, column]
            expected[:, :, row, column] += weights * x[:, :, row // 2 + dy, column // 2 + dx]
    assert_same_function(mmcv.ops.carafe(x.to(device), masks.to(device), 3, 2, 2), expected, [x, masks])
    assert_close(mmcv.ops.carafe_naive(x.to(device), masks.to(device), 3, 2, 2), expected, 1e-12)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["collect", "distribute"])
def test_psa_mask(kind, device):
    x = doubles(2, 3 * 5, 4, 3)
    expected = x.new_zeros(2, 12, 12)
    for row, column, dy, dx in itertools.product(range(4), range(3), range(-1, 2), range(-2, 3)):
        if 0 <= row + dy < 4 and 0 <= column + dx < 3:
            expected[:, (row + dy) * 3 + column + dx, row * 3 + column] = x[:, (dy + 1) * 5 + dx + 2, row, column]
    expected = (expected if kind == "collect" else expected.mT).unflatten(2, (4, 3))
    assert_same_function(mmcv.ops.PSAMask(kind, (3, 5))(x.to(device)), expected, [x])


@pytest.mark.parametrize("device", DEVICES)
def test_deformable_attention_through_the_call_that_cuda_makes(device):
    sizes, starts = [(4, 5), (2, 3)], [0, 20]
    value, locations, weights = doubles(2, 26, 2, 3), doubles(2, 7, 2, 2, 4, 2), doubles(2, 7, 2, 2, 4)
    points = 0.5 + 0.4 * locations  # A fifth lie outside.
    expected = value.new_zeros(2, 7, 2, 3)
    for n, head, (level, (height, width)) in itertools.product(range(2), range(2), enumerate(sizes)):
        maps = value[n, starts[level] : starts[level] + height * width, head].T.unflatten(1, (height, width))
        xs, ys = points[n, :, head, level].unbind(-1)
        samples = bilinear(maps, ys * height - 0.5, xs * width - 0.5)
        expected[n, :, head] += (samples * weights[n, :, head, level]).sum(-1).T
    arguments = [x.to(device) for x in (value, torch.tensor(sizes), torch.tensor(starts), points, weights)]
    found = MultiScaleDeformableAttnFunction.apply(*arguments, 64)
    assert_same_function(found, expected.flatten(2), [value, locations, weights])

    halves = MultiScaleDeformableAttnFunction.apply(arguments[0].half(), *arguments[1:], 64)
    assert halves.dtype == torch.float16
    assert_close(halves, expected.flatten(2), 5e-3)
    assert_close(*(torch.autograd.grad(out.sum(), value, retain_graph=True)[0] for out in (halves, expected)), 5e-3)


def test_other_ops_name_themselves_and_the_remedy():
    with pytest.raises(NotImplementedError, match=r"'nms_rotated' needs mmcv's compiled ops.*MMCV_WITH_OPS"):
        mmcv.ops.nms_rotated(torch.rand(3, 5), torch.rand(3), 0.5)
    with pytest.raises(NotImplementedError, match="pool_mode='max'"):
        mmcv.ops.roi_align(torch.rand(1, 1, 4, 4), torch.zeros(1, 5), 2, 1.0, 0, "max")


@pytest.mark.parametrize(
    ("source", "outcome"), [("NAME = 'real'", "real"), ("raise ImportError('undefined symbol')", "undefined symbol")]
)
def test_a_real_extension_wins_even_when_it_is_broken(source, outcome, tmp_path):
    (tmp_path / "mmcv").mkdir()
    (tmp_path / "mmcv" / "__init__.py").touch()
    (tmp_path / "mmcv" / "_ext.py").write_text(source)
    result = run("python", "-c", "import mmcyclemlp, mmcv._ext; print(mmcv._ext.NAME)", check=False)
    assert (result.stdout + result.stderr).strip().endswith(outcome)


def test_beside_a_compiled_mmcv_the_maps_are_contiguous(tmp_path):
    (tmp_path / "mmcv").mkdir()
    for name in ("__init__.py", "_ext.py"):
        (tmp_path / "mmcv" / name).touch()
    script = "import torch\nfrom mmcyclemlp.models import CycleMLP\n"
    script += "print(CycleMLP('b1', out_indices=0)(torch.ones(1, 3, 9, 9))[0].stride())"
    assert run("python", "-c", script).stdout.strip() == "(256, 4, 2, 1)"
