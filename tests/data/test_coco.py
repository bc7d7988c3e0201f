import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from mmcyclemlp import InputError, apis
from mmcyclemlp.cli import main
from mmcyclemlp.data.detection.shapes import as_run_lengths

from .common import attach, known, loaded, score
from .test_images import save_turned

CLASSES = ["circle", "square", "triangle"]


class Folder:
    """A copy of the generated set, to be spoiled."""

    def __init__(self, source):
        self.root = Path(shutil.copytree(source, "coco")).absolute()
        self.paths = {split: self.root / "annotations" / f"instances_{split}.json" for split in ("train", "val")}
        self.files = {split: json.loads(path.read_text()) for split, path in self.paths.items()}
        self.train, self.val, self.encoding = self.files["train"], self.files["val"], "utf-8"

    def records(self, section):
        return [record for file in self.files.values() for record in file[section]]

    def attach(self, config="mask_rcnn_cyclemlp_b1", **options):
        for split, path in self.paths.items():
            path.write_text(json.dumps(self.files[split], ensure_ascii=False), encoding=self.encoding)
        return attach(config, self.root, **options)


@pytest.fixture
def folder(shapes):
    return Folder(shapes["det"])


def objects(dataset):
    names = dataset.metainfo["classes"]
    infos = map(dataset.get_data_info, range(len(dataset)))
    return [[(names[found["bbox_label"]], found["bbox"]) for found in info["instances"]] for info in infos]


def byte_order_mark(folder):
    folder.encoding = "utf-8-sig"


def utf16(folder):
    folder.encoding = "utf-16"


def renumber(file, section, key, new):
    for record, name in [*((r, "id") for r in file[section]), *((a, key) for a in file["annotations"])]:
        record[name] = new(record[name])


def ids_from_zero(folder):
    for file in folder.files.values():
        renumber(file, "images", "image_id", lambda old: old - 1)
        renumber(file, "categories", "category_id", lambda old: old - 1)
        for annotation in file["annotations"]:
            annotation["id"] -= 1


def text_ids(folder):
    renumber(folder.val, "images", "image_id", lambda old: f"image-{old}")


def other_ids_and_order_in_val(folder):
    renumber(folder.val, "categories", "category_id", lambda old: 9 - old)
    folder.val["categories"].reverse()


def optional_fields_missing(folder):
    for annotation in folder.records("annotations"):
        del annotation["area"], annotation["iscrowd"], annotation["id"]
    for image in folder.records("images"):
        del image["width"], image["height"]
    del folder.train["info"], folder.val["info"]


def windows_and_foreign_names(folder):
    for split, file in folder.files.items():
        for image in file["images"]:
            name = f"é 猫 {image['id']}.JPG"
            (folder.root / "images" / split / image["file_name"]).rename(folder.root / "images" / split / name)
            image["file_name"] = f"C:\\Users\\me\\{name}"
    (folder.root / "annotations" / "._instances_val.json").write_bytes(b"\0\5")


def roboflow(folder):
    for split, name in (("train", "train"), ("val", "valid")):
        (folder.root / "images" / split).rename(folder.root / name)
        folder.paths[split] = folder.root / name / "_annotations.coco.json"
        categories = folder.files[split]["categories"]
        categories[:] = [{"id": 0, "name": "shapes", "supercategory": "none"}] + [
            c | {"supercategory": "shapes"} for c in categories
        ]
    shutil.rmtree(folder.root / "annotations")


def cvat(folder):
    for split, name in (("train", "Train"), ("val", "Validation")):
        (folder.root / "images" / split).rename(folder.root / "images" / name)
        folder.paths[split] = folder.paths[split].rename(folder.root / "annotations" / f"instances_{name}.json")


def descriptive_fields_as_cvat_and_roboflow_write_them(folder):
    for file, year in zip(folder.files.values(), ("2024", ""), strict=True):
        file.update(info={"year": year, "version": float("nan")}, licenses=[{"name": "", "id": 0, "url": ""}])
    for image in folder.records("images"):
        image.update(license=0, flickr_url="", date_captured=0)
    for annotation in folder.records("annotations"):
        annotation.update(id=1, attributes={"occluded": False}, keypoints="none")


def numbers_as_text(folder):
    for annotation in folder.records("annotations"):
        annotation["bbox"][2:] = [f"{side:.2f}" for side in annotation["bbox"][2:]]
        annotation["segmentation"] = [list(map(str, annotation["segmentation"][0]))]
        annotation.update({key: str(annotation[key]) for key in ("image_id", "category_id", "area", "iscrowd")})
    for image in folder.records("images"):
        image.update(width="64", height=64.0)


