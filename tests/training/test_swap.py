"""``--backbone``, and what ``predict`` builds from the checkpoints of stock families."""

import copy
from pathlib import Path

import mmengine
import numpy as np
import pytest
import torch

from mmcyclemlp import InputError, apis
from mmcyclemlp.checkpoints import latest_checkpoint, read_checkpoint
from mmcyclemlp.config.overrides import configure
from mmcyclemlp.config.settings import class_count, resize_heads
from mmcyclemlp.config.trust import trusted
from mmcyclemlp.inference.model import build_model
from mmcyclemlp.training.settings import Flags, apply_flags, fit_run

from ..helpers import NARROW, SHORT_RUNS, weights

FCOS = "mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py"
DEEPLAB = "mmseg::deeplabv3plus/deeplabv3plus_r50-d8_4xb4-80k_ade20k-512x512.py"
MASK2FORMER = "mmdet::mask2former/mask2former_r50_8xb2-lsj-50e_coco.py"


def swapped(name, *arguments):
    config = apis.load_config(name)
    return config, {row.name: row.value for row in apis.swap_backbone(config, *arguments)}


def own_config(base, text, name="mine.py"):
    Path(name).write_text(f"_base_ = {base!r}\n{text}\n")
    return name


def test_a_caffe_style_detector_with_sgd():
    config, rows = swapped(FCOS, "b2")
    ours = apis.load_config("retinanet_cyclemlp_b2")
    assert config.model.backbone == ours.model.backbone
    assert (config.model.neck.in_channels, config.model.neck.start_level) == ([128, 320, 512], 0)
    assert all(
        config.model.data_preprocessor[key] == ours.model.data_preprocessor[key]
        for key in ("mean", "std", "bgr_to_rgb")
    )
    assert config.optim_wrapper.optimizer == {"type": "AdamW", "lr": 1e-4, "weight_decay": 1e-4}
    assert list(rows) == [
        "backbone",
        "starting weights",
        "output strides",
        "FPN channels",
        "optimizer",
        "normalisation",
    ]
    flags = Flags(batch_size=4)
    apply_flags(config, flags)
    fit_run(config, flags, None, 1, False)
    assert config.optim_wrapper.optimizer.lr == pytest.approx(5e-5)


def test_a_head_for_a_dilated_backbone():
    config, rows = swapped(DEEPLAB, "b5")
    head, auxiliary = config.model.decode_head, config.model.auxiliary_head
    assert config.model.backbone.out_indices == (0, 2, 3) and "pretrained" not in config.model
    assert (head.in_channels, head.in_index, head.c1_in_channels, head.dilations) == (768, 2, 96, (1, 3, 6, 9))
    assert (auxiliary.in_channels, auxiliary.in_index) == (384, 1)
    assert rows["output stride"].startswith("32, but the head was made for 8")
    assert config.param_scheduler[0].eta_min == pytest.approx(config.optim_wrapper.optimizer.lr / 100)


@pytest.mark.parametrize(
    ("name", "stages"),
    [
        ("mmdet::faster_rcnn/faster-rcnn_r50-caffe-dc5_1x_coco.py", (2,)),
        ("mmdet::swin/retinanet_swin-t-p4-w7_fpn_1x_coco.py", (1, 2, 3)),
        ("mmdet::hrnet/fcos_hrnetv2p-w18-gn-head_4xb4-1x_coco.py", (0, 1, 2, 3)),
        ("mmseg::segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512.py", (0, 1, 2, 3)),
        ("mmseg::poolformer/fpn_poolformer_s12_8xb4-40k_ade20k-512x512.py", (0, 1, 2, 3)),
        ("mmpretrain::resnet/resnet50_8xb32_in1k.py", (3,)),
        ("mmpretrain::convnext/convnext-tiny_32xb128_in1k.py", (3,)),
        ("mmpretrain::hrnet/hrnet-w18_4xb32_in1k.py", (0, 1, 2, 3)),
        ("mmpretrain::csra/resnet101-csra_1xb16_voc07-448px.py", (3,)),
        ("retinanet_cyclemlp_b2", (1, 2, 3)),
    ],
)
def test_other_backbones_and_tasks(name, stages):
    config, _ = swapped(name, NARROW, "none")
    assert config.model.backbone.out_indices == stages
    with torch.device("meta"):
        model = build_model(config).eval()
        maps = model.extract_feat(torch.empty(2, 3, 128, 128))
        head = next(
            getattr(model, key) for key in ("rpn_head", "bbox_head", "decode_head", "head") if hasattr(model, key)
        )
        outputs = head(maps)
    assert len(outputs if isinstance(outputs, torch.Tensor) else outputs[0][0]) == 2


def test_the_function_in_a_config_file_gives_what_the_flag_does():
    name = own_config(
        FCOS, "__import__('mmcyclemlp').swap_backbone(_base_, 'b1')\nmodel = dict(backbone=dict(with_cp=True))"
    )
    expected, _ = swapped(own_config(FCOS, "", "plain.py"), "b1")
    expected.model.backbone.with_cp = True
    assert apis.load_config(name).to_dict() == mmengine.Config.fromfile(name).to_dict() == expected.to_dict()


