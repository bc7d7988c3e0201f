"""The one loader of models. An ONNX file loads without torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from .onnx_predictor import OnnxPredictor, is_onnx

if TYPE_CHECKING:
    from ..config.files import ConfigSource


def refuse_other_kinds_flags(path: str | Path, runtime: str | None, device: str | None, **of_checkpoints: Any) -> None:
    """``of_checkpoints`` are the flags that only a checkpoint takes."""
    if not is_onnx(path):
        if runtime:
            raise InputError(f"--runtime is for ONNX files. `mmcyclemlp export` makes one from {path}.")
        return
    given = [name for name, value in {"device": device not in (None, "cpu"), **of_checkpoints}.items() if value]
    if given:
        flag = given[0].replace("_", "-")
        raise InputError(f"{path}: an ONNX file runs on the CPU as it was exported, so it takes no --{flag}")


def load_model(
    config: "ConfigSource | None",
    checkpoint: str | Path,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    *,
    img_size: int | None = None,
    white_level: int | None = None,
    backbone_only: bool = False,
    amp: bool = False,
    runtime: str | None = None,
) -> Any:
    """A model ready for ``predict``. A checkpoint's is a module with ``cfg`` and ``dataset_meta``.

    Args:
        config: A config's path or name. ``None`` takes the one in the checkpoint, which ours have.
        checkpoint: A path or a URL. Every tensor of the model must be in it. Its classes and preprocessing apply,
            unless you set others. Or the path of an exported ``.onnx`` file.
        device: By default, a GPU if there is one.
        cfg_options: Overrides, such as ``{"model.test_cfg.score_thr": 0.2}``.
        img_size: A detector's long side, a segmenter's short side, or a classifier's crop.
        white_level: The value that is white in 16-bit images.
        backbone_only: Load the backbone's weights alone, and leave the rest random.
        amp: Predict in mixed precision: float16 on a GPU, and bfloat16 on a CPU that has it.
        runtime: For an ONNX file, ``onnxruntime`` (the default) or ``openvino``.
    """
    settings: dict[str, Any] = {"cfg_options": cfg_options, "img_size": img_size, "backbone_only": backbone_only}
    refuse_other_kinds_flags(checkpoint, runtime, device, config=config is not None, **settings)
    if is_onnx(checkpoint):
        return OnnxPredictor(checkpoint, runtime, amp, white_level)
    from .model import load_checkpoint

    return load_checkpoint(config, checkpoint, device, white_level=white_level, amp=amp, **settings)
