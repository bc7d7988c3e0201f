"""Tally each validation or test, choose a detector's threshold, and report on the last one."""

import functools
import os
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dist import all_gather_object, is_main_process

from ..compat.config import dicts_in
from ..config.settings import class_count, lookup, task_of
from ..data.detection.shapes import as_run_lengths, rectangle
from ..data.labels import IGNORED, Labels
from ..errors import InputError
from ..results.drawing import DEFAULT_THRESHOLD
from ..results.own_files import REPORT_NAME
from ..results.report.objects import ObjectTally, ScoreCounts
from ..results.report.summary import Report
from ..results.report.tally import Counts, Example, ImageTally, PixelTally
from .hooks import THRESHOLD_KEY, display_threshold
from .samples import SampleHook, image_as_seen

_COCOS_CAPS = (100, 1000)


def _true_objects(info: dict[str, Any], classes: list[str], shape: Any, with_masks: bool) -> tuple[Labels, np.ndarray]:
    """The objects and their crowd flags, from the data set: a sample has them only as its pipeline left them."""
    objects = info["instances"]
    boxes = np.array([true["bbox"] for true in objects], np.float64).reshape(-1, 4)
    truth = Labels(classes, np.array([true["bbox_label"] for true in objects], np.int64), boxes=boxes)
    if with_masks:
        masks = (true.get("mask") or [rectangle(*true["bbox"])] for true in objects)
        truth.masks = [as_run_lengths(mask, shape[1], shape[0]) for mask in masks]
    return truth, np.array([true.get("ignore_flag", 0) for true in objects], bool)


class ReportHook(SampleHook):
    """It reads the samples and the config, never the model. Unless it ``writes``, it only chooses the threshold."""

    has_reported = False

    def __init__(self, writes: bool = True) -> None:
        self._writes = writes
        self._tally: ObjectTally | PixelTally | ImageTally | None = None
        self._scores: ScoreCounts | None = None

    def start(self, runner: Any, is_test: bool) -> None:
        self._tally = None
        try:
            self._task = task_of(runner.cfg)
        except InputError:  # Another library's model.
            return
        metrics = list(dicts_in(runner.cfg.get("test_evaluator" if is_test else "val_evaluator")))

        def setting(name: str, default: Any) -> Any:
            return next((metric[name] for metric in metrics if name in metric), default)

        count = class_count(runner.cfg) or 0
        self._names = self.classes + [str(label) for label in range(len(self.classes), count)]
        self._with_masks = any("segm" in str(metric.get("metric")) for metric in metrics)
        if setting("format_only", False) or not self._names:  # Then there is no truth to compare with.
            return
        if self._task == "det" and (self._writes or not is_test):
            caps = setting("proposal_nums", _COCOS_CAPS)
            self._tally = ObjectTally(self._names, sorted({caps[0], caps[-1]}))
        elif self._task == "seg" and self._writes:
            self._tally = PixelTally(len(self._names), setting("ignore_index", IGNORED))
        elif self._task == "cls" and self._writes:
            self._tally = ImageTally()

    def _example(self, index: int, sample: Any) -> Example | None:
        """``None`` for the kinds of model and data that have no report, such as several labels for an image."""
        names, shape, fields = self._names, sample.get("ori_shape"), sample.to_dict()
        crowds = np.zeros(0, bool)
        if self._task == "det" and "bboxes" in fields.get("pred_instances", ()):
            if "instances" not in (info := self.dataset.get_data_info(index)):
                return None
            truth, crowds = _true_objects(info, names, shape, self._with_masks)
        elif self._task == "seg" and {"gt_sem_seg", "pred_sem_seg"} <= fields.keys():
            truth = Labels(names, label_map=fields["gt_sem_seg"]["data"][0].cpu().numpy())
        elif self._task == "cls" and "pred_score" in fields and len(fields.get("gt_label", ())) == 1:
            truth = Labels(names, fields["gt_label"].cpu().numpy())
        else:
            return None
        found = Labels.from_prediction(fields, names)
        for labels in (truth.labels, found.labels):
            if labels is not None and not ((labels >= 0) & (labels < len(names))).all():
                return None
        return Example(index, sample.get("img_path"), shape, truth, found, crowds)

    def see(self, runner: Any, index: int, sample: Any) -> None:
        if self._tally is None:
            return
        if (example := self._example(index, sample)) is None:
            self._tally = None
        else:
            self._tally.add(example)

    def _gather_scores(self) -> None:
        """Every rank takes part, and all drop the report if one cannot make it."""
        parts = all_gather_object((self._tally is not None, getattr(self._tally, "scores", None)))
        if not all(is_counted for is_counted, _ in parts):
            self._tally = None
        is_detector = isinstance(self._tally, ObjectTally)
        self._scores = sum((scores for _, scores in parts), ScoreCounts()) if is_detector else None

    def after_val_epoch(self, runner: Any, metrics: dict[str, Any] | None = None) -> None:
        self._gather_scores()
        if self._scores is not None:
            best = self._scores.best()
            runner.display_threshold = best[0] if best else None

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if (threshold := display_threshold(runner)) is not None:
            meta = checkpoint["meta"]
            meta["dataset_meta"] = {**meta.get("dataset_meta", {}), THRESHOLD_KEY: threshold}

    def after_run(self, runner: Any) -> None:
        self._tally = None

    def after_train(self, runner: Any) -> None:
        self._report(runner, {"epoch": runner.epoch, "iter": runner.iter})

    def after_test(self, runner: Any) -> None:
        self._gather_scores()
        if self._report(runner, {"checkpoint": runner.cfg.get("load_from") or lookup(runner.cfg, "model.path")}):
            runner.logger.info(f"Report: {Path(runner.work_dir, REPORT_NAME)}")

    def _image(self, runner: Any, example: Example) -> np.ndarray | None:
        if example.path is None:  # CIFAR's are in memory.
            return self.dataset.get_data_info(example.index).get("img")
        try:
            return image_as_seen(example.path, example.shape, runner.cfg) if os.path.isfile(example.path) else None
        except InputError:  # A pipeline of the user's may read files that we cannot.
            return None

    def _report(self, runner: Any, about: dict[str, Any]) -> bool:
        if self._tally is None or not self._writes:
            return False
        threshold = None
        if isinstance(self._tally, ObjectTally):
            stored = display_threshold(runner)
            threshold = DEFAULT_THRESHOLD if stored is None else stored
            parts = all_gather_object(self._tally.counts(threshold))
        else:
            parts = all_gather_object(self._tally.counts())
        if is_main_process():
            from ..results.report.folder import write_report  # Only the first rank pays for importing matplotlib.

            report = Report(self._task, self._names, Counts.merged(parts), self._scores, threshold)
            runner.logger.info(f"By class, on {report.counts.images} images:\n{report.text()}")
            write_report(report, Path(runner.work_dir, REPORT_NAME), about, functools.partial(self._image, runner))
        self.has_reported = True
        return True
