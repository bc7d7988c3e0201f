import functools
import json
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from mmengine import ConfigDict
from pycocotools.mask import iou

from mmcyclemlp import InputError, apis
from mmcyclemlp.cli import main
from mmcyclemlp.data.images import list_images
from mmcyclemlp.export import export, exporter, layers
from mmcyclemlp.export.describing import metadata_of
from mmcyclemlp.export.layers import ConvCycleFC, ExactAdaptivePool
from mmcyclemlp.export.quantising import quantise
from mmcyclemlp.export.suppression import Detections, is_right_choice, suppress
from mmcyclemlp.inference.metadata import Metadata
from mmcyclemlp.inference.onnx_outputs import label_map_of
from mmcyclemlp.inference.onnx_predictor import preparer_of
from mmcyclemlp.inference.runtimes import open_session

from ..helpers import SHORT_RUNS, run

QUICK = ("retinanet", "cyclemlp")


FAMILIES = [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in SHORT_RUNS]


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    """``exported(family)`` is the path of that model's file, written once."""

    @functools.cache
    def get(family):
        path, ours = str(tmp_path_factory.mktemp("exported") / "model.onnx"), trained(family)
        config = [str(ours.config)] if family == "retinanet" else []
        assert main(["export", *config, "--out", path, ours.checkpoint]) == 0
        return path

    return get


def a_picture(ours):
    return [path for path in list_images(ours.data.root) if path.endswith(".jpg")][-1]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_file_agrees_with_predict_at_a_new_size(family, trained, exported):
    ours = trained(family)
    onnx.checker.check_model(exported(family))
    session = onnxruntime.InferenceSession(exported(family))
    meta = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert meta["classes"][-1] == "triangle"
    image = cv2.resize(cv2.imread(a_picture(ours)), (160, 96))
    normalised = (image[..., ::-1] - meta["preprocessing"]["mean"]) / meta["preprocessing"]["std"]
    found = [
        output[0] for output in session.run(None, {"images": normalised.transpose(2, 0, 1)[None].astype(np.float32)})
    ]
    (expected,) = apis.predict(apis.load_model(None, ours.checkpoint, "cpu"), image, keep_size=True)
    if meta["task"] == "cls":
        np.testing.assert_allclose(found[0][expected.labels], expected.scores, atol=1e-5)
    elif meta["task"] == "seg":
        assert (found[0].argmax(0) == expected.label_map).mean() > 0.999
    else:
        boxes, scores, labels = (output[found[1] > meta["score_threshold"]] for output in found[:3])
        assert len(scores) > 5
        np.testing.assert_allclose(scores, expected.scores, atol=1e-4)
        for box, label in zip(expected.boxes, expected.labels, strict=True):  # Equal scores may swap places.
            assert np.abs(boxes[labels == label] - box).max(1).min() < 0.01


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("family", FAMILIES)
def test_predict_gives_the_checkpoints_results_from_the_file(family, runtime, trained, exported):
    ours = trained(family)
    image = cv2.resize(cv2.imread(a_picture(ours)), (150, 150))  # It needs resizing, and no padding.
    (found,) = apis.predict(apis.load_model(None, exported(family), runtime=runtime), image)
    (expected,) = apis.predict(apis.load_model(None, ours.checkpoint, "cpu"), image)
    if expected.label_map is not None:
        assert (found.label_map == expected.label_map).mean() > 0.999
        return
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
    if expected.boxes is None:
        assert found.names == expected.names
        return
    apart = np.abs(expected.boxes[:, None] - found.boxes).max(2) + (expected.labels[:, None] != found.labels)
    assert apart.min(1).max() < 0.02
    for mask, nearest in zip(expected.masks or (), apart.argmin(1), strict=False):
        assert mask == found.masks[nearest] or iou([mask], [found.masks[nearest]], [0]) > 0.99


@pytest.mark.parametrize("family", FAMILIES)
def test_test_gives_the_checkpoints_scores_from_the_file(family, trained, exported):
    ours = trained(family)
    found = apis.test(None, exported(family), data=ours.data)
    assert found == pytest.approx({name: ours.metrics[name] for name in found}, abs=0.002, nan_ok=True) and found


