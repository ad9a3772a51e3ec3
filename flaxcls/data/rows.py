"""The one shape that every format is read into: named columns and numbered rows of strings."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

Row: TypeAlias = tuple[int, list[str]]

# Layouts and columns are guessed from this many rows, then checked against all of them.
SAMPLE_ROWS = 1000

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Table:
    """A file or frame. `rows()` yields each row's number and cells, and can be called again."""

    name: str
    columns: list[str]
    layout: str
    rows: Callable[[], Iterator[Row]]
    has_header: bool = True
    numbered_by: str = "line"
    # The `data.*` options that have a meaning for this format.
    settings: tuple[str, ...] = ()

    def place(self, number: int) -> str:
        return f"{self.name}, {self.numbered_by} {number}"


def as_cell(value: Any) -> str:
    """A typed value as a cell: a missing one is empty, and a list or an object is JSON."""
    if type(value) is str and value.isascii():  # most cells, and several times as fast
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    elif isinstance(value, (list, tuple, dict)):
        value = json.dumps(value, ensure_ascii=False, default=as_cell, skipkeys=True)
    # Half of an emoji, left by cutting a text short, cannot be tokenised or written out.
    return _SURROGATE.sub("\ufffd", str(value))


def column_names(header: Iterable[Any]) -> list[str]:
    """Unique names: a blank one becomes its number, and a repeated one `name (2)`."""
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = spelling = as_cell(cell).strip() or str(number)
        copy = 1
        while name in names:
            copy += 1
            name = f"{spelling} ({copy})"
        names[name] = None
    return list(names)


def is_blank(cells: Iterable[str]) -> bool:
    return not "".join(cells).strip()


def quote(cell: str) -> str:
    """A cell short enough for a message."""
    return repr(cell if len(cell) <= 60 else cell[:57] + "...")


def listing(names: Iterable[str], most: int = 30) -> str:
    quoted = [quote(name) for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more
