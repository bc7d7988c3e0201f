import json
import os
import pickle
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from mmcyclemlp import InputError, apis
from mmcyclemlp.checkpoints import latest_checkpoint, read_checkpoint
from mmcyclemlp.data import transforms
from mmcyclemlp.engine import optim

from ..helpers import SHORT_RUNS, weights


def terminate(runner):
    os.kill(os.getpid(), signal.SIGTERM)


def press_ctrl_c(runner):
    os.kill(os.getpid(), signal.SIGINT)


def crash(runner):
    raise KeyboardInterrupt


def same_weights(first, second):
    a, b = weights(first), weights(second)
    return all(torch.equal(a[key], b[key]) for key in a)


@pytest.mark.lane
@pytest.mark.parametrize("family", SHORT_RUNS)
def test_each_family_trains_and_its_checkpoint_gives_the_same_metrics(family, trained):
    ours, (config, _, options) = trained(family), SHORT_RUNS[family]
    assert max(ours.metrics.values()) > 0
    assert (
        apis.test(config, ours.checkpoint, data=ours.data, cfg_options=options, show_dir="shown", out="out")
        == ours.metrics
    )
    assert json.loads(next(Path().glob("work_dirs/*/test_metrics.json")).read_text()) == ours.metrics
    images = {record["file_name"] for record in json.loads(Path("out/predictions.json").read_text())}
    assert sorted(path.name for path in Path("shown").iterdir()) == sorted(Path(image).name for image in images)
    assert torch.load(ours.checkpoint, weights_only=True)["meta"]["mmcyclemlp_format"] == 2


@pytest.mark.parametrize("family", ["retinanet", "fpn", "t2t_vit"])
def test_the_saved_config_reruns_as_it_is(family, trained):
    apis.train(trained(family).config, work_dir="again")
    assert same_weights(latest_checkpoint("again"), trained(family).checkpoint)


@pytest.mark.lane
@pytest.mark.parametrize(
    ("family", "stop", "iteration"),
    [
        ("retinanet", crash, 11),
        ("retinanet", terminate, 10),
        ("fpn", terminate, 2),
        ("t2t_vit", crash, 8),
        ("cyclemlp", terminate, 5),
    ],
)
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(family, stop, iteration, train, trained):
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        train(family, at={iteration: stop})
    Path("run").rename("moved")
    # The starting weights and the seed are not needed again, and workers change nothing.
    options = {"randomness.seed": None, "train_dataloader.num_workers": 1}
    assert train(family, "moved", options, resume=True, pretrained="gone.pth") == trained(family).metrics
    assert same_weights(latest_checkpoint("moved"), trained(family).checkpoint)
    assert not list(Path("moved").glob("interrupted_*"))


def test_resuming_reads_no_skipped_image(train, monkeypatch):
    with pytest.raises(SystemExit, match="143"):
        train("fpn", at={3: terminate})
    reads, read = [], transforms.read_image
    monkeypatch.setattr(transforms, "read_image", lambda path, **options: reads.append(path) or read(path, **options))
    train("fpn", resume=True)
    assert sum("train_" in path for path in reads) == 2 * 2  # Two iterations are left, of two images each.


def test_resume_prefers_the_work_directory_to_load_from(train, trained):
    options = {"load_from": trained("fpn").checkpoint}
    with pytest.raises(SystemExit):
        train("fpn", options=options, at={3: terminate}, pretrained=None, resume=True)
    seen = []
    train(
        "fpn",
        options=options,
        at=dict.fromkeys(range(6), lambda runner: seen.append(runner.iter)),
        pretrained=None,
        resume=True,
    )
    assert seen == [4, 5]


def test_a_new_run_does_not_overwrite_another(train):
    train("fpn")
    before = Path("run/iter_6.pth").read_bytes()
    with pytest.raises(InputError, match=r"another run's checkpoints \(best\.pth, iter_6\.pth\)"):
        train("fpn")
    with pytest.raises(KeyboardInterrupt):
        train("fpn", overwrite=True, at={1: crash})
    assert [path.read_bytes() for path in Path("run").glob("replaced_*/iter_6.pth")] == [before]
    assert not list(Path("run").glob("*.pth")) and latest_checkpoint("run") is None