_WITHOUT_TORCH = """
import sys
from mmcyclemlp.cli import main
assert main(["predict", *sys.argv[1:]]) == 0
print(sorted(name for name in sys.modules if name in ("torch", "mmengine", "mmcv") or "telemetry" in name))
"""


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_predict_from_a_file_imports_no_torch_and_no_telemetry(runtime, trained, exported):
    arguments = exported("retinanet"), a_picture(trained("retinanet")), "--runtime", runtime, "--out", "out"
    assert run("python", "-c", _WITHOUT_TORCH, *arguments).stdout.endswith("[]\n")
    assert json.loads(Path("out/predictions.json").read_text()) and len(list(Path("out/pictures").iterdir())) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict text.onnx IMAGE", "text.onnx: onnxruntime cannot load it"),
        ("predict text.onnx IMAGE --runtime openvino", "text.onnx: openvino cannot load it"),
        ("predict bare.onnx IMAGE", "bare.onnx: it lacks the metadata"),
        ("predict absent.onnx IMAGE", "absent.onnx: no such file"),
        ("predict FILE IMAGE --img-size 99", "takes no --img-size"),
        ("predict FILE IMAGE --amp", "ONNX Runtime has no bfloat16"),
        ("predict CHECKPOINT IMAGE --runtime openvino", "--runtime is for ONNX files"),
        ("test FILE", "Give --data-root"),
        ("test fpn_cyclemlp_b1 FILE", "a model of another kind"),
        ("export FILE --out a.onnx", "export takes a checkpoint"),
        ("export CHECKPOINT --out a.onnx --shape 32x64", "must be square"),
        ("export CHECKPOINT --out a.onnx --int8 --backbone", "takes whole models"),
        ("export DETECTOR --out a.onnx --shape 96x128", "sees images of these proportions at 48x64"),
        ("export DETECTOR --out a.onnx --cfg-options model.test_cfg.nms.type=soft_nms", "plain NMS only"),
        ("export DETECTOR --out a.onnx --cfg-options model.test_cfg.min_bbox_size=9", "min_bbox_size counts"),
    ],
)
def test_a_fault_gets_a_message(arguments, message, trained, exported, capsys):
    ours, bare = trained("cyclemlp"), onnx.load(exported("cyclemlp"))
    del bare.metadata_props[:]
    onnx.save(bare, "bare.onnx")
    Path("text.onnx").write_text("no model")
    names = {"FILE": exported("cyclemlp"), "CHECKPOINT": ours.checkpoint, "IMAGE": a_picture(ours)}
    names["DETECTOR"] = trained("retinanet").checkpoint
    assert main([names.get(word, word) for word in arguments.split()]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("family", ["retinanet", "mask_rcnn", "fpn", "cyclemlp"])
def test_int8_of_a_fixed_shape_is_scored_and_runs(family, trained):
    ours, shape = trained(family), (32, 32) if family == "cyclemlp" else (64, 72)
    export(None, ours.checkpoint, "int8.onnx", int8=True, shape=shape, max_drop=100)
    assert apis.test(None, ours.checkpoint, work_dir="later")  # The trial's folder is gone, and no run misses it.
    graph = onnx.load("int8.onnx").graph
    assert [json.loads(entry.value) for entry in onnx.load("int8.onnx").metadata_props]
    assert [axis.dim_value for axis in graph.input[0].type.tensor_type.shape.dim] == [1, 3, *shape]
    rounded = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    products = {node.name: node.input[1] in rounded for node in graph.node if node.op_type in ("Conv", "Gemm")}
    assert all(is_int8 for name, is_int8 in products.items() if ".mlp." in name)
    assert [is_int8 for name, is_int8 in products.items() if ".gate." in name] == [False] * 8
    image = cv2.resize(cv2.imread(a_picture(ours)), (120, 200))
    for runtime in ("onnxruntime", "openvino"):
        (found,) = apis.predict(apis.load_model(None, "int8.onnx", runtime=runtime), image)
        assert found.label_map.shape == (200, 120) if family == "fpn" else len(found.scores)
        assert found.boxes is None or 100 < found.boxes[:, 2].max() <= 120


def test_a_sliding_window_is_recorded_and_not_run_as_a_whole_image(trained):
    sliding = {"model.test_cfg": {"mode": "slide", "crop_size": (32, 32), "stride": (24, 24)}}
    settings = metadata_of(apis.load_model(None, trained("fpn").checkpoint, "cpu", sliding), False, None).preprocessing
    with pytest.raises(InputError, match=r"only OpenMMLab has the step .*SlidingWindow"):
        preparer_of(settings.steps, settings, "a.onnx")


@pytest.mark.parametrize(("threshold", "expected"), [(None, [0, 1, 1, 1]), (0.7, [0, 0, 0, 1])])
def test_one_channel_is_held_against_the_heads_threshold(threshold, expected):
    logits = torch.tensor([[[0.2, 0.4, 0.6, 0.8]]]).logit().numpy()
    sample = {"ori_shape": (1, 4), "img_shape": (1, 4), "inputs": logits}
    found = label_map_of({"logits": logits}, Metadata("seg", None, ["a", "b"], mask_threshold=threshold), sample)
    assert found.label_map.tolist() == [expected]


def test_int8_stays_near_float32_in_each_runtime(trained, exported):
    ours, proto = trained("cyclemlp"), onnx.load(exported("cyclemlp"))
    pooled = next(node.input[0] for node in proto.graph.node if "head.fc" in node.name)
    proto.graph.output.append(onnx.helper.make_tensor_value_info(pooled, onnx.TensorProto.FLOAT, None))
    predictor = apis.load_model(None, exported("cyclemlp"))
    images = predictor.preparer([])(cv2.imread(a_picture(ours)))["inputs"][None]
    quantise(proto, Path("int8.onnx"), [images], None)
    expected = open_session(proto.SerializeToString()).run(images)[pooled]
    for runtime in ("onnxruntime", "openvino"):
        found = open_session("int8.onnx", runtime).run(images)[pooled]
        assert 0 < np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.slow
def test_int8_that_loses_too_much_is_not_written(trained, monkeypatch):
    def blind(proto, target, *_):
        for weight in (tensor for tensor in proto.graph.initializer if "stem" in tensor.name):
            weight.raw_data = bytes(len(weight.raw_data))
        onnx.save(proto, target)

    monkeypatch.setattr("mmcyclemlp.export.int8.quantise", blind)
    with pytest.raises(InputError, match=r"was not written: in int8, coco/bbox_mAP drops by"):
        export(None, trained("retinanet").checkpoint, "int8.onnx", int8=True, max_drop=0.01)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("family", ["retinanet", "mask_rcnn"])
def test_the_self_check_sees_a_single_wrong_value(family, trained):
    graph, images = (
        exporter.graph_for(apis.load_model(None, trained(family).checkpoint, "cpu")),
        torch.randn(2, 3, 64, 96),
    )
    with torch.no_grad():
        right = dict(zip([*graph.outputs, *graph.checked_outputs], graph(images), strict=True))
        assert graph.difference(images, right) < 1e-4
        for name in [*graph.outputs, "candidate_boxes", "candidate_scores", "anchors"]:
            wrong = right[name].clone()
            wrong[1, 3] = wrong[1, 3] + wrong.max() / 100 if wrong.is_floating_point() else (wrong[1, 3] + 1) % 3
            assert graph.difference(images, right | {name: wrong}) > exporter.TOLERANCE, name


@pytest.mark.parametrize(
    ("chosen", "is_right"),
    [
        ([0, 2, 3], True),
        ([1, 2, 3], True),
        ([0, 1, 2], False),
        ([0, 3, 4], False),
        ([2, 3, 4], False),
        ([0, 3, 2], False),
    ],
)
def test_after_nms_only_ties_may_differ(chosen, is_right):
    """Boxes 0 and 1 overlap and tie. Box 2 is box 0 in another class."""
    boxes = torch.tensor([[[0, 0, 9, 9], [0, 0, 9, 10], [0, 0, 9, 9], [20, 20, 30, 30], [40, 40, 50, 50.0]]])
    candidates = Detections(boxes, torch.tensor([[0.9, 0.9, 0.8, 0.7, 0.6]]), torch.tensor([[0, 0, 1, 0, 0]]))
    settings = ConfigDict(nms={"iou_threshold": 0.5}, max_per_img=3)
    assert is_right_choice(candidates, *suppress(candidates, settings), settings)
    found = Detections(*(part[:, chosen] for part in candidates))
    assert is_right_choice(candidates, found, torch.tensor([chosen]), settings) == is_right


@pytest.mark.slow
def test_the_backbone_alone_and_no_file_when_it_differs(trained, monkeypatch):
    ours = trained("fpn")
    assert max(export(ours.config, ours.checkpoint, "backbone.onnx", backbone_only=True).values()) < 1e-4
    assert [output.name for output in onnx.load("backbone.onnx").graph.output] == [f"features{i}" for i in range(4)]

    def without_its_shift(layer):
        layer.offsets.zero_()
        return ConvCycleFC(layer)

    monkeypatch.setattr(layers, "ConvCycleFC", without_its_shift)
    with pytest.raises(InputError, match="differs from PyTorch"):
        export(ours.config, ours.checkpoint, "wrong.onnx", backbone_only=True)
    assert not list(Path().glob("*wrong*"))


@pytest.mark.parametrize("size", [(16, 16), (7, 13), (2, 1)])
@pytest.mark.parametrize("bins", [2, 3, 6])
def test_exact_adaptive_pooling(size, bins):
    x = torch.randn(1, 2, *size)
    torch.testing.assert_close(ExactAdaptivePool(bins)(x), torch.nn.functional.adaptive_avg_pool2d(x, bins))
