"""Flags, who set what, and how a recipe is fitted to a run."""

import copy
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.optim import OptimWrapper
from mmengine.registry import PARAM_SCHEDULERS

from mmcyclemlp import InputError, apis, paths
from mmcyclemlp.cli import main
from mmcyclemlp.compat.devices import tensor_cores
from mmcyclemlp.config.overrides import configure
from mmcyclemlp.data.splits import DataSet, Split
from mmcyclemlp.training import execute
from mmcyclemlp.training.settings import Flags, apply_flags, device_setting, fit_run, match_normalisation_to_weights

COCO, ADE20K, IMAGENET = 117_266, 20_210, 1_281_167
LR = "optim_wrapper.optimizer.lr"


def fitted(name, processes, images, options=None, on_gpus=True, most_objects=0, **flags):
    config, flags = configure(name, options), Flags(**flags)
    apply_flags(config, flags)
    data = images and DataSet({}, {"train": Split({}, images, Counter(), None, None, [], most_objects=most_objects)})
    _, rows = fit_run(config, flags, data, processes, on_gpus)
    config.table = {row.name: (row.value, row.source) for row in rows}
    return config


def batch(config):
    return config.train_dataloader.batch_size, config.get("micro_batches", 1)


def rate(config):
    return config.optim_wrapper.optimizer.lr


def curve(config, per_epoch):
    """The learning rate of every update, relative to the optimizer's."""
    wrapper = OptimWrapper(torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=rate(config)))
    epochs = config.train_cfg.get("max_epochs", 1)
    total = config.train_cfg.get("max_iters", epochs * per_epoch)
    defaults = {"optimizer": wrapper, "epoch_length": per_epoch}
    schedulers = [
        PARAM_SCHEDULERS.build(
            {"end": epochs if phase.get("by_epoch", True) else total, **phase}, default_args=defaults
        )
        for phase in config.to_dict()["param_scheduler"]
    ]
    rates = []
    for step in range(1, total + 1):
        rates.append(wrapper.param_groups[0]["lr"] / rate(config))
        for scheduler in schedulers:
            if not scheduler.by_epoch or step % per_epoch == 0:
                scheduler.step()
    return np.array(rates)


def own_config(text, base="mmcyclemlp::det/retinanet_cyclemlp_b2.py"):
    Path("mine.py").write_text(f"_base_ = {base!r}\n{text}\n")
    return "mine.py"


@pytest.mark.parametrize(
    ("name", "images"),
    [
        ("retinanet_cyclemlp_b2", COCO),
        ("mask_rcnn_cyclemlp_tiny", COCO),
        ("upernet_cyclemlp_tiny", ADE20K),
        ("fpn_cyclemlp_b2", None),
        ("cyclemlp_b2", IMAGENET),
        ("cyclemlp_b2_step3_100e", IMAGENET),
        ("t2t_vit_7", IMAGENET),
    ],
)
@pytest.mark.parametrize("processes", [1, 2, 8])
def test_fewer_processes_change_only_the_accumulation(name, images, processes):
    config = fitted(name, processes, images)
    assert {source for _, source in config.pop("table").values()} == {"the recipe"}
    assert config.pop("micro_batches") == 8 // processes
    assert config.to_dict() == configure(name).to_dict()


@pytest.mark.parametrize(
    ("name", "processes", "on_gpus", "total", "factor"),
    [
        ("retinanet_cyclemlp_b2", 16, True, 16, 1),
        ("retinanet_cyclemlp_b2", 32, True, 32, 2**0.5),
        ("retinanet_cyclemlp_b2", 3, True, 15, (15 / 16) ** 0.5),
        ("upernet_cyclemlp_tiny", 16, True, 16, 1),
        ("upernet_cyclemlp_tiny", 16, False, 32, 2**0.5),
        ("cyclemlp_b2", 3, True, 1023, (1023 / 1024) ** 0.5),
        ("t2t_vit_14_cifar10", 64, True, 64, 1),
        ("t2t_vit_14_cifar10", 128, True, 128, 2),
    ],
)
def test_the_batch_is_the_nearest_possible_and_the_rate_follows(name, processes, on_gpus, total, factor):
    config = fitted(name, processes, IMAGENET, on_gpus=on_gpus)
    assert processes * np.prod(batch(config)) == total
    assert rate(config) == pytest.approx(rate(configure(name)) * factor)


