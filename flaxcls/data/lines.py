"""Files whose lines are taken apart by a regular expression: fastText's, or the user's own."""

import re
from collections.abc import Iterator
from itertools import islice

from flaxcls.data.files import TextFile
from flaxcls.data.rows import Row, Table, as_cell, quote
from flaxcls.errors import UserError

_TAG = re.compile(r"(?<!\S)__label__([^\s,]+),?\s*")
_EXAMPLE = r"--config.data.pattern='(?P<label>\S+) (?P<text>.+)'"


def is_fasttext(file: TextFile) -> bool:
    """Whether the first lines are tagged. A header or a title above tags makes it a table."""
    tagged = [bool(_TAG.search(line)) for _, line in islice(file.filled_lines(), 20)]
    return bool(tagged) and tagged[0] and 2 * sum(tagged) > len(tagged)


def read_fasttext(file: TextFile) -> Table:
    def rows() -> Iterator[Row]:
        for number, line in file.filled_lines():
            tags = _TAG.findall(line)
            label = tags[0] if len(tags) == 1 else as_cell(tags or None)
            yield number, [label, _TAG.sub("", line).strip()]

    layout = f"fastText, {file.encoding_name}"
    return Table(file.name, ["label", "text"], layout, rows, settings=("encoding",))


def read_pattern(file: TextFile, pattern: str, has_header: bool | None) -> Table:
    """One column for each named group. A header, if there is one, is passed over."""
    try:
        expression = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise UserError(f"--config.data.pattern is not a regular expression: {error}.") from None
    if not expression.groupindex:
        raise UserError(f"The pattern needs a named group for each column, as in {_EXAMPLE}.")

    def rows() -> Iterator[Row]:
        for number, line in islice(file.filled_lines(), int(bool(has_header)), None):
            match = expression.fullmatch(line) or expression.fullmatch(line.strip())
            if not match:
                raise UserError(
                    f"{file.name}, line {number}: --config.data.pattern does not match the whole "
                    f"of {quote(line)}."
                )
            yield number, list(match.groupdict("").values())

    return Table(
        file.name,
        list(expression.groupindex),
        f"lines matching a pattern, {file.encoding_name}",
        rows,
        settings=("encoding", "pattern", "header"),
    )
