"""Tables whose cells have types: Excel workbooks, Parquet, pandas frames and `datasets` sets."""

import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

from flaxcls.data import clues
from flaxcls.data.files import File
from flaxcls.data.headers import HeaderFinder
from flaxcls.data.rows import SAMPLE_ROWS, Row, Table, as_cell, column_names, is_blank, listing
from flaxcls.errors import UserError

_BATCH_ROWS = 4096


def read_workbook(file: File, sheet: str | None, headers: HeaderFinder) -> Table:
    import openpyxl

    with _parsing(file, "an .xlsx workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which are not read
        workbook = openpyxl.load_workbook(io.BytesIO(file.content), read_only=True, data_only=True)
        chosen = _choose_sheet(file, workbook.worksheets, sheet, headers)
        grid = list(_sheet_rows(chosen))
    header = headers.find(grid[:SAMPLE_ROWS])
    body = [row for row in grid if row[0] > header.number]
    width = max(map(len, [header.cells, *(cells for _, cells in body)]))
    return Table(
        file.name,
        header.columns(width),
        f"Excel, sheet {chosen.title!r}, {header.describe('row')}",
        lambda: ((number, cells + [""] * (width - len(cells))) for number, cells in body),
        has_header=header.number > 0,
        numbered_by="row",
        settings=("sheet", "header"),
    )


def read_parquet(file: File) -> Table:
    import pyarrow.parquet

    with _parsing(file, "Parquet"):
        parquet = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(file.content))
        schema, features = parquet.schema_arrow, {}
        if b"huggingface" in (schema.metadata or {}):
            import datasets

            features = datasets.Features.from_arrow_schema(schema)

    def batches() -> Iterator[Any]:
        with _parsing(file, "Parquet"):
            yield from (_columns(batch) for batch in parquet.iter_batches(_BATCH_ROWS))

    return _columnar_table(file.name, "Parquet", schema.names, features, batches)


def read_dataset(dataset: Any, name: str) -> Table:
    def batches() -> Iterator[Any]:
        return map(_columns, dataset.with_format("arrow").iter(_BATCH_ROWS))

    return _columnar_table(name, "data set", dataset.column_names, dataset.features, batches)


def read_frame(frame: Any, name: str) -> Table:
    def rows() -> Iterator[Row]:
        records = zip(frame.itertuples(index=False, name=None), frame.isna().values, strict=False)
        for number, (values, gaps) in enumerate(records, 1):
            yield number, ["" if gap else as_cell(v) for v, gap in zip(values, gaps, strict=True)]

    return Table(name, column_names(frame.columns), "pandas frame", rows, numbered_by="row")


@contextmanager
def _parsing(file: File, kind: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # zip, XML and Thrift parsers have no base class in common
        raise UserError(f"{file.name} is damaged or is not {kind}: {error}") from error


def _choose_sheet(file: File, sheets: list[Any], wanted: str | None, headers: HeaderFinder) -> Any:
    if wanted is not None:
        named = [sheet for sheet in sheets if sheet.title.casefold() == wanted.casefold()]
        named += [sheet for number, sheet in enumerate(sheets, 1) if str(number) == wanted]
        if not named:
            raise UserError(
                f"{file.name} has no sheet {wanted!r}. Set --config.data.sheet=... to one of "
                f"{listing(sheet.title for sheet in sheets)}."
            )
        return named[0]
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    tops = {sheet: list(islice(_sheet_rows(sheet), 50)) for sheet in visible}
    filled = [sheet for sheet, top in tops.items() if top]
    # A single column without a header is a page of notes, if there is a table beside it.
    candidates = [
        sheet
        for sheet in filled
        if headers.find(tops[sheet]).known_names
        or any(len(clues.filled(cells)) > 1 for _, cells in tops[sheet])
    ] or filled
    if len(candidates) > 1:
        raise UserError(
            f"{file.name} has data on the sheets {listing(s.title for s in candidates)}. Choose "
            "one with --config.data.sheet=..."
        )
    return (candidates or sheets)[0]


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # some programs record a size that is too small
    for number, row in enumerate(sheet.iter_rows(), 1):
        # An error such as #N/A is a formula's missing value.
        values = (None if cell.data_type == "e" else cell.value for cell in row)
        cells = [as_cell(unescape(v) if isinstance(v, str) else v) for v in values]
        if not is_blank(cells):
            while not cells[-1].strip():
                cells.pop()
            yield number, cells


def _columns(batch: Any) -> list[list[Any]]:
    return [column.to_pylist() for column in batch.columns]


def _columnar_table(
    name: str,
    layout: str,
    columns: list[str],
    features: Mapping[str, Any],
    batches: Callable[[], Iterable[list[list[Any]]]],
) -> Table:
    class_names = [_class_names(features.get(column)) for column in columns]

    def rows() -> Iterator[Row]:
        records = (record for batch in batches() for record in zip(*batch, strict=True))
        for number, record in enumerate(records, 1):
            yield number, list(map(as_cell, map(_name_classes, record, class_names)))

    return Table(name, column_names(columns), layout, rows, numbered_by="row")


def _class_names(feature: Any) -> dict[int, str]:
    """The names of a `ClassLabel`, or of a list of them, by id."""
    return dict(enumerate(getattr(getattr(feature, "feature", feature), "names", ())))


def _name_classes(value: Any, names: dict[int, str]) -> Any:
    if not names:
        return value
    # The id -1, which marks a hidden label, has no name.
    return [names.get(item) for item in value] if isinstance(value, list) else names.get(value)