def test_values_of_yours_stay():
    text = "optim_wrapper = dict(optimizer=dict(lr=0.003))\nmodel = dict(data_preprocessor=dict(std=[2.0] * 3))"
    config, rows = swapped(own_config(FCOS, text))
    assert (config.optim_wrapper.optimizer.type, config.optim_wrapper.optimizer.lr) == ("SGD", 0.003)
    assert config.model.data_preprocessor.std == [2.0] * 3 and rows["optimizer"].startswith("SGD")


def test_a_stock_models_own_weights_and_test_batch_go():
    assert swapped("mmdet::cityscapes/mask-rcnn_r50_fpn_1x_cityscapes.py")[0].load_from is None
    config = configure("mmdet::rtmdet/rtmdet_l_8xb32-300e_coco.py")
    assert config.val_dataloader.batch_size == 5
    _, rows = fit_run(config, Flags(), None, 1, False)
    assert (config.val_dataloader.batch_size, config.test_dataloader.batch_size) == (1, 1)
    assert ("test batch", "1, not 5") in [row[:2] for row in rows]


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        (FCOS, {"backbone": "b9"}, "Unknown arch 'b9'"),
        (FCOS, {"backbone": "tiny"}, "none that fit it are published"),
        ("upernet_t2t_vit_14", {"backbone": "b1"}, "upernet_t2t_vit_14.py: cannot swap .* T2TViT is not among"),
        (
            "demo_det",
            {"cfg_options": {"model.backbone.in_channels": 1}},
            "in_channels=1, but .* reads every image as RGB",
        ),
        (
            "demo_det",
            {"cfg_options": {"model.test_cfg.nms.type": "nms_rotated"}},
            "'nms_rotated' needs mmcv's compiled",
        ),
    ],
)
def test_what_stops_a_run_before_it_starts(config, arguments, message, shapes, monkeypatch):
    monkeypatch.setattr("mmcyclemlp.training.run.launch", lambda *_: pytest.fail("It started"))
    with pytest.raises(InputError, match=message):
        apis.train(config, data=apis.DataOptions(str(shapes["det"])), **arguments)


def test_a_swapped_run_predicts_and_its_config_repeats_it(shapes):
    options = {key: value for key, value in SHORT_RUNS["retinanet"][2].items() if "workers" in key or "seed" in key}
    options |= {f"model.{key}": 64 for key in ("neck.out_channels", "bbox_head.in_channels", "bbox_head.feat_channels")}
    run = {
        "data": apis.DataOptions(str(shapes["det"])),
        "img_size": 64,
        "epochs": 1,
        "batch_size": 8,
        "work_dir": "run",
    }
    apis.train(FCOS, backbone=NARROW, pretrained="none", cfg_options=options, **run)
    saved = next(Path("run").glob("*.py"))
    assert "CycleMLP custom, not ResNet" in saved.read_text()
    apis.train(saved, work_dir="again")
    torch.testing.assert_close(weights(latest_checkpoint("again")), weights(latest_checkpoint("run")), rtol=0, atol=0)
    model = apis.load_model(None, latest_checkpoint("run"))
    assert apis.predict(model, np.zeros((40, 50, 3), np.uint8))[0].classes[-1] == "triangle"
    model.cfg.model.backbone.in_channels = 4
    with pytest.raises(InputError, match="reads every image as RGB"):
        apis.predict(model, np.zeros((40, 50, 3), np.uint8))
    with pytest.raises(InputError, match="Give --backbone"):
        apis.train(FCOS, resume=True, **run)


def test_mask2former_takes_other_classes_and_keeps_its_class_weights():
    config, _ = swapped(MASK2FORMER)
    resize_heads(config, 3)
    head = trusted(config.model.to_dict(), "file", "")["panoptic_head"]
    assert (class_count(config), head["num_things_classes"], head["loss_cls"]["class_weight"]) == (3, 3, [1, 1, 1, 0.1])


RUNS_CODE = "__import__('os').mkdir('ran')"


@pytest.mark.parametrize(
    "change",
    [
        {"test_dataloader.dataset.pipeline.1": {"type": "torchvision/ConvertImageDtype", "dtype": RUNS_CODE}},
        {"model.test_cfg.nms.type": RUNS_CODE},
        {"model.type": "KnowledgeDistillationSingleStageDetector", "model.teacher_config": "teacher.py"},
        {"model.type": "LAD", "model.teacher_ckpt": "teacher.pth"},
        {"model.bbox_head.loss_cls": [("type", "os.mkdir"), ("path", "ran")]},
    ],
)
def test_registered_parts_that_run_code_stay_refused(change, trained):
    Path("teacher.py").write_text(RUNS_CODE)
    checkpoint = read_checkpoint(trained("retinanet").checkpoint)
    config = copy.deepcopy(apis.load_config(trained("retinanet").config))
    config.merge_from_dict(change)
    checkpoint["meta"]["cfg"] = config.pretty_text
    torch.save(checkpoint, "tampered.pth")
    with pytest.raises(InputError, match=r"tampered\.pth: its config builds"):
        apis.load_model(None, "tampered.pth")
    assert not Path("ran").exists()


def test_class_weights_from_a_file_are_dropped():
    assert trusted({"type": "DiceLoss", "class_weight": "weights.pkl"}, "file", "") == {"type": "DiceLoss"}