def test_a_replaced_run_survives_as_a_start_and_is_not_resumed_over_the_new_one(train):
    train("fpn")
    before = Path("run/iter_6.pth").read_bytes()
    train("fpn", overwrite=True, pretrained="run/iter_6.pth")
    (old,) = Path("run").glob("replaced_*/iter_6.pth")
    assert old.read_bytes() == before != Path("run/iter_6.pth").read_bytes()
    with pytest.raises(InputError, match="another run's checkpoints"):
        train("fpn", resume=old)


def test_resuming_does_not_overwrite_checkpoints_that_it_does_not_continue(train, trained):
    Path("run").mkdir()
    shutil.copy(trained("fpn").checkpoint, "run")
    for resume in (True, trained("fpn").checkpoint):
        with pytest.raises(InputError, match=r"another run's checkpoints.*--resume FILE"):
            train("fpn", resume=resume)
    assert train("fpn", resume="run/iter_6.pth") == trained("fpn").metrics


@pytest.mark.lane
@pytest.mark.parametrize(
    ("family", "key", "short", "long"),
    [("fpn", "max_iters", 3, 7), ("retinanet", "max_epochs", 2, 6), ("cyclemlp", "max_epochs", 1, 3)],
)
def test_a_run_that_is_extended_continues_on_the_longer_schedule(family, key, short, long, train):
    def rates(work_dir, length):
        seen = {}
        note = dict.fromkeys(
            range(99), lambda runner: seen.update({runner.iter: runner.optim_wrapper.get_lr()["lr"][0]})
        )
        train(family, work_dir, {f"train_cfg.{key}": length, "train_cfg.val_interval": 99}, at=note, resume=True)
        return seen

    first, extended, unbroken = rates("run", short), rates("run", long), rates("unbroken", long)
    assert extended == pytest.approx({i: rate for i, rate in unbroken.items() if i not in first}, rel=1e-9)
    assert extended[len(first)] > first[len(first) - 1]


def test_ctrl_c_saves_and_a_second_one_stops_at_once(train):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    try:
        with pytest.raises(SystemExit, match="130"):
            train("fpn", at={2: press_ctrl_c})
        with pytest.raises(KeyboardInterrupt):
            train("fpn", resume=True, at={4: lambda runner: [press_ctrl_c(runner) for _ in range(2)]})
    finally:
        signal.signal(signal.SIGINT, previous)
    assert latest_checkpoint("run").endswith("interrupted_iter_3.pth")


@pytest.mark.parametrize("key", ["train_cfg.max_iter", "model.backbone.stepsze"])
def test_a_mistyped_setting_is_named(key, train):
    with pytest.raises(InputError, match=f"has no setting '{key.rpartition('.')[2]}'"):
        train("fpn", options={key: 3})


def test_a_loss_that_is_not_finite_stops_the_run(train):
    def poison(runner):
        runner.model.backbone.stem.proj.bias.data.fill_(torch.nan)

    options = {"default_hooks.checkpoint.interval": 1, "default_hooks.checkpoint.max_keep_ckpts": 1}
    with pytest.raises(InputError, match=r"not finite at iteration 3.*iter_2\.pth"):
        train("fpn", options=options, at={2: poison})
    assert [path.name for path in Path("run").glob("*.pth")] == ["iter_2.pth"]


def test_weights_spoiled_by_their_gradient_are_not_saved(train):
    def poison(runner):
        runner.model.backbone.stem.proj.bias.register_hook(lambda grad: grad * torch.nan)

    with pytest.raises(InputError, match=r"no longer finite.*iter_2\.pth"):
        train("fpn", options={"default_hooks.checkpoint.interval": 1}, at={2: poison})


