"""What the nano recipes derive from the data, and that every later command keeps it."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from mmcyclemlp import apis
from mmcyclemlp.checkpoints import latest_checkpoint
from mmcyclemlp.config.overrides import configure
from mmcyclemlp.config.settings import anchor_generators
from mmcyclemlp.data.images import ImageFacts, list_images
from mmcyclemlp.data.splits import DataSet, Split
from mmcyclemlp.export import export
from mmcyclemlp.training import from_data
from mmcyclemlp.training.settings import Flags, apply_flags, fit_run

from .test_records import TRAIN_FILE, edit_objects, resolved  # noqa: F401
from .test_settings import own_config

DETECTOR, SEGMENTER, CLASSIFIER = "retinanet_cyclemlp_nano", "fpn_cyclemlp_nano", "cyclemlp_nano"
MASKER = "mask_rcnn_cyclemlp_nano"
SCALES = "model.bbox_head.anchor_generator.scales"


def derived(name=DETECTOR, images=100, size=(1000, 750), objects=((50, 50, 0),), options=None, gpus=False, **flags):
    """The fitted config, with its table. ``objects`` are (width, height, class) in the stored images."""
    config, flags, objects = configure(name, options), Flags(**flags), np.array(objects)
    apply_flags(config, flags)
    split = Split({}, images, Counter(), ImageFacts(True, 0, [size] * images), None, [])
    split.object_sizes = lambda: (objects[:, :2] / max(size), objects[:, 2])
    _, rows = fit_run(config, flags, DataSet({}, {"train": split}), 1, gpus)
    config.table = {row.name: (row.value, row.source) for row in rows}
    return config


def scales(config):
    return anchor_generators(config.model)[0].scales


def long_sides(config):
    pipelines = (config[f"{loop}_dataloader"] for loop in ("train", "val", "test"))
    return {max(s.scale) for loader in pipelines if loader for s in loader.dataset.pipeline if "Resize" in s.type}


@pytest.mark.parametrize(
    ("size", "objects", "side", "scale"),
    [
        ((1000, 750), [(50, 50, 0)] * 3, 384, 2),  # 20 / 50 x 1000 = 400, and the objects become 19 pixels.
        ((1000, 750), [(600, 600, 0)], 256, 8),
        ((4000, 3000), [(20, 20, 0)], 768, 2),
        ((320, 240), [(6, 6, 0)], 480, 2),  # Enlarged by half, and no more.
        ((1000, 750), [(400, 40, 0)], 480, 8),  # A thin object counts by its thickness.
        ((1000, 750), [(100, 100, 0)] * 98 + [(40, 40, 1), (200, 200, 2)], 480, 6),  # A rare class counts in full.
    ],
)
def test_size_and_anchors_follow_the_objects(size, objects, side, scale):
    config = derived(size=size, objects=objects)
    assert (long_sides(config), scales(config)) == ({side}, [scale])
    assert config.table["anchors"][0] == f"{8 * scale} to {32 * scale} pixels"
    assert all(config.table[row][1].startswith("fitted: ") for row in ("training size", "test size", "anchors"))


@pytest.mark.parametrize(("size", "crop", "classified"), [((40, 32), 128, 64), ((200, 300), 192, 112)])
def test_other_tasks_follow_the_images_short_side(size, crop, classified):
    config = derived(SEGMENTER, size=size)
    assert config.model.data_preprocessor.size == (crop, crop)
    assert (config.table["training size"][0], config.table["test size"][0]) == (f"{crop}x{crop}", f"short side {crop}")
    assert derived(CLASSIFIER, size=size).table["test size"][0] == f"{classified}x{classified}"


@pytest.mark.parametrize(("images", "epochs"), [(25, 88), (100, 44), (400, 22), (100_000, 5)])
def test_the_length_follows_the_number_of_images(images, epochs):
    config = derived(images=images)
    assert config.train_cfg.max_epochs == epochs
    assert config.table["length"][1] == f"fitted: to {images} images"
    assert config.train_cfg.val_interval == config.default_hooks.checkpoint.interval == epochs // 5


def test_a_segmenters_length_is_in_updates():
    assert derived(SEGMENTER, images=400).train_cfg.max_iters == 20 * 400 // 8
    assert derived(SEGMENTER, images=400, epochs=3).train_cfg.max_iters == 3 * 400 // 8


def test_your_values_stay_even_if_they_equal_the_recipes():
    recipe = configure(DETECTOR)
    own = {SCALES: scales(recipe), "train_cfg.val_interval": 5, "train_dataloader.num_workers": 4}
    config = derived(options=own, epochs=recipe.train_cfg.max_epochs, img_size=320)
    assert (long_sides(config), scales(config), config.train_dataloader.num_workers) == ({320}, scales(recipe), 4)
    assert all(config.table[row][1].startswith("you") for row in ("length", "validation", "training size", "anchors"))
    assert scales(derived(img_size=800)) == [5]  # The anchors follow your size: the objects become 40 pixels.


def test_one_size_in_your_file_stops_the_derivation_but_another_edit_does_not():
    base = f"mmcyclemlp::det/{DETECTOR}.py"
    step = "_base_.train_dataloader.dataset.pipeline"
    assert long_sides(derived(own_config(f"{step}[2].scale = (320, 320)", base))) == {320}
    assert long_sides(derived(own_config(f"{step}[-2].prob = 0.25", base))) == {384}


@pytest.mark.parametrize(("cores", "gpus", "workers"), [(2, False, 0), (8, False, 4), (2, True, 4)])
def test_workers_need_a_spare_core(cores, gpus, workers, monkeypatch):
    monkeypatch.setattr(from_data, "cores", lambda: cores)
    assert derived(gpus=gpus).train_dataloader.num_workers == workers


@pytest.mark.parametrize("name", ["retinanet_cyclemlp_b1", "demo_det"])
def test_other_recipes_derive_nothing(name):
    config, written = derived(name), configure(name)
    assert (config.train_cfg, config.model.bbox_head) == (written.train_cfg, written.model.bbox_head)
    assert long_sides(config) == long_sides(written)


def shrink(objects):
    for found in objects:
        found["bbox"][2:] = 2, 2
        found.pop("segmentation")


def test_every_command_keeps_what_the_run_derived(shapes, resolved):  # noqa: F811
    shutil.copytree(shapes["det"], "data")
    data, options = apis.DataOptions("data"), {"model.test_cfg.score_thr": 0.0}
    apis.train(DETECTOR, work_dir="run", data=data, epochs=1, cfg_options=options)
    checkpoint, saved = latest_checkpoint("run"), apis.load_config(f"run/{DETECTOR}.py")
    boxes = np.array([found["bbox"] for found in json.loads(Path("data", TRAIN_FILE).read_text())["annotations"]])
    assert 4 * np.median(boxes[:, 2:]) > 64  # So at 256 pixels the objects call for the largest anchors.
    assert (long_sides(saved), scales(saved)) == ({256}, [8])

    edit_objects(f"data/{TRAIN_FILE}", shrink)
    assert scales(resolved(apis.train, DETECTOR, work_dir="new", data=data)) == [2]
    for config in (
        resolved(apis.train, DETECTOR, work_dir="run", data=data, resume=True),
        resolved(apis.train, f"run/{DETECTOR}.py", resume=True),
        resolved(apis.test, DETECTOR, checkpoint, data=data),
        resolved(apis.test, None, checkpoint),
    ):
        assert (long_sides(config), scales(config)) == ({256}, [8])
        assert config.train_cfg is None or config.train_cfg.max_epochs == 1
    image = list_images(Path("data"))[0]
    named, alone = (apis.predict(apis.load_model(name, checkpoint, "cpu"), image)[0] for name in (DETECTOR, None))
    assert len(named.boxes) and np.array_equal(named.boxes, alone.boxes)


def test_a_resumed_run_keeps_its_size_when_the_labels_ask_for_another(shapes, resolved):  # noqa: F811
    shutil.copytree(shapes["det"], "data")
    recipe = own_config("recipe = dict(from_data=dict(sizes=(32, 96)))", f"mmcyclemlp::det/{DETECTOR}.py")
    flags = {"data": apis.DataOptions("data"), "epochs": 1}
    apis.train(recipe, work_dir="run", **flags)
    edit_objects(f"data/{TRAIN_FILE}", shrink)
    assert long_sides(resolved(apis.train, recipe, work_dir="new", **flags)) == {96}
    resumed = resolved(apis.train, recipe, work_dir="run", resume=True, **flags)
    assert long_sides(resumed) == long_sides(apis.load_config("run/mine.py")) == {64}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task"), [(DETECTOR, "det"), (MASKER, "det"), (SEGMENTER, "seg"), (CLASSIFIER, "cls")]
)
def test_each_trains_from_a_folder_alone_and_exports(name, task, shapes):
    metrics = apis.train(name, work_dir="run", data=apis.DataOptions(str(shapes[task])), epochs=2, img_size=64)
    checkpoint = latest_checkpoint("run")
    assert torch.load(checkpoint, weights_only=True)["meta"]["dataset_meta"]["classes"][-1] == "triangle"
    assert apis.test(None, checkpoint) == pytest.approx(metrics)
    assert max(export(name, checkpoint, "model.onnx").values()) < 1e-3