def test_a_small_data_set_keeps_many_updates_and_a_short_warmup_and_ema():
    config = fitted("t2t_vit_14", 1, 1600, epochs=31)
    assert batch(config) == (32, 1)
    assert rate(config) == pytest.approx(5e-4 / 4)
    (schedule,) = config.param_scheduler
    assert (schedule.by_epoch, schedule.warmup, schedule.cooldown) == (False, 155, 50)
    assert (1 - config.custom_hooks[0].momentum) ** (31 * 50) < 1e-6


@pytest.mark.parametrize("epochs", [1, 3, 10, 24])
@pytest.mark.parametrize("how", ["flag", "option", "config", "stock", "saved"])
def test_the_steps_fall_at_the_same_shares_of_any_run(epochs, how):
    name, options, flags = "retinanet_cyclemlp_b2", None, {"epochs": epochs, "batch_size": 2}
    if how == "option":
        options = {"train_cfg.max_epochs": flags.pop("epochs")}
    elif how == "config":
        name = own_config(f"train_cfg = dict(max_epochs={flags.pop('epochs')})")
    elif how == "stock":
        name = "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"
    elif how == "saved":
        Path(name := "saved.py").write_text(configure("retinanet_cyclemlp_b2").pretty_text)
    rates = curve(fitted(name, 1, 120, options, **flags), per_epoch=60)
    expected = np.repeat([1, 0.1, 0.01], 5 * epochs * np.array([8, 3, 1]))
    expected[: 6 * epochs] *= np.linspace(1e-3, 1, 6 * epochs)
    assert rates == pytest.approx(expected)


@pytest.mark.parametrize(
    "name",
    [
        "demo_cls",
        "demo_det",
        "cyclemlp_b1",
        "t2t_vit_7",
        "upernet_cyclemlp_tiny",
        "fpn_cyclemlp_b1",
        "mmpretrain::swin_transformer/swin-tiny_16xb64_in1k.py",
        "mmseg::segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512.py",
    ],
)
@pytest.mark.parametrize("epochs", [2, 10])
def test_any_recipe_peaks_early_and_ends_low(name, epochs):
    rates = curve(fitted(name, 1, 160, epochs=epochs, batch_size=8), per_epoch=20)
    assert len(rates) == 20 * epochs
    assert rates.argmax() <= 0.1 * len(rates) and rates.max() > 0.95 and rates[-1] < 0.11


def test_a_schedule_of_yours_stays_and_the_rest_follows():
    options = {"param_scheduler.1.milestones": [3], "train_cfg.max_epochs": 18}
    warmup, steps = fitted("retinanet_cyclemlp_b2", 1, 100, options).param_scheduler
    assert (warmup.end, steps.milestones, steps.end, steps.by_epoch) == (90, [3], 18, True)
    mine = own_config("param_scheduler = [dict(type='LinearLR', by_epoch=False, end=500)]")
    assert fitted(mine, 1, 100, epochs=2).param_scheduler[0].end == 500


@pytest.mark.parametrize(
    "line",
    [
        "optim_wrapper = dict(optimizer=dict(lr=1e-4))",
        "_base_.optim_wrapper.optimizer.lr = 1e-4",
        "optim_wrapper = _base_.optim_wrapper\noptim_wrapper['optimizer'].update(lr=1e-4)",
    ],
)
def test_a_rate_that_equals_the_recipes_is_still_yours(line):
    config = fitted(own_config(line), 1, 100)
    assert (rate(config), config.table["learning rate"][1]) == (1e-4, "you (mine.py)")


def test_every_other_way_to_set_the_recipes_own_value_counts_too():
    name = "retinanet_cyclemlp_b2"
    assert rate(fitted(name, 1, 100)) == rate(fitted(apis.load_config(name), 1, 100)) == pytest.approx(1e-4 / 8**0.5)
    assert rate(fitted(name, 1, 100, {LR: 1e-4})) == rate(fitted(name, 1, 100, lr=1e-4)) == 1e-4
    changed = apis.load_config(name)
    changed.global_batch_size = 16
    assert batch(fitted(copy.deepcopy(changed), 1, 100)) == batch(fitted(name, 1, 100, batch_size=16)) == (2, 8)
    assert batch(fitted(name, 1, 100)) == (2, 1)


