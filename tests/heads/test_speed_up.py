"""Our faster heads give what the stock ones do."""

import copy
import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmdet.evaluation import CocoMetric as StockCocoMetric
from mmdet.models import FocalLoss
from mmdet.models.roi_heads.mask_heads.fcn_mask_head import _do_paste_mask
from mmseg.models import FCNHead
from pycocotools.mask import decode, encode

from mmcyclemlp import apis, ops
from mmcyclemlp.analysis.benchmark.suites import random_labels
from mmcyclemlp.config.overrides import configure
from mmcyclemlp.data.detection.shapes import as_run_lengths, code_patch
from mmcyclemlp.engine import runner
from mmcyclemlp.engine.coco_metric import CocoMetric
from mmcyclemlp.heads import label_maps, masks
from mmcyclemlp.heads.speed_up import prepare_heads
from mmcyclemlp.inference.model import build_model
from mmcyclemlp.models.layers.downsample import PatchConv
from mmcyclemlp.ops.cpu import panels
from mmcyclemlp.ops.cpu.heads import chunked, winograd

from ..helpers import SHORT_RUNS, assert_close, randomised


@pytest.mark.parametrize("family", ["retinanet", "mask_rcnn", "fpn"])
def test_losses_and_gradients_equal_the_stock_models(family, monkeypatch):
    monkeypatch.setattr(winograd, "is_faster", lambda *_: panels.size() > 0)
    monkeypatch.setattr(chunked, "_VALUES_PER_THREAD", 4000)
    config, task, options = SHORT_RUNS[family]
    stock = build_model(configure(config, options))
    ours = prepare_heads(copy.deepcopy(stock), lean_outputs=True)
    images, labels = torch.randn(2, 3, 64, 96), random_labels(task, (2, 64, 96), "cpu")
    losses = []
    for model in (ours, stock):
        torch.manual_seed(0)
        losses.append(model.parse_losses(model(images, copy.deepcopy(labels), "loss"))[0])
        losses[-1].backward()
    assert {type(m) for m in ours.modules()} > {type(m) for m in ours.modules()} & {type(m) for m in stock.modules()}
    assert_close(*losses, 1e-5)
    for (name, found), expected in zip(ours.named_parameters(), stock.parameters(), strict=True):
        assert (found.grad - expected.grad).norm() <= 1e-3 * expected.grad.norm(), name


@pytest.mark.lane
@pytest.mark.parametrize("norm", [None, "BN", "GN"])
@pytest.mark.parametrize(("passing", "nms_pre"), [(0, 1000), (12, 1000), (3000, 20), (3000, 1000)])
def test_retinanets_detections_equal_the_stock_ones(passing, nms_pre, norm, monkeypatch):
    monkeypatch.setattr(winograd, "is_faster", lambda *_: panels.size() > 0)
    config, _, options = SHORT_RUNS["retinanet"]
    norm_cfg = norm and {"type": norm} | ({"num_groups": 2} if norm == "GN" else {})
    head = {"model.bbox_head.stacked_convs": 3, "model.bbox_head.norm_cfg": norm_cfg, "model.test_cfg.nms_pre": nms_pre}
    stock = randomised(build_model(configure(config, options | head)))
    images, labels = torch.randn(2, 3, 256, 320), random_labels("det", (2, 256, 320), "cpu")
    with torch.no_grad():
        stock(images)  # This moves BatchNorm's statistics.
        stock.bbox_head.retina_cls.weight /= stock.eval()(images)[0][0].std()  # Or the best scores would tie at 1.
        best = torch.cat([level.flatten() for level in stock(images)[0]]).topk(passing + 1).values
        stock.bbox_head.retina_cls.bias -= best[-2:].mean() + (passing == 0)
        stock.bbox_head.test_cfg.score_thr = 0.5
        found = prepare_heads(copy.deepcopy(stock)).predict(images, copy.deepcopy(labels))
        expected = stock.predict(images, labels)
    assert any(len(sample.pred_instances) for sample in expected) == (passing > 0)
    for ours, theirs in zip(found, expected, strict=True):
        assert torch.equal(ours.pred_instances.labels, theirs.pred_instances.labels)
        assert_close(ours.pred_instances.scores, theirs.pred_instances.scores, 1e-4)
        assert_close(ours.pred_instances.bboxes, theirs.pred_instances.bboxes, 1e-4)


@pytest.mark.parametrize("part", ["", "cls_convs.0", "reg_convs.0.activate", "retina_reg"])
def test_a_hook_inside_a_head_is_called(part, monkeypatch):
    monkeypatch.setattr(winograd, "is_faster", lambda *_: panels.size() > 0)
    config, _, options = SHORT_RUNS["retinanet"]
    model, calls = prepare_heads(build_model(configure(config, options))).eval(), []
    model.bbox_head.get_submodule(part).register_forward_hook(lambda *_: calls.append(1))
    with torch.no_grad():
        model.predict(torch.randn(1, 3, 64, 96), random_labels("det", (1, 64, 96), "cpu"))
    assert len(calls) == (5 if part else 1)


