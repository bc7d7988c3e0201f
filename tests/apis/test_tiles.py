"""Tiles and videos, with a predictor whose answers are known: it finds the rectangles of each grey level."""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools.mask import decode, encode

from mmcyclemlp import InputError, apis
from mmcyclemlp.inference.files import FileJob, expand_inputs
from mmcyclemlp.inference.predictor import Predictor


class Exact(Predictor):
    white_level, is_level_given, pixels_per_batch = None, False, 1 << 16

    def __init__(self, task):
        self.task, self.steps, self.dataset_meta, self.sizes = task, [], {"classes": ["a", "b"]}, set()

    def preparer(self, steps):
        return lambda image: {"inputs": image.transpose(2, 0, 1)}

    def run(self, samples):
        self.sizes |= {sample["inputs"].shape[1:] for sample in samples}
        return [self._find(sample["inputs"][0]) for sample in samples]

    def _find(self, pixels):
        if self.task == "seg":
            return apis.Labels(["a", "b"], label_map=(cv2.blur(pixels, (5, 5)) > 127).astype(np.uint8))
        masks = [pixels == level for level in np.unique(pixels) if level]
        boxes = np.array([cv2.boundingRect(mask.astype(np.uint8)) for mask in masks], np.float32).reshape(-1, 4)
        scores = np.array([0.6 + 0.3 * mask.mean() for mask in masks], np.float32)
        codes = [encode(np.asfortranarray(mask)) for mask in masks]
        codes = [code | {"counts": code["counts"].decode()} for code in codes]
        boxes[:, 2:] += boxes[:, :2]
        return apis.Labels(["a", "b"], np.zeros(len(masks), np.int64), scores, boxes, codes)


def scattered_rectangles(draw, height, width, longest):
    image, boxes = np.zeros((height, width, 3), np.uint8), []
    for _ in range(60):
        left, top = draw.integers(0, (width - 4, height - 4))
        right, bottom = np.minimum((left, top) + draw.integers(4, longest, 2), (width, height))
        if not image[top:bottom, left:right].any():
            boxes.append([left, top, right, bottom])
            image[top:bottom, left:right] = len(boxes)
    return image, boxes


@pytest.mark.parametrize("longest", [15, 60, 250])
def test_objects_across_seams_are_found_exactly_once(longest):
    draw = np.random.default_rng(longest)
    for _ in range(12):
        image, boxes = scattered_rectangles(draw, *draw.integers(60, 400, 2), longest)
        model = Exact("det")
        (found,) = apis.predict(model, image, tile=(100, 120))
        assert sorted(found.boxes.tolist()) == sorted(boxes)
        assert model.sizes == {tuple(np.minimum(image.shape[:2], (100, 120)))}
        for (left, top, *_), mask in zip(found.boxes.astype(int), found.masks, strict=True):
            assert np.array_equal(decode(mask), image[..., 0] == image[top, left, 0])


def test_tiles_with_nothing_in_them():
    (found,) = apis.predict(Exact("det"), np.zeros((150, 260, 3), np.uint8), tile=100)
    assert found.boxes.shape == (0, 4) and found.names == []


@pytest.mark.parametrize("size", [(100, 37), (33, 64), (20, 121), (32, 32)])
def test_a_label_map_has_no_seams(size):
    image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    (whole,), (tiled,) = (apis.predict(Exact("seg"), image, tile=tile) for tile in (None, 32))
    assert np.array_equal(tiled.label_map, whole.label_map)


def test_a_classifier_takes_no_tiles():
    with pytest.raises(InputError, match="for detectors and segmenters"):
        apis.predict(Exact("cls"), np.zeros((99, 99, 3), np.uint8), tile=64)


def moving_square(path, frames=9):
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"FFV1"), 12, (96, 64))
    for number in range(frames):
        frame = np.zeros((64, 96, 3), np.uint8)
        frame[10:30, 5 * number : 5 * number + 20] = 255
        writer.write(frame)
    writer.release()


def predict(task, *inputs):
    errors = [error for error in FileJob(Exact(task), expand_inputs(inputs), Path("out")).run() if error]
    return errors, json.loads(Path("out/predictions.json").read_text())


def test_a_video_gives_a_video_and_each_frames_results():
    moving_square("clip.avi")
    Image.new("RGB", (40, 30), "white").save("still.png")
    for _ in range(2):  # The second time, our own video is replaced.
        errors, records = predict("det", "clip.avi", "still.png")
    expected = [("clip.avi", number, [5 * number, 10, 20, 20]) for number in range(9)]
    assert not errors
    assert [(r["file_name"], r.get("frame"), r["bbox"]) for r in records] == [
        *expected,
        ("still.png", None, [0, 0, 40, 30]),
    ]
    assert len({record["image_id"] for record in records}) == 10
    video = cv2.VideoCapture("out/pictures/clip.mp4")
    frames = [video.read()[1] for _ in range(10)]
    assert video.get(cv2.CAP_PROP_FPS) == 12 and frames.pop() is None
    assert all(np.ptp(frame.astype(int), axis=2).max() > 80 for frame in frames)  # The input has no colour.


def test_a_videos_label_maps_are_no_inputs():
    for frames in (5, 3):
        moving_square("clip.avi", frames)
        _, records = predict("seg", "clip.avi")
    assert len(list(Path("out/masks/clip").iterdir())) == 3
    assert [np.array(Image.open(Path("out", record["mask"])))[20].argmax() for record in records] == [0, 5, 10]
    with pytest.raises(InputError, match="no images there"):
        expand_inputs(["out/masks"])


def test_a_video_that_is_cut_short_is_an_error_and_keeps_its_results():
    moving_square("whole.avi", frames=15)
    content = Path("whole.avi").read_bytes()
    Path("cut.avi").write_bytes(content[: (content.index(b"movi") + len(content)) // 2])
    (error,), records = predict("det", "cut.avi")
    assert f"only {len({record['frame'] for record in records})} of the 15 frames" in str(error)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_would_crash_opencv_gets_a_message():
    moving_square("a.avi", frames=2)
    errors, _ = predict("det", str(Path("a.avi").rename("caf\udce9.avi")))
    assert "must be valid UTF-8" in str(errors[0])


def test_a_damaged_video_is_named_and_a_users_video_is_kept():
    moving_square("good.avi", frames=2)
    Path("bad.mp4").write_text("no video")
    errors, records = predict("det", "bad.mp4", "good.avi")
    assert [str(error)[:16] for error in errors] == ["bad.mp4: damaged"] and len(records) == 2
    Path("out/pictures/good.mp4").write_bytes(b"a film of the user's own, and longer than our mark")
    with pytest.raises(InputError, match="would replace your own files"):
        predict("det", "good.avi")