@pytest.mark.parametrize("installed", [False, True])
@pytest.mark.parametrize("file", ["det/retinanet_cyclemlp_b2.py", "_base_/retinanet.py"])
def test_a_line_added_to_a_shipped_file_is_yours_and_the_rest_is_still_fitted(installed, file, monkeypatch):
    clone = Path(shutil.copytree(paths.CONFIGS, "configs")).absolute()
    if not installed:
        monkeypatch.setattr(paths, "CONFIGS", clone)
    with (clone / file).open("a") as text:
        text.write("train_cfg = dict(max_epochs=24)\noptim_wrapper = dict(optimizer=dict(lr=1e-4))\n")
    config = fitted(clone / "det/retinanet_cyclemlp_b2.py", 1, 100)
    assert (rate(config), batch(config), config.param_scheduler[1].milestones) == (1e-4, (2, 1), [16, 22])


def test_batches_of_yours():
    name = "retinanet_cyclemlp_b1"
    assert batch(fitted("cyclemlp_b2", 1, 600, {"train_dataloader.batch_size": 128})) == (128, 1)
    assert batch(fitted(name, 1, COCO, {"optim_wrapper.accumulative_counts": 2})) == (2, 1)
    assert batch(fitted(name, 1, COCO, {"train_dataloader.batch_size": 4})) == (4, 4)
    assert batch(fitted(name, 1, COCO, {"train_dataloader.batch_size": 4}, batch_size=6)) == (3, 2)
    assert batch(fitted(name, 1, 100, batch_size=7)) == (1, 7)
    stock = "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"
    assert (batch(config := fitted(stock, 1, COCO)), rate(config)) == ((2, 1), 0.01)
    assert (batch(config := fitted(stock, 1, COCO, batch_size=4)), rate(config)) == ((2, 2), 0.0025)


def shapes_after(config, loader, height=300, width=400, draws=1):
    """The (height, width) of an image after a loader's pipeline."""
    from mmengine.dataset import Compose
    from mmengine.registry import DefaultScope

    steps = config.to_dict()[f"{loader}_dataloader"]["dataset"]["pipeline"]
    with DefaultScope.overwrite_default_scope(config.default_scope):
        pipeline = Compose([step for step in steps if not step["type"].startswith(("Load", "Pack"))])
    np.random.seed(0)
    sample = {"img": np.zeros((height, width, 3), np.uint8), "img_shape": (height, width), "seg_fields": []}
    sample["gt_seg_map"] = np.zeros((height, width), np.uint8)
    return {pipeline(copy.deepcopy(sample))["img"].shape[:2] for _ in range(draws)}


@pytest.mark.parametrize(
    ("name", "train", "test"),
    [
        ("retinanet_cyclemlp_b1", (120, 160), (120, 160)),
        ("demo_det", (120, 160), (120, 160)),
        ("mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", (120, 160), (120, 160)),
        ("upernet_cyclemlp_tiny", (160, 160), (160, 213)),
        ("demo_seg", (160, 160), (160, 160)),
        ("cyclemlp_b1", (160, 160), (160, 160)),
        ("t2t_vit_14_384", (160, 160), (160, 160)),
        ("demo_cls", (160, 160), (160, 160)),
    ],
)
def test_one_flag_sizes_training_validation_and_test(name, train, test):
    config = fitted(name, 1, 100, img_size=160)
    assert max(shapes_after(config, "train", draws=8)) == train
    assert shapes_after(config, "val") == shapes_after(config, "test") == {test}


def test_other_sizes_keep_their_proportions():
    config = fitted("mask_rcnn_cyclemlp_tiny", 1, 100, img_size=400)
    assert config.train_dataloader.dataset.pipeline[3].transforms[0][0].scales == [(n, n) for n in range(240, 401, 16)]
    config = fitted("upernet_cyclemlp_tiny", 1, 100, img_size=256)
    assert config.model.data_preprocessor.size == (256, 256)
    assert [view.scale for view in config.tta_pipeline[1].transforms[0]] == [(4 * n, n) for n in range(128, 449, 64)]
    assert fitted("cyclemlp_b1", 1, 100, img_size=112).test_dataloader.dataset.pipeline[1].scale == 128


@pytest.mark.parametrize(("most", "cap"), [(93, 100), (100, 100), (101, 200), (400, 600)])
def test_caps_follow_the_most_crowded_image(most, cap):
    config = fitted("mask_rcnn_cyclemlp_b1", 1, 100, most_objects=most)
    assert config.model.test_cfg.rcnn.max_per_img == config.val_evaluator.get("proposal_nums", [100])[0] == cap
    assert config.model.test_cfg.rpn.max_per_img >= 2 * cap
    own = {"model.test_cfg.max_per_img": 100}
    assert fitted("retinanet_cyclemlp_b1", 1, 100, own, most_objects=most).model.test_cfg.max_per_img == 100


