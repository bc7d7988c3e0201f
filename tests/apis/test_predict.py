import json
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmcyclemlp import InputError, apis
from mmcyclemlp.checkpoints import read_checkpoint
from mmcyclemlp.cli import main
from mmcyclemlp.inference import files as predict_files
from mmcyclemlp.results.writer import PredictionWriter


def predict(ours, *arguments):
    code = main(["predict", ours.checkpoint, *map(str, arguments), "--out", "out"])
    return code, json.loads(Path("out/predictions.json").read_text())


@pytest.mark.parametrize("family", ["cyclemlp", "t2t_vit"])
def test_top_k_reproduces_the_tests_accuracy(family, trained):
    ours = trained(family)
    code, records = predict(ours, ours.data.root / "val")
    right = [record["top"][0]["name"] == Path(record["file_name"]).parent.name for record in records]
    assert (code, 100 * np.mean(right)) == (0, pytest.approx(ours.metrics["accuracy/top1"]))


@pytest.mark.parametrize(("family", "kind"), [("retinanet", "bbox"), ("mask_rcnn", "segm")])
def test_coco_json_reproduces_the_tests_map(family, kind, trained):
    ours = trained(family)
    _, records = predict(ours, ours.data.root / "images/val/*.jpg")
    truth = COCO(ours.data.root / "annotations/instances_val.json")
    evaluation = COCOeval(
        truth, truth.loadRes([{k: v for k, v in r.items() if k != "bbox" or kind == "bbox"} for r in records]), kind
    )
    for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
        step()
    assert 0 < round(evaluation.stats[1], 3) == ours.metrics[f"coco/{kind}_mAP_50"]


def test_index_pngs_reproduce_the_tests_accuracy(trained):
    ours = trained("upernet")
    _, records = predict(ours, ours.data.root / "images/val")
    found = np.stack([Image.open(Path("out", record["mask"])) for record in records])
    truth = np.stack([Image.open(path) for path in sorted((ours.data.root / "annotations/val").iterdir())])
    assert 100 * (found == truth).mean() == pytest.approx(ours.metrics["aAcc"], abs=0.01)


@pytest.mark.parametrize("family", ["retinanet", "fpn"])
def test_a_result_does_not_depend_on_the_batch(family, trained):
    ours = trained(family)
    model, image = apis.load_model(None, ours.checkpoint), cv2.imread(str(ours.data.root / "images/val/val_0001.jpg"))
    images = [image[:30], image, image[:, :41], image[::-1], cv2.resize(image, (517, 333))]
    for source, together in zip(images, apis.predict(model, images), strict=True):
        (alone,) = apis.predict(model, source)
        if family == "fpn":
            assert alone.label_map.shape == source.shape[:2] and (alone.label_map == together.label_map).mean() > 0.999
        else:
            np.testing.assert_allclose(alone.scores, together.scores, atol=1e-5)


def test_keep_size(trained):
    model = apis.load_model(None, trained("fpn").checkpoint)
    seen = []
    model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[2:]))
    assert apis.predict(model, np.zeros((1100, 2000, 3), np.uint8), keep_size=True)[0].label_map.shape == (1100, 2000)
    assert seen == [(1024, 1024)] * 6


def test_bad_images_are_named_and_equal_names_kept_apart(trained, capsys):
    ours = trained("fpn")
    for name in ("a/x.jpg", "b/x.jpg", "b/X.png"):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(ours.data.root / "images/val/val_0001.jpg", name)
    Path("a/broken.jpg").write_text("no picture")
    for _ in range(2):  # The second time, the first one's pictures are in the folder, but are no inputs.
        code, records = predict(ours, ".", "absent.jpg")
        errors = capsys.readouterr().err
        assert code == 1 and "a/broken.jpg: damaged" in errors and "absent.jpg: no such file" in errors
        assert len({record["mask"].lower() for record in records}) == len(list(Path("out/pictures").iterdir())) == 3


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("'FPN'", "'os.mkdir', 'path': 'ran'"),
        ("'type': 'nms'", "'type': '__import__(\"os\").mkdir(\"ran\")'"),
        ("model = {", "model = __import__('os').mkdir('ran') or {"),
    ],
)
def test_a_checkpoints_config_runs_no_code(old, new, trained):
    checkpoint = read_checkpoint(trained("retinanet").checkpoint)
    checkpoint["meta"]["cfg"] = checkpoint["meta"]["cfg"].replace(old, new)
    torch.save(checkpoint, "tampered.pth")
    with pytest.raises(InputError, match=r"tampered\.pth: .*--config"):
        apis.load_model(None, "tampered.pth")
    assert not Path("ran").exists()


