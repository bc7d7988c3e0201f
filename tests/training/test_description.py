"""The checkpoint describes the model: validation, test, predict and export agree, and nothing else is taken from it."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from mmcyclemlp import InputError, apis
from mmcyclemlp.checkpoints import latest_checkpoint, read_checkpoint
from mmcyclemlp.cli import main

from ..helpers import SHORT_RUNS, short_config


def records(folder):
    return json.loads(Path(folder, "predictions.json").read_text())


def boxes(folder):
    return np.array([[*record["bbox"], record["score"]] for record in records(folder)])


@pytest.mark.lane
@pytest.mark.parametrize("family", SHORT_RUNS)
def test_a_checkpoint_alone_gives_its_last_validation(family, trained):
    ours = trained(family)
    assert main(["test", shutil.copy(ours.checkpoint, "moved.pth")]) == 0
    assert json.loads(Path("work_dirs/moved/test_metrics.json").read_text()) == ours.metrics


@pytest.mark.parametrize("how", ["flag", "validation only", "flag over own config"])
def test_every_command_runs_at_the_size_of_the_last_validation(how, shapes):
    config, data = "demo_det", apis.DataOptions(str(shapes["det"]))
    options, size = {"model.test_cfg.score_thr": 0.0}, 96
    if how == "validation only":
        options["val_dataloader.dataset.pipeline.1.scale"], size = (96, 96), None
    elif how == "flag over own config":
        config = short_config("retinanet", "mine.py")
    metrics = apis.train(config, work_dir="run", data=data, epochs=3, img_size=size, cfg_options=options)
    checkpoint = latest_checkpoint("run")
    assert apis.test(None, checkpoint, out="alone") == apis.test(config, checkpoint, data=data, out="both") == metrics
    assert main(["predict", checkpoint, str(shapes["det"] / "images/val"), "--out", "predicted"]) == 0
    assert len(boxes("alone")) and np.array_equal(boxes("alone"), boxes("both"))
    np.testing.assert_allclose(boxes("predicted")[:, 4], boxes("alone")[:, 4], atol=1e-4)
    assert apis.load_model(config, checkpoint).cfg.test_dataloader.dataset.pipeline[1].scale == (96, 96)


def test_a_size_of_yours_outranks_the_checkpoints(trained):
    def seen(config=None, **arguments):
        model, shapes = apis.load_model(config, trained("retinanet").checkpoint, **arguments), []
        model.backbone.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape[3]))
        apis.predict(model, np.zeros((50, 100, 3), np.uint8))
        return shapes[0]

    mine = short_config("retinanet", "mine.py", **{"test_dataloader.dataset.pipeline.1.scale": (128, 128)})
    assert [seen(), seen(img_size=96), seen(mine), seen(mine, img_size=96)] == [64, 96, 128, 96]


@pytest.mark.slow
def test_export_records_the_size(trained):
    import onnx

    assert main(["export", trained("cyclemlp").checkpoint, "--img-size", "64", "--out", "model.onnx"]) == 0
    facts = {entry.key: json.loads(entry.value) for entry in onnx.load("model.onnx").metadata_props}
    assert [step.get("crop_size") or step["scale"] for step in facts["preprocessing"]["steps"]] == [80, 64]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("'mmcyclemlp.engine.coco_metric.CocoMetric'", "'os.mkdir', 'path': 'ran'"),
        ("'LoggerHook'", "'os.mkdir', 'path': 'ran'"),
        ("'CocoDataset'", "'os.mkdir'"),
        ("\ntest_cfg = {", "\ncustom_imports = {'imports': ['makes_a_folder']}\ntest_cfg = {"),
    ],
)
def test_no_data_set_metric_or_hook_is_built_from_a_checkpoint(old, new, trained, monkeypatch):
    Path("makes_a_folder.py").write_text("import os; os.mkdir('ran')")
    monkeypatch.syspath_prepend(".")
    checkpoint = read_checkpoint(trained("retinanet").checkpoint)
    assert old in checkpoint["meta"]["cfg"]
    checkpoint["meta"]["cfg"] = checkpoint["meta"]["cfg"].replace(old, new)
    torch.save(checkpoint, "tampered.pth")
    assert apis.test(None, "tampered.pth") == trained("retinanet").metrics
    assert not Path("ran").exists()


def test_no_step_of_unknown_kind_is_adopted_into_a_config(trained):
    checkpoint = read_checkpoint(trained("fpn").checkpoint)
    checkpoint["meta"]["cfg"] = checkpoint["meta"]["cfg"].replace("'ResizeToMultiple'", "'os.mkdir', 'path': 'ran'")
    torch.save(checkpoint, "tampered.pth")
    with pytest.raises(InputError, match=r"builds os\.mkdir"):
        apis.load_model("fpn_cyclemlp_b2", "tampered.pth")


@pytest.fixture
def unsplit(shapes):
    """A classifier's run on unsplit PNG files, which have since been saved as JPEG. Gives the held-out names."""
    root = Path(shutil.copytree(shapes["cls"] / "train", "pool"))

    def save_as(suffix):
        for path in list(root.glob("*/*")):
            Image.open(path).save(path.with_suffix(suffix))
            path.unlink()

    save_as(".png")
    apis.train("demo_cls", work_dir="run", data=apis.DataOptions("pool"), epochs=1)
    listing = json.loads(next(Path("run/data").glob("val-*.json")).read_text())
    save_as(".jpg")
    return sorted(Path(record["img_path"]).stem for record in listing["data_list"])


