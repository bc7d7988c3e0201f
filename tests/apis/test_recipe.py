import shutil
from pathlib import Path

import pytest

from mmcyclemlp import InputError, paths
from mmcyclemlp.apis.recipe import check_batch_sizes, fit_batch, fit_schedule
from mmcyclemlp.apis.settings import configure, explicit_settings, shipped_recipe

COCO, ADE20K, IMAGENET = 117_266, 20_210, 1_281_167


def fitted(name, processes, images, options=None):
    config = configure(name, options)
    recipe = shipped_recipe(config)
    is_explicit = explicit_settings(config, recipe, options)
    fit_batch(config, processes, images, is_explicit)
    fit_schedule(config, recipe, processes, images, is_explicit)
    check_batch_sizes(config, processes)
    return config


def batch(config):
    return config.train_dataloader.batch_size, config.get("micro_batches", 1)


@pytest.mark.parametrize(
    ("name", "images"),
    [
        ("retinanet_cyclemlp_b2", COCO),
        ("upernet_cyclemlp_tiny", ADE20K),
        ("fpn_cyclemlp_b2", None),
        ("cyclemlp_b2", IMAGENET),
        ("t2t_vit_14", IMAGENET),
    ],
)
@pytest.mark.parametrize("processes", [1, 2, 8])
def test_fewer_processes_change_only_the_accumulation(name, images, processes):
    config = fitted(name, processes, images)
    assert config.pop("micro_batches") == 8 // processes
    assert config.to_dict() == configure(name).to_dict()


@pytest.mark.parametrize(("processes", "total"), [(16, 1024), (3, 1026), (6, 1032)])
def test_other_process_counts_come_close(processes, total):
    size, count = batch(fitted("cyclemlp_b2", processes, IMAGENET))
    assert size <= 128 and processes * size * count == total


def test_a_small_data_set_keeps_many_updates_and_a_short_warmup_and_ema():
    config = fitted("t2t_vit_14", 1, 1600, {"train_cfg.max_epochs": 31})
    assert batch(config) == (32, 1)
    assert config.optim_wrapper.optimizer.lr == pytest.approx(5e-4 / 4)
    (schedule,) = config.param_scheduler
    assert (schedule.by_epoch, schedule.warmup, schedule.cooldown) == (False, 25, 50)
    assert (1 - config.custom_hooks[0].momentum) ** (31 * 50) < 1e-6


def test_a_shortened_run_keeps_the_shape_of_its_schedule():
    warmup, steps = fitted("retinanet_cyclemlp_b2", 1, 100, {"train_cfg.max_epochs": 6}).param_scheduler
    assert (warmup.end, steps.milestones) == (30, [4, 6])
    warmup, decay = fitted("upernet_cyclemlp_tiny", 1, 100, {"train_cfg.max_iters": 1000}).param_scheduler
    assert warmup.end == decay.begin == 100


def test_explicit_settings_win():
    given = {
        "train_dataloader.batch_size": 128,
        "optim_wrapper.optimizer.lr": 1e-3,
        "param_scheduler.0.warmup": 4,
        "train_cfg.max_epochs": 9,
    }
    config = fitted("cyclemlp_b2", 1, 600, given)
    assert (batch(config), config.optim_wrapper.optimizer.lr, config.param_scheduler[0].warmup) == ((128, 1), 1e-3, 4)
    assert batch(fitted("retinanet_cyclemlp_b2", 1, COCO, {"optim_wrapper.accumulative_counts": 2})) == (2, 1)
    assert batch(fitted("retinanet_cyclemlp_b2", 1, COCO, {"train_dataloader.batch_size": 4})) == (4, 4)


def test_settings_in_a_users_config_are_explicit_too():
    Path("mine.py").write_text(
        "_base_ = 'mmcyclemlp::cls/cyclemlp_b2.py'\noptim_wrapper = dict(optimizer=dict(lr=0.003))\n"
    )
    config = fitted("mine.py", 1, 600)
    assert (batch(config), config.optim_wrapper.optimizer.lr) == ((12, 1), 0.003)


@pytest.mark.parametrize("installed", [False, True])
@pytest.mark.parametrize("base", ["retinanet_cyclemlp_b2.py", "../_base_/retinanet.py"])
def test_the_recipe_is_found_wherever_a_config_lies(installed, base, monkeypatch):
    clone = Path(shutil.copytree(paths.CONFIGS, "configs")).absolute()
    if not installed:
        monkeypatch.setattr(paths, "CONFIGS", clone)
    (mine := clone / "det/mine.py").write_text(
        f"_base_ = {base!r}\ntrain_cfg = dict(max_epochs=24)\noptim_wrapper = dict(optimizer=dict(lr=0.003))\n"
    )
    config = fitted(mine, 1, 100)
    assert (config.optim_wrapper.optimizer.lr, config.param_scheduler[1].milestones) == (0.003, [16, 22])
    assert batch(config) == batch(fitted(clone / "det/retinanet_cyclemlp_b2.py", 1, 100)) == (2, 1)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("upernet_cyclemlp_tiny", {"train_dataloader.batch_size": 1}, "cannot train on one image"),
        ("fpn_cyclemlp_b1", {"val_dataloader.batch_size": 2}, "must be 1"),
        ("retinanet_cyclemlp_b1", {"test_dataloader.batch_size": 2}, "must be 1"),
        ("fpn_cyclemlp_b1", {"train_cfg.max_epochs": 2}, "Set train_cfg.max_iters"),
        ("retinanet_cyclemlp_b1", {"train_cfg.max_iters": 2}, "Set train_cfg.max_epochs"),
    ],
)
def test_settings_that_cannot_work(name, options, message):
    with pytest.raises(InputError, match=message):
        fitted(name, 1, None, options)
