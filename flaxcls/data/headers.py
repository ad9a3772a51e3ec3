"""Finds where a grid's data starts, below any titles and the header."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from flaxcls.data import clues
from flaxcls.data.rows import Row, column_names

_MOST_TITLES = 10
_LONGEST_NAME = 10_000  # folding a huge text to compare it would take seconds
_NAME = re.compile(r"[\w#][\w#./()（）-]{0,30}( [\w#./()-]{1,15}){0,2}")


@dataclass(frozen=True)
class Header:
    """The row that names the columns. Without one, `number` is 0 and there are no cells."""

    number: int
    cells: list[str]
    known_names: int = 0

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
        scores = [self._count_names(row, rows[index + 1 :]) for index, row in enumerate(top)]
        below_titles = next((i for i, row in enumerate(top) if len(clues.filled(row)) > 1), 0)
        # A title is one cell, or anything at all above a row that is plainly the header.
        found = [index for index, score in enumerate(scores) if score > 1]
        found += [index for index in (0, below_titles) if scores[index]]
        if self.present or _stands_apart(rows[below_titles], rows[below_titles + 1 :]):
            found.append(below_titles)
        return Header(sample[found[0]][0], rows[found[0]], scores[found[0]]) if found else NO_HEADER

    def _count_names(self, row: list[str], beneath: list[list[str]]) -> int:
        short = ((i, cell) for i, cell in enumerate(row) if len(cell) <= _LONGEST_NAME)
        known = [(i, cell) for i, cell in short if clues.fold_name(cell) in self.names]
        # A class may well be called `question`, but then it comes again further down.
        return sum(
            not any(other[i : i + 1] == [cell] and other != row for other in beneath)
            for i, cell in known
        )


def transpose(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Each column's cells, without the empty ones."""
    return [clues.filled(column) for column in zip_longest(*rows, fillvalue="")]


def _stands_apart(first: list[str], beneath: list[list[str]]) -> bool:
    """Whether a row of unfamiliar words is unlike the rows beneath it."""
    data = transpose([row for row in beneath if row != first])
    columns = [(cell, column) for cell, column in zip(first, data, strict=False) if cell]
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
    return all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", cell) for cell, _ in columns) and any(
        clues.holds_words(column) for _, column in columns
    )
