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
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope
from PIL import ExifTags, Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmcyclemlp import InputError, apis
from mmcyclemlp.checkpoints import read_checkpoint
from mmcyclemlp.cli import main
from mmcyclemlp.engine.optim import can_mix_precision
from mmcyclemlp.inference import files as predict_files
from mmcyclemlp.inference import steps
from mmcyclemlp.inference.predict import load_image
from mmcyclemlp.inference.predictor import predictor_of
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


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P", "CMYK", "I;16", "turned"])
def test_pil_images_and_bytes_are_read_as_their_files(mode, trained):
    predictor, draw = predictor_of(apis.load_model(None, trained("cyclemlp").checkpoint)), np.random.default_rng(0)
    picture, exif = Image.fromarray(draw.integers(0, 256, (20, 30, 3), np.uint8)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6 if mode == "turned" else 1
    if mode == "I;16":
        picture = Image.fromarray(draw.integers(0, 1 << 16, (20, 30), np.uint16))
    path = Path("a.jpg" if mode in ("CMYK", "turned") else "a.png")
    picture.convert("RGB" if mode == "turned" else mode).save(path, exif=exif)
    expected = load_image(predictor, path)
    assert expected.shape == ((30, 20, 3) if mode == "turned" else (20, 30, 3))
    for source in (Image.open(path), path.read_bytes()):
        assert np.array_equal(load_image(predictor, source), expected)
        assert len(apis.predict(predictor, source)) == 1


@pytest.mark.parametrize(("source", "message"), [(b"no image", "An image in memory: damaged"), ([3], "got int")])
def test_what_is_no_image_gets_a_message(source, message, trained):
    with pytest.raises(InputError, match=message):
        apis.predict(apis.load_model(None, trained("cyclemlp").checkpoint), source)


@pytest.mark.lane
@pytest.mark.parametrize(
    ("scope", "step"),
    [
        ("mmdet", {"type": "Resize", "scale": (133, 80), "keep_ratio": True}),
        ("mmdet", {"type": "Resize", "scale": (60, 90), "interpolation": "area"}),
        ("mmseg", {"type": "Resize", "scale": (204, 51), "keep_ratio": True}),
        ("mmseg", {"type": "ResizeToMultiple", "size_divisor": 32}),
        ("mmpretrain", {"type": "Resize", "scale": 48, "interpolation": "lanczos"}),
        ("mmpretrain", {"type": "ResizeEdge", "scale": 56, "backend": "pillow", "interpolation": "bicubic"}),
        ("mmpretrain", {"type": "ResizeEdge", "scale": 56, "edge": "long"}),
        ("mmpretrain", {"type": "CenterCrop", "crop_size": (41, 64)}),
    ],
)
def test_our_resizing_steps_give_openmmlabs_pixels(scope, step):
    draw = np.random.default_rng(0)
    with DefaultScope.overwrite_default_scope(scope):
        stock = Compose([step])
    for _ in range(40):
        image = draw.integers(0, 256, (*draw.integers(20, 150, 2), 3), np.uint8)
        found, expected = steps.function_of(step)(steps.new_sample(image)), stock(steps.new_sample(image))
        assert np.array_equal(found["img"], expected["img"]) and found["img_shape"] == expected["img_shape"]
        assert scope != "mmdet" or found["scale_factor"] == expected["scale_factor"]
    assert steps.function_of(step | {"another_setting": 1}) is None


def test_a_checkpoint_alone_keeps_its_white_level(trained):
    checkpoint = read_checkpoint(trained("cyclemlp").checkpoint)
    checkpoint["meta"]["cfg"] += "image_white_level = 4095\n"
    torch.save(checkpoint, "twelve.pth")
    cv2.imwrite("a.png", np.full((40, 40, 3), 2048, np.uint16))
    predictor = predictor_of(apis.load_model(None, "twelve.pth"))
    for source in ("a.png", Image.open("a.png"), Path("a.png").read_bytes()):
        assert np.unique(load_image(predictor, source)).tolist() == [128]


def test_amp_gives_nearly_the_same_labels(trained):
    ours = trained("fpn")
    exact, mixed = (apis.load_model(None, ours.checkpoint, amp=amp) for amp in (False, True))
    is_on = []
    mixed.neck.register_forward_pre_hook(lambda _, x: is_on.append(torch.is_autocast_enabled(x[0][0].device.type)))
    (a,), (b,) = (apis.predict(model, ours.data.root / "images/val/val_0001.jpg") for model in (exact, mixed))
    assert is_on == [can_mix_precision()] and (a.label_map == b.label_map).mean() > 0.97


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
