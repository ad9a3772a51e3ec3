"""Reads the cells of one label column, and decides what kind of labels they are."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Int32
from ml_collections import ConfigDict

from flaxcls.data.labels import Relabelling, find_separator, fold_label, named_separator, split_cell
from flaxcls.data.outputs import Kind
from flaxcls.data.rows import SAMPLE_ROWS
from flaxcls.data.values import are_measurements

# A cell's labels, or its number as written. None if they are not known.
Labels: TypeAlias = tuple[str, ...] | None


@dataclass(frozen=True)
class LabelColumn:
    """Each distinct cell is read once. `codes` are the rows' places among them."""

    codes: Int32[np.ndarray, " rows"]
    labels: list[Labels]
    unwanted: Bool[np.ndarray, " cells"]  # unknown because of `data.skip_labels`
    as_written: dict[str, str]  # by their folded form, skipped rows' too
    separator: str | None = None
    numeric: bool = False

    @property
    def sizes(self) -> Int32[np.ndarray, " rows"]:
        """How many labels each row has, or -1 if they are not known."""
        sizes = [-1 if labels is None else len(labels) for labels in self.labels]
        return np.array(sizes, np.int32)[self.codes]

    def count(self) -> Counter[str]:
        """How many rows have each spelling of a label."""
        counts: Counter[str] = Counter()
        rows = np.bincount(self.codes, minlength=len(self.labels)).tolist()
        for labels, count in zip(self.labels, rows, strict=True):
            counts.update(dict.fromkeys(labels or (), count))
        return counts


def labels_to_skip(options: ConfigDict) -> list[str]:
    return split_cell(options.skip_labels or "", "|")


def read_column(
    cells: Sequence[str],
    codes: Int32[np.ndarray, " rows"],
    options: ConfigDict,
    *,
    kind: Kind | None,
    known_labels: Sequence[str],
    separator: str | None,
    blank_is_known: bool,
) -> LabelColumn:
    """`cells` are distinct. `kind` is None while it is still to be found."""
    skip = set(map(fold_label, labels_to_skip(options)))
    relabel = Relabelling(options.label_map, options.positive)
    if kind == "regression" or (kind is None and _holds_measurements(cells, skip, options)):
        return _read_numbers(cells, codes, skip, relabel)

    several = kind == "multi_label"
    separator = separator or find_separator(cells, options.label_separator, known_labels, several)
    parts = [{fold_label(x): x for x in split_cell(cell, separator)} for cell in cells]
    if kind is None and not relabel.classes:
        several = any(len(found) > 1 for found in parts)
    labelled = any(parts)  # a column of nothing but blanks has its labels hidden
    labels: list[Labels] = []
    unwanted, as_written = [], dict[str, str]()
    for cell, found in zip(cells, parts, strict=True):
        as_written |= {fold_label(cell): cell, **found}
        unwanted.append(bool(found and skip & {*found, fold_label(cell)}))
        known = found or (labelled and (blank_is_known or (several and cell.strip() == "[]")))
        labels.append(relabel(found.values()) if known and not unwanted[-1] else None)
    return LabelColumn(codes, labels, np.array(unwanted, bool), as_written, separator)


def _holds_measurements(cells: Sequence[str], skip: set[str], options: ConfigDict) -> bool:
    sample = [cell.strip() for cell in cells[:SAMPLE_ROWS] if fold_label(cell) not in {*skip, ""}]
    if not are_measurements(sample):
        return False
    # `4,27` may be two class numbers, but no row has the same class twice, as in `4,4`.
    if options.label_separator is None and any(
        whole == fraction for whole, _, fraction in (cell.partition(",") for cell in sample)
    ):
        return True
    separator = named_separator(options.label_separator)
    separator = find_separator(sample, None, ()) if separator is None else separator
    return not (separator and any(separator in cell for cell in sample))


def _read_numbers(
    cells: Sequence[str], codes: Int32[np.ndarray, " rows"], skip: set[str], relabel: Relabelling
) -> LabelColumn:
    labels: list[Labels] = [(cell.strip(),) if cell.strip() else None for cell in cells]
    unwanted, as_written = np.zeros(len(cells), bool), {}
    if skip or relabel.new_names:  # folding is slow, and every row may have its own value
        for place, cell in enumerate(cells):
            as_written[key := fold_label(cell)] = cell
            if key in skip:
                labels[place], unwanted[place] = None, True
            elif key in relabel.new_names:
                labels[place] = (relabel.new_names[key],)
    return LabelColumn(codes, labels, unwanted, as_written, numeric=True)