def boxes_dragged_backwards(folder):
    for annotation in folder.records("annotations")[::4]:
        left, top, width, height = annotation["bbox"]
        annotation["bbox"] = [left + width, top + height, -width, -height]


def polygons_in_other_nestings(folder):
    for i, annotation in enumerate(folder.records("annotations")):
        points = np.reshape(annotation["segmentation"], (-1, 2)).tolist()
        annotation["segmentation"] = [points, [points], annotation["segmentation"][0]][i % 3]


def exif_rotated(folder):
    for path in (folder.root / "images").glob("*/*1.jpg"):
        save_turned(Image.open(path), path)


@pytest.mark.parametrize(
    "spoil",
    [
        byte_order_mark,
        utf16,
        ids_from_zero,
        text_ids,
        other_ids_and_order_in_val,
        optional_fields_missing,
        windows_and_foreign_names,
        roboflow,
        cvat,
        descriptive_fields_as_cvat_and_roboflow_write_them,
        numbers_as_text,
        boxes_dragged_backwards,
        polygons_in_other_nestings,
        exif_rotated,
    ],
)
def test_ordinary_exports_equal_the_clean_one_and_perfect_predictions_score_one(folder, shapes, spoil):
    clean, _ = attach("mask_rcnn_cyclemlp_b1", shapes["det"])
    spoil(folder)
    config, _ = folder.attach()
    assert config.model.roi_head.mask_head.num_classes == config.model.roi_head.bbox_head.num_classes == 3
    for loader in ("train", "val"):
        found, expected = loaded(config, loader), loaded(clean, loader)
        assert list(found.metainfo["classes"]) == CLASSES
        assert objects(found) == objects(expected)
        assert abs(found[0]["img"].astype(int) - expected[0]["img"]).max() <= 4
    predictions = []
    for i, truth in enumerate(map(expected.get_data_info, range(len(expected)))):
        instances = {
            "bboxes": torch.tensor([instance["bbox"] for instance in truth["instances"]]),
            "labels": torch.tensor([instance["bbox_label"] for instance in truth["instances"]]),
            "scores": torch.ones(len(truth["instances"])),
            "masks": [as_run_lengths(instance["mask"], 64, 64) for instance in truth["instances"]],
        }
        predictions.append(
            {"img_id": found.get_data_info(i)["img_id"], "ori_shape": (64, 64), "pred_instances": instances}
        )
    metrics = score(config, found, predictions)
    assert metrics["coco/bbox_mAP"] == metrics["coco/segm_mAP"] == 1


def test_training_and_scoring_never_get_the_users_file(shapes):
    config, _ = attach("retinanet_cyclemlp_b1", shapes["det"])
    assert {Path(part.ann_file).parent.name for part in (config.val_evaluator, config.train_dataloader.dataset)} == {
        "out"
    }


def test_a_split_may_lack_a_class(folder):
    folder.val["annotations"] = [a for a in folder.val["annotations"] if a["category_id"] != 1]
    del folder.val["categories"][0]
    expected = [CLASSES[a["category_id"] - 1] for a in folder.val["annotations"]]
    for stored in (None, {"classes": CLASSES[::-1]}):
        config, _ = folder.attach(known=stored)
        assert [name for image in objects(loaded(config, "test")) for name, _ in image] == expected


def test_label_studios_one_file_is_split_and_a_test_uses_the_same_part(folder):
    shutil.rmtree(folder.root / "annotations")
    folder.paths = {"train": folder.root / "result.json"}
    for image in folder.train["images"]:
        image["file_name"] = f"images/train/{image['file_name']}"
    config, data = folder.attach()
    assert [split.size for split in data.splits.values()] == [14, 2]
    tested, _ = folder.attach(known=known(data))
    assert objects(loaded(tested, "test")) == objects(loaded(config, "val"))
    assert not any(image in objects(loaded(config, "train")) for image in objects(loaded(config, "val")))
    assert folder.attach(known={"classes": CLASSES})[1].splits["val"].size == 16


def test_images_left_out_are_counted(folder):
    folder.train["annotations"] = [a for a in folder.train["annotations"] if a["image_id"] > 2]
    config, data = folder.attach()
    assert data.splits["train"].size == len(loaded(config, "train")) == 14
    assert data.splits["train"].notes == ["left out 2 images without annotations (filter_cfg.filter_empty_gt)"]


