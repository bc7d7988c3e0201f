"""Write predictions: index PNGs, and JSON that grows on disk rather than in memory."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from ..data.labels import Labels
from ..system import replacing
from .drawing import palette
from .pictures import save_picture


def output_names(paths: Sequence[str]) -> list[str]:
    """A different name for each input: its stem, numbered from the second use on."""
    taken: set[str] = set()
    uses: dict[str, int] = {}
    names = []
    for path in paths:
        name = stem = Path(path).stem
        while name.casefold() in taken:  # Some file systems ignore case.
            uses[stem] = uses.get(stem, 1) + 1
            name = f"{stem}-{uses[stem]}"
        taken.add(name.casefold())
        names.append(name)
    return names


def mask_path(out_dir: str | Path, name: str) -> Path:
    """Where the label map of the image called ``name`` goes."""
    return Path(out_dir, "masks", f"{name}.png")


def records(
    labels: Labels, path: str, image_id: int, name: str, out_dir: Path, category_ids: Sequence[int]
) -> list[dict[str, Any]]:
    """The JSON records of one image's prediction. A label map is saved under ``out_dir``."""
    if labels.label_map is not None:
        mask = Image.fromarray(labels.label_map)
        if mask.mode == "L":  # The pixels stay class indices; the palette only makes them visible.
            mask.putpalette([level for colour in palette(len(labels.classes)) for level in colour])
        save_picture(mask, mask_path(out_dir, name))
        return [{"file_name": path, "mask": f"masks/{name}.png"}]
    assert labels.labels is not None and labels.scores is not None
    guesses = list(zip(labels.labels.tolist(), labels.names, labels.scores.tolist(), strict=True))
    if labels.boxes is None:
        return [{"file_name": path, "top": [{"label": i, "name": text, "score": score} for i, text, score in guesses]}]
    return [
        {
            "image_id": image_id,
            "file_name": path,
            "category_id": category_ids[label],
            "category": text,
            "score": score,
            "bbox": [left, top, right - left, bottom - top],
            **({} if labels.masks is None else {"segmentation": labels.masks[i]}),
        }
        for i, ((label, text, score), (left, top, right, bottom)) in enumerate(
            zip(guesses, labels.boxes.tolist(), strict=True)
        )
    ]


@contextmanager
def json_list(path: Path) -> Iterator[Callable[[dict[str, Any]], object]]:
    """Yields a function that appends to the JSON list in ``path``. A list that is cut short gets another name."""
    with replacing(path) as partial, partial.open("w", encoding="ascii") as file:
        separators = iter(["\n"])
        file.write("[")
        try:
            yield lambda record: file.write(next(separators, ",\n") + json.dumps(record))
        except BaseException:
            if next(separators, None) is None:
                file.write("\n]\n")
                partial.replace(path.with_stem(f"{path.stem}-incomplete"))
            raise
        file.write("\n]\n")


def write_json(path: str | Path, content: Any) -> None:
    """Save a small report."""
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=2, default=float) + "\n", encoding="ascii")
