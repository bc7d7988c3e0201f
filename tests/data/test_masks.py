import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from mmcyclemlp import InputError
from mmcyclemlp.data.class_tables import parse_classes

from .common import attach, loaded, score

CONFIG = "fpn_cyclemlp_b1"
NAMES = ["background", "circle", "square", "triangle"]
VOC_COLOURS = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0], [128, 128, 0]], np.uint8)
OWN_COLOURS = np.array([[10, 10, 90], [250, 50, 83], [51, 221, 255], [3, 3, 3]], np.uint8)


@pytest.fixture
def root(shapes):
    return Path(shutil.copytree(shapes["seg"], "seg")).absolute()


def rewrite(root, change):
    for path in sorted((root / "annotations").glob("*/*.png")):
        changed = change(np.array(Image.open(path)))
        (changed if isinstance(changed, Image.Image) else Image.fromarray(changed)).save(path)


def with_palette(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(colours.tobytes())
    return image


def palette_of_its_own(mask):
    order = np.random.default_rng(int(mask.sum())).permutation(4)
    return with_palette(np.argsort(order)[mask], VOC_COLOURS[order])


def cvat_colours(root):
    rewrite(root, lambda mask: OWN_COLOURS[mask])
    (root / "classes.txt").unlink()
    lines = [f"{name}:{r},{g},{b}::" for name, (r, g, b) in zip(NAMES, OWN_COLOURS, strict=True)]
    (root / "labelmap.txt").write_text("\r\n".join(["# label:color_rgb:parts:actions", *lines]), encoding="utf-8-sig")


def camvid(root):
    for split in ("train", "val"):
        (root / "images" / split).rename(root / split)
        (root / "annotations" / split).rename(root / f"{split}annot")


def voc(root):
    (root / "ImageSets/Segmentation").mkdir(parents=True)
    for old, new in (("images", "JPEGImages"), ("annotations", "SegmentationClass")):
        for split in ("train", "val"):
            (root / f"ImageSets/Segmentation/{split}.txt").write_text(
                "\n".join(sorted(p.stem for p in (root / old / split).iterdir()))
            )
            shutil.copytree(root / old / split, root / new, dirs_exist_ok=True)
        shutil.rmtree(root / old)
    (root / "Annotations").mkdir()
    (root / "Annotations/train_0001.xml").write_text("<annotation/>")
    shutil.copy(root / "JPEGImages/val_0001.jpg", root / "JPEGImages/without_a_mask.jpg")
    root.rename("VOC2012")
    shutil.move("VOC2012", root / "VOC2012")


def roboflow(root):
    for split, name in (("train", "train"), ("val", "valid")):
        (root / "images" / split).rename(root / name)
        for path in (root / "annotations" / split).iterdir():
            path.rename(root / name / f"{path.stem}_mask.png")
        (root / name / "_classes.csv").write_text(
            "Pixel Value, Class\n" + "".join(f"{i}, {n}\n" for i, n in enumerate(NAMES))
        )
    (root / "classes.txt").unlink()


def png_beside_jpeg(root):
    for split in ("train", "val"):
        shutil.copytree(
            root / "annotations" / split, (root / "images" / split).rename(root / split), dirs_exist_ok=True
        )
    shutil.rmtree(root / "annotations")


def table_of_grey_levels(root):
    rewrite(root, lambda mask: mask * 85)
    (root / "classes.txt").write_text("name;level\r\n" + "".join(f"{n};{85 * i}\r\n" for i, n in enumerate(NAMES)))


def labels(config, loader="val"):
    dataset = loaded(config, loader)
    return np.stack([dataset[i]["gt_seg_map"] for i in range(len(dataset))])


def clean_labels(shapes):
    return np.stack([Image.open(path) for path in sorted((shapes["seg"] / "annotations/val").iterdir())])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda root: None,
        lambda root: rewrite(root, lambda mask: with_palette(mask, OWN_COLOURS)),
        lambda root: rewrite(root, palette_of_its_own),
        lambda root: rewrite(root, lambda mask: VOC_COLOURS[mask]),
        lambda root: rewrite(root, lambda mask: np.dstack([mask] * 3)),
        lambda root: rewrite(root, lambda mask: mask.astype(np.uint16)),
        lambda root: [
            path.rename(path.with_name(f"{path.stem}_mask.PNG")) for path in list(root.glob("annotations/*/*"))
        ],
        lambda root: [path.rename(path.with_stem(f"{path.stem}-seg")) for path in list(root.glob("annotations/*/*"))],
        lambda root: rewrite(root, lambda mask: mask + 1),
        roboflow,
        png_beside_jpeg,
        table_of_grey_levels,
        cvat_colours,
        camvid,
        voc,
    ],
)
def test_every_kind_of_mask_gives_the_same_labels_and_a_perfect_score(root, shapes, spoil):
    spoil(root)
    config, data = attach(CONFIG, root)
    assert data.metainfo["classes"] == NAMES
    assert config.model.decode_head.num_classes == 4
    expected = clean_labels(shapes)
    assert np.array_equal(labels(config), expected)
    assert np.array_equal(labels(attach(CONFIG, root, known=data.metainfo)[0], "test"), expected)
    pairs = zip(torch.from_numpy(expected).long(), torch.from_numpy(labels(config)), strict=True)
    samples = [{"pred_sem_seg": {"data": a}, "gt_sem_seg": {"data": b}} for a, b in pairs]
    assert score(config, loaded(config, "val"), samples)["mIoU"] == 100


