"""JSON reports, and lists that grow on disk rather than in memory."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..system import replacing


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