@pytest.mark.parametrize("size", [(64, 96), (75, 101)])
@pytest.mark.parametrize("family", ["fpn", "upernet"])
def test_a_segmenters_scores_equal_the_stock_ones(family, size, monkeypatch):
    monkeypatch.setattr(winograd, "is_faster", lambda *_: panels.size() > 0)
    config, _, options = SHORT_RUNS[family]
    stock, images = randomised(build_model(configure(config, options))), torch.randn(2, 3, *size)
    with torch.no_grad():
        stock(images)
        ours = prepare_heads(copy.deepcopy(stock.eval()))
        with torch.profiler.profile() as profile:
            found = ours(images)
        assert_close(found, stock.double()(images.double()), 1e-5)
    names = [event.name for event in profile.events()]
    assert names.count("mmcyclemlp_cpp::winograd_conv") == (panels.size() > 0) * {"fpn": 11, "upernet": 4}[family]


@pytest.mark.lane
@pytest.mark.parametrize("ignored", [0.3, 1.0])
@pytest.mark.parametrize(
    "loss",
    [
        {},
        {"avg_non_ignore": True, "loss_weight": 0.4, "loss_name": "loss_own"},
        {"reduction": "sum"},
        {"reduction": "sum", "class_weight": [1.0, 2, 3]},
    ],
)
def test_a_segmentation_head_logs_the_stock_loss_and_accuracy(loss, ignored):
    stock = FCNHead(in_channels=4, channels=4, num_classes=3, loss_decode={"type": "mmseg.CrossEntropyLoss", **loss})
    samples, scores = random_labels("seg", (2, 37, 50), "cpu"), torch.randn(2, 3, 10, 13, requires_grad=True)
    for sample in samples:
        sample.gt_sem_seg.data = torch.where(torch.rand(1, 37, 50) < ignored, 255, sample.gt_sem_seg.data % 3)
    found = prepare_heads(copy.deepcopy(stock), lean_outputs=False).loss_by_feat(scores, samples)
    torch.testing.assert_close(found, stock.loss_by_feat(scores, samples))


@pytest.mark.lane
@pytest.mark.parametrize("ignored", [0.0, 0.3, 1.0])
@pytest.mark.parametrize("avg_non_ignore", [False, True])
def test_class_weights_average_over_the_pixels_that_count(avg_non_ignore, ignored):
    loss = {"type": "mmseg.CrossEntropyLoss", "class_weight": [1.0, 2, 3], "avg_non_ignore": avg_non_ignore}
    head = prepare_heads(FCNHead(in_channels=4, channels=4, num_classes=3, loss_decode=loss), lean_outputs=False)
    samples, scores = random_labels("seg", (2, 37, 50), "cpu"), torch.randn(2, 3, 10, 13)
    labels = torch.where(torch.rand(2, 37, 50) < ignored, 255, torch.randint(3, (2, 37, 50)))
    for sample, mask in zip(samples, labels, strict=True):
        sample.gt_sem_seg.data = mask[None]
    enlarged = F.interpolate(scores.double(), (37, 50), mode="bilinear")
    expected = F.cross_entropy(enlarged, labels, torch.tensor([1.0, 2, 3]).double(), ignore_index=255).nan_to_num()
    for layout in (torch.contiguous_format, torch.channels_last):
        found = head.loss_by_feat(scores.contiguous(memory_format=layout), samples)["loss_ce"]
        torch.testing.assert_close(found, expected.float())


@pytest.mark.parametrize("family", ["mask_rcnn", "fpn"])
def test_one_key_turns_the_faster_heads_off(family, trained):
    def our_parts(**options):
        model = apis.load_model(None, trained(family).checkpoint, cfg_options=options)
        return [part for part in model.modules() if type(part).__module__.startswith("mmcyclemlp.heads")]

    assert our_parts() and not our_parts(fast_heads=False)


