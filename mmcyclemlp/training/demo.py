"""The demo: generated shapes, a narrow CycleMLP, and the same code as a real run."""

from pathlib import Path
from typing import Any

from PIL import Image

from ..checkpoints import best_checkpoint
from ..data.images import list_images
from ..data.splits import DataOptions
from ..data.synthetic import generate
from ..errors import InputError
from ..results.drawing import contact_sheet
from .run import train
from .testing import test

_TRAINING_IMAGES, _HELD_OUT_IMAGES, _PICTURES = 1600, 100, 8


def demo(task: str, work_dir: str | Path, cfg_options: dict[str, Any] | None = None) -> dict[str, Any]:
    """Train and test on generated data under ``work_dir``. Returns the held-out metrics."""
    work_dir = Path(work_dir)
    shapes, pictures = work_dir / f"shapes_{task}", work_dir / f"pictures_{task}"
    if any(work_dir.glob("*.pth")) and not shapes.is_dir():
        raise InputError(f"{work_dir} holds checkpoints that are not this demo's. Choose another --work-dir.")
    generate(shapes, task, _TRAINING_IMAGES, _HELD_OUT_IMAGES, size=64 if task == "cls" else 128)
    shared: dict[str, Any] = {"work_dir": work_dir, "data": DataOptions(str(shapes)), "cfg_options": cfg_options}
    train(f"demo_{task}", overwrite=True, **shared)
    metrics = test(f"demo_{task}", str(best_checkpoint(work_dir)), show_dir=pictures, **shared)
    contact_sheet([Image.open(path) for path in list_images(pictures)[:_PICTURES]]).save(work_dir / "predictions.png")
    return metrics
