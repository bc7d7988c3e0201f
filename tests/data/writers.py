"""One small data set, written as each labelling tool would. The formats are those of real exports."""

import json
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import yaml
from PIL import Image

NAMES = ["ant", "no", "猫 & <dog>"]  # YAML would take the second for False.
WIDTH, HEIGHT = 96, 64


def scenes(split):
    """{file name: [(label, triangle as three (x, y))]}."""
    rng = np.random.default_rng(len(split))
    found = {}
    for number in range(3 if split == "train" else 2):
        corners = [rng.integers(2, 14, 2) + (30 * i, 10 * i) for i in range(3)]
        shapes = [(corner + np.array([[0, 0], [18, 4], [6, 21]])).tolist() for corner in corners]
        found[f"{split} é{number}.jpg"] = list(enumerate(shapes))
    return found


def box_of(points):
    return [*np.min(points, 0).tolist(), *np.max(points, 0).tolist()]


def save_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.effect_noise((WIDTH, HEIGHT), 40).convert("RGB").save(path)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(tostring(content, "utf-8") if isinstance(content, Element) else content.encode())


def element(parent, tag, **children):
    made = Element(tag) if parent is None else SubElement(parent, tag)
    for name, text in children.items():
        SubElement(made, name).text = str(text)
    return made


def coco(root, split, masks):
    images, annotations = [], []
    for number, (name, shapes) in enumerate(scenes(split).items()):
        save_image(root / split / name)
        images.append({"id": number, "file_name": name, "width": WIDTH, "height": HEIGHT, "date_captured": 0})
        for label, points in shapes:
            left, top, right, bottom = box_of(points)
            record = {"id": len(annotations), "image_id": number, "category_id": label + 1, "iscrowd": 0, "area": 177}
            record |= {
                "bbox": [left, top, right - left, bottom - top],
                "segmentation": [np.ravel(points).tolist()] * masks,
            }
            annotations.append(record)
    categories = [{"id": label + 1, "name": name, "supercategory": ""} for label, name in enumerate(NAMES)]
    content = {"info": {"year": ""}, "images": images, "annotations": annotations, "categories": categories}
    write(root / split / "_annotations.coco.json", json.dumps(content, ensure_ascii=False))


def _yolo_files(images, labels, split, masks):
    for name, shapes in scenes(split).items():
        save_image(images / name)
        lines = []
        for label, points in shapes:
            corners = np.reshape(box_of(points), (2, 2))
            values = (
                np.array(points if masks else [corners.mean(0), corners[1] - corners[0]]) / (WIDTH, HEIGHT)
            ).ravel()
            lines.append(" ".join([str(label), *(f"{value:.6f}" for value in values)]))
        write((labels / name).with_suffix(".txt"), "\r\n".join(lines))


def ultralytics(root, split, masks):
    _yolo_files(root / "images" / split, root / "labels" / split, split, masks)
    names = "".join(f"  {i}: {name}\n" for i, name in enumerate(NAMES))
    write(root / "data.yaml", f"path: /content/datasets/mine\ntrain: images/train\nval: images/val\nnames:\n{names}")


def roboflow_yolo(root, split, masks):
    folder = root / split.replace("val", "valid")
    _yolo_files(folder / "images", folder / "labels", split, masks)
    places = {"train": "../train/images", "val": "../valid/images", "test": "../test/images"}
    write(root / "data.yaml", yaml.safe_dump(places | {"nc": 3, "names": NAMES}))


def darknet(root, split, masks):
    _yolo_files(root / f"obj_{split}_data", root / f"obj_{split}_data", split, masks)
    write(root / "obj.names", "\n".join(NAMES))


def voc(root, split, masks):
    for name, shapes in scenes(split).items():
        save_image(root / "JPEGImages" / name)
        top = element(None, "annotation", filename="an older name.jpg", path="C:\\elsewhere")
        element(top, "size", width=WIDTH, height=HEIGHT)
        for label, points in shapes:
            found = element(top, "object", name=NAMES[label], difficult=0)
            element(found, "bndbox", **dict(zip(("xmin", "ymin", "xmax", "ymax"), box_of(points), strict=True)))
            if masks:
                corners = {f"{a}{i}": v for i, point in enumerate(points, 1) for a, v in zip("xy", point, strict=True)}
                element(found, "polygon", **corners)
        write((root / "Annotations" / name).with_suffix(".xml"), top)
    write(root / f"ImageSets/Main/{split}.txt", "\n".join(Path(name).stem for name in scenes(split)))


def labelme(root, split, masks):
    for name, shapes in scenes(split).items():
        save_image(root / split / name)
        records = [
            {"label": NAMES[label], "group_id": None, "flags": {}, "shape_type": "polygon" if masks else "rectangle"}
            | {"points": points if masks else np.reshape(box_of(points), (2, 2))[::-1].tolist()}
            for label, points in shapes
        ]
        content = {"version": "5.4.1", "shapes": records, "imagePath": f"..\\{split}\\{name}", "imageData": None}
        write(
            (root / split / name).with_suffix(".json"),
            json.dumps(content | {"imageWidth": WIDTH, "imageHeight": HEIGHT}),
        )


def cvat(root, split, masks):
    top = Element("annotations")
    labels = element(element(element(top, "meta"), "task"), "labels")
    for name in NAMES:
        element(labels, "label", name=name)
    for name, shapes in scenes(split).items():
        save_image(root / "images" / split / name)
        image = SubElement(top, "image", name=name, width=str(WIDTH), height=str(HEIGHT))
        for label, points in shapes:
            if masks:
                SubElement(image, "polygon", label=NAMES[label], points=";".join(f"{x},{y}" for x, y in points))
            else:
                corners = zip(("xtl", "ytl", "xbr", "ybr"), map(str, box_of(points)), strict=True)
                SubElement(image, "box", dict(corners), label=NAMES[label], z_order="0")
    write(root / f"{split}.xml", top)


WRITERS = [coco, ultralytics, roboflow_yolo, darknet, voc, labelme, cvat]


def written(writer, masks=False, root="data"):
    for split in ("train", "val"):
        writer(Path(root).absolute(), split, masks)
    return Path(root).absolute()
