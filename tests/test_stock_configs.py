"""One ResNet-50 config of each family in mmdet and mmseg, through ``--backbone``, a training step and a prediction."""

import importlib.util
import re
import socket
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.logging import MessageHub
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData, PixelData

from mmcyclemlp import InputError, apis
from mmcyclemlp.cli import main
from mmcyclemlp.compat.config import dicts_in
from mmcyclemlp.config.settings import class_count, task_of
from mmcyclemlp.config.trust import trusted
from mmcyclemlp.heads.speed_up import prepare_heads
from mmcyclemlp.inference.model import build_model, initialise
from mmcyclemlp.models.cyclemlp import ARCHS, Arch

from .helpers import NARROW, ROOT

SIDE = 128
IMAGE = np.random.default_rng(0).integers(256, size=(90, 100, 3), dtype=np.uint8)
# Where a family's shortest name is not the config that shows what the family is about.
CHOSEN = {
    "mmdet::cascade_rpn": "cascade-rpn_faster-rcnn_r50-caffe_fpn_1x_coco.py",
    "mmdet::guided_anchoring": "ga-retinanet_r50_fpn_1x_coco.py",
    "mmdet::libra_rcnn": "libra-faster-rcnn_r50_fpn_1x_coco.py",
    "mmdet::mask2former": "mask2former_r50_8xb2-lsj-50e_coco.py",
    "mmdet::nas_fpn": "retinanet_r50_nasfpn_crop640-50e_coco.py",
    "mmdet::detectors": "cascade-rcnn_r50-sac_1x_coco.py",
}
FETCH_MORE_MODELS = {"mmdet::lad", "mmdet::ld", "mmdet::grounding_dino"}
REFUSED = {
    *(f"mmdet::{name}" for name in ("deepsort", "masktrack_rcnn", "misc", "qdtrack", "soft_teacher", "sort")),
    *("mmdet::timm_example", "mmdet::tridentnet", "mmseg::bisenetv1", "mmseg::icnet"),
}
NOT_ONE_IMAGE_TO_LABELS = {"mmdet::fast_rcnn", "mmdet::mask2former_vis", "mmdet::reid", "mmdet::rpn"}
NEEDS_SCIKIT_LEARN = {"mmdet::paa"}
FAILS_IN_MMDET_ON_A_CPU = {"mmdet::queryinst"}  # It cannot paste the mask of a box outside the image.
PANOPTIC = ["mmdet::maskformer", "mmdet::panoptic_fpn"]
# Their checkpoints build parts that are not on the list, so `predict` needs --config.
NEED_THEIR_CONFIG = """
    boxinst cascade_rpn crowddet fpg groie guided_anchoring legacy_1.x libra_rcnn pisa sabl scnet seesaw_loss
"""
NEEDED_OPS = "carafe dcn dcnv2 ddod dyhead guided_anchoring nas_fcos reppoints tood vfnet".split()  # noqa: SIM905


def families():
    found = {}
    for package in ("mmdet", "mmseg"):
        root = Path(importlib.util.find_spec(package).origin).parent / ".mim" / "configs"
        for folder in sorted(set(root.iterdir()) - {root / "_base_", root / "common"}):
            names = [path.name for path in folder.glob("*.py") if re.search("r50|resnet50", path.name)]
            if names:
                shortest = min(names, key=lambda name: (not re.search("coco|ade20k", name), len(name), name))
                family = f"{package}::{folder.name}"
                found[family] = f"{family}/{CHOSEN.get(family, shortest)}"
    return found


FAMILIES = families()
NOT_RUNNING = {
    *FETCH_MORE_MODELS,
    *REFUSED,
    *NOT_ONE_IMAGE_TO_LABELS,
    *NEEDS_SCIKIT_LEARN,
    *FAILS_IN_MMDET_ON_A_CPU,
    *PANOPTIC,
}
RUNNING = [name for name in FAMILIES if name not in NOT_RUNNING]


@pytest.fixture
def resolve(monkeypatch):
    """``resolve(family)`` is the config that the command would launch, or ``None`` if it refuses."""
    launched = []
    monkeypatch.setitem(ARCHS, "narrow", Arch(**NARROW))
    monkeypatch.setattr("mmcyclemlp.training.run.attach_data", lambda *_: None)
    monkeypatch.setattr("mmcyclemlp.training.run.launch", lambda config, *_: launched.append(config) or {})
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It tried to download something"))

    def run(family):
        status = main(["train", FAMILIES[family], "--backbone", "narrow", "--pretrained", "none", "--device", "cpu"])
        return None if status else launched[-1]

    return run


def shrink(config):
    """Fewer proposals, queries and points. The layers stay as they are."""
    limits = {"num": 8, "max_per_img": 12, "max_per_image": 8, "max_num": 8, "nms_pre": 50, "num_proposals": 12}
    limits |= {"num_queries": 12, "num_dn_queries": 8, "subdivision_num_points": 64, "max_masks_to_train": 8}
    for part in dicts_in(config.model):
        part.update({key: min(part[key], limit) for key, limit in limits.items() if part.get(key, 0) > 0})
        if part.get("num_points", 0) > 64:
            part["num_points"] = 64
        if part.get("type") == "BatchFixedSizePad":
            part["size"] = (SIDE, SIDE)
        if part.get("type") == "BatchResize":
            part["scale"] = (SIDE, SIDE)
        if part.get("type") == "SegDataPreProcessor":
            part["size"] = (SIDE, SIDE)
    for step in dicts_in(config.test_dataloader.dataset.pipeline):
        step.update({key: (SIDE, SIDE) for key in ("scale", "size") if key in step})


