"""The provided ops, called through mmcv as mmdet calls them, against definitions written out here."""

import math

import mmcv.ops
import pytest
import torch
import torch.nn.functional as F
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

from mmcyclemlp.compat.finder import mmcv_has_own_ops

from ..helpers import assert_close, run

pytestmark = [pytest.mark.lane, pytest.mark.skipif(mmcv_has_own_ops(), reason="mmcv has its own ops")]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def greedy_nms(boxes, scores, threshold, offset):
    def area(left, top, right, bottom):
        return max(0, right - left + offset) * max(0, bottom - top + offset)

    def iou(a, b):
        shared = area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
        return shared / (area(*a) + area(*b) - shared)

    kept = []
    for i in sorted(range(len(scores)), key=lambda i: -scores[i]):
        if all(iou(boxes[i], boxes[j]) <= threshold for j in kept):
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


def test_other_ops_name_themselves_and_the_remedy():
    with pytest.raises(NotImplementedError, match=r"'softnms' needs mmcv's compiled ops.*MMCV_WITH_OPS"):
        mmcv.ops.soft_nms(torch.rand(3, 4), torch.rand(3))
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