@pytest.mark.parametrize("command", ["predict", "predict in place", "test --out", "test --show-dir"])
def test_results_never_replace_a_users_files(command, trained, capsys):
    ours = trained("fpn")
    shutil.copytree(ours.data.root / "images/val", "data/pictures")
    shutil.copytree(ours.data.root / "annotations/val", "data/masks")
    before = {path: path.read_bytes() for path in Path("data").glob("*/*")}
    arguments = {
        "predict": [ours.checkpoint, ours.data.root / "images/val", "--no-pictures", "--out", "data"],
        "predict in place": [trained("retinanet").checkpoint, *Path("data/pictures").iterdir(), "--out", "data"],
        "test --out": [ours.config, ours.checkpoint, "--work-dir", "run", "--out", "data"],
        "test --show-dir": [ours.config, ours.checkpoint, "--work-dir", "run", "--show-dir", "data/pictures"],
    }
    assert main([command.split()[0], *map(str, arguments[command])]) == 1
    assert "would replace your own files" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path("data").glob("*/*")} == before


def test_the_results_of_any_earlier_run_are_no_inputs(trained):
    ours = trained("fpn")
    shutil.copy(ours.data.root / "images/val/val_0001.jpg", "x.jpg")
    assert main(["predict", ours.checkpoint, "."]) == 0
    assert [record["file_name"] for record in predict(ours, ".")[1]] == ["x.jpg"]
    assert main(["predict", ours.checkpoint, "out/pictures/x.jpg", "--out", "out"]) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_prediction_keeps_its_results_under_another_name(number, trained, monkeypatch):
    ours = trained("cyclemlp")
    _, whole = predict(ours, ours.data.root / "val")

    write = PredictionWriter.write

    def write_until_interrupted(writer, index, *rest):
        if index == 3:
            if number == signal.SIGINT:
                raise KeyboardInterrupt
            signal.raise_signal(number)
        return write(writer, index, *rest)

    monkeypatch.setattr(PredictionWriter, "write", write_until_interrupted)
    with pytest.raises(SystemExit, match=str(128 + number)):
        sys.exit(predict(ours, ours.data.root / "val")[0])
    assert json.loads(Path("out/predictions.json").read_text()) == whole
    assert json.loads(Path("out/predictions-incomplete.json").read_text()) == whole[:3]


@pytest.mark.parametrize(("family", "size"), [("fpn", (5000, 1)), ("retinanet", (3000, 10))])
def test_a_strip_that_cannot_be_resized_is_named(family, size, trained):
    options = {"test_dataloader.dataset.pipeline.1.scale": (100_000, 800)} if family == "retinanet" else {}
    model = apis.load_model(None, trained(family).checkpoint, cfg_options=options)
    Image.new("RGB", size).save("strip.png")
    with pytest.raises(InputError, match=r"strip\.png: .* too narrow"):
        apis.predict(model, "strip.png")


def test_a_stock_coco_checkpoint_gets_cocos_category_ids():
    from mmdet.datasets import CocoDataset

    names = CocoDataset.METAINFO["classes"]
    ids = predict_files.category_ids(SimpleNamespace(task="det", dataset_meta={"classes": names}))
    by_name = dict(zip(names, ids, strict=True))
    assert [by_name[name] for name in ("person", "stop sign", "bottle", "toilet", "toothbrush")] == [1, 13, 44, 70, 90]


def test_a_device_that_does_not_exist(trained):
    with pytest.raises(InputError, match="'gpu' cannot be used"):
        apis.load_model(None, trained("fpn").checkpoint, "gpu")
