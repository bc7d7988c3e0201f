"""The mmseg data set for the pair lists that ``masks.read`` writes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmseg.datasets import BaseSegDataset


class ListedSegDataset(BaseSegDataset):
    """``ann_file`` is JSON with ``pairs`` of image and mask paths, and a ``label_map`` for the mask values."""

    def __init__(self, pipeline: Sequence[Any] = (), **kwargs: Any) -> None:
        # The listing says what the values mean. mmseg fails if a step of the recipe says otherwise.
        steps = [
            {key: value for key, value in step.items() if key != "reduce_zero_label"}
            if isinstance(step, dict)
            else step
            for step in pipeline
        ]
        super().__init__(pipeline=steps, **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        listing = json.loads(Path(self.ann_file).read_bytes())
        label_map = dict(listing["label_map"])
        # Dropping label 0 is one pass in mmseg; a map of 150 labels is 150 passes.
        drops_zero = label_map == {0: 255} | {label + 1: label for label in range(len(self.metainfo["classes"]))}
        coding = {"label_map": None if drops_zero else label_map, "reduce_zero_label": drops_zero}
        return [
            {"img_path": image, "seg_map_path": mask, "seg_fields": [], **coding} for image, mask in listing["pairs"]
        ]