@pytest.mark.lane
@pytest.mark.parametrize("family", ["retinanet", "mask_rcnn", "fpn"])
def test_a_run_starts_from_the_stock_models_weights(family, shapes, monkeypatch):
    def stop(self, _):
        raise SystemExit(self.model)

    def model_at_the_start(folder):
        config, task, options = SHORT_RUNS[family]
        data, options = apis.DataOptions(str(shapes[task])), options | {"randomness.seed": 0}
        with pytest.raises(SystemExit) as stopped:
            apis.train(config, work_dir=folder, data=data, pretrained="none", cfg_options=options)
        return stopped.value.code

    monkeypatch.setattr(runner.Runner, "_maybe_compile", stop)
    ours = model_at_the_start("ours")
    monkeypatch.setattr(runner, "prepare_heads", lambda *_: None)
    stock = model_at_the_start("stock")
    assert type(ours.neck.fpn_convs[0].conv) is not type(stock.neck.fpn_convs[0].conv)
    torch.testing.assert_close(ours.state_dict(), stock.state_dict(), rtol=0, atol=0)


def test_second_derivatives_of_a_chunked_loss(monkeypatch):
    monkeypatch.setattr(chunked, "_VALUES_PER_THREAD", 20)
    logits = torch.randn(50, 4, requires_grad=True)
    (slopes,) = torch.autograd.grad(chunked.chunked_sum(logits, lambda x, _: x.pow(3).sum()), logits, create_graph=True)
    assert_close(torch.autograd.grad(slopes.square().sum(), logits)[0], 36 * logits**3, 1e-5)


def test_a_convolution_that_is_edited_afterwards():
    conv, x = prepare_heads(torch.nn.Conv2d(4, 4, 3, padding=1), lean_outputs=False), torch.randn(1, 4, 9, 9)
    conv.dilation, conv.padding, conv.stride = (2, 2), 2, 1
    assert torch.equal(conv(x), F.conv2d(x, conv.weight, conv.bias, padding=2, dilation=2))


@pytest.mark.parametrize(("geometry", "width"), [((3, 2, 1), 1), ((7, 4, 2), 3)])
@pytest.mark.parametrize("kind", ["plain", "grouped", "uneven", "ours", "ours, hooked"])
def test_a_strided_convolution_of_one_column_has_its_gradient_under_autocast(geometry, width, kind):
    window, stride, padding = geometry
    if "ours" in kind:
        conv = (layer := PatchConv(16, 16, *geometry)).proj
    else:
        strides = (1, stride) if kind == "uneven" else stride
        conv = layer = torch.nn.Conv2d(16, 16, window, strides, padding, groups=1 + (kind == "grouped"))
    if "hooked" in kind:
        conv.register_forward_hook(lambda *_: None)
    x = torch.randn(2, 16, 5, width)
    with torch.autocast("cpu"):
        found = prepare_heads(layer, lean_outputs=False)(x.permute(0, 2, 3, 1) if "ours" in kind else x)
    assert found.dtype == torch.bfloat16
    expected = F.conv2d(x.double(), conv.weight.double(), None, conv.stride, padding, groups=conv.groups)
    assert_close(*(torch.autograd.grad(out.sum(), conv.weight)[0] for out in (found, expected)), 1e-5)


@pytest.mark.parametrize("rows", [0, 3, 200])
def test_a_wide_linear_layer(rows, monkeypatch):
    monkeypatch.setattr("mmcyclemlp.ops.heads.prefers_onednn", lambda: True)
    stock, x = torch.nn.Linear(9000, 11), torch.randn(rows, 9000, requires_grad=True)
    results = []
    for layer in (prepare_heads(copy.deepcopy(stock), lean_outputs=False), stock):
        out = layer(x)
        results.append([out, *torch.autograd.grad(out.square().sum(), [x, *layer.parameters()])])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


def test_the_gpus_focal_loss_is_the_stock_one():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    stock, logits = FocalLoss(loss_weight=0.7), torch.randn(300, 5, device=device, requires_grad=True)
    labels, weights = torch.randint(6, (300,), device=device), torch.randint(2, (300,), device=device).float()
    with ops.backend("triton"):
        found = prepare_heads(copy.deepcopy(stock))(logits, labels, weights, avg_factor=11)
    assert "Fused" in found.grad_fn.next_functions[0][0].name()
    assert_close(found, stock(logits, labels, weights, avg_factor=11), 1e-5)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_masks_that_are_pasted_on_the_device_equal_the_stock_ones(device, monkeypatch):
    monkeypatch.setattr(masks, "_PIXELS_AT_ONCE", 4 * 30 * 41)
    probabilities, boxes = torch.rand(9, 28, 28, device=device), (30 * torch.rand(9, 2, 2, device=device)).cumsum(1) - 9
    probabilities[0], probabilities[1], boxes[1] = 0, 1, boxes.new_tensor([[-5, -5], [50, 50]])
    pasted = _do_paste_mask(probabilities[:, None], boxes.flatten(1), 30, 41, skip_empty=False)[0] >= 0.5
    found = masks.code_on_device(probabilities, boxes.flatten(1), 0.5, 30, 41)
    for code, expected in zip(found, pasted.cpu().numpy(), strict=True):
        assert code["counts"] == encode(np.asfortranarray(expected))["counts"].decode()