def test_only_held_out_images_are_scored_after_they_were_saved_anew(unsplit, monkeypatch):
    checkpoint = latest_checkpoint("run")
    assert main(["test", checkpoint, "--out", "held"]) == 0
    assert len(unsplit) == 5 and sorted(Path(record["file_name"]).stem for record in records("held")) == unsplit
    assert main(["test", checkpoint, "--val-dir", "pool", "--out", "all"]) == 0
    assert len(records("all")) == 48

    for command in (["resolution", "--sizes", "64"], ["robustness", "--generate", "--corruptions", "contrast"]):
        read = set()
        with monkeypatch.context() as patch:
            image = np.zeros((64, 64, 3), np.uint8)
            patch.setattr("mmcyclemlp.inference.predict.read_image", lambda p, r=read, i=image, **_: r.add(p) or i)
            assert main([command[0], checkpoint, "--data-root", "pool", *command[1:]]) == 0
        assert sorted(Path(path).stem for path in read) == unsplit

    for name in unsplit:
        next(Path("pool").glob(f"*/{name}.jpg")).unlink()
    with pytest.raises(InputError, match="none of the 5 images that the checkpoint held out"):
        apis.test(None, checkpoint)


def test_resuming_needs_the_same_images_classes_and_batch(unsplit):
    def resume(**arguments):
        return apis.train("demo_cls", work_dir="run", resume=True, **{"data": apis.DataOptions("pool")} | arguments)

    assert resume(epochs=2)
    with pytest.raises(InputError, match="global batch of 8, but this run would have 16"):
        resume(batch_size=16)
    with pytest.raises(InputError, match="was trained on the classes circle, square, triangle, not triangle"):
        resume(data=apis.DataOptions("pool", classes=["triangle", "square", "circle"]))
    path = next(path for path in Path("pool").glob("*/*.jpg") if path.stem not in unsplit)
    path.rename(path.with_name("new.jpg"))
    with pytest.raises(InputError, match="was trained on other images"):
        resume()


def test_twelve_bit_images_are_refused_until_their_white_is_given(trained, capsys):
    ours = trained("retinanet")
    image = cv2.imread(str(ours.data.root / "images/val/val_0001.jpg"))
    cv2.imwrite("8.png", image)
    cv2.imwrite("12.png", np.round(image * (4095 / 255)).astype(np.uint16))
    cv2.imwrite("16.png", image.astype(np.uint16) * 257)
    assert main(["predict", ours.checkpoint, "12.png"]) == 1
    assert "nearly black. Give the value that is white with --white-level" in capsys.readouterr().err
    for name, flags in (("8", []), ("12", ["--white-level", "4095"]), ("16", [])):
        assert main(["predict", ours.checkpoint, f"{name}.png", "--out", name, *flags]) == 0
        assert np.array_equal(boxes(name), boxes("8"))


def test_a_saved_config_with_any_value_reruns(shapes):
    options = {"optim_wrapper.clip_grad": {"max_norm": float("inf")}, "model.head.loss.loss_weight": np.float32(2)}
    apis.train("demo_cls", work_dir="run", data=apis.DataOptions(str(shapes["cls"])), epochs=1, cfg_options=options)
    saved = apis.load_config("run/demo_cls.py")
    assert (saved.optim_wrapper.clip_grad.max_norm, saved.model.head.loss.loss_weight) == (float("inf"), 2)
    assert apis.train(saved, work_dir="again") == apis.test(None, latest_checkpoint("run"))


@pytest.fixture
def old_driver(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("mmcyclemlp.compat.devices._newest_cuda_of_driver", lambda: (12, 4))


@pytest.mark.parametrize(
    "command", ["train retinanet_cyclemlp_b2 --nproc 8", "test a.pth", "predict a.pth .", "doctor"]
)
def test_gpus_that_torch_cannot_start_are_a_fault(command, old_driver, capsys):
    Image.new("RGB", (8, 8)).save("a.png")
    assert main(command.split()) == 1
    assert "builds for CUDA 12.x" in "".join(capsys.readouterr())