def test_a_rectangle_given_by_two_corners_is_filled(folder):
    folder.train["annotations"][0].update(bbox=[10, 20, 30, 8], segmentation=[[10, 20, 40, 28]])
    config, data = folder.attach()
    assert loaded(config, "train")[0]["gt_masks"].masks[0].sum() == 240
    assert data.splits["train"].notes == ["mended 1 rectangles given by two corners"]


def test_the_counts_are_what_the_loss_sees(folder):
    circles = [a for a in folder.train["annotations"] if a["category_id"] == 1]
    for annotation, change in zip(
        circles, [{"iscrowd": 1}, {"bbox": [5, 5, 0.5, 9]}, {"bbox": [60, 60, 9, 9]}], strict=False
    ):
        annotation.update(change)
    folder.train["categories"].append({"id": 9, "name": "star"})
    for flags, crowd in (({}, 1), ({"crowd_as_objects": True}, 0)):
        config, data = folder.attach("retinanet_cyclemlp_b1", **flags)
        split = data.splits["train"]
        seen = [label for s in loaded(config, "train") for label in s["gt_bboxes_labels"][~s["gt_ignore_flags"]]]
        assert [split.counts[name] for name in CLASSES] == np.bincount(seen).tolist()
        assert [split.apart[kind]["circle"] for kind in ("crowd", "dropped", "mended")] == [crowd, 1, 1]
        assert split.counts["circle"] == len(circles) - 1 - crowd
    assert "1 classes have no training example: star" in split.notes


def test_a_class_that_cvats_brush_marked_as_crowd_needs_the_flag(folder):
    for annotation in folder.records("annotations"):
        if annotation["category_id"] == 2:
            annotation.update(iscrowd=1, segmentation={"size": [64, 64], "counts": [650, 20, 64 * 64 - 670]})
    with pytest.raises(InputError, match=r"every training object of 'square' is marked as crowd.*--crowd-as-objects"):
        folder.attach()
    assert folder.attach(crowd_as_objects=True)[1].splits["train"].counts["square"] > 0


def test_polygons_cannot_matter_to_a_model_of_boxes(folder):
    first_polygon(folder)[3] = None
    assert folder.attach("retinanet_cyclemlp_b1")[1].splits["train"].size == 16


def test_a_wrapped_data_set_of_the_configs_own_is_checked_too(folder):
    descriptive_fields_as_cvat_and_roboflow_write_them(folder)
    config, _ = folder.attach("retinanet_cyclemlp_b1")
    for loader, split in (("train", "train"), ("val", "val"), ("test", "val")):
        config[f"{loader}_dataloader"].dataset.ann_file = str(folder.paths[split])
    config.train_dataloader.dataset = {"type": "RepeatDataset", "times": 2, "dataset": config.train_dataloader.dataset}
    assert Path(attach(config, None)[0].train_dataloader.dataset.dataset.ann_file).parent.name == "out"


def test_our_metric_reads_a_raw_export_for_stock_scripts(folder):
    descriptive_fields_as_cvat_and_roboflow_write_them(folder)
    for number, annotation in enumerate(folder.val["annotations"], 1):
        annotation["id"] = number
    config, _ = folder.attach("retinanet_cyclemlp_b1")
    config.test_evaluator.ann_file = str(folder.paths["val"])
    dataset = loaded(config, "val")
    found = [{"bboxes": s["gt_bboxes"].tensor, "labels": torch.tensor(s["gt_bboxes_labels"])} for s in dataset]
    samples = [
        {"img_id": i, "ori_shape": (64, 64), "pred_instances": f | {"scores": torch.ones(len(f["labels"]))}}
        for i, f in enumerate(found, 1)
    ]
    assert score(config, dataset, samples)["coco/bbox_mAP"] == 1


def first_polygon(folder):
    return folder.train["annotations"][0]["segmentation"][0]


def rewrite_boxes(folder, change):
    for annotation in folder.train["annotations"]:
        annotation["bbox"] = change(*annotation["bbox"])


