"""Read a list of classes: bare names, or a table that gives each its mask value or its colour."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError, first_few
from .files import read_lines

_CVAT_LINE = re.compile(r"(.+?)\s*:\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(?::.*)?")  # name:r,g,b:parts:actions
_NUMBER = r"-?[0-9]{1,10}(?:\.0*)?"  # Spreadsheets and pandas write 1 as 1.0.
_PLAIN_HEADERS = ("classes", "class name", "class_name", "class names", "class_names")  # No class is called so.
_NAME_HEADERS = ("name", "names", "class", "label", "labels", *_PLAIN_HEADERS)
_SPACED_LAYOUTS = ((4, 0), (1, 3), (3, 0), (0, 4), (0, 3), (1, 0), (0, 1))  # Numbers before and after the name.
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
    return bool(re.fullmatch(_NUMBER, cell))


def _table(names: list[str], cells: list[list[str]]) -> ClassTable:
    """``cells`` are, for each name, its value, its r,g,b, or both."""
    numbers = [[int(float(cell)) for cell in row] for row in cells]
    values = None if len(numbers[0]) == 3 else [row[0] for row in numbers]
    colours = None if len(numbers[0]) == 1 else [colour(row[-3:]) for row in numbers]
    return ClassTable(names, values, colours)


def _from_rows(rows: list[list[str]], source: object) -> ClassTable | None:
    """``None`` unless the rows, after any header, each hold a name and numbers."""
    start = next((i for i, row in enumerate(rows) if any(map(_is_number, row))), len(rows))
    header, rows = [cell.lower() for cell in rows[start - 1]] if start else [], rows[start:]
    if start > max(2, len(rows)) or not rows or min(map(len, rows)) < 2:
        return None
    columns = [i for i in range(len(rows[0])) if any(row[i] for row in rows if i < len(row))]
    numeric = [i for i in columns if all(_is_number(row[i]) for row in rows if i < len(row) and row[i])]
    titled = [i for i, title in enumerate(header) if title in _NAME_HEADERS]
    name_column = next((i for i in (*titled, *columns) if i in columns and i not in numeric), next(iter(titled), None))
    numeric = [i for i in numeric if i != name_column]
    if name_column is None or not numeric:
        return None
    for row in rows:
        if not all(i < len(row) and row[i] for i in (name_column, *numeric)):
            raise InputError(f"{source}: the row {','.join(row)!r} does not have the columns of the first row")
    if len(numeric) not in (1, 3, 4):
        raise InputError(
            f"{source}: a class table takes a name with a value, or with r,g,b; found {','.join(rows[0])!r}"
        )
    return _table([row[name_column] for row in rows], [[row[i] for i in numeric] for row in rows])


def _spaced_rows(lines: list[str]) -> ClassTable | None:
    """``None`` unless every line is a name with the same count of numbers around it."""
    for before, after in _SPACED_LAYOUTS if lines else ():
        pattern = re.compile(rf"((?:{_NUMBER}\s+){{{before}}})(.+?)((?:\s+{_NUMBER}){{{after}}})")
        rows = [row for line in lines if (row := pattern.fullmatch(line))]
        if len(rows) == len(lines):
            return _table([row[2] for row in rows], [(row[1] + row[3]).split() for row in rows])
    return None


def _from_spaced(lines: list[str], source: object) -> ClassTable | None:
    """A table that only spaces divide. ``None`` for names that have numbers in them, such as ``10 rupees``."""
    table = _spaced_rows(lines) or _spaced_rows(lines[1:])
    if table is None:
        return None
    titles = lines[0].lower().lstrip("#").split() if len(table.names) < len(lines) else []
    if table.colours or (len(titles) > 1 and set(titles) & set(_NAME_HEADERS)):
        return table
    if len(set(table.names)) < len(table.names):
        return None
    values = set(table.values or ()) - {-1, 255}
    if 0 in values:
        return table
    if len(values) > 1 and max(values) <= len(table.names):
        raise InputError(
            f"{source}: the number in {lines[-1]!r} may be the class's value, or a part of its name. "
            "Write each line as value,name."
        )
    return None


def _without_header(lines: list[str], source: object) -> list[str]:
    """A file of bare names, where a header would become the first class and shift the others."""
    title = lines[0].lower().strip("#: ")
    is_comment = re.match("#+[A-Za-z]", lines[0]) and not lines[-1].startswith("#")
    is_marked = title != lines[0].lower() or str(source).lower().endswith(".csv")
    if len(lines) > 1 and (is_comment or title in (_NAME_HEADERS if is_marked else _PLAIN_HEADERS)):
        return lines[1:]
    if len(lines) > 1 and title in _NAME_HEADERS:
        raise InputError(
            f"{source}: its first line, {lines[0]!r}, may be a header or a class. Remove a header; for a class, "
            "write each line as value,name."
        )
    return lines


def _from_names(lines: list[str], source: object, is_file: bool) -> ClassTable:
    if is_file:
        lines = [line.strip(",;\t ") for line in lines]  # A spreadsheet's empty columns.
        if table := _from_spaced(lines, source):
            return table
        lines = _without_header(lines, source)
    if lines[0] == "__ignore__" and len(lines) > 1:  # LabelMe counts from -1.
        return ClassTable(lines[1:], list(range(len(lines) - 1)))
    return ClassTable(lines)


def parse_classes(lines: Sequence[str], source: object, is_file: bool = True) -> ClassTable:
    """Bare names, ``name:r,g,b``, or a table. Only a file's names may have a header, or values set off by spaces."""
    lines = [unicodedata.normalize("NFC", str(line)) for line in lines if str(line).strip(",;\t ")]
    if not lines:
        raise InputError(f"{source}: it names no class")
    if rows := [match for line in lines if (match := _CVAT_LINE.fullmatch(line))]:
        table = ClassTable([row[1] for row in rows], None, [colour(map(int, row.groups()[1:])) for row in rows])
    else:
        delimiters = ",;\t" + ":" * lines[-1][0].isdigit()  # "0: sky" is a row, but "size:10" is a name.
        grids = (csv.reader(lines, delimiter=delimiter, skipinitialspace=True) for delimiter in delimiters)
        tables = (_from_rows([[cell.strip() for cell in row] for row in grid], source) for grid in grids)
        table = next(filter(None, tables), None) or _from_names(lines, source, is_file)
    for column in filter(None, table):
        if twice := [item for item, count in Counter(column).items() if count > 1]:  # type: ignore[call-overload]
            raise InputError(f"{source}: it gives {first_few(twice)} twice")
    return table


def read_classes(path: Path) -> ClassTable:
    return parse_classes(read_lines(path), path)