def test_run_lengths_of_a_patch():
    draw = np.random.default_rng(0)
    for _ in range(200):
        (top, bottom), (left, right) = np.sort(draw.integers(0, [[5], [6]], (2, 2)))
        image = np.zeros((4, 5), bool, order="F")
        image[top:bottom, left:right] = draw.random((bottom - top, right - left)) < 0.8
        expected = {"size": [4, 5], "counts": encode(image)["counts"].decode()}
        assert code_patch(image[top:bottom, left:right], top, left, 4, 5) == expected


@pytest.mark.parametrize("original", [(64, 96), (23, 41), (150, 170)])
@pytest.mark.parametrize("backend", ["cpp", "reference"])
@pytest.mark.parametrize("padding", [(0, 0, 0, 0), (0, 13, 0, 5)])
def test_label_maps_equal_the_stock_segmenters(original, backend, padding):
    config, _, options = SHORT_RUNS["fpn"]
    stock = randomised(build_model(configure(config, options))).eval()
    images, labels = torch.randn(2, 3, 64, 96), random_labels("seg", (2, 64, 96), "cpu")
    for sample in labels:
        sample.set_metainfo({"ori_shape": original, "img_padding_size": padding})
    with torch.no_grad(), ops.backend(backend):
        assert 1 < len(label_maps._contenders(stock(images)[0])) < 150
        found = prepare_heads(copy.deepcopy(stock), lean_outputs=True).predict(images, copy.deepcopy(labels))
        for ours, expected in zip(found, stock.predict(images, labels), strict=True):
            assert torch.equal(ours.pred_sem_seg.data, expected.pred_sem_seg.data)


@pytest.mark.parametrize("backend", ["cpp", "reference"])
def test_large_label_maps_equal_the_argmax(backend, monkeypatch):
    scores = torch.randn(1, 12, 9, 11) - torch.arange(12)[:, None, None]
    monkeypatch.setattr(label_maps, "_SCORES_AT_ONCE", 1)
    assert 1 < len(label_maps._contenders(scores[0])) < 12
    expected = F.interpolate(scores, (50, 71), mode="bilinear")[0].argmax(0)
    with ops.backend(backend):
        assert torch.equal(label_maps._best_classes(scores, (50, 71), False).long(), expected)


def noisy_predictions(content, copies):
    draw = np.random.default_rng(0)
    for image in content["images"]:
        truth = [a for a in content["annotations"] if a["image_id"] == image["id"]] * copies
        boxes = np.array([a["bbox"] for a in truth]) + draw.normal(0, 2, (len(truth), 4))
        masks = [np.roll(decode(as_run_lengths(a["segmentation"], 64, 64)), draw.integers(-4, 5), 0) for a in truth]
        found = {
            "bboxes": torch.tensor(
                np.c_[boxes[:, :2], boxes[:, :2] + boxes[:, 2:]].reshape(-1, 4), dtype=torch.float32
            ),
            "labels": torch.tensor([a["category_id"] - 1 if draw.random() < 0.8 else 0 for a in truth]),
            "scores": torch.tensor(draw.random(len(truth)), dtype=torch.float32),
            "masks": [encode(np.asfortranarray(mask)) for mask in masks],
        }
        yield {"img_id": image["id"], "ori_shape": (64, 64), "pred_instances": found}


def evaluate(kind, path, samples, **options):
    metric = kind(str(path), metric=["bbox", "segm"], **options)
    metric.dataset_meta = {"classes": ("circle", "square", "triangle")}
    metric.process({}, copy.deepcopy(samples))
    return metric.evaluate(len(samples))


@pytest.mark.lane
@pytest.mark.parametrize(("copies", "options"), [(2, {}), (130, {}), (2, {"classwise": True})])
def test_the_compiled_evaluator_gives_pycocotools_numbers(copies, options, shapes, tmp_path):
    content = json.loads((shapes["det"] / "annotations/instances_val.json").read_text())
    content["categories"].append({"id": 9, "name": "not predicted"})
    content["annotations"][2]["iscrowd"] = 1
    (tmp_path / "truth.json").write_text(json.dumps(content))
    samples = list(noisy_predictions(content, copies))
    expected = evaluate(StockCocoMetric, tmp_path / "truth.json", samples, **options)
    assert 0 < expected["coco/segm_mAP"] < 1
    assert evaluate(CocoMetric, tmp_path / "truth.json", samples, **options) == expected


def test_no_detections_score_zero(trained):
    ours = trained("retinanet")
    assert set(
        apis.test(ours.config, ours.checkpoint, work_dir="none", cfg_options={"model.test_cfg.score_thr": 1.0}).values()
    ) == {0}
