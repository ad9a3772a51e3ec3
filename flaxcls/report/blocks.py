"""The parts of a report, which the terminal, Markdown and HTML each show in their own way.

Every string in them is plain text, never markup, apart from a figure's SVG.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias


class Cell(NamedTuple):
    text: str
    tone: str = ""  # better, worse or faint
    shade: float = 0  # from 0 to 1, for a heat map


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Text:
    text: str
    tone: str = ""  # lead, warning or faint


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Table:
    """The first `words` columns are aligned left, and the others right."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    words: int = 1

    @property
    def cells(self) -> list[list[Cell]]:
        return [list(map(_cell, row)) for row in self.rows]


@dataclass(frozen=True)
class Figure:
    svg: str
    caption: str


@dataclass(frozen=True)
class Details:
    """Folded away until it is asked for, and left out where nothing can fold."""

    summary: str
    blocks: Sequence["Block"]


Block: TypeAlias = Heading | Text | Code | Table | Figure | Details


def printable(text: str) -> str:
    """Without line breaks, and without control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def _cell(value: Any) -> Cell:
    if isinstance(value, Cell):
        return value
    if isinstance(value, float):
        return Cell(f"{value:.4f}")
    if isinstance(value, int):
        return Cell(f"{value:,}")
    return Cell("-" if value is None else value)
