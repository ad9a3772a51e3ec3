"""Reads a table's usable rows, and accounts for the others."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress
from typing import Any

import numpy as np
from jaxtyping import Int, UInt64
from ml_collections import ConfigDict

from flaxcls.data.columns import Columns
from flaxcls.data.labels import (
    ClassLimit,
    Relabelling,
    find_separator,
    fold_label,
    named_separator,
    split_cell,
)
from flaxcls.data.rows import Table, listing, quote
from flaxcls.data.texts import cell_text, check_size, text_hashes
from flaxcls.errors import UserError, did_you_mean


@dataclass(frozen=True)
class Examples:
    """The rows of one table that have a text and a label."""

    table: Table
    texts: list[str]
    pairs: list[str] | None
    groups: list[str] | None
    labels: list[tuple[str, ...]]
    lines: Int[np.ndarray, " rows"]
    skipped: Counter[str]
    labels_as_written: dict[str, str]  # by their folded form, skipped rows' too
    label_separator: str | None

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def identities(self) -> UInt64[np.ndarray, " rows"]:
        return text_hashes(self.texts, self.pairs)

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.table.name,
            "layout": self.table.layout,
            "columns": self.table.columns,
            "rows_read": len(self) + self.skipped.total(),
            "rows": len(self),
            "skipped": dict(self.skipped),
        }

    def require_rows(self) -> None:
        if not self:
            reasons = ", ".join(f"{reason}: {count:,}" for reason, count in self.skipped.items())
            raise UserError(f"{self.table.name} has no rows with a text and a label ({reasons}).")

    def classes(self, labels: Sequence[str], owner: str) -> list[tuple[int, ...]]:
        """Each row's places in `labels`, matched by name. `owner` says whose labels they are."""
        places = {fold_label(label): place for place, label in enumerate(labels)}
        distinct = dict.fromkeys(self.labels)
        names = dict.fromkeys(chain.from_iterable(distinct))
        if unseen := [name for name in names if fold_label(name) not in places]:
            name, *others = unseen
            first = next(row for row, names in enumerate(self.labels) if name in names)
            raise UserError(
                f"{self.table.place(self.lines[first])}: the label {quote(name)} is not among "
                f"{owner}: {listing(labels)}."
                + (f" Nor are {listing(others, 10)}." if others else "")
                + " Correct it, rename it with --config.data.label_map=OLD=NEW, or leave such rows "
                "out with "
                f"--config.data.skip_labels={'|'.join([name, *others[:10]])!r}."
            )
        found = {row: tuple(places[fold_label(name)] for name in row) for row in distinct}
        return [found[row] for row in self.labels]


def read_examples(
    table: Table,
    columns: Columns,
    options: ConfigDict,
    known_labels: Sequence[str] = (),
    label_separator: str | None = None,
) -> Examples:
    """`known_labels` and `label_separator` are those of the training data, once it is read."""
    unwanted = set(map(fold_label, labels_to_skip(options)))
    relabel = Relabelling(options.label_map, options.positive)
    limit = ClassLimit(
        f"The column {columns.label!r} of {table.name}",
        label_separator or named_separator(options.label_separator),
        spare=math.inf if relabel.classes else len(unwanted) + len(relabel.new_names),
    )
    lines, (texts, pairs, label_cells, groups), skipped = _read_cells(table, columns, limit)
    distinct = dict.fromkeys(label_cells)
    separator = label_separator or find_separator(distinct, options.label_separator, known_labels)
    usable, reasons, as_written = {}, {}, dict[str, str]()
    for cell in distinct:
        labels = {fold_label(label): label for label in split_cell(cell, separator)}
        as_written |= {fold_label(cell): cell, **labels}
        if not labels:
            reasons[cell] = "no label"
        elif unwanted & {*labels, fold_label(cell)}:
            reasons[cell] = "label in data.skip_labels"
        else:
            usable[cell] = relabel(labels.values())
    if usable and relabel.classes and (relabel.classes[1],) not in usable.values():
        raise UserError(
            f"No row of {table.name} has the positive label {quote(options.positive)}; its labels "
            f"are {listing(filter(None, as_written.values()))}. If one of them means the same, "
            f"set --config.data.label_map={f'THAT={options.positive}'!r}."
        )
    skipped.update(reasons[cell] for cell in label_cells if cell in reasons)
    kept = [cell in usable for cell in label_cells]
    return Examples(
        table,
        texts=list(compress(texts, kept)),
        pairs=list(compress(pairs, kept)) if columns.text_pair else None,
        groups=list(compress(groups, kept)) if columns.group else None,
        labels=[usable[cell] for cell in compress(label_cells, kept)],
        lines=np.array(lines, np.int64)[np.array(kept, bool)],
        skipped=skipped,
        labels_as_written=as_written,
        label_separator=separator,
    )


def check_named_labels(
    options: ConfigDict, sources: Iterable[Examples], inherited: ConfigDict | None = None
) -> None:
    """Refuses a label in the options that no file has, since it is probably misspelt."""
    written = {key: name for read in sources for key, name in read.labels_as_written.items()}
    renamed = Relabelling(options.label_map, None).new_names
    for option, labels in (("skip_labels", labels_to_skip(options)), ("label_map", renamed)):
        for label in () if inherited and inherited[option] == options[option] else labels:
            if fold_label(label) not in written:
                raise UserError(
                    f"--config.data.{option} names {quote(label)}, but no row has that label."
                    f"{did_you_mean(label, written.values())} Join several labels with |."
                )


def labels_to_skip(options: ConfigDict) -> list[str]:
    return split_cell(options.skip_labels or "", "|")


def _read_cells(
    table: Table, columns: Columns, limit: ClassLimit
) -> tuple[Sequence[int], list[list[str]], Counter[str]]:
    """The lines of the rows that have a text, and their texts, pairs, labels and groups."""
    names = (columns.text, columns.text_pair, columns.label, columns.group)
    text, pair, label, group = (table.columns.index(name) if name else None for name in names)
    assert text is not None
    lines, texts, pairs, labels, groups = array("q"), [], [], [], []
    distinct: dict[str, str] = {}  # lets equal labels share one string
    skipped: Counter[str] = Counter()
    for line, cells in table.rows():
        first = cell_text(cells[text])
        second = "" if pair is None else cell_text(cells[pair])
        label_cell = "" if label is None else cells[label]
        if not first and not second:
            skipped["no text"] += 1
        elif first == columns.text and label_cell.strip() == columns.label and table.has_header:
            skipped["repeated header"] += 1
        else:
            check_size(len(first) + len(second), table.place, line)
            if label_cell not in distinct:
                distinct[label_cell] = label_cell
                limit.add(label_cell, len(lines) + 1)
            lines.append(line)
            texts.append(first)
            pairs.append(second)
            labels.append(distinct[label_cell])
            groups.append("" if group is None else cells[group])
    return lines, [texts, pairs, labels, groups], skipped
