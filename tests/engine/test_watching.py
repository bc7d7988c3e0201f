"""What a run shows and leaves: progress, curves, the best checkpoint, the threshold and the report."""

import io
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.hooks import Hook
from PIL import Image

from mmcyclemlp import apis
from mmcyclemlp.checkpoints import latest_checkpoint, read_checkpoint
from mmcyclemlp.results import writer
from mmcyclemlp.results.pictures import is_ours

from .test_training import crash, same_weights

REPORTING = {"report": True}
EVERY_TWO = {"train_cfg.val_interval": 2, "default_hooks.checkpoint.interval": 2}


class Scripted(Hook):
    """Gives the validation after each iteration the mIoU in ``scores``."""

    priority = "HIGHEST"

    def __init__(self, scores):
        self.scores = scores

    def after_val_epoch(self, runner, metrics):
        metrics["mIoU"] = self.scores[runner.iter // 2 - 1]


def scripted(*scores):
    return EVERY_TWO | {"default_hooks.scripted": {"type": f"{__name__}.Scripted", "scores": scores}}


def read(path):
    return json.loads(Path(path).read_text())


def best_iter(work_dir="run"):
    return read_checkpoint(f"{work_dir}/best.pth")["meta"]["iter"]


def threshold_of(checkpoint):
    return apis.load_model(None, checkpoint, "cpu").dataset_meta.get("display_threshold")


@pytest.fixture
def fresh_screen(monkeypatch):
    """mmengine reuses a logger, and its stream, for runs of one name that start in the same second."""
    monkeypatch.setattr("mmengine.logging.MMLogger._instance_dict", {})


@pytest.mark.lane
@pytest.mark.parametrize("family", ["mask_rcnn", "fpn", "cyclemlp"])
def test_the_report_agrees_with_the_metrics_and_a_test_repeats_it(family, train):
    passes = []
    watch = {
        0: lambda runner: runner.model.backbone.register_forward_hook(
            lambda m, x, _: passes.append((m.training, len(x[0]))) and None
        )
    }
    metrics = train(family, options=REPORTING | {"train_cfg.val_interval": 99}, at=watch)
    report = read("run/report/report.json")
    assert sum(images for is_training, images in passes if not is_training) == report["images"]

    def mean(title):
        return np.mean([row[title] for row in report["classes"] if row[title] is not None])

    if family == "mask_rcnn":
        titles = {"box AP": "bbox_mAP", "box AP50": "bbox_mAP_50", "mask AP": "segm_mAP", "mask AP50": "segm_mAP_50"}
        assert [mean(title) for title in titles] == pytest.approx(
            [metrics[f"coco/{name}"] for name in titles.values()], abs=6e-4
        )
    elif family == "fpn":
        assert 100 * mean("IoU") == pytest.approx(metrics["mIoU"], abs=0.01)
    else:
        right = sum(cell["count"] for cell in report["confusion"] if cell["truth"] == cell["predicted"])
        assert 100 * right / report["images"] == pytest.approx(metrics["accuracy/top1"], abs=1e-4)
    assert all(map(is_ours, ["run/curves.png", "run/report/confusion.png", "run/report/worst.jpg"]))
    assert threshold_of("run/best.pth") == report.get("best_threshold")

    before = Path("run/best.pth").read_bytes()
    apis.test(None, "run/best.pth", work_dir="tested")
    tested = read("tested/report/report.json")
    assert all(tested[key] == report[key] for key in ("classes", "confusion", "worst"))
    assert Path("run/best.pth").read_bytes() == before


def test_a_detectors_threshold_is_stored_and_drawn_with(train, monkeypatch, capsys, fresh_screen):
    used, draw = [], writer.draw
    monkeypatch.setattr(writer, "draw", lambda image, labels, score: used.append(score) or draw(image, labels, score))
    train("retinanet", options=REPORTING, show_dir="shown")
    screen = capsys.readouterr().out
    threshold = read("run/report/report.json")["best_threshold"]
    assert 0 < threshold == threshold_of("run/best.pth") == threshold_of("run/epoch_3.pth") != 0.3
    assert used == [threshold] * 5

    assert re.search(r"epoch 2/3, update 16/24: loss [\d.]+, [\d.]+ images/s, [\d:]+ left\n", screen)
    assert not re.search(r"loading annotations|Exp name|Epoch\(|recipe: None|[ :]-1\b|\r", screen)
    assert "no large objects" in screen and re.search(r"\| square +\| \d", screen)
    assert screen.endswith("Next:   mmcyclemlp predict run/best.pth IMAGES\n")
    assert "Epoch(train) [2][8/8]" in next(Path("run").glob("*/*.log")).read_text()

    checkpoint = read_checkpoint("run/best.pth")
    checkpoint["meta"]["dataset_meta"]["display_threshold"] = 0.777
    torch.save(checkpoint, "other.pth")
    del checkpoint["meta"]["dataset_meta"]["display_threshold"]
    torch.save(checkpoint, "older.pth")
    for name, expected in (("other.pth", 0.777), ("older.pth", 0.3)):
        apis.test(None, name, work_dir="tested", show_dir="shown")
        tested = read("tested/report/report.json")
        assert (used[-1], tested["threshold"], tested["best_threshold"]) == (expected, expected, threshold)


def test_a_run_that_ended_in_its_last_validation_finishes_on_resuming(train, trained):
    def crash_in_validation(runner):
        runner.model.register_forward_pre_hook(lambda model, _: None if model.training else crash(runner))

    with pytest.raises(KeyboardInterrupt):
        train("retinanet", at={0: crash_in_validation})
    assert threshold_of("run/epoch_3.pth") is None
    assert train("retinanet", resume=True) == trained("retinanet").metrics
    assert (
        threshold_of("run/epoch_3.pth")
        == threshold_of("run/best.pth")
        == threshold_of(trained("retinanet").checkpoint)
        > 0
    )


def test_the_best_checkpoint_and_the_curves_outlast_a_resume(train):
    options = scripted(10, 30, 20) | REPORTING
    with pytest.raises(KeyboardInterrupt):
        train("fpn", options=options, at={4: crash})  # The last checkpoint was saved before the best validation.
    earlier = Path("run/curves.png").read_bytes()
    Path("run").rename("moved")
    train("fpn", "moved", options, resume=True)
    assert best_iter("moved") == 4 and same_weights("moved/best.pth", "moved/iter_4.pth")
    history = read("moved/curves.json")
    assert [(point["iter"], point["mIoU"]) for point in history["metrics"]] == [(2, 10), (4, 30), (6, 20)]
    assert [point["iter"] for point in history["losses"]] == [1, 2, 3, 4, 5, 6]
    rates = [point["learning rate"] for point in history["rates"]]
    assert rates[:5] == pytest.approx([5e-3 * (1 - done / 5) ** 0.9 for done in range(5)], abs=2e-6)
    assert Path("moved/curves.png").read_bytes() != earlier

    with pytest.raises(KeyboardInterrupt):
        train("fpn", "moved", options, overwrite=True, at={1: crash})
    for name in ("best.pth", "curves.png", "curves.json", "report/report.json"):
        assert len(list(Path("moved").glob(f"replaced_*/{name}"))) == 1 and not Path("moved", name).exists()


def test_the_best_checkpoint_has_the_average_that_was_validated(train):
    train("t2t_vit", options={"train_cfg.max_epochs": 1})
    assert same_weights("run/best.pth", "run/epoch_1.pth")
    assert not {"optimizer", "ema_state_dict"} & read_checkpoint("run/best.pth").keys()


def test_save_best_chooses_the_metric_and_its_direction(train):
    train("fpn", options=scripted(20, 10, 30) | {"default_hooks.checkpoint": {"save_best": "mIoU", "rule": "less"}})
    assert best_iter() == 4


def test_a_run_with_a_best_checkpoint_can_always_be_resumed(train):
    options = scripted(30, 20, 10) | {"default_hooks.checkpoint.interval": 99}
    with pytest.raises(KeyboardInterrupt):
        train("fpn", options=options, at={3: crash})
    seen = []
    train("fpn", options=options, resume=True, at=dict.fromkeys(range(6), lambda runner: seen.append(runner.iter)))
    assert seen == [2, 3, 4, 5] and best_iter() == 2


def test_a_users_own_files_survive(train):
    with pytest.raises(KeyboardInterrupt):
        train("fpn", options=EVERY_TWO, at={3: crash})
    shutil.copy("run/iter_2.pth", "run/best.pth")
    Image.new("RGB", (2, 2)).save("run/curves.png")
    for name in ("curves.json", "report"):
        Path("run", name).write_text("mine")
    mine = {name: Path("run", name).read_bytes() for name in ("curves.png", "curves.json", "report")}
    train("fpn", options=EVERY_TWO | REPORTING, resume=True)
    assert {name: Path("run", name).read_bytes() for name in mine} == mine
    assert Path("run/best_earlier_1.pth").read_bytes() == Path("run/iter_2.pth").read_bytes() and best_iter() > 2


def test_an_early_stop_saves_and_reports(train):
    stopping = [{"type": "EarlyStoppingHook", "monitor": "mIoU", "patience": 1}]
    options = {"custom_hooks": stopping, "default_hooks.checkpoint.interval": 99}
    train("fpn", options=scripted(30, 20, 40) | REPORTING | options)
    assert best_iter() == 2 and latest_checkpoint("run").endswith("iter_4.pth")
    assert read("run/report/report.json")["iter"] == 4


def test_a_terminal_gets_a_bar_that_log_lines_do_not_tear(train, monkeypatch, fresh_screen):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdout", screen := Terminal())
    with pytest.raises(KeyboardInterrupt):
        train("retinanet", options={"train_cfg.val_interval": 1}, at={9: crash})
    text = screen.getvalue()
    assert re.search(r"\repoch 1/3 +\d+%\|[^\r]*\| loss [\d.]+, [\d.]+ images/s", text) and ", update " not in text
    left_on_screen = [line.rpartition("\r")[2] for line in text.split("\n")]
    assert any("epoch 1/3, validation: bbox_mAP" in line for line in left_on_screen)
    assert not any("%|" in line for line in left_on_screen)
