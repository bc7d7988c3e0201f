"""Pipeline steps."""

from typing import Any

import numpy as np
from mmcv.transforms import LoadImageFromFile

from .images import read_image


class LoadImage(LoadImageFromFile):
    """Reads with ``read_image``: a damaged file stops the run by name, where OpenCV may return grey rows."""

    def __init__(self, white_level: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.white_level = white_level

    def transform(self, results: dict[str, Any]) -> dict[str, Any] | None:
        if self.backend_args or self.ignore_empty or not self.color_type.startswith("color"):
            return super().transform(results)
        if "img" not in results:
            results["img"] = read_image(
                results["img_path"], upright=self.color_type == "color", white_level=self.white_level
            )
        image = results["img"].astype(np.float32) if self.to_float32 else results["img"]
        return results | {"img": image, "img_shape": image.shape[:2], "ori_shape": image.shape[:2]}


def with_our_loader(config: Any, white_level: int | None) -> Any:
    """A copy of a pipeline, or of a config that holds one, with ``LoadImage`` for the stock loader.

    Configs keep the stock name, because OpenMMLab's inferencers look for it.
    """
    if type(config) in (list, tuple):
        return type(config)(with_our_loader(item, white_level) for item in config)
    if not isinstance(config, dict):
        return config
    if config.get("type") == "LoadImageFromFile":
        return type(config)(config, type=f"{__name__}.LoadImage", white_level=white_level)
    return type(config)({key: with_our_loader(value, white_level) for key, value in config.items()})