@pytest.mark.parametrize("save", [lambda mask: 255 * (mask > 0).astype(np.uint8), lambda mask: mask > 0])
def test_white_is_the_object_in_a_black_and_white_mask(root, shapes, save):
    rewrite(root, save)
    config, _ = attach(CONFIG, root, classes=["background", "shape"])
    assert np.array_equal(labels(config), clean_labels(shapes) > 0)


def test_a_void_value_is_ignored_and_the_checkpoint_remembers_it(root, shapes):
    (root / "classes.txt").unlink()
    config, data = attach(CONFIG, root, ignore_index=["3"])
    expected = np.where(clean_labels(shapes) == 3, 255, clean_labels(shapes))
    assert data.metainfo["classes"] == ["0", "1", "2"]
    assert np.array_equal(labels(config), expected)
    assert np.array_equal(labels(attach(CONFIG, root, known=data.metainfo)[0], "test"), expected)


@pytest.mark.parametrize("sign", ["objectInfo150.txt", "folder"])
def test_ade20k_is_known_by_its_file_or_folder_and_alone_drops_its_zero(sign, root, shapes):
    (root / "classes.txt").unlink()
    for path in list(root.glob("*/*/*")):
        path.rename(path.with_name(f"ADE_{path.name}"))
    assert attach(CONFIG, root)[1].metainfo["classes"] == ["0", "1", "2", "3"]
    if sign == "folder":
        root = root.rename(root.with_name("ADEChallengeData2016"))
    else:
        (root / sign).touch()
    config, data = attach(CONFIG, root)
    assert data.metainfo["classes"][:2] == ["wall", "building"] and config.model.decode_head.num_classes == 150
    assert np.array_equal(labels(config), clean_labels(shapes) - np.uint8(1))


def test_cityscapes_as_distributed(root, shapes):
    (root / "classes.txt").unlink()
    for path in list(root.glob("*/*/*")):
        stem = f"{path.parent.name}/town/town_{path.stem}"
        image = Image.open(path)
        if path.suffix == ".jpg":
            files = {f"leftImg8bit/{stem}_leftImg8bit.png": image}
        else:
            ids = Image.fromarray(np.array([7, 24, 26, 4], np.uint8)[np.array(image)])
            files = {f"gtFine/{stem}_gtFine_{kind}.png": ids for kind in ("labelIds", "instanceIds", "color")}
        for name, content in files.items():
            Path("city", name).parent.mkdir(parents=True, exist_ok=True)
            content.save(Path("city", name))
    config, data = attach(CONFIG, "city")
    assert len(data.metainfo["classes"]) == 19
    assert [data.metainfo["classes"][i] for i in (0, 11, 13)] == ["road", "person", "car"]
    assert np.array_equal(labels(config), np.array([0, 11, 13, 255])[clean_labels(shapes)])


