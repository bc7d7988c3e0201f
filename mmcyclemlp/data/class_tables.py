"""Read a list of classes: bare names, or a table that gives each its mask value or its colour."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError, some
from .files import read_lines

_CVAT_LINE = re.compile(r"(.+?)\s*:\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(?::.*)?")  # name:r,g,b:parts:actions
_NAME_HEADERS = ("name", "names", "class", "classes", "class name", "class_name", "label", "labels")
_NO_CLASS_NAMES = ("void", "unlabelled", "unlabeled", "ignore", "ignored")


class ClassTable(NamedTuple):
    """``values`` and ``colours`` (``#rrggbb``) are ``None`` unless the table gives them."""

    names: list[str]
    values: list[int] | None = None
    colours: list[str] | None = None


def colour(rgb: Iterable[int]) -> str:
    return "#{:02x}{:02x}{:02x}".format(*rgb)


def means_no_class(name: str) -> bool:
    return name.strip("_").lower() in _NO_CLASS_NAMES


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]{1,10}", cell))


def _from_rows(rows: list[list[str]], source: object) -> ClassTable | None:
    """``None`` unless the rows, after any header, each hold a name and numbers."""
    start = next((i for i, row in enumerate(rows) if any(map(_is_number, row))), len(rows))
    header, rows = [cell.lower() for cell in rows[start - 1]] if start else [], rows[start:]
    if start > max(2, len(rows)) or not rows or min(map(len, rows)) < 2:
        return None
    columns = range(len(rows[0]))
    numeric = [i for i in columns if all(_is_number(row[i]) for row in rows if i < len(row))]
    titled = [i for i, title in enumerate(header) if title in _NAME_HEADERS]
    name_column = next((i for i in (*titled, *columns) if i in columns and i not in numeric), next(iter(titled), None))
    numeric = [i for i in numeric if i != name_column]
    if name_column is None or not numeric:
        return None
    for row in rows:
        if len(row) <= max(name_column, *numeric, 0):
            raise InputError(f"{source}: the row {','.join(row)!r} does not have the columns of the first row")
    if len(numeric) not in (1, 3, 4):
        raise InputError(
            f"{source}: a class table takes a name with a value, or with r,g,b; found {','.join(rows[0])!r}"
        )
    values = None if len(numeric) == 3 else [int(row[numeric[0]]) for row in rows]
    colours = None if len(numeric) == 1 else [colour(int(row[i]) for i in numeric[-3:]) for row in rows]
    return ClassTable([row[name_column] for row in rows], values, colours)


def parse_classes(lines: Sequence[str], source: object) -> ClassTable:
    """Lines of bare names, of ``name:r,g,b``, or of a table with or without a header."""
    lines = [unicodedata.normalize("NFC", str(line)) for line in lines if str(line).strip(",; ")]
    if not lines:
        raise InputError(f"{source}: it names no class")
    if rows := [match for line in lines if (match := _CVAT_LINE.fullmatch(line))]:
        table = ClassTable([row[1] for row in rows], None, [colour(map(int, row.groups()[1:])) for row in rows])
    else:
        delimiters = ",;\t" + ":" * lines[-1][0].isdigit()  # "0: sky" is a row, but "size:10" is a name.
        grids = (csv.reader(lines, delimiter=delimiter, skipinitialspace=True) for delimiter in delimiters)
        tables = (_from_rows([[cell.strip() for cell in row] for row in grid], source) for grid in grids)
        has_header = str(source).endswith(".csv") and lines[0].lower() in _NAME_HEADERS
        table = next(filter(None, tables), ClassTable(lines[has_header:]))
    for column in filter(None, table):
        if twice := [item for item, count in Counter(column).items() if count > 1]:  # type: ignore[call-overload]
            raise InputError(f"{source}: it gives {some(twice)} twice")
    return table


def read_classes(path: Path) -> ClassTable:
    return parse_classes(read_lines(path), path)
