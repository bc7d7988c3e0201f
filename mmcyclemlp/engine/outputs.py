"""Save the predictions and pictures of a test run, in the forms that ``predict`` writes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import barrier, collect_results, get_dist_info, is_main_process
from mmengine.hooks import Hook

from ..data.images import read_image
from ..data.labels import Labels
from ..results.drawing import draw
from ..results.pictures import require_replaceable, save_picture
from ..results.predictions import json_list, mask_path, output_names, records
from .hooks import bare_model


class SaveOutputsHook(Hook):
    """Writes predictions to ``out_dir`` and pictures to ``show_dir``, in validation and testing."""

    def __init__(self, out_dir: str | None = None, show_dir: str | None = None) -> None:
        self.out_dir, self.show_dir = out_dir, show_dir

    def _start(self, runner: Any, loader: Any) -> None:
        dataset = loader.dataset
        self._paths = [(dataset.get_data_info(i).get("img_path") or f"{i}") for i in range(len(dataset))]
        self._names = output_names(self._paths)
        if self.out_dir and hasattr(bare_model(runner.model), "decode_head"):
            require_replaceable(mask_path(self.out_dir, name) for name in self._names)
        if self.show_dir:
            require_replaceable(Path(self.show_dir, f"{name}.jpg") for name in self._names)
        barrier()  # A file that another rank is writing has no mark yet.
        self._classes = dataset.metainfo["classes"]
        self._category_ids = getattr(dataset, "cat_ids", [])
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
            if len(self._records) * world_size + rank >= len(self._names):  # The sampler's padding.
                return
            labels, path, name = (
                Labels.from_prediction(sample.to_dict(), self._classes),
                self._paths[index],
                self._names[index],
            )
            image_id = sample.get("img_id", index)
            self._records.append(
                records(labels, path, image_id, name, Path(self.out_dir), self._category_ids) if self.out_dir else []
            )
            if self.show_dir and Path(path).is_file():
                white_level = runner.cfg.get("image_white_level")
                image = read_image(path, white_level=white_level)
                if image.shape[:2] != tuple(sample.get("ori_shape", image.shape[:2])):
                    image = read_image(path, upright=False, white_level=white_level)
                save_picture(draw(image, labels), Path(self.show_dir, f"{name}.jpg"))

    def _after_epoch(self, runner: Any, mode: str = "train") -> None:
        if mode == "train" or not self.out_dir:
            return
        padding = [[]] * (-(-len(self._names) // get_dist_info()[1]) - len(self._records))  # type: ignore[var-annotated]
        gathered = collect_results(self._records + padding, len(self._names), "gpu")  # Needs no shared folder.
        if is_main_process():
            with json_list(Path(self.out_dir, "predictions.json")) as append:
                for record in (record for image in gathered for record in image):
                    append(record)
