"""CSV and its relatives. The separator is whichever one makes the table rectangular."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from flaxcls.data import clues
from flaxcls.data.files import TextFile
from flaxcls.data.headers import Header, HeaderFinder, transpose
from flaxcls.data.rows import SAMPLE_ROWS, Row, Table, is_blank, quote
from flaxcls.errors import UserError

_SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_SNAKE_CASE = re.compile(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)+")
_SETTINGS = ("encoding", "separator", "header")


class _BrokenRowError(UserError):
    def __init__(self, file: TextFile, line: int, problem: str) -> None:
        super().__init__(f"{file.name}, line {line}: {problem}")
        self.line = line


@dataclass(frozen=True)
class _Dialect:
    separator: str
    quoted: bool = True
    # A space follows each separator, so it may stand before an opening quote.
    spaced: bool = False

    def rows(self, file: TextFile) -> Iterator[Row]:
        """Every row, blank ones too, with the line that it starts on."""
        if not self.quoted:
            for number, line in enumerate(file.lines(), 1):
                yield number, line.removesuffix("\n").split(self.separator)
            return
        csv.field_size_limit(2**31 - 1)
        reader = csv.reader(
            file.lines(), delimiter=self.separator, skipinitialspace=self.spaced, strict=True
        )
        number = 1
        try:
            for cells in reader:
                yield number, cells
                number = reader.line_num + 1
        except csv.Error:
            raise _BrokenRowError(
                file,
                number,
                "a cell opens with a double quote that does not close at its end. Put the whole "
                'cell in quotes, and write a quote inside it as "".',
            ) from None


_USUAL_DIALECTS = (
    _Dialect("\t"),
    _Dialect("\t", quoted=False),
    _Dialect(";"),
    _Dialect(",", spaced=True),
    _Dialect(","),
    _Dialect("|"),
)


class _Reading:
    """The file as one dialect sees it, judged by its first rows."""

    def __init__(self, file: TextFile, dialect: _Dialect, headers: HeaderFinder) -> None:
        self.file, self.dialect = file, dialect
        sample: list[Row] = []
        with suppress(_BrokenRowError):
            filled_rows = (row for row in dialect.rows(file) if not is_blank(row[1]))
            sample.extend(islice(filled_rows, SAMPLE_ROWS))
        self.header = headers.find(sample)
        self.body = [cells for number, cells in sample if number > self.header.number]
        widths = Counter(map(len, self.body))
        self.usual_width = max(widths, key=widths.__getitem__, default=0)
        self.width = _named_width(self.header, self.usual_width) or self.usual_width
        self.regular = [cells for cells in self.body if len(cells) == self.usual_width]

    def is_plausible(self) -> bool:
        """Whether this is a table, perhaps a broken one, rather than texts with commas in them."""
        if self.width < 2 or (self.dialect.spaced and not self._has_spaced_header()):
            return False
        if self.header.known_names > 1:
            return True
        if self.header.known_names and self.usual_width in (0, len(self.header.cells)):
            return True
        if self.usual_width < 2 or len(self.regular) < 0.75 * len(self.body):
            return False
        if self.dialect.separator == "\t":
            return True
        # English has a space after its commas. Chinese has not, so it needs further evidence.
        like_prose = sum(cells[1].startswith(" ") for cells in self.regular) > len(self.regular) / 2
        if like_prose:
            return False
        columns = transpose(self.regular)
        declared = self.file.suffix == ".csv" and self.dialect.separator == ","
        if declared and any("".join(column).isascii() for column in columns):
            return True
        codes = [clues.holds_numbers(cells) or clues.holds_categories(cells) for cells in columns]
        return self.header.number > 0 or (any(codes) and not all(codes))

    def rows(self) -> Iterator[Row]:
        # An empty last cell would hide a row that a stray separator has pushed to the right.
        last_is_filled = all(not is_blank(cells[self.width - 1 :]) for cells in self.regular)
        for number, cells in self.dialect.rows(self.file):
            if number <= self.header.number or is_blank(cells):
                continue
            if len(cells) != self.width:
                padded = len(cells) > self.width and is_blank(cells[self.width :])
                if not (padded and (last_is_filled or len(cells) == self.usual_width)):
                    raise _BrokenRowError(self.file, number, self._ragged(cells))
                del cells[self.width :]
            yield number, cells

    def table(self) -> Table:
        separator = self.dialect.separator
        parts = ["TSV" if separator == "\t" else "CSV", self.file.encoding_name]
        parts += [f"separator {separator!r}"] * (separator not in ("\t", ","))
        parts += ["no quoting"] * (not self.dialect.quoted)
        return Table(
            self.file.name,
            self.header.columns(self.width),
            ", ".join([*parts, self.header.describe("line")]),
            self.rows,
            has_header=self.header.number > 0,
            settings=_SETTINGS,
        )

    def _has_spaced_header(self) -> bool:
        if self.header.known_names < 2:
            return False
        return ", " in next(islice(self.file.lines(), self.header.number - 1, None))

    def _ragged(self, cells: list[str]) -> str:
        separator = self.dialect.separator
        return (
            f"the table has {self.width} columns, but this row has {len(cells)}: "
            f"{quote(separator.join(cells))}. A text that holds {separator!r} or a line break "
            "needs double quotes around it. For another layout, set --config.data.separator=... "
            "(none for one text per line) or --config.data.pattern=..."
        )


def read_delimited(file: TextFile, separator: str | None, headers: HeaderFinder) -> Table:
    """A table split at `separator` or at the detected one; failing that, one text per line."""
    if separator is None:
        readings = [_Reading(file, dialect, headers) for dialect in _USUAL_DIALECTS]
        readings = [reading for reading in readings if reading.is_plausible()]
        readings = [reading for reading in readings if reading.header.known_names] or readings
    elif separator.lower() == "none":
        readings = []
    else:
        readings = _readings_with(file, _SEPARATOR_WORDS.get(separator.lower(), separator), headers)
    return _rectangular(readings).table() if readings else _one_column(file, headers)


def _readings_with(file: TextFile, separator: str, headers: HeaderFinder) -> list[_Reading]:
    dialects = [_Dialect(separator, quoted=False)]
    if len(separator) == 1 and separator not in '"\r\n':
        dialects.insert(0, _Dialect(separator))
    readings = [_Reading(file, dialect, headers) for dialect in dialects]
    if all(reading.width == 1 for reading in readings):
        raise UserError(
            f"The separator {separator!r} does not divide the lines of {file.name}. Correct "
            "--config.data.separator=..., or leave it out to have it detected."
        )
    return [reading for reading in readings if reading.width > 1]


def _rectangular(readings: list[_Reading]) -> _Reading:
    row_counts: dict[_Reading, int] = {}
    errors = []
    for reading in readings:
        try:
            row_counts[reading] = sum(1 for _ in reading.rows())
        except _BrokenRowError as error:
            errors.append(error)
    if not row_counts:
        raise UserError(str(max(errors, key=lambda error: error.line)))
    # Two stray quotes swallow the lines between them, so the reading with more rows is right.
    return max(row_counts, key=row_counts.__getitem__)


def _one_column(file: TextFile, headers: HeaderFinder) -> Table:
    header = headers.find([(n, [line]) for n, line in islice(file.filled_lines(), 1)])
    dialect = _Dialect("\n", quoted=False)
    # Under a header or in a .csv, a program may have quoted the cells. Elsewhere, quotes are text.
    with suppress(_BrokenRowError):
        as_csv = _Dialect(",")
        top = list(islice((row for row in as_csv.rows(file) if row[1]), 1))
        first, declared = headers.find(top), file.suffix == ".csv"
        if (first.number or declared) and all(len(cells) <= 1 for _, cells in as_csv.rows(file)):
            header, dialect = first, as_csv
            if headers.present is None and top and _SNAKE_CASE.fullmatch(top[0][1][0]):
                header = Header(*top[0])
    last = max((number for number, _ in file.filled_lines()), default=0)

    def rows() -> Iterator[Row]:
        for number, cells in dialect.rows(file):
            if header.number < number <= last:
                yield number, cells or [""]

    layout = f"one text per {'row' if dialect.quoted else 'line'}, {file.encoding_name}"
    return Table(
        file.name,
        header.columns(1),
        f"{layout}, {header.describe('line')}",
        rows,
        has_header=header.number > 0,
        settings=_SETTINGS,
    )


def _named_width(header: Header, usual_width: int) -> int:
    """The header's width, without blank names at its end that have no cells beneath them."""
    last_name = max((number for number, cell in enumerate(header.cells, 1) if cell), default=0)
    return max(last_name, min(len(header.cells), usual_width))