def test_imagenet_weights_get_imagenets_normalisation_in_a_caffe_style_config():
    backbone = "dict(_delete_=True, type='mmcyclemlp.CycleMLP', init_cfg=dict(type='Pretrained', checkpoint='b2.pth'))"
    config = configure(
        own_config(f"model = dict(backbone={backbone})", "mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py")
    )
    assert match_normalisation_to_weights(config)
    found, expected = config.model.data_preprocessor, configure("retinanet_cyclemlp_b2").model.data_preprocessor
    assert (found.mean, found.std, found.bgr_to_rgb) == (expected.mean, expected.std, True)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("upernet_cyclemlp_tiny", {"train_dataloader.batch_size": 1}, "cannot train on one image"),
        ("fpn_cyclemlp_b1", {"val_dataloader.batch_size": 2}, "must be 1"),
        ("retinanet_cyclemlp_b1", {"test_dataloader.batch_size": 2}, "must be 1"),
        ("fpn_cyclemlp_b1", {"train_cfg.max_epochs": 2}, "Set train_cfg.max_iters, or --epochs"),
        ("retinanet_cyclemlp_b1", {"train_cfg.max_iters": 2}, "Set train_cfg.max_epochs"),
        ("retinanet_cyclemlp_b1", {"epochs": 3}, "nothing reads 'epochs'. Use --epochs"),
        ("retinanet_cyclemlp_b1", {"data_root": "mine"}, "Use --data-root"),
        ("retinanet_cyclemlp_b1", {"test_pipeline.1.scale": (64, 64)}, "Use --img-size"),
        ("retinanet_cyclemlp_b1", {"optim_wraper.optimizer.lr": 1}, "Use optim_wrapper"),
    ],
)
def test_settings_that_cannot_work(name, options, message):
    with pytest.raises(InputError, match=message):
        fitted(name, 1, None, options)


def test_a_line_that_nothing_reads_is_refused_but_a_helper_is_not():
    with pytest.raises(InputError, match=r"mine\.py: nothing reads 'lr'.*--lr"):
        apis.train(own_config("lr = 1e-3"))
    with pytest.raises(InputError, match="data is missing"):
        apis.train(own_config("lr = 1e-3\noptim_wrapper = dict(optimizer=dict(lr=lr))"))


def test_the_flags_run_and_the_table_says_so(shapes):
    flags = ["--epochs", "2", "--batch-size", "4", "--lr", "0.003", "--img-size", "48", "--device", "cpu"]
    assert main(["train", "demo_seg", "--data-root", str(shapes["seg"]), "--work-dir", "run", *flags]) == 0
    checkpoint = torch.load("run/iter_8.pth", weights_only=True)
    assert checkpoint["optimizer"]["param_groups"][0]["initial_lr"] == 0.003
    table = {name: source for name, _, source in apis.load_config("run/demo_seg.py").run_record.settings}
    assert table == {
        "length": "you (--epochs)",
        "global batch": "you (--batch-size)",
        "learning rate": "you (--lr)",
        "schedule": "the recipe",
        "training size": "you (--img-size)",
        "test size": "you (--img-size)",
        "device": "you (--device)",
    }


@pytest.mark.parametrize(
    ("device", "options", "is_on"), [("cuda", {}, True), ("cuda", {"tf32": False}, False), ("cpu", {}, False)]
)
def test_tf32_is_on_for_a_gpu_run_only_and_is_shown(device, options, is_on, monkeypatch):
    config = configure("demo_cls", options | {"work_dir": "run"})
    monkeypatch.setattr(execute, "_run_here", lambda *_: torch.backends.cuda.matmul.allow_tf32)
    assert execute.run_here(config.to_dict(), None, True, torch.device(device)) == is_on
    assert not torch.backends.cuda.matmul.allow_tf32
    with tensor_cores(torch.device(device)):  # As in a program that has turned it on itself.
        assert execute.run_here(config.to_dict(), None, True, torch.device(device)) == is_on
    assert ("TF32" in device_setting(config, device, None, 1).value) == is_on


def test_a_phase_of_yours_that_begins_after_the_run_is_named():
    options = {"train_cfg.max_iters": 6, "param_scheduler": [{"type": "PolyLR", "begin": 1500, "by_epoch": False}]}
    with pytest.raises(InputError, match=r"PolyLR \(begin 1500 updates\) begins after the run, which has 6"):
        fitted("upernet_cyclemlp_tiny", 1, 16, options)
