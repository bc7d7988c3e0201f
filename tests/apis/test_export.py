import json
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from mmcyclemlp import InputError, apis
from mmcyclemlp.cli import main
from mmcyclemlp.data.images import list_images
from mmcyclemlp.export import export, layers
from mmcyclemlp.export.layers import ConvCycleFC, ExactAdaptivePool

from ..helpers import SHORT_RUNS

QUICK = ("retinanet", "cyclemlp")


@pytest.mark.parametrize(
    "family", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in SHORT_RUNS]
)
def test_the_file_agrees_with_predict_at_a_new_size(family, trained):
    ours = trained(family)
    config = [str(ours.config)] if family == "retinanet" else []
    assert main(["export", *config, "--out", "model.onnx", ours.checkpoint]) == 0
    onnx.checker.check_model("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    meta = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert meta["classes"][-1] == "triangle"
    image = cv2.resize(cv2.imread([p for p in list_images(ours.data.root) if p.endswith(".jpg")][-1]), (160, 96))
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
