"""The short table with which a command starts: each setting, its value, and who set it."""

from collections.abc import Iterable
from typing import NamedTuple

from mmengine.logging import print_log

from .origins import Author, Origin


class Setting(NamedTuple):
    name: str
    value: str
    source: str


def setting(name: str, value: object, origins: Iterable[Origin | None]) -> Setting:
    """A row. Where a recipe's value was partly replaced, it names those who replaced it."""
    known = [origin for origin in origins if origin is not None]
    later = [origin for origin in known if origin.author not in (Author.RECIPE, Author.STOCK)]
    return Setting(name, str(value), "; ".join(dict.fromkeys(map(str, later or known[:1]))) or "the default")


def show_settings(settings: Iterable[Setting], recipe: str | None = None) -> None:
    rows = [Setting("setting", "value", "source"), *settings]
    name_width, value_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    lines = (f"  {name:{name_width}}  {value:{value_width}}  {source}" for name, value, source in rows)
    title = f"Settings (the recipe is {recipe}):" if recipe else "Settings:"
    print_log("\n".join([title, *lines]), "current")