@pytest.mark.parametrize("flags", [{}, {"ignore_index": ["-1"]}])
def test_negative_values_are_no_data(flags, root, shapes):
    (root / "classes.txt").unlink()
    for path in list(root.glob("annotations/*/*")):
        Image.fromarray(np.array(Image.open(path), np.int32) - 1).save(path.with_suffix(".tif"))
        path.unlink()
    config, data = attach(CONFIG, root, **flags)
    assert len(data.metainfo["classes"]) == 3 and np.array_equal(labels(config), clean_labels(shapes) - np.uint8(1))


def test_a_class_named_void_is_ignored_with_a_note(root, shapes):
    names = [*NAMES[:3], "Unlabelled"]
    config, data = attach(CONFIG, root, classes=names)
    assert np.array_equal(labels(config), np.array([0, 1, 2, 255])[clean_labels(shapes)])
    assert data.metainfo["classes"] == NAMES[:3] and "'Unlabelled' is ignored" in data.splits["train"].notes[0]
    assert attach(CONFIG, root, classes=names, ignore_index=["none"])[1].metainfo["classes"] == names


def test_camvids_unnamed_eleven_needs_the_flag(root):
    (root / "classes.txt").unlink()
    rewrite(root, lambda mask: np.array([0, 1, 2, 11], np.uint8)[mask])
    camvid(root)
    with pytest.raises(InputError, match="--ignore-index 11"):
        attach(CONFIG, root)
    assert attach(CONFIG, root, ignore_index=["11"])[1].metainfo["classes"] == ["0", "1", "2"]


def test_a_blank_mask_of_another_size_is_mended(root):
    one_mask(root, Image.new("L", (192, 108)))
    config, data = attach(CONFIG, root)
    assert labels(config).shape == (5, 64, 64) and not labels(config)[1].any()
    assert "mended 1 blank masks" in data.splits["val"].notes[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Pixel Value, Class\n0, sky\n2, sea", (["sky", "sea"], [0, 2], None)),
        ("My classes\n\nclass\tid\nsky\t1\nsea\t2", (["sky", "sea"], [1, 2], None)),
        ('name,r,g,b\n"sky, high",0,0,255', (["sky, high"], None, ["#0000ff"])),
        ("id,name\n0,sky\n1,7", (["sky", "7"], [0, 1], None)),
        ("0: sky\n1: sea", (["sky", "sea"], [0, 1], None)),
        ("person, individual\n1 euro", (["person, individual", "1 euro"], None, None)),
        ("id name\n1 sky\n2 open sea", (["sky", "open sea"], [1, 2], None)),
        ("1 sea\n0 sky", (["sea", "sky"], [1, 0], None)),
        ("sea 255\nsky 0", (["sea", "sky"], [255, 0], None)),
        ("0 0 255\tsky\n0 0 0\tsea", (["sky", "sea"], None, ["#0000ff", "#000000"])),
        ("0.0,sky\n1.0,sea", (["sky", "sea"], [0, 1], None)),
        ("0,,sky,\n1,,sea,", (["sky", "sea"], [0, 1], None)),
        ("sky,,\nsea,,", (["sky", "sea"], None, None)),
        ("#classes\nsky\nsea", (["sky", "sea"], None, None)),
        ("Classes\nsky\nsea", (["sky", "sea"], None, None)),
        ("__ignore__\n_background_\nsea", (["_background_", "sea"], [0, 1], None)),
        ("10 rupees\n20 rupees\n50 km", (["10 rupees", "20 rupees", "50 km"], None, None)),
        ("10 rupees\n50 km", (["10 rupees", "50 km"], None, None)),
        ("grade 0\ngrade 1", (["grade 0", "grade 1"], None, None)),
        ("0,1 euro\n1,2 dollars", (["1 euro", "2 dollars"], [0, 1], None)),
        ("size:10\nsize:20", (["size:10", "size:20"], None, None)),
    ],
)
def test_class_tables(text, expected):
    assert parse_classes(text.splitlines(), "table") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("class\nsky\nsea", "may be a header or a class"),
        ("1 euro\n2 dollars", "value, or a part of its name"),
        ("0,sky\n1,\n2,sea", "the row '1,' does not have the columns"),
        ("0,sky\n,land\n2,sea", "the row ',land' does not have the columns"),
    ],
)
def test_a_class_table_in_doubt_is_refused(text, message):
    with pytest.raises(InputError, match=rf"classes\.txt: .*{message}"):
        parse_classes(text.splitlines(), "classes.txt")


