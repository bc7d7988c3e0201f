"""Other people's projects: their configs, OpenMMLab's own scripts and inferencers."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.registry import DefaultScope
from pycocotools.mask import decode

from mmcyclemlp import InputError, apis, config_path
from mmcyclemlp.data.images import list_images
from mmcyclemlp.inference.model import build_model

from .helpers import NARROW, WIDTHS, released_state, run

pytestmark = pytest.mark.lane
BASES = [
    "'mmcyclemlp::det/retinanet_cyclemlp_b2.py'",
    "__import__('mmcyclemlp').config_path('det/retinanet_cyclemlp_b2.py')",
]


@pytest.mark.parametrize("base", BASES)
def test_a_five_line_config(base):
    Path("mine.py").write_text(
        f"_base_ = {base}\nmodel = dict(backbone=dict(arch='b1'), bbox_head=dict(num_classes=2))\n"
    )
    with torch.device("meta"):
        model = build_model(apis.load_config("mine.py"))
    assert (len(model.backbone.stages[2].blocks), model.bbox_head.num_classes) == (4, 2)


@pytest.mark.parametrize("name", ["cls/cyclemlp_b1.py", "seg/fpn_cyclemlp_b1.py"])
def test_our_prefix_leaves_the_scope_to_the_task(name):
    Path("mine.py").write_text(f"_base_ = 'mmcyclemlp::{name}'\n")
    assert apis.load_config("mine.py").to_dict() == apis.load_config(name).to_dict()


@pytest.mark.parametrize(
    ("base", "part"),
    [
        ("mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", "neck"),
        ("mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py", "neck"),
        ("mmseg::segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512.py", "decode_head"),
    ],
)
def test_the_backbone_drops_into_stock_configs(base, part):
    from mmcyclemlp.analysis.benchmark.suites import random_labels

    backbone = {"_delete_": True, "type": "mmcyclemlp.CycleMLP", "arch": NARROW, "out_indices": (0, 1, 2, 3)}
    Path("mine.py").write_text(
        f"_base_ = {base!r}\nmodel = dict(backbone={backbone}, {part}=dict(in_channels={WIDTHS}))\n"
    )
    model = build_model(apis.load_config("mine.py"))
    images, labels = (
        torch.randn(2, 3, 128, 128),
        random_labels("seg" if "mmseg" in base else "det", (2, 128, 128), "cpu"),
    )
    model.parse_losses(model(images, labels, "loss"))[0].backward()
    assert model.backbone.stem.proj.weight.grad.abs().sum() > 0
    with torch.no_grad():
        assert len(model.eval()(images, labels, "predict")) == 2


def stock_script(package, name):
    return Path(importlib.import_module(package).__file__).parent / ".mim" / "tools" / f"{name}.py"


def logged_metrics(work_dir):
    return json.loads(max(Path(work_dir).glob("*/*.json")).read_text())


@pytest.mark.slow
@pytest.mark.parametrize(("family", "package"), [("mask_rcnn", "mmdet"), ("fpn", "mmseg"), ("cyclemlp", "mmpretrain")])
def test_stock_scripts(family, package, trained):
    ours = trained(family)
    Path("mine.py").write_text(f"_base_ = {str(ours.config)!r}\n")
    run("python", stock_script(package, "test"), "mine.py", ours.checkpoint, "--work-dir", "tested")
    assert {name: logged_metrics("tested")[name] for name in ours.metrics if "time" not in name} == pytest.approx(
        {k: v for k, v in ours.metrics.items() if "time" not in k}, abs=0.02
    )
    run(
        "python",
        stock_script(package, "train"),
        "mine.py",
        "--work-dir",
        "stock",
        "--cfg-options",
        f"load_from={ours.checkpoint}",
    )
    assert apis.load_model(None, Path("stock/last_checkpoint").read_text()).dataset_meta["classes"][-1] == "triangle"


@pytest.mark.slow
def test_stock_test_script_refuses_a_backbones_weights(trained):
    ours = trained("retinanet")
    torch.save({"model": apis.load_model(None, ours.checkpoint).backbone.state_dict()}, "backbone.pth")
    result = run(
        "python", stock_script("mmdet", "test"), ours.config, "backbone.pth", "--work-dir", "tested", check=False
    )
    assert result.returncode != 0 and "would be scored at random" in result.stderr


@pytest.mark.slow
def test_mim_train(trained):
    mim = shutil.which("mim", path=Path(sys.executable).parent)
    run(
        mim,
        "train",
        "onedl-mmdetection",
        trained("retinanet").config,
        "--gpus",
        "0",
        "--work-dir",
        "mim",
        PATH=f"{Path(mim).parent}:/usr/bin:/bin",
    )
    assert Path("mim/epoch_3.pth").exists()


def validation_image(ours):
    return (
        list_images(ours.data.root)[-1]
        if (ours.data.root / "val").exists()
        else list_images(ours.data.root / "images")[-1]
    )


def test_mmdets_own_inference(trained):
    from mmdet.apis import DetInferencer, inference_detector, init_detector

    ours = trained("mask_rcnn")
    image, arguments = validation_image(ours), (str(ours.config), ours.checkpoint)
    (expected,) = apis.predict(apis.load_model(None, ours.checkpoint, "cpu"), image)
    found = inference_detector(init_detector(*arguments, device="cpu"), image).pred_instances
    np.testing.assert_allclose(found.bboxes, expected.boxes, atol=1e-2)
    assert found.masks.any() and (found.masks.numpy() == decode(expected.masks).transpose(2, 0, 1)).mean() > 0.9999
    scores = DetInferencer(*arguments, device="cpu")(image)["predictions"][0]["scores"]
    np.testing.assert_allclose(scores, expected.scores, atol=1e-4)


def test_mmsegs_own_inference(trained):
    from mmseg.apis import MMSegInferencer, inference_model, init_model

    ours = trained("fpn")
    image, arguments = validation_image(ours), (str(ours.config), ours.checkpoint)
    (expected,) = apis.predict(apis.load_model(None, ours.checkpoint, "cpu"), image)
    found = inference_model(init_model(*arguments, device="cpu"), image).pred_sem_seg.data[0].numpy()
    assert (found == expected.label_map).mean() > 0.999
    assert (MMSegInferencer(*arguments, device="cpu")(image)["predictions"] == expected.label_map).mean() > 0.999


def test_mmpretrains_own_inference(trained):
    from mmpretrain import ImageClassificationInferencer

    ours = trained("cyclemlp")
    (expected,) = apis.predict(apis.load_model(None, ours.checkpoint, "cpu"), validation_image(ours))
    DefaultScope.get_instance("as in a new process", scope_name="mmpretrain")
    (found,) = ImageClassificationInferencer(str(ours.config), ours.checkpoint, device="cpu")(validation_image(ours))
    assert (found["pred_class"], found["pred_score"]) == (
        expected.names[0],
        pytest.approx(expected.scores[0], abs=1e-5),
    )


@pytest.mark.parametrize("wrapped", [False, True])
def test_openmmlabs_loaders_do_not_leave_the_backbone_random(wrapped):
    from mmpretrain.apis import init_model

    torch.save({"model": released_state()} if wrapped else released_state(), "authors.pth")
    with pytest.raises(InputError, match=r"would stay random.*mmcyclemlp convert"):
        init_model(config_path("cyclemlp_b1"), "authors.pth", device="cpu")


def test_loading_a_head_alone_still_works():
    model = build_model(apis.load_config("demo_cls"))
    model.load_state_dict({"head.fc.bias": torch.ones(1000)}, strict=False)
    assert model.head.fc.bias.sum() == 1000
