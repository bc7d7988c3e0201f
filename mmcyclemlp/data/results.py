"""Write predictions: pictures, index PNGs, and JSON that grows on disk rather than in memory."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from PIL import Image

from ..checkpoints import replacing
from .drawing import palette
from .labels import Labels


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


def records(
    labels: Labels, path: str, image_id: int, name: str, out_dir: Path, category_ids: Sequence[int]
) -> list[dict[str, Any]]:
    """The JSON records of one image's prediction. A label map is saved as ``out_dir/masks/name.png``."""
    if labels.label_map is not None:
        mask = Image.fromarray(labels.label_map)
        if mask.mode == "L":  # The pixels stay class indices; the palette only makes them visible.
            mask.putpalette([level for colour in palette(len(labels.classes)) for level in colour])
        (out_dir / "masks").mkdir(parents=True, exist_ok=True)
        mask.save(out_dir / "masks" / f"{name}.png")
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


class Append(Protocol):
    def __call__(self, record: dict[str, Any], /) -> None: ...


@contextmanager
def json_list(path: Path) -> Iterator[Append]:
    """Yields a function that appends to the JSON list in ``path``."""
    with replacing(path) as partial, partial.open("w", encoding="ascii") as file:
        separators = iter(["\n"])
        file.write("[")
        yield lambda record: print(next(separators, ",\n"), json.dumps(record), sep="", end="", file=file)
        file.write("\n]\n")


def write_json(path: str | Path, content: Any) -> None:
    """Save a small report."""
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=2, default=float) + "\n", encoding="ascii")
