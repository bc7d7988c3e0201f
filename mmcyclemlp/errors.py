"""The one exception that commands print without a traceback."""

from collections.abc import Iterable


class InputError(ValueError):
    """A file or a setting that the user can mend. The message names it and the cause."""


def first_few(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """The first few of ``items``, and how many more there are."""
    texts = [str(item) for item in items]
    return separator.join(texts[:limit] + ([f"and {len(texts) - limit} more"] if len(texts) > limit else []))
