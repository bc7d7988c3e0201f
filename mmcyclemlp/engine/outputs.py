"""Save the predictions and pictures of a test run, in the forms that ``predict`` writes."""

import functools
from pathlib import Path
from typing import Any

from mmengine.dist import barrier, collect_results, get_dist_info, is_main_process

from ..config.settings import task_of
from ..data.labels import Labels
from ..results.drawing import DEFAULT_THRESHOLD
from ..results.json_files import json_list
from ..results.writer import PredictionWriter
from .hooks import display_threshold
from .samples import SampleHook, image_as_seen


class SaveOutputsHook(SampleHook):
    """Writes predictions to ``out_dir`` and pictures to ``show_dir``, in validation and testing."""

    priority = "BELOW_NORMAL"  # After a validation's threshold is chosen.

    def __init__(self, out_dir: str | None = None, show_dir: str | None = None) -> None:
        self.out_dir, self.show_dir = out_dir, show_dir

    def _writer_for(self, runner: Any, dataset: Any) -> PredictionWriter:
        paths = [(dataset.get_data_info(i).get("img_path") or f"{i}") for i in range(len(dataset))]
        mask_root = Path(self.out_dir) if self.out_dir and task_of(runner.cfg) == "seg" else None
        category_ids = getattr(dataset, "cat_ids", range(1, len(dataset.metainfo["classes"]) + 1))
        picture_dir, threshold = Path(self.show_dir) if self.show_dir else None, display_threshold(runner)
        writer = PredictionWriter(
            paths, category_ids, mask_root, picture_dir, DEFAULT_THRESHOLD if threshold is None else threshold
        )
        barrier()  # A file that another rank is writing has no mark yet.
        return writer

    def before_train(self, runner: Any) -> None:
        if runner.val_loop is not None:  # So that a folder is refused now, not after an epoch.
            self._writer_for(runner, runner.val_dataloader.dataset)

    def start(self, runner: Any, is_test: bool) -> None:
        # A detector's validation is drawn at its own threshold, which is known only at its end.
        is_deferred = not is_test and task_of(runner.cfg) == "det"
        self._writer = None if is_deferred else self._writer_for(runner, self.dataset)
        self._deferred: list[tuple] = []
        self._records: list[list[dict[str, Any]]] = []

    def see(self, runner: Any, index: int, sample: Any) -> None:
        labels = Labels.from_prediction(sample.to_dict(), self.classes)
        path = self.dataset.get_data_info(index).get("img_path")
        read = functools.partial(image_as_seen, path, sample.get("ori_shape"), runner.cfg)
        prediction = (index, labels, sample.get("img_id", index), read)
        if self._writer is None:
            self._deferred.append(prediction)
        else:
            self._write(self._writer, prediction)

    def _write(self, writer: PredictionWriter, prediction: tuple) -> None:
        records = writer.write(*prediction)
        self._records.append(records if self.out_dir else [])

    def _after_epoch(self, runner: Any, mode: str = "train") -> None:
        if mode == "train":
            return
        writer = self._writer or self._writer_for(runner, self.dataset)
        while self._deferred:
            self._write(writer, self._deferred.pop(0))
        if not self.out_dir:
            return
        padding = [[]] * (-(-len(writer.paths) // get_dist_info()[1]) - len(self._records))  # type: ignore[var-annotated]
        gathered = collect_results(self._records + padding, len(writer.paths), "gpu")  # Needs no shared folder.
        if is_main_process():
            with json_list(Path(self.out_dir, "predictions.json")) as append:
                for record in (record for image in gathered for record in image):
                    append(record)
