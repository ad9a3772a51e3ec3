"""JSON and JSON Lines."""

import json
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

from flaxcls.data.files import TextFile
from flaxcls.data.rows import Row, Table, as_cell, column_names, listing
from flaxcls.errors import UserError

_LINES_SUFFIXES = (".jsonl", ".ndjson")
JSON_SUFFIXES = (".json", *_LINES_SUFFIXES)
# Numbers stay as they were written, so that a long id or a code such as 1.10 is not rounded.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_CONTAINERS = frozenset([dict, list])


def looks_like_json(file: TextFile) -> bool:
    start = "".join("".join(line[:50].split()) for _, line in islice(file.filled_lines(), 3))
    return start.startswith(('{"', '[{"'))


def read_json(file: TextFile) -> Table:
    if _has_one_record_per_line(file):

        def records() -> Iterator[tuple[int, Any]]:
            return ((number, _parse(file, line, number)) for number, line in file.filled_lines())

        return _table(file, records, "JSON Lines", "line")
    document = "".join(file.lines())
    found = _find_records(file, _parse(file, document, 1)) if document.strip() else []
    return _table(file, lambda: enumerate(found, 1), "JSON", "record")


def _has_one_record_per_line(file: TextFile) -> bool:
    first = [line.strip() for _, line in islice(file.filled_lines(), 2)]
    if len(first) < 2 or first[0].startswith("["):
        return False
    return file.suffix in _LINES_SUFFIXES or first[0].endswith("}")


def _parse(file: TextFile, text: str, first_line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line, problem = first_line + error.lineno - 1, f"{error.msg}: column {error.colno}"
    except RecursionError:
        line, problem = first_line, "nested too deeply"
    raise UserError(f"{file.name}, line {line}: not valid JSON ({problem}).")


def _find_records(file: TextFile, document: Any) -> list[Any]:
    """The records of an array, of an object around one, or of an object of columns."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    arrays = [
        key
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if len(arrays) > 1:
        raise UserError(
            f"{file.name} holds several arrays of records: {listing(arrays)}. Save each as a "
            "file of its own."
        )
    if arrays:
        return document[arrays[0]]
    # pandas writes each column as an object keyed by row.
    columns = [dict(enumerate(v)) if isinstance(v, list) else v for v in document.values()]
    if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        named = dict(zip(document, columns, strict=True))
        keys = columns[0] if columns else ()
        return [{name: column[key] for name, column in named.items()} for key in keys]
    return [document]


def _table(
    file: TextFile, records: Callable[[], Iterator[tuple[int, Any]]], kind: str, numbered_by: str
) -> Table:
    def flat_records() -> Iterator[tuple[int, dict[str, Any]]]:
        def refusal(problem: str) -> UserError:
            return UserError(f"{file.name}, {numbered_by} {number}: {problem}")

        for number, record in records():
            if not isinstance(record, (dict, str)):
                raise refusal('a record must be an object, as in {"text": "..."}.')
            try:
                fields = _flatten(record) if isinstance(record, dict) else {"text": record}
            except RecursionError:
                raise refusal("the record is nested too deeply.") from None
            yield number, fields

    keys = list(dict.fromkeys(chain.from_iterable(fields for _, fields in flat_records())))

    def rows() -> Iterator[Row]:
        for number, fields in flat_records():
            yield number, list(map(as_cell, map(fields.get, keys)))

    return Table(
        file.name,
        column_names(keys),
        f"{kind}, {file.encoding_name}",
        rows,
        numbered_by=numbered_by,
        settings=("encoding",),
    )


def _flatten(record: dict[str, Any]) -> dict[str, Any]:
    """A record's fields: those of nested objects under dotted names, and lists as cells."""
    if _CONTAINERS.isdisjoint(map(type, record.values())):
        return record
    fields: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            fields |= {f"{key}.{name}": inner for name, inner in _flatten(value).items()}
        else:
            fields[key] = as_cell(value)
    return fields
