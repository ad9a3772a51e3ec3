"""Finds where a grid's data starts, below any titles and the header."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from flaxcls.data import clues
from flaxcls.data.rows import Row, column_names

_MOST_TITLES = 10
_NAME = re.compile(r"[\w#][\w#./()（）-]{0,30}( [\w#./()-]{1,15}){0,2}")


@dataclass(frozen=True)
class Header:
    """The row that names the columns. Without one, `number` is 0 and there are no cells."""

    number: int
    cells: list[str]
    recognised: bool = False

    def columns(self, width: int) -> list[str]:
        return column_names((self.cells + [""] * width)[:width])

    def describe(self, numbered_by: str) -> str:
        return f"header on {numbered_by} {self.number}" if self.number else "no header"


NO_HEADER = Header(0, [])


@dataclass(frozen=True)
class HeaderFinder:
    """`present` is `data.header`, and `names` are the folded names that a header may hold."""

    present: bool | None
    names: Collection[str]

    def find(self, sample: Sequence[Row]) -> Header:
        """The header among the first rows of a grid, none of which is blank."""
        if self.present is False or not sample:
            return NO_HEADER
        rows = [[cell.strip() for cell in cells] for _, cells in sample]
        top = rows[: _MOST_TITLES + 1]
        # A title is one cell, or anything at all above a row that is plainly the header.
        below_titles = next((i for i, row in enumerate(top) if len(clues.filled(row)) > 1), 0)
        plain = [i for i, row in enumerate(top) if len(self._known(row)) > 1]
        for index in dict.fromkeys([*plain[:1], below_titles, 0]):
            first = rows[index]
            beneath = transpose([row for row in rows[index + 1 :] if row != first])
            columns = list(zip_longest(first, beneath[: len(first)], fillvalue=()))
            # A class may well be called `question`, but then it comes again further down.
            recognised = any(cell in self._known(first) and cell not in c for cell, c in columns)
            if recognised or self.present or _stands_apart(first, beneath):
                return Header(sample[index][0], first, recognised)
        return NO_HEADER

    def _known(self, row: list[str]) -> set[str]:
        return {cell for cell in row if clues.fold_name(cell) in self.names}


def transpose(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Each column's cells, without the empty ones."""
    return [clues.filled(column) for column in zip_longest(*rows, fillvalue="")]


def _stands_apart(first: list[str], beneath: list[list[str]]) -> bool:
    """Whether a row of unfamiliar words is unlike the rows beneath it."""
    columns = [(cell, column) for cell, column in zip(first, beneath, strict=False) if cell]
    if len(columns) < 2:
        return False
    if first == [str(number) for number in range(len(first))]:  # what pandas calls unnamed columns
        return True
    if any(cell in column or clues.is_number(cell) for cell, column in columns):
        return False
    if any(clues.holds_numbers(column) and len(column) > 2 for _, column in columns):
        return True
    if any(clues.holds_categories(column) for _, column in columns):
        return all(_NAME.fullmatch(cell) for cell, _ in columns)
    return all(re.fullmatch(r"[a-z][a-z0-9_]*", cell) for cell, _ in columns) and any(
        clues.holds_words(column) for _, column in columns
    )
