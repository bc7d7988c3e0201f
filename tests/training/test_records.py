"""What a run recorded brings a later test or a resumed run back to the same data and settings."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from mmcyclemlp import InputError, apis
from mmcyclemlp.checkpoints import latest_checkpoint
from mmcyclemlp.config.overrides import refuse_unread_lines
from mmcyclemlp.data.synthetic import generate
from mmcyclemlp.inference.description import describe
from mmcyclemlp.training import run, testing

from .test_settings import fitted, own_config, rate

TRAIN_FILE = "annotations/instances_train.json"


@pytest.fixture
def resolved(monkeypatch):
    """``resolved(command, ...)`` gives the config that would run."""

    def resolve(command, *arguments, **flags):
        with monkeypatch.context() as patch:
            for module in (run, testing):
                patch.setattr(module, "launch", lambda config, *_: config)
            return command(*arguments, **flags)

    return resolve


def labels(config, loop="test"):
    return json.loads(Path(config[f"{loop}_dataloader"].dataset.ann_file).read_text())


def scored(config, loop="test"):
    """How many images and crowd regions a loader reads."""
    found = labels(config, loop)
    return len(found["images"]), sum(annotation["iscrowd"] for annotation in found["annotations"])


def edit_objects(path, change):
    content = json.loads(Path(path).read_text())
    change(content["annotations"])
    Path(path).write_text(json.dumps(content))


def mark_a_crowd(objects):
    objects[0]["iscrowd"] = 1


def train_detector(data, **flags):
    apis.train("demo_det", work_dir="run", data=data, epochs=1, img_size=64, **flags)
    return latest_checkpoint("run")


def test_unsplit_labels_are_tested_on_the_images_that_were_held_out(shapes, resolved):
    shutil.copytree(shapes["det"] / "images/train", "pool/pictures")
    shutil.copy(shapes["det"] / TRAIN_FILE, "pool/a.json")
    places = {"train_ann": "a.json", "train_dir": "pictures"}
    with pytest.raises(InputError, match=r"--val-dir.*--val-ann"):
        train_detector(apis.DataOptions("pool", **places, val_dir="pictures"))
    checkpoint = train_detector(apis.DataOptions("pool", **places))
    assert scored(resolved(apis.test, None, checkpoint)) == (2, 0)
    assert scored(resolved(apis.test, None, checkpoint, data=apis.DataOptions(val_dir="pictures"))) == (16, 0)
    shutil.copytree("pool", "copy")
    assert scored(resolved(apis.test, None, checkpoint, data=apis.DataOptions("copy"))) == (2, 0)
    shutil.copytree(shapes["det"], "pool", dirs_exist_ok=True)
    with pytest.raises(InputError, match="split since the run"):
        apis.test(None, checkpoint)


def test_data_flags_follow_the_runs_data_and_no_other(shapes, resolved):
    shutil.copytree(shapes["det"], "data")
    edit_objects(f"data/{TRAIN_FILE}", mark_a_crowd)
    flags = {"val_ann": TRAIN_FILE, "val_dir": "images/train", "crowd_as_objects": True, "data_format": "coco"}
    checkpoint = train_detector(apis.DataOptions("data", **flags), cfg_options={"val_dataloader.dataset.indices": 4})
    assert resolved(apis.test, None, checkpoint).test_dataloader.dataset.indices == 4
    for root in ("data", "moved"):
        Path("data").rename(root)
        data = apis.DataOptions(root)
        for config in (None, "demo_det"):
            assert scored(resolved(apis.test, config, checkpoint, data=data)) == (16, 0)
        resumed = resolved(apis.train, "demo_det", work_dir="run", data=data, resume=True)
        assert scored(resumed, "train") == scored(resumed, "val") == (16, 0)

    generate(Path("other"), "det", train=6, val=3, size=64)
    edit_objects("other/annotations/instances_val.json", mark_a_crowd)
    assert scored(resolved(apis.test, None, checkpoint, data=apis.DataOptions("other"))) == (3, 1)


def test_the_metric_keeps_the_cap_of_a_crowded_training_split(shapes, resolved):
    shutil.copytree(shapes["det"], "data")
    edit_objects(f"data/{TRAIN_FILE}", lambda found: found.extend([found[0] | {"id": 1000 + i} for i in range(150)]))
    checkpoint = train_detector(apis.DataOptions("data"))
    validated = apis.load_config("run/demo_det.py").val_evaluator.proposal_nums
    assert resolved(apis.test, None, checkpoint).test_evaluator.proposal_nums == validated == (300, 900, 3000)


def test_an_epoch_counts_what_a_wrapper_repeats(shapes, resolved):
    config = fitted("mmdet::retinanet/retinanet_r50_fpn_ms-640-800-3x_coco.py", 1, 20, epochs=2)
    assert config.table["length"][0] == "2 epochs (60 updates)"
    config = apis.load_config("demo_cls")
    inner = config.train_dataloader.dataset
    config.train_dataloader.dataset = {"type": "ClassBalancedDataset", "dataset": inner, "oversample_thr": 1.0}
    config = resolved(apis.train, config, data=apis.DataOptions(str(shapes["cls"])), epochs=1, batch_size=8)
    assert config.run_record.settings[0][1] == "1 epochs (12 updates)"  # Each of the 48 images twice.


def test_a_saved_config_resumes_where_it_is_now(shapes, resolved):
    apis.train("demo_cls", work_dir="run", data=apis.DataOptions(str(shapes["cls"])), epochs=1)
    shutil.copytree("run", "copy")
    assert resolved(apis.train, "copy/demo_cls.py", resume=True).work_dir == str(Path("copy").absolute())
    Path("run").rename("moved")
    apis.train("moved/demo_cls.py", resume=True, epochs=2)
    assert Path("moved/epoch_2.pth").exists() and not Path("run").exists()
    assert apis.load_config("moved/demo_cls.py").run_record.data.options.data_root == str(shapes["cls"])


def test_a_runs_flags_outrank_its_file_until_that_is_edited(shapes, resolved):
    def write(lr):
        steps = "[dict(type='LoadImageFromFile'), dict(type='RandomResizedCrop', scale=64), dict(type='PackInputs')]"
        lines = ["train_cfg = dict(max_epochs=5)", f"optim_wrapper = dict(optimizer=dict(lr={lr}))"]
        lines += ["global_batch_size = 16", f"train_dataloader = dict(dataset=dict(pipeline={steps}))"]
        return own_config("\n".join(lines), "mmcyclemlp::demo/demo_cls.py")

    def resumed(file, **flags):
        config = resolved(apis.train, file, **common, resume=True, **flags)
        size = config.train_dataloader.dataset.pipeline[1].scale
        return config.train_cfg.max_epochs, rate(config), config.global_batch_size, size

    common = {"work_dir": "run", "data": apis.DataOptions(str(shapes["cls"]))}
    apis.train(write(0.01), **common, epochs=1, lr=1e-4, batch_size=8, img_size=32)
    assert resumed("mine.py") == (1, 1e-4, 8, 32)
    apis.train("run/mine.py", resume=True, epochs=2)
    assert resumed("mine.py") == (2, 1e-4, 8, 32)
    assert resumed("mine.py", lr=0.01, img_size=48) == (2, 0.01, 8, 48)
    assert resumed(write(0.02)) == (2, 0.02, 8, 32)


@pytest.mark.parametrize("name", ["t2t_vit_7", "t2t_vit_14_384"])
def test_the_position_table_has_the_checkpoints_size(name, trained):
    assert describe(name, trained("t2t_vit").checkpoint).config.model.backbone.img_size == 32


def test_a_stock_configs_spare_lines_are_not_the_users_to_delete():
    refuse_unread_lines(apis.load_config("mmseg::segnext/segnext_mscan-t_1xb16-adamw-160k_ade20k-512x512.py"))


def test_a_checkpoint_without_a_config_says_how_each_command_takes_one():
    torch.save({"state_dict": {"weight": torch.zeros(1)}}, "bare.pth")
    with pytest.raises(InputError, match=r"before the checkpoint.*predict takes it as --config"):
        apis.test(None, "bare.pth")
