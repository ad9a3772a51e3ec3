"""Opens a file or a frame as a table, whatever its format."""

import os
from collections.abc import Collection, Iterable, Mapping

from ml_collections import ConfigDict

from flaxcls.data import clues, frames
from flaxcls.data.delimited import read_delimited
from flaxcls.data.files import File, decode, existing_path, read_file
from flaxcls.data.headers import HeaderFinder
from flaxcls.data.lines import is_fasttext, read_fasttext, read_pattern
from flaxcls.data.records import JSON_SUFFIXES, looks_like_json, read_json
from flaxcls.data.rows import Table
from flaxcls.data.sources import Dataset, Frame, Source, is_split_set
from flaxcls.errors import UserError

__all__ = ["Source", "Table", "open_table", "open_tables"]

_FORMAT_SETTINGS = ("encoding", "separator", "header", "sheet", "pattern")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_ZIP = b"PK\x03\x04"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"


def open_table(source: Source, options: ConfigDict, names: Iterable[str | None] = ()) -> Table:
    """One file or frame. `names` are column names to expect, which help to spot the header."""
    return open_tables({"": source}, options, names)[""]


def open_tables(
    sources: Mapping[str, Source], options: ConfigDict, names: Iterable[str | None] = ()
) -> dict[str, Table]:
    """The splits of one data set. Their formats may differ, and an option need only suit one."""
    given = (*names, options.text, options.text_pair, options.label, options.group)
    expected = {name for name in (*given, *clues.split_names(options.aspects)) if name}
    tables = {}
    for split, source in sources.items():
        table = tables[split] = _open(source, split, options, _header_finder(options, expected))
        if next(table.rows(), None) is None or not table.columns:
            raise UserError(f"{table.name} has no rows of data.")
        expected.update(table.columns)
    for setting in _FORMAT_SETTINGS:
        if options[setting] is not None and all(setting not in t.settings for t in tables.values()):
            raise UserError(
                f"--config.data.{setting} does not apply to {table.name} ({table.layout}). "
                "Leave it out."
            )
    return tables


def _header_finder(options: ConfigDict, expected: Collection[str]) -> HeaderFinder:
    names = {clues.fold_name(name) for name in expected if not name.isdecimal()}
    return HeaderFinder(options.header, clues.COLUMN_NAMES | (names - {"none", ""}))


def _open(source: Source, split: str, options: ConfigDict, headers: HeaderFinder) -> Table:
    if is_split_set(source):
        what = source if isinstance(source, str | os.PathLike) else f"A {type(source).__name__}"
        raise UserError(f"{what} is a folder or a set of splits. Name one file or frame instead.")
    if isinstance(source, str | os.PathLike):
        return _open_file(read_file(existing_path(source)), options, headers)
    if isinstance(source, Frame):
        return frames.read_frame(source, f"the {split} frame" if split else "the frame")
    if isinstance(source, Dataset):
        return frames.read_dataset(source, f"the {split} split" if split else "the data set")
    raise UserError(
        "Data must be a path, hf:owner/name, a pandas DataFrame or a datasets.Dataset, not "
        f"{type(source).__name__}."
    )


def _open_file(file: File, options: ConfigDict, headers: HeaderFinder) -> Table:
    if file.content.startswith(_OLD_OFFICE):
        raise UserError(
            f"{file.name} is an old .xls workbook, or one with a password. Save it as .xlsx "
            "without a password, or as CSV."
        )
    if file.suffix in _WORKBOOK_SUFFIXES:
        return frames.read_workbook(file, options.sheet, headers)
    if file.content.startswith(_ZIP):
        raise UserError(
            f"{file.name} is an Excel workbook or another zip archive. Rename a workbook to end "
            "in .xlsx, and unpack an archive."
        )
    if file.suffix == ".parquet" or file.content[:4] == file.content[-4:] == b"PAR1":
        return frames.read_parquet(file)
    text = decode(file, options.encoding)
    if options.pattern is not None:
        return read_pattern(text, options.pattern, options.header)
    if file.suffix in JSON_SUFFIXES or (options.separator is None and looks_like_json(text)):
        return read_json(text)
    if options.separator is None and is_fasttext(text):
        return read_fasttext(text)
    return read_delimited(text, options.separator, headers)