def truncate(path):
    path.write_bytes(path.read_bytes()[:900])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: (f.root / "images/val/val_0002.jpg").unlink(), r"val_0002\.jpg: no such file"),
        (lambda f: truncate(f.root / "images/train/train_0003.jpg"), r"train_0003\.jpg: damaged"),
        (lambda f: f.val["images"][0].update(width=99), r"val_0001\.jpg is 64x64, its labels 99x64"),
        (lambda f: f.val["images"][1].update(id=1), r"instances_val\.json: duplicate ids in 'images': 1"),
        (lambda f: f.val["annotations"][0].update(category_id=7), "category_id 7, which is not in 'categories'"),
        (lambda f: f.val["annotations"][0].update(image_id=77), "image_id 77"),
        (lambda f: f.val["categories"][1].update(name="Square"), r"instances_val\.json: unknown class 'Square'"),
        (lambda f: f.train["annotations"][0].update(segmentation=[]), r"train_0001\.jpg.*box but no mask"),
        (lambda f: f.train["annotations"][0].update(bbox=[5, 5, 3]), r"not \[x, y, width, height\]"),
        (lambda f: f.train["annotations"][0].update(bbox=[500, 5, 3, 4]), "outside the 64x64 image"),
        (lambda f: f.train["annotations"][0].update(bbox=["five", 5, 3, 4]), r"annotations\[0\]\.bbox\[0\]"),
        (lambda f: first_polygon(f).insert(0, 1), r"annotations\[0\].*odd number"),
        *(
            (lambda f, v=v: first_polygon(f).extend([v, 1]), r"annotations\[0\].*segmentation")
            for v in (None, np.nan, 1e7)
        ),
        (
            lambda f: f.train["annotations"][0].update(segmentation={"size": [64, 64], "counts": [9, 9]}),
            "cover 18 pixels",
        ),
        (lambda f: rewrite_boxes(f, lambda x, y, w, h: [x, y, x + w, y + h]), "look like corners"),
        (lambda f: rewrite_boxes(f, lambda x, y, w, h: [x + w / 2, y + h / 2, w, h]), "do not fit their masks"),
        (lambda f: [a.update(iscrowd=1) for a in f.train["annotations"]], "--crowd-as-objects"),
        (
            lambda f: [a.update(bbox=[9, 9, 0, 0]) for a in f.train["annotations"] if a["category_id"] == 2],
            "'square' is dropped",
        ),
        (lambda f: f.val["annotations"].clear(), "no object to score"),
        (lambda f: [a.update(bbox=[0.1, 0.1, 0.5, 0.5]) for a in f.train["annotations"]], "pixels, not fractions"),
        (lambda f: f.train["annotations"].clear(), "no image is left to train on"),
        (lambda f: f.train.pop("categories"), "missing required field `categories`"),
        (lambda f: shutil.copy(f.paths["train"], f.root / "annotations/train_v2.json"), r"train_v2\.json.*--train-ann"),
        (lambda f: (f.root / "images/val").rename(f.root / "elsewhere"), "--val-dir"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(folder, spoil, message):
    spoil(folder)
    with pytest.raises(InputError, match=f"(?s){message}"):
        folder.attach()


def test_a_configs_own_coco_files_get_their_classes_from_the_file(shapes):
    config = apis.load_config("retinanet_cyclemlp_b1")
    for loader, split in (("train", "train"), ("val", "val"), ("test", "val")):
        place = {"ann_file": f"annotations/instances_{split}.json", "data_prefix": {"img": f"images/{split}"}}
        config[f"{loader}_dataloader"].dataset.update(data_root=str(shapes["det"]), **place)
    assert attach(config, None)[0].model.bbox_head.num_classes == 3
    config.train_dataloader.dataset.metainfo = {"classes": ("triangle", "circle")}
    chosen, whole = (objects(loaded(attach(*pair)[0], "val")) for pair in ((config, None), (config, shapes["det"])))
    assert chosen == [[found for found in image if found[0] != "square"] for image in whole]


def test_missing_data_is_one_clear_message(capsys):
    assert main(["train", "retinanet_cyclemlp_b2"]) == 1
    assert "data/coco/train2017. Put it there, or give its folder with --data-root" in capsys.readouterr().err


def test_check_data(folder, capsys):
    command = ["check-data", "mask_rcnn_cyclemlp_b1", "--data-root", str(folder.root), "--out", "sheet.png"]
    assert main(command) == 0
    counts = [sum(a["category_id"] == 2 for a in file["annotations"]) for file in (folder.train, folder.val)]
    assert "| square | {} | {} |".format(*counts) in " ".join(capsys.readouterr().out.split())
    assert Image.open("sheet.png").width > 1000
    truncate(folder.root / "images/val/val_0001.jpg")
    assert main(command) == 1
