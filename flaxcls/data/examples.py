"""Reads a table's usable rows, and accounts for the others."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from jaxtyping import Int, UInt64
from ml_collections import ConfigDict

from flaxcls.data.columns import Columns
from flaxcls.data.labels import find_separator, fold_label, split_cell
from flaxcls.data.rows import Table, listing, quote
from flaxcls.data.texts import cell_text, text_hashes
from flaxcls.errors import UserError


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
    skipped_labels: set[str]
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
                + " Correct it, or leave such rows out with "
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
    lines, (texts, pairs, label_cells, groups), skipped = _read_cells(table, columns)
    distinct = dict.fromkeys(label_cells)
    separator = label_separator or find_separator(distinct, options.label_separator, known_labels)
    unwanted = set(map(fold_label, labels_to_skip(options)))
    usable, reasons, skipped_labels = {}, {}, set()
    for cell in distinct:
        labels = {fold_label(label): label for label in split_cell(cell, separator)}
        if not labels:
            reasons[cell] = "no label"
        elif matches := unwanted & {*labels, fold_label(cell)}:
            reasons[cell] = "label in data.skip_labels"
            skipped_labels |= matches
        else:
            usable[cell] = tuple(labels.values())
    skipped.update(reasons[cell] for cell in label_cells if cell in reasons)
    kept = [row for row, cell in enumerate(label_cells) if cell in usable]
    return Examples(
        table,
        texts=[texts[row] for row in kept],
        pairs=[pairs[row] for row in kept] if columns.text_pair else None,
        groups=[groups[row] for row in kept] if columns.group else None,
        labels=[usable[label_cells[row]] for row in kept],
        lines=np.array(lines, np.int64)[kept],
        skipped=skipped,
        skipped_labels=skipped_labels,
        label_separator=separator,
    )


def labels_to_skip(options: ConfigDict) -> list[str]:
    return split_cell(options.skip_labels or "", "|")


def _read_cells(table: Table, columns: Columns) -> tuple[list[int], list[list[str]], Counter[str]]:
    """The lines of the rows that have a text, and their texts, pairs, labels and groups."""
    names = (columns.text, columns.text_pair, columns.label, columns.group)
    text, pair, label, group = (table.columns.index(name) if name else None for name in names)
    assert text is not None
    lines, texts, pairs, labels, groups = [], [], [], [], []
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
            lines.append(line)
            texts.append(first)
            pairs.append(second)
            labels.append(label_cell)
            groups.append("" if group is None else cells[group])
    return lines, [texts, pairs, labels, groups], skipped
