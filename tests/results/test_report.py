"""The report's numbers, on cases small enough to count by hand, and its files."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from matplotlib.text import Text
from PIL import Image
from pycocotools.mask import encode

from mmcyclemlp.data.labels import Labels
from mmcyclemlp.results import fonts
from mmcyclemlp.results.pictures import is_ours
from mmcyclemlp.results.report import objects, plots
from mmcyclemlp.results.report.folder import write_report
from mmcyclemlp.results.report.objects import ObjectTally
from mmcyclemlp.results.report.summary import Report
from mmcyclemlp.results.report.tally import WORST_IMAGES, Counts, Example, ImageTally, PixelTally
from mmcyclemlp.results.tables import format_metrics, format_table

PETS = ["cat", "dog", "bird"]
CAT, DOG = 0, 1


def squares(places):
    return np.array([[20 * place, 0, 20 * place + 10, 10] for place in places], np.float32).reshape(-1, 4)


def scene(index, truth, found, crowds=(), classes=PETS):
    """``truth`` has (label, place) and ``found`` (label, place, score). Squares in different places do not touch."""
    true_labels, true_places = np.array(truth, int).reshape(-1, 2).T
    labels, places, scores = np.array(found, np.float32).reshape(-1, 3).T
    return Example(
        index,
        f"{index}.jpg",
        (10, 100),
        Labels(classes, true_labels, boxes=squares(true_places)),
        Labels(classes, labels.astype(int), scores, squares(places)),
        np.isin(np.arange(len(truth)), crowds),
    )


def scenes():
    return [
        # A cat, found twice, and a dog that is taken for a cat.
        scene(0, [(CAT, 0), (DOG, 1)], [(CAT, 0, 0.9), (CAT, 1, 0.7), (CAT, 0, 0.2)]),
        # A dog that is found, a cat that is not, and a cat where there is nothing.
        scene(1, [(DOG, 0), (CAT, 1)], [(DOG, 0, 0.8), (CAT, 2, 0.65), (DOG, 3, 0.1)]),
        # A cat, and two dogs in a crowd of dogs, which count neither way.
        scene(2, [(CAT, 0), (DOG, 1)], [(CAT, 0, 0.6), (DOG, 1, 0.95), (DOG, 1, 0.85)], crowds=[1]),
        scene(3, [], []),
    ]


def detector_report(*ranks, classes=PETS):
    tallies = [ObjectTally(classes, [100, 1000]) for _ in ranks]
    for tally, examples in zip(tallies, ranks, strict=True):
        for example in examples:
            tally.add(example)
    scores = sum((tally.scores for tally in tallies), objects.ScoreCounts())
    threshold, _ = scores.best() or (0.3, 0)
    return Report("det", classes, Counts.merged([tally.counts(threshold) for tally in tallies]), scores, threshold)


def column(report, title):
    return [row[title] for row in report.content()["classes"]]


def confusion(report):
    return {(cell["truth"], cell["predicted"]): cell["count"] for cell in report.content()["confusion"]}


def blank(example):
    return np.zeros((10, 100, 3), np.uint8)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_detectors_numbers(ranks):
    report = detector_report(*(scenes()[rank::ranks] for rank in range(ranks)))
    # By falling score, the detections are right, right, wrong, wrong, right, wrong, wrong. There are five objects, so
    # F1 is 2/6, 4/7, 4/8, 4/9, 6/10, 6/11, 6/12. The best keeps 0.6 and drops 0.2.
    assert report.scores.best() == (0.4, 0.6)
    assert confusion(report) == {
        ("cat", "cat"): 2,
        ("dog", "dog"): 1,
        ("dog", "cat"): 1,
        ("cat", None): 1,
        (None, "cat"): 1,
    }
    assert column(report, "objects") == [3, 2, 0]
    assert column(report, "precision") == [0.5, 1, None]
    assert column(report, "recall") == [0.6667, 0.5, None]
    assert column(report, "F1") == [0.5714, 0.6667, None]
    # Of COCO's 101 recalls, cats have precision 1 at 34 and 1/2 at 33 more. Dogs have 1 at 51.
    expected = [round((34 + 33 / 2) / 101, 4), round(51 / 101, 4), None]
    assert column(report, "box AP") == column(report, "box AP50") == expected
    worst = [(example.index, example.verdict) for example in report.counts.worst]
    assert worst == [(1, "1 missed, 1 false"), (0, "1 of the wrong class")]
    assert "| 1 | dog | 2 | 0.505 | 0.505 | 1.000 | 0.500 | 0.667 |" in " ".join(report.text().split())
    assert "bird" not in report.text() and "Left out: 1 of 3 classes" in report.text()


def test_an_object_goes_to_a_detection_of_its_own_class_first():
    report = detector_report([scene(0, [(CAT, 0)], [(DOG, 0, 0.9), (CAT, 0, 0.8)])])
    assert confusion(report) == {("cat", "cat"): 1, (None, "dog"): 1}


def test_masks_decide_where_there_are_any():
    def left_columns(*widths):
        return [encode(np.asfortranarray(np.tile(np.arange(100) < width, (10, 1)))) for width in widths]

    examples = [scene(index, [(CAT, 0)], [(CAT, 0, score)]) for index, score in enumerate((0.9, 0.5))]
    for example, width in zip(examples, (10, 4), strict=True):  # Both boxes are exact. The second mask's IoU is 0.4.
        example.truth.masks, example.found.masks = left_columns(10), left_columns(width)
    report = detector_report(examples)
    assert (column(report, "box AP")[0], column(report, "mask AP")[0]) == (1, round(51 / 101, 4))
    assert (report.threshold, confusion(report)) == (0.7, {("cat", "cat"): 1, ("cat", None): 1})


@pytest.mark.parametrize("truth", [[], [(CAT, 0)]])
def test_a_detector_that_finds_nothing_has_a_report_but_no_threshold(truth):
    report = detector_report([scene(0, truth, [])])
    write_report(report, Path("report"), {}, blank)
    assert json.loads(Path("report/report.json").read_text())["best_threshold"] is None
    assert "No detection is right" in report.text() and Path("report/worst.jpg").exists() == bool(truth)


def test_a_segmenters_numbers():
    tally = PixelTally(3, ignored=255)
    for index, maps in enumerate([([[0, 0], [1, 255]], [[0, 1], [1, 2]]), ([[1, 1], [1, 1]], [[1, 1], [1, 0]])]):
        tally.add(Example(index, None, (2, 2), *(Labels(PETS, label_map=np.array(rows, np.uint8)) for rows in maps)))
    report = Report("seg", PETS, tally.counts())
    assert confusion(report) == {("cat", "cat"): 1, ("cat", "dog"): 1, ("dog", "dog"): 4, ("dog", "cat"): 1}
    assert column(report, "pixels") == [2, 5, 0] and column(report, "IoU") == [0.3333, 0.6667, None]
    assert [example.verdict for example in report.counts.worst] == ["33.3% of pixels wrong", "25.0% of pixels wrong"]


def classifier_report(guesses, classes=PETS):
    tally = ImageTally()
    for index, (truth, guess, score) in enumerate(guesses):
        found = Labels(classes, np.array([guess]), np.array([score]))
        tally.add(Example(index, None, None, Labels(classes, np.array([truth])), found))
    return Report("cls", classes, tally.counts())


def test_a_classifiers_numbers():
    report = classifier_report([(CAT, CAT, 0.99), (CAT, DOG, 0.5), (DOG, DOG, 0.6), (2, DOG, 0.9)])
    assert column(report, "images") == [2, 1, 1]
    assert column(report, "precision") == [1, 0.3333, None] and column(report, "recall") == [0.5, 1, 0]
    assert [example.index for example in report.counts.worst] == [3, 1]


def test_memory_does_not_grow_with_the_images(monkeypatch):
    monkeypatch.setattr(objects, "_BYTES_IN_MEMORY", 1000)
    detections, pixels = ObjectTally(PETS, [100]), PixelTally(3, 255)
    tracemalloc.start()
    try:
        for index in range(200):
            detections.add(scene(index, [(CAT, 0)], [(DOG, 1, 0.5)] * 500))
            maps = (Labels(PETS, label_map=np.full((100, 100), label, np.uint8)) for label in (CAT, DOG))
            pixels.add(Example(index, None, None, *maps))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 1e6  # The detections alone have 2.8 MB, and the maps 4 MB.
    assert len(pixels.counts().worst) == WORST_IMAGES and detections.counts(0.5).confusion[None, DOG] == 200 * 500


def test_plots_of_150_classes_name_a_legible_few_and_keep_names_as_text(monkeypatch):
    names = [r"$\bad{$", "a|b", "_low", "\u732b", *(f"kind {label}" for label in range(4, 150))]
    monkeypatch.setattr(fonts, "_installed", list)
    fonts.font_for.cache_clear()
    drawn, draw = [], Text.draw
    monkeypatch.setattr(Text, "draw", lambda text, renderer: drawn.append(text.get_text()) or draw(text, renderer))
    found = [[(label, 0 if label > 3 else 1, 0.9)] for label in range(150)]  # The first four miss.
    report = detector_report([scene(i, [(i, 0)], found[i], classes=names) for i in range(150)], classes=names)
    for plot, most in ((plots.plot_confusion, 24), (plots.plot_precision_recall, 10)):
        drawn.clear()
        plot(report)
        assert all(any(text.endswith(name) for text in drawn) for name in (*names[:3], "#3"))
        assert len({text for text in drawn if "kind" in text}) == most - 4
    fonts.font_for.cache_clear()
    assert len(report.content()["classes"]) == 150


def test_a_report_replaces_only_an_earlier_one():
    write_report(detector_report(scenes()), Path("report"), {}, blank)
    assert {path.name for path in Path("report").iterdir() if is_ours(path)} == {
        "confusion.png",
        "precision_recall.png",
        "worst.jpg",
    }
    write_report(classifier_report([(CAT, CAT, 1)]), Path("report"), {}, blank)
    assert sorted(path.name for path in Path("report").iterdir()) == ["confusion.png", "report.json"]
    assert json.loads(Path("report/report.json").read_text())["task"] == "cls"

    Path("report/report.json").write_text("[]")
    for name in ("confusion.png", "worst.jpg"):
        Image.new("RGB", (2, 2)).save(Path("report", name))
    mine = {path: path.read_bytes() for path in Path("report").iterdir()}
    write_report(classifier_report([(CAT, CAT, 1)]), Path("report"), {}, blank)
    assert {path: path.read_bytes() for path in Path("report").iterdir()} == mine


def test_tables_keep_their_columns_and_explain_minus_one():
    assert format_table(["name"], [["\u732b"], ["a|b"]]).splitlines()[2:] == ["| \u732b   |", r"| a\|b |"]
    assert "| coco/bbox_mAP_s | no small objects |" in format_metrics({"coco/bbox_mAP_s": -1.0})