@pytest.mark.parametrize("names", [["name", "date"], ["0 stars", "1 star"]])
def test_names_on_the_command_line_are_taken_as_they_are(names, root):
    rewrite(root, lambda mask: mask.clip(0, 1))
    assert attach(CONFIG, root, classes=names)[1].metainfo["classes"] == names


def test_a_recipe_that_drops_label_zero_keeps_it_on_other_data(root, shapes):
    config, _ = attach("mmseg::segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512.py", root)
    assert np.array_equal(labels(config), clean_labels(shapes))
    assert np.array_equal(labels(config, "test"), clean_labels(shapes))
    assert labels(config, "train").min() == 0


def one_row(root):
    one_mask(root, Image.fromarray(np.eye(1, 5, dtype=np.uint8)))
    Image.new("RGB", (5, 1)).save(root / "images/val/val_0002.jpg")


def smoothed(mask):
    return Image.fromarray((mask > 0) * np.uint8(255)).resize((43, 43)).resize((64, 64))


def one_mask(root, image, suffix=".png"):
    path = root / "annotations/val/val_0002.png"
    path.unlink()
    if image is not None:
        image.save(path.with_suffix(suffix))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: one_mask(root, Image.new("L", (64, 64), 9)), r"val_0002\.png: the value 9 is out of range"),
        (
            lambda root: one_mask(root, Image.fromarray(np.tri(64, 60, dtype=np.uint8))),
            r"val_0002\.jpg is 64x64, its labels 60x64",
        ),
        (lambda root: one_mask(root, None), r"no mask for 1 images: .*val_0002\.jpg"),
        (lambda root: (root / "images/val/val_0002.jpg").unlink(), r"no image for 1 masks: .*val_0002\.png"),
        (lambda root: one_mask(root, Image.new("L", (64, 64)), ".jpg"), "Save masks as PNG"),
        (lambda root: one_mask(root, Image.open(root / "images/val/val_0001.jpg")), "more than 256 colours"),
        (lambda root: rewrite(root, lambda mask: mask * 85), "--ignore-index none"),
        (lambda root: rewrite(root, lambda mask: OWN_COLOURS[mask]), "name:r,g,b"),
        (lambda root: (root / "annotations").rename(root / "truth"), "found classes.txt, images/, truth/.*--train-ann"),
        (lambda root: rewrite(root, smoothed), r"_0001\.png: .* the masks were smoothed"),
        (lambda root: rewrite(root, lambda mask: smoothed(mask).convert("RGB")), "the masks were smoothed"),
        (
            lambda root: one_mask(root, Image.fromarray(np.tri(64, dtype=np.uint8) * 255)),
            r"two codings: .*val_0002\.png",
        ),
        (
            lambda root: one_mask(root, Image.fromarray(VOC_COLOURS[np.tri(64, dtype=int)])),
            r"two codings: .*val_0002\.png",
        ),
        (
            lambda root: [rewrite(root, lambda m: m.clip(1)), (root / "classes.txt").write_text("a\nb\nc\nd")],
            "could count from 0 or from 1",
        ),
        (lambda root: rewrite(root, lambda mask: mask * 0), "only background"),
        (one_row, r"val_0002\.jpg: an image must be at least 2 pixels"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(root, spoil, message):
    spoil(root)
    with pytest.raises(InputError, match=f"(?s){message}"):
        attach(CONFIG, root)