def test_a_full_disk_leaves_the_last_and_the_best_checkpoint(train, monkeypatch):
    def fill_disk(runner):
        runner.message_hub.update_info("best_score", -1)
        monkeypatch.setattr(os, "fsync", lambda descriptor: os.write(os.open("/dev/full", os.O_WRONLY), b"x"))

    options = {"default_hooks.checkpoint": {"max_keep_ckpts": 1, "save_best": "mIoU"}, "train_cfg.val_interval": 2}
    for work_dir, interval in (("periodic", 2), ("best", 3)):
        with pytest.raises(InputError, match="No space left"):
            train("fpn", work_dir, options | {"default_hooks.checkpoint.interval": interval}, at={3: fill_disk})
        monkeypatch.setattr(os, "fsync", lambda descriptor: None)
        assert sorted(path.name for path in Path(work_dir).glob("*.pth*")) == [
            "best.pth",
            "best_mIoU_iter_2.pth",
            f"iter_{interval}.pth",
        ]
        assert torch.load(latest_checkpoint(work_dir), weights_only=True)["meta"]["iter"] == interval


@pytest.mark.parametrize("workers", [0, 1])
def test_damage_met_in_training_names_the_file(train, shapes, workers):
    root = Path(shutil.copytree(shapes["det"], "det"))
    path = root / "images/train/train_0005.jpg"
    with pytest.raises(InputError, match=r"^\S+train_0005\.jpg: damaged[^\n]*$"):
        train(
            "retinanet",
            options={"train_dataloader.num_workers": workers},
            data=apis.DataOptions(str(root)),
            at={1: lambda _: path.write_bytes(path.read_bytes()[:900])},
        )


def test_accumulation_gives_the_update_of_the_whole_batch(train):
    options = {
        "model.train_cfg": None,
        "model.backbone.drop_path_rate": 0,
        "global_batch_size": 16,
        "optim_wrapper.type": "OptimWrapper",
        "optim_wrapper.optimizer": {"_delete_": True, "type": "SGD", "lr": 0.05, "weight_decay": 0},
    }
    for size in (16, 4):
        train("cyclemlp", f"batch{size}", options | {"train_dataloader.batch_size": size})
    whole, accumulated = (read_checkpoint(latest_checkpoint(f"batch{size}")) for size in (16, 4))
    assert "micro_batches = 4" in accumulated["meta"]["cfg"]
    assert whole["meta"]["iter"] == accumulated["meta"]["iter"] == 6
    torch.testing.assert_close(whole["state_dict"], accumulated["state_dict"], rtol=1e-3, atol=1e-5)


def test_a_short_last_batch_and_empty_images_train(train, shapes):
    root = Path(shutil.copytree(shapes["det"], "det"))
    content = json.loads((path := root / "annotations/instances_train.json").read_text())
    path.write_text(json.dumps(content | {"annotations": content["annotations"][:1]}))
    options = {"global_batch_size": 14, "train_dataloader.dataset.filter_cfg.filter_empty_gt": False}
    train("mask_rcnn", options=options, data=apis.DataOptions(str(root)))
    assert read_checkpoint(latest_checkpoint("run"))["meta"]["iter"] == 2 * 2


def test_auto_scaling_counts_accumulation(train):
    seen = []
    options = {
        "optim_wrapper.accumulative_counts": 8,
        "train_dataloader.batch_size": 2,
        "auto_scale_lr.base_batch_size": 16,
    }
    train(
        "fpn",
        options=options,
        auto_scale_lr=True,
        at={0: lambda runner: seen.extend(runner.optim_wrapper.get_lr()["lr"])},
    )
    assert seen == [5e-3]


@pytest.mark.parametrize("family", ["retinanet", "mask_rcnn", "fpn", "t2t_vit"])
def test_mixed_precision(family, train, monkeypatch):
    monkeypatch.setattr(optim, "cpu_multiplies", lambda dtype: True)
    kinds = set()

    def watch(runner):
        runner.model.backbone.register_forward_hook(
            lambda *_: kinds.add(torch.is_autocast_enabled("cuda" if torch.cuda.is_available() else "cpu"))
        )

    length = {"train_cfg.max_iters": 2} if family == "fpn" else {"train_cfg.max_epochs": 1}
    assert train(family, options=length | {"val_cfg.fp16": True}, amp=True, at={0: watch})
    assert kinds == {True}