def labelled_batch(scope, count):
    from mmdet.structures import DetDataSample
    from mmdet.structures.mask import BitmapMasks
    from mmseg.structures import SegDataSample

    boxes = torch.tensor([[8.0, 8, 120, 112], [16, 24, 56, 64], [70, 60, 90, 84]])
    masks = np.zeros((len(boxes), SIDE, SIDE), np.uint8)
    for mask, (left, top, right, bottom) in zip(masks, boxes.int(), strict=True):
        mask[top:bottom, left:right] = 1
    meta = dict.fromkeys(("img_shape", "ori_shape"), (SIDE, SIDE)) | {"scale_factor": (1.0, 1.0)}
    samples = []
    for _ in range(count):
        label_map = torch.from_numpy(masks.sum(0, dtype=np.int64))[None]
        if scope == "mmseg":
            samples.append(SegDataSample(metainfo=meta, gt_sem_seg=PixelData(data=label_map)))
            continue
        labels = torch.zeros(len(boxes), dtype=torch.long)
        objects = InstanceData(bboxes=boxes.clone(), labels=labels, masks=BitmapMasks(masks, SIDE, SIDE))
        sample = DetDataSample(metainfo=meta, gt_instances=objects, gt_sem_seg=PixelData(sem_seg=label_map))
        sample.ignored_instances = objects[:0]
        samples.append(sample)
    return {"inputs": list(torch.randint(256, (count, 3, SIDE, SIDE), dtype=torch.uint8)), "data_samples": samples}


def after_one_step(config):
    shrink(config)
    MessageHub.get_current_instance().update_info_dict({"epoch": 0, "iter": 0})  # As a runner does.
    model = prepare_heads(build_model(config))
    initialise(model)
    stem = model.backbone.stem.proj.weight.detach().clone()
    with DefaultScope.overwrite_default_scope(config.default_scope):
        wrapper = build_optim_wrapper(model, {**config.optim_wrapper.to_dict(), "type": "OptimWrapper"})
        batch = model.data_preprocessor(labelled_batch(config.default_scope, 2), training=True)
        loss, _ = model.parse_losses(model(**batch, mode="loss"))
    wrapper.backward(loss)
    assert loss.isfinite()
    # DDP refuses a parameter without a gradient.
    assert [name for name, value in model.backbone.named_parameters() if value.grad is None] == []
    wrapper.step()
    assert isinstance(wrapper.optimizer, torch.optim.AdamW)
    assert model.backbone.stem.proj.weight.isfinite().all() and not torch.equal(stem, model.backbone.stem.proj.weight)

    model.cfg, model.dataset_meta = config, {"classes": [str(label) for label in range(class_count(config))]}
    model.task, model.uses_amp = task_of(config), False
    return model.eval()


@pytest.mark.slow
@pytest.mark.parametrize("family", RUNNING)
def test_a_family_trains_and_predicts(family, resolve):
    config = resolve(family)
    needs_config = family.removeprefix("mmdet::") in NEED_THEIR_CONFIG.split()
    with pytest.raises(InputError, match="its config builds") if needs_config else nullcontext():
        trusted([config.model.to_dict(), config.to_dict()["test_dataloader"]["dataset"]["pipeline"]], family, "")
    (found,) = apis.predict(after_one_step(config), IMAGE)
    if config.default_scope == "mmseg":
        assert found.label_map.shape == (90, 100)
    else:
        assert found.boxes.shape == (len(found.names), 4) and np.isfinite(found.scores).all()


@pytest.mark.slow
@pytest.mark.parametrize("family", PANOPTIC)
def test_panoptic_models_train_and_predict_says_why_not(family, resolve):
    model = after_one_step(resolve(family))
    with pytest.raises(InputError, match="only a panoptic map"):
        apis.predict(model, IMAGE)


@pytest.mark.slow
@pytest.mark.parametrize("family", sorted(REFUSED))
def test_the_others_are_refused_with_a_reason(family, resolve, capsys):
    assert resolve(family) is None
    assert re.search("cannot swap the backbone, as|cannot read this config", "".join(capsys.readouterr()))


def test_the_docs_give_the_counts_and_name_the_rest():
    page = " ".join((ROOT / "docs" / "downstream.md").read_text().split())
    for package in ("mmdet", "mmseg"):
        running, total = (sum(name.startswith(package) for name in names) for names in (RUNNING, FAMILIES))
        assert f"{running} of {package}'s {total}" in page
    assert all(f"`{name.partition('::')[2]}`" in page for name in FAMILIES.keys() - RUNNING)
    assert sum(name.startswith("mmdet") for name in RUNNING) >= 58
    assert {f"mmdet::{name}" for name in NEEDED_OPS} <= set(RUNNING)
