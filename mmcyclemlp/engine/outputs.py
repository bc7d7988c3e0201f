"""Save the predictions and pictures of a test run, in the forms that ``predict`` writes."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import barrier, collect_results, get_dist_info, is_main_process
from mmengine.hooks import Hook

from ..data.images import read_image
from ..data.labels import Labels
from ..results.json_files import json_list
from ..results.writer import PredictionWriter
from .hooks import bare_model


def _image_as_seen(path: str, sample: Any, config: Any) -> Any:
    """With or without its EXIF rotation, as the model saw it."""
    read = functools.partial(read_image, path, white_level=config.get("image_white_level"))
    image = read()
    return image if image.shape[:2] == tuple(sample.get("ori_shape", image.shape[:2])) else read(upright=False)


class SaveOutputsHook(Hook):
    """Writes predictions to ``out_dir`` and pictures to ``show_dir``, in validation and testing."""

    def __init__(self, out_dir: str | None = None, show_dir: str | None = None) -> None:
        self.out_dir, self.show_dir = out_dir, show_dir

    def _start(self, runner: Any, loader: Any) -> None:
        dataset = loader.dataset
        paths = [(dataset.get_data_info(i).get("img_path") or f"{i}") for i in range(len(dataset))]
        mask_root = Path(self.out_dir) if self.out_dir and hasattr(bare_model(runner.model), "decode_head") else None
        category_ids = getattr(dataset, "cat_ids", range(1, len(dataset.metainfo["classes"]) + 1))
        self._writer = PredictionWriter(paths, category_ids, mask_root, Path(self.show_dir) if self.show_dir else None)
        barrier()  # A file that another rank is writing has no mark yet.
        self._classes = dataset.metainfo["classes"]
        self._indices = iter(loader.sampler)
        self._records: list[list[dict[str, Any]]] = []

    def before_train(self, runner: Any) -> None:
        if runner.val_loop is not None:  # So that a folder is refused now, not after an epoch.
            self._start(runner, runner.val_dataloader)

    def before_test_epoch(self, runner: Any) -> None:
        self._start(runner, runner.test_dataloader)

    def before_val_epoch(self, runner: Any) -> None:
        self._start(runner, runner.val_dataloader)

    def _after_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None, mode: str = "train"
    ) -> None:
        if mode != "train":
            self._save(runner, outputs)

    def _save(self, runner: Any, outputs: Sequence[Any]) -> None:
        rank, world_size = get_dist_info()
        for sample, index in zip(outputs, self._indices, strict=False):
            if len(self._records) * world_size + rank >= len(self._writer.paths):  # The sampler's padding.
                return
            labels = Labels.from_prediction(sample.to_dict(), self._classes)
            read = functools.partial(_image_as_seen, self._writer.paths[index], sample, runner.cfg)
            records = self._writer.write(index, labels, sample.get("img_id", index), read)
            self._records.append(records if self.out_dir else [])

    def _after_epoch(self, runner: Any, mode: str = "train") -> None:
        if mode == "train" or not self.out_dir:
            return
        padding = [[]] * (-(-len(self._writer.paths) // get_dist_info()[1]) - len(self._records))  # type: ignore[var-annotated]
        gathered = collect_results(self._records + padding, len(self._writer.paths), "gpu")  # Needs no shared folder.
        if is_main_process():
            with json_list(Path(self.out_dir, "predictions.json")) as append:
                for record in (record for image in gathered for record in image):
                    append(record)
