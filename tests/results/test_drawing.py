"""Names must not hide the objects."""

import numpy as np
import pytest

from mmcyclemlp.data.labels import Labels
from mmcyclemlp.results import drawing

from ..helpers import run

IMAGE = np.zeros((480, 640, 3), np.uint8)
CLASSES = ["red blood cell", "platelet"]


@pytest.fixture
def tags(monkeypatch):
    """The text of each tag that is drawn."""
    texts, draw_tag = [], drawing.draw_tag
    monkeypatch.setattr(drawing, "draw_tag", lambda *given: texts.append(given[2]) or draw_tag(*given))
    return texts


def grid(step, side, width=640):
    corners = np.array([(x, y) for x in range(0, width - side, step) for y in range(0, 480 - side, step)], float)
    count = len(corners)
    return Labels(CLASSES, np.arange(count) % 2, np.linspace(0.9, 0.5, count), np.hstack([corners, corners + side]))


@pytest.mark.parametrize(("step", "side"), [(20, 16), (40, 30), (60, 58)])
def test_a_crowd_stays_visible_and_each_class_is_named(step, side, tags):
    labels = grid(step, side, width=500)
    is_painted = np.array(drawing.draw(IMAGE, labels)).any(2)
    hidden = [is_painted[y + 2 : y + side - 1, x + 2 : x + side - 1].mean() for x, y, _, _ in labels.boxes.astype(int)]
    assert max(hidden) < 0.15
    assert all(any(text.startswith(name) for text in tags) for name in CLASSES)


def test_a_legend_names_the_classes_where_no_object_has_room(tags):
    drawing.draw(IMAGE, grid(12, 11))
    assert tags == CLASSES


def test_a_few_objects_all_have_their_name_and_score(tags):
    labels = Labels(CLASSES, np.array([0, 1, 1]), np.array([0.9, 0.8, 0.2]), grid(200, 100).boxes[:3])
    drawing.draw(IMAGE, labels, 0.5)
    assert tags == ["red blood cell 0.90", "platelet 0.80"]


def test_drawing_needs_neither_torch_nor_openmmlab():
    modules = ", ".join(f"mmcyclemlp.results.{name}" for name in ("drawing", "writer", "json_files", "tables"))
    loaded = run("python", "-c", f"import sys, {modules}; print(*sys.modules)").stdout.split()
    assert "mmcyclemlp.results.tags" in loaded and not {"torch", "mmengine", "mmcv"} & set(loaded)