def test_fine_tuning_on_other_classes_resets_only_the_head(train, trained, shapes):
    root = Path(shutil.copytree(shapes["cls"], "two", ignore=shutil.ignore_patterns("square")))
    start, seen = trained("t2t_vit").checkpoint, {}
    remember = {0: lambda runner: seen.update(pickle.loads(pickle.dumps(runner.model.state_dict())))}
    train("t2t_vit", options={"load_from": start}, pretrained=None, data=apis.DataOptions(str(root)), at=remember)
    assert all(torch.equal(value, seen[key]) for key, value in weights(start).items() if key.startswith("backbone"))
    assert len(seen["head.fc.bias"]) == 2


def test_users_text_stays_text(train, shapes):
    names = ["{{ fileDirname }}", 'it\'s "$x$" {{$HOME:a}}', "猫\\n|{{_base_.model}}"]
    root = Path(shutil.copytree(shapes["cls"], "my {{ fileBasename }} data's"))
    for split in ("train", "val"):
        for folder, name in zip(sorted((root / split).iterdir()), names, strict=True):
            folder.rename(root / split / name)
    metrics = train("cyclemlp", "{{ fileBasename }}", data=apis.DataOptions(str(root)), show_dir="shown")
    saved = next(Path("{{ fileBasename }}").glob("*.py"))
    assert apis.load_config(saved).test_dataloader.dataset.metainfo.classes == sorted(names)
    assert apis.test(saved, latest_checkpoint(saved.parent)) == metrics


@pytest.mark.parametrize(
    ("family", "metric"), [("retinanet", "coco/bbox_mAP_50"), ("fpn", "aAcc"), ("mask_rcnn", None)]
)
def test_test_time_augmentation(family, metric, trained):
    ours = trained(family)
    if metric is None:
        with pytest.raises(InputError, match="Mask R-CNN has no test-time augmentation"):
            apis.test(ours.config, ours.checkpoint, work_dir="tta", tta=True)
        return
    config = apis.load_config(ours.config)
    config.tta_pipeline[1].transforms[0] = [{"type": "Resize", "scale": (side, side)} for side in (64, 96)]
    checkpoint = read_checkpoint(ours.checkpoint)
    if family == "fpn":  # After so few steps it sees only background, at any scale.
        checkpoint["state_dict"]["decode_head.conv_seg.bias"].zero_()
        checkpoint["state_dict"]["decode_head.conv_seg.weight"].normal_()
    torch.save(checkpoint, "model.pth")
    plain, augmented = (
        apis.test(config, "model.pth", work_dir="tta", tta=tta, show_dir="shown") for tta in (False, True)
    )
    assert 0 < augmented[metric] != plain[metric]


@pytest.mark.parametrize("classes", [10, 100])
def test_the_cifar_recipe(classes, monkeypatch):
    from mmpretrain.datasets import CIFAR10, CIFAR100

    from ..models.test_t2t_vit import TINY, T2TViT

    kind = CIFAR10 if classes == 10 else CIFAR100
    monkeypatch.setattr("mmpretrain.datasets.cifar.check_md5", lambda *_: True)  # They are not the real files.
    (folder := Path("cifar", kind.base_folder)).mkdir(parents=True)
    for name, _ in kind.train_list + kind.test_list:
        batch = {
            "data": np.random.default_rng(0).integers(0, 256, (2, 3072), np.uint8),
            "labels" if classes == 10 else "fine_labels": [0, classes - 1],
        }
        (folder / name).write_bytes(pickle.dumps(batch))
    start = T2TViT(TINY).state_dict()
    torch.save(start, "start.pth")
    options = {
        "model.backbone.arch": {"_delete_": True, **TINY},
        "model.head.in_channels": 32,
        "train_cfg.max_epochs": 1,
    }
    apis.train(
        f"t2t_vit_14_cifar{classes}",
        work_dir="run",
        data=apis.DataOptions("cifar"),
        pretrained="start.pth",
        cfg_options=options,
    )
    end = weights("run/epoch_1.pth")
    moved = {key for key, value in start.items() if not torch.equal(value, end[f"backbone.{key}"])}
    assert "blocks.0.mlp.fc1.weight" in moved and not moved & {"cls_token", "out_norms.2.weight", "pos_embed"}
