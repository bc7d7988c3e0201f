"""Every detection format gives the same objects, and whatever passes the check trains and scores."""

import base64
import io
import json
import os
import random
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
import yaml
from mmengine.dataset import pseudo_collate
from mmengine.registry import DATASETS, DefaultScope
from PIL import Image, ImageDraw
from pycocotools import mask as run_lengths

from mmcyclemlp import InputError, apis
from mmcyclemlp.checkpoints import latest_checkpoint
from mmcyclemlp.config.overrides import configure
from mmcyclemlp.data import files
from mmcyclemlp.data.detection import shapes
from mmcyclemlp.inference.model import build_model

from ..helpers import SHORT_RUNS
from . import writers
from .common import attach, loaded, score
from .writers import HEIGHT, NAMES, WIDTH, WRITERS, box_of, scenes, written

BOXES, MASKS = "retinanet_cyclemlp_b1", "mask_rcnn_cyclemlp_b1"


def painted(points, label=1, size=(WIDTH, HEIGHT), scale=8):
    """The pixels whose centres are inside a polygon."""
    picture = Image.new("L", (size[0] * scale, size[1] * scale))
    ImageDraw.Draw(picture).polygon([(x * scale, y * scale) for x, y in points], fill=label)
    return np.array(picture)[scale // 2 :: scale, scale // 2 :: scale]


def overlap(a, b):
    return (a.astype(bool) & b.astype(bool)).sum() / (a.astype(bool) | b.astype(bool)).sum()


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("writer", WRITERS)
def test_each_format_gives_the_same_objects(writer, masks):
    config, data = attach(MASKS if masks else BOXES, written(writer, masks))
    assert data.metainfo["classes"] == NAMES
    for split in ("train", "val"):
        dataset = loaded(config, split)
        assert [Path(sample["img_path"]).name for sample in dataset] == list(scenes(split))
        for sample, expected in zip(dataset, scenes(split).values(), strict=True):
            assert sample["gt_bboxes_labels"].tolist() == [0, 1, 2]
            np.testing.assert_allclose(
                sample["gt_bboxes"].tensor, [box_of(points) for _, points in expected], atol=1e-3
            )
            for mask, (_, points) in zip(sample["gt_masks"], expected, strict=True) if "gt_masks" in sample else ():
                assert overlap(mask, painted(points)) > 0.9
    assert ("gt_masks" in loaded(config, "train")[0]) == masks


@pytest.mark.parametrize("writer", WRITERS)
def test_polygons_of_each_format_are_label_maps_and_boxes_are_not(writer):
    config, data = attach("fpn_cyclemlp_b1", written(writer, masks=True))
    assert data.metainfo["classes"] == ["background", *NAMES]
    tested = loaded(attach("fpn_cyclemlp_b1", "data", known=data.metainfo)[0], "test")
    for dataset in (loaded(config, "val"), tested):
        for sample, expected in zip(dataset, scenes("val").values(), strict=True):
            assert (sample["gt_seg_map"] == sum(painted(points, label + 1) for label, points in expected)).mean() > 0.99
    for config in ("fpn_cyclemlp_b1", MASKS):
        with pytest.raises(InputError, match="a box but no mask"):
            attach(config, written(writer, root="boxes"))


@pytest.mark.parametrize("writer", [writers.coco, writers.roboflow_yolo, writers.voc, writers.labelme])
def test_unsplit_data_trains_and_tests_on_its_held_out_image(writer):
    writer(Path("data").absolute(), "train", masks=False)
    metrics = apis.train(
        "demo_det", work_dir="run", data=apis.DataOptions("data"), cfg_options={"model.test_cfg.score_thr": 0}
    )
    assert apis.test(None, latest_checkpoint("run"), out="out") == metrics
    assert len({record["file_name"] for record in json.loads(Path("out/predictions.json").read_text())}) == 1


def masks_of_first_image(root):
    return loaded(attach(MASKS, root)[0], "train")[0]["gt_masks"].masks


def test_cvats_brushes_ellipses_turned_boxes_and_groups():
    root = written(writers.cvat, masks=True)
    tree = ElementTree.parse(root / "train.xml")
    tree.find("image")[:] = ElementTree.fromstring("""<image>
        <mask label="ant" rle="1, 3, 1, 1" left="10" top="20" width="3" height="2"/>
        <ellipse label="ant" cx="50" cy="30" rx="20" ry="5" rotation="90"/>
        <box label="ant" xtl="10" ytl="28" xbr="50" ybr="32" rotation="45"/>
        <polygon label="no" group_id="4" points="0,0;8,0;8,8;0,8"/>
        <mask label="no" group_id="4" rle="0, 4" left="90" top="60" width="2" height="2"/>
        <polyline label="ant" points="1,1;5,5"/></image>""")
    tree.write(root / "train.xml")
    brush, ellipse, turned, group = masks_of_first_image(root)
    assert np.argwhere(brush).tolist() == [[20, 11], [20, 12], [21, 10], [21, 12]]
    rows, columns = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    assert overlap(ellipse, ((columns - 50) / 5) ** 2 + ((rows - 30) / 20) ** 2 < 1) > 0.93
    assert turned[40, 40] and not turned[20, 40] and abs(int(turned.sum()) - 160) < 20
    assert group.sum() == 68 and group[61, 91]
    assert "passed over shapes that are no regions: 1 polyline" in attach(MASKS, root)[1].splits["train"].notes


def test_labelmes_circles_bitmaps_groups_and_ignored_regions():
    root, bitmap = written(writers.labelme, masks=True), io.BytesIO()
    Image.fromarray(np.eye(3, dtype=np.uint8)).save(bitmap, "PNG")
    content = json.loads((path := min(root.glob("train/*.json"))).read_text())
    content["shapes"] = [
        {"label": "ant", "shape_type": "circle", "points": [[30, 30], [36, 38]]},
        {
            "label": "ant",
            "shape_type": "mask",
            "points": [[5, 7], [7, 9]],
            "mask": base64.b64encode(bitmap.getvalue()).decode(),
        },
        *({"label": "no", "shape_type": "rectangle", "group_id": 0, "points": [[x, 0], [x + 4, 4]]} for x in (50, 60)),
        {"label": "__ignore__", "points": [[70, 50], [90, 50], [90, 60]]},
    ]
    path.write_text(json.dumps(content))
    circle, bits, group = masks_of_first_image(root)
    assert (abs(int(circle.sum()) - 314) < 10, np.argwhere(bits).tolist(), group.sum()) == (
        True,
        [[7, 5], [8, 6], [9, 7]],
        32,
    )
    assert loaded(attach("fpn_cyclemlp_b1", root)[0], "train")[0]["gt_seg_map"][52, 88] == 255


def test_yolo_validating_on_its_training_images_gets_a_held_out_split():
    root = written(writers.ultralytics)
    (root / "data.yaml").write_text("train: images/train\nval: images/train\nnames: [a, b, c]")
    assert [split.size for split in attach(BOXES, root)[1].splits.values()] == [2, 1]


def sizes(data):
    return [split.size for split in data.splits.values()]


def voc_beside_images(root, split, masks):
    writers.voc(root / split, split, masks)
    shutil.rmtree(root / split / "ImageSets")


def cvat_in_folders(root, split, masks):
    writers.cvat(root / split, split, masks)
    (root / split / f"{split}.xml").rename(root / split / "annotations.xml")


BY_FOLDER = [writers.darknet, voc_beside_images, writers.labelme, cvat_in_folders]


@pytest.mark.parametrize("writer", BY_FOLDER)
def test_the_innermost_folder_names_the_split(writer):
    written(writer, root="data/training_data")
    data = attach(BOXES, "data")[1]
    assert sizes(data) == [3, 2] and not data.held_out


@pytest.mark.parametrize("writer", [*BY_FOLDER, writers.coco])
def test_labelled_images_in_no_split_stop_the_run_unless_they_are_copies(writer):
    root = written(writer)
    val = next(path for path in root.glob("*val*") if path.is_dir())
    shutil.copytree(val, root / "batch1")
    assert sizes(attach(BOXES, root)[1]) == [3, 2]
    test = val.rename(root / "test")
    assert sizes(attach(BOXES, root)[1]) == [2, 1]
    shutil.rmtree(test)
    with pytest.raises(InputError, match=r"2 labelled images in .*batch1.* no split.*--val-ann"):
        attach(BOXES, root)
    named = "batch1/_annotations.coco.json" if writer is writers.coco else "batch1"
    assert sizes(attach(BOXES, root, val_ann=named, classes=NAMES)[1]) == [3, 2]


def test_only_damaged_labels_outside_the_splits_get_a_note():
    root = written(writers.coco)
    writers.write(root / "output/metrics.json", '{"loss": 2}\n{"loss": 1}')
    assert not attach(BOXES, root)[1].splits["train"].notes
    writers.write(root / "batch1.json", '{"annotations": [')
    assert "batch1.json" in attach(BOXES, root)[1].splits["train"].notes[-1]


def test_a_voc_list_can_stand_for_a_split():
    root = written(writers.voc)
    listing = root / "ImageSets/Main/night.txt"
    listing.write_text("val é0")
    assert sizes(attach(BOXES, root, val_ann=str(listing))[1]) == [3, 1]
    listing.write_text("gone")
    with pytest.raises(InputError, match=r"night\.txt: .* no XML file for gone"):
        attach(BOXES, root, val_ann=str(listing))


def test_voc_files_that_no_list_has_get_a_note():
    root = written(writers.voc)
    (root / "ImageSets/Main/val.txt").write_text("val é0")
    assert "passed over 1 XML files" in attach(BOXES, root)[1].splits["train"].notes[-1]


@pytest.mark.parametrize(("writer", "val"), [(writers.ultralytics, "*/val"), (writers.roboflow_yolo, "valid")])
def test_a_missing_yolo_validation_path_stops_the_run(writer, val):
    root = written(writer)
    for folder in list(root.glob(val)):
        folder.rename(folder.with_name("check"))
    with pytest.raises(InputError, match=r"data\.yaml: val: there are no images at '.*val.*check.*--val-dir"):
        attach(BOXES, root)
    assert sizes(attach(BOXES, root, val_dir=str(min(root.rglob("val*.jpg")).parent))[1]) == [3, 2]


def test_only_roboflow_may_list_an_empty_validation_split():
    writers.roboflow_yolo(Path("data"), "train", masks=False)
    data = attach(BOXES, "data")[1]
    assert data.held_out and "no images at '../valid/images'" in data.splits["train"].notes[-1]
    writers.ultralytics(Path("other"), "train", masks=False)
    with pytest.raises(InputError, match="no images at 'images/val'"):
        attach(BOXES, "other")


@pytest.mark.parametrize("classes", [NAMES, ["1", "2", "3"], None])
@pytest.mark.parametrize(("config", "key"), [(BOXES, "gt_bboxes_labels"), ("fpn_cyclemlp_b1", "gt_seg_map")])
def test_yolo_without_a_list_of_names_is_tested_with_the_checkpoints(config, key, classes):
    root = written(writers.darknet, masks=True)
    (root / "obj.names").unlink()
    for path in () if classes else root.rglob("*.txt"):  # Unnamed indices may have gaps.
        path.write_text(path.read_text().replace("\n1 ", "\n5 "))
    trained, data = attach(config, root, classes=classes)
    for flag in (None, classes):
        tested = attach(config, root, known=data.metainfo, classes=flag)[0]
        assert np.array_equal(loaded(tested, "test")[0][key], loaded(trained, "val")[0][key])


def test_a_yolo_segmenter_is_tested_with_the_background_where_training_had_it():
    root = written(writers.darknet, masks=True)
    (root / "obj.names").unlink()
    trained, data = attach("fpn_cyclemlp_b1", root, classes=["a", "background", "b", "unused"])
    tested = attach("fpn_cyclemlp_b1", root, known=data.metainfo)[0]
    assert np.array_equal(loaded(tested, "test")[0]["gt_seg_map"], loaded(trained, "val")[0]["gt_seg_map"])


def test_yolo_validation_leaves_out_training_images():
    description = written(writers.ultralytics) / "data.yaml"
    description.write_text(description.read_text().replace("images/val", "valid/images"))
    data = attach(BOXES, "data")[1]
    assert sizes(data) == [3, 2] and "left out 3 images" in data.splits["val"].notes[-1]


def test_roboflows_parent_folder_is_not_another_data_set():
    written(writers.roboflow_yolo, root=".")
    config, _ = attach(BOXES, written(writers.roboflow_yolo, root="mine"))
    assert "/mine/train/" in loaded(config, "train")[0]["img_path"]


def test_two_formats_need_the_flag_and_named_files_settle_splits():
    written(writers.labelme)
    root = written(writers.voc)
    with pytest.raises(InputError, match=r"as voc and as labelme.*--data-format"):
        attach(BOXES, root)
    assert "JPEGImages" in loaded(attach(BOXES, root, data_format="voc")[0], "train")[0]["img_path"]
    swapped = attach(BOXES, root, train_ann="val", val_ann="train")[1]
    assert [split.size for split in swapped.splits.values()] == [2, 3]


@pytest.mark.parametrize(
    ("name", "content", "guess"),
    [
        ("train.tfrecord", "", "TFRecord"),
        ("train/_annotations.csv", "filename,xmin", "a CSV file"),
        ("export.json", '[{"data": {}, "annotations": [{"result": [{"from_name": "label"}]}]}]', "Label Studio"),
        ("via.json", '{"a.jpg": {"regions": [{"shape_attributes": {}}]}}', "VIA"),
        ("export.zip", "", "not unpacked"),
    ],
)
@pytest.mark.parametrize("config", [BOXES, "fpn_cyclemlp_b1"])
def test_a_layout_that_we_cannot_read_is_named(name, content, guess, config):
    writers.write(Path("data", name), content)
    with pytest.raises(InputError, match=f"seems to be .*{guess}.*COCO JSON, YOLO, PASCAL VOC XML"):
        attach(config, "data")


@pytest.mark.parametrize(
    ("writer", "file", "change", "message"),
    [
        (writers.ultralytics, "labels/val/val é1.txt", lambda t: "7" + t[1:], r"é1\.txt: line 1: its class is 7"),
        (writers.ultralytics, "labels/val/val é1.txt", lambda t: t + "\n0 30 30 9 9", "line 4: .* fractions"),
        (writers.ultralytics, "labels/val/val é1.txt", lambda t: t + " 0.9", "line 3: it has 5 coordinates"),
        (writers.ultralytics, "data.yaml", lambda t: t + "x: " + "[" * 5000, "data.yaml: it is nested"),
        (writers.voc, "Annotations/val é1.xml", lambda t: t.replace("ymax", "y"), r"é1\.xml: object 1: .*`ymax`"),
        (writers.voc, "Annotations/val é1.xml", lambda t: t[:-9], r"é1\.xml: unclosed token"),
        (writers.voc, "ImageSets/Main/val.txt", lambda t: t + "\ngone", "no XML file for gone"),
        (writers.cvat, "val.xml", lambda t: t.replace('ybr="', 'ybr="1e9', 1), r"val\.xml: shape 1 \(box\) of .*ybr"),
        (
            writers.labelme,
            "val/val é1.json",
            lambda t: t.replace("points", "p", 1),
            r"é1\.json: .*`points`.*shapes\[0\]",
        ),
        (writers.coco, "val/_annotations.coco.json", lambda t: '{"x":' + "[" * 10**6, "coco.json: it is nested"),
    ],
)
def test_messages_name_the_file_the_record_and_the_field(writer, file, change, message):
    path = written(writer) / file
    path.write_text(change(path.read_text()))
    with pytest.raises(InputError, match=message):
        attach(BOXES, "data")


def test_a_file_past_the_size_limit_is_not_read():
    with (written(writers.coco) / "val/_annotations.coco.json").open("ab") as file:
        file.truncate(files.MAX_JSON_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit"):
        attach(BOXES, "data")


def test_compressed_run_lengths_are_checked_before_pycocotools_sees_them():
    rng = np.random.default_rng(0)
    for _ in range(50):
        mask = np.asfortranarray(rng.random((9, 13)) < rng.random(), np.uint8).repeat(rng.integers(1, 99), 0)
        coded = {"size": list(mask.shape), "counts": run_lengths.encode(np.asfortranarray(mask))["counts"].decode()}
        assert shapes.read_mask(json.dumps(coded).encode(), *mask.shape[::-1]) == (coded, None)
        with pytest.raises(ValueError, match="counts"):
            shapes.read_mask(json.dumps(coded | {"counts": coded["counts"] + "o7"}).encode(), *mask.shape[::-1])


ODD_VALUES = [
    None,
    "",
    "7",
    "7.5",
    "text",
    True,
    0,
    -3,
    2.5,
    1e30,
    10**30,
    float("nan"),
    [],
    {},
    [[]],
    [1, 2],
    {"a": 1},
]


def places_in(content):
    for key in range(len(content)) if isinstance(content, list) else content if isinstance(content, dict) else ():
        yield content, key
        yield from places_in(content[key])


def spoil_tree(content, draw):
    holder, key = draw.choice(list(places_in(content)))
    holder[key] = draw.choice([*ODD_VALUES, str(holder[key]), [holder[key]]])
    if draw.random() < 0.25:
        del holder[key]
    return content


def spoil(path, draw):
    """Change the type of one field of a label file, or take it away."""
    if path.suffix == ".xml":
        tree = ElementTree.parse(path)
        parent, part = draw.choice([(parent, part) for parent in tree.iter() for part in parent])
        key, action = draw.choice([*part.attrib, None]), draw.random()
        if action < 0.25:
            part.attrib.pop(key) if key else parent.remove(part)
        elif key:
            part.set(key, str(draw.choice(ODD_VALUES)))
        else:
            part.text = str(draw.choice(ODD_VALUES))
        tree.write(path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(spoil_tree(json.loads(path.read_text()), draw)))
    elif path.suffix == ".yaml":
        path.write_text(yaml.safe_dump(spoil_tree(yaml.load(path.read_text(), yaml.BaseLoader), draw)))
    else:
        lines = spoil_tree([line.split() for line in path.read_text().splitlines()], draw)
        path.write_text("\n".join(" ".join(map(str, line)) if isinstance(line, list) else str(line) for line in lines))


def train_and_score(config, model):
    with DefaultScope.overwrite_default_scope("mmdet"):
        train, val = (DATASETS.build(config[f"{split}_dataloader"].dataset) for split in ("train", "val"))
    with torch.no_grad():
        batch = model.data_preprocessor(pseudo_collate([train[i] for i in range(len(train))]), True)
        assert model.parse_losses(model.train()(**batch, mode="loss"))[0].isfinite()
        found = [model.eval().test_step(pseudo_collate([val[i]]))[0].to_dict() for i in range(len(val))]
    assert all(0 <= value <= 1 for name, value in score(config, val, found).items() if name.endswith("mAP"))


@pytest.mark.parametrize("family", ["retinanet", "mask_rcnn"])
@pytest.mark.parametrize("writer", [writers.coco, writers.ultralytics, writers.voc, writers.labelme, writers.cvat])
def test_whatever_passes_the_check_trains_and_scores(writer, family):
    """SPOILED=2000 makes this the long version."""
    clean, draw = written(writer, masks=family == "mask_rcnn", root="clean"), random.Random(0)
    base, models, outcomes = configure(SHORT_RUNS[family][0], SHORT_RUNS[family][2]), {}, set()
    for _ in range(int(os.environ.get("SPOILED", 25))):
        shutil.rmtree("data", ignore_errors=True)
        root = Path(shutil.copytree(clean, "data"))
        spoil(draw.choice(sorted(path for path in root.rglob("*.*") if path.suffix != ".jpg")), draw)
        try:
            config, data = attach(base, root)
        except InputError as error:
            outcomes.add("refused" if str(root.absolute()) in str(error) else f"names no file: {error}")
            continue
        if (count := len(data.metainfo["classes"])) not in models:
            models[count] = build_model(config)
        train_and_score(config, models[count])
        outcomes.add("trained")
    assert outcomes == {"refused", "trained"}
