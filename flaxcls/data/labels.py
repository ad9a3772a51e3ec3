"""Turns label cells into classes: which spellings are one class, its name and its place."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from flaxcls.data.clues import is_number
from flaxcls.data.rows import listing
from flaxcls.data.values import are_measurements, are_numbers
from flaxcls.errors import UserError

_Key = TypeVar("_Key")

MOST_CLASSES = 5000
_SEPARATORS = "|,;，；、"
_ANY_SEPARATOR = re.compile(f"[{_SEPARATORS}]")
_WHOLE_NUMBER = re.compile(r"([+-]?\d+)\.0+")
_INVISIBLE = re.compile("[\u200b\ufeff\x00]")
# Lists as JSON, Python and NumPy print them: ["a", "b"], ['a', 'b'] and [ 4 27].
_ITEM = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|(-?\d++(?:\.\d++)?)""")
_LIST = re.compile(rf"\[\s*(?:(?:{_ITEM.pattern})(?:[\s,]++|(?=\])))*+\]")


def spelling(cell: str) -> str:
    """A label as it is shown: without stray spaces, and with 1.0 as 1."""
    label = " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)).split())
    whole = _WHOLE_NUMBER.fullmatch(label)
    return whole[1] if whole else label


def fold_label(cell: str) -> str:
    """What all the spellings of one class have in common."""
    label = spelling(unicodedata.normalize("NFKC", cell)).casefold()
    return label.rstrip(".。") or label


def named_separator(option: str | None) -> str | None:
    return option and {"none": "", "space": " ", "tab": "\t"}.get(option.lower(), option)


def find_separator(
    cells: Iterable[str], option: str | None, known: Iterable[str], expected: bool = False
) -> str | None:
    """What divides several labels: `option`, or a mark between labels that also occur alone.

    Where several labels are `expected`, any of the usual marks will do.
    """
    if option is not None:
        return named_separator(option)
    classes = set(map(fold_label, known))
    keys = {cell: fold_label(cell) for cell in cells}
    fallback = None
    for separator in _SEPARATORS:
        joined = {cell for cell, key in keys.items() if separator in cell and key not in classes}
        alone = classes.union(key for cell, key in keys.items() if cell not in joined)
        combinations = [set(map(fold_label, split_cell(cell, separator))) for cell in joined]
        obvious = [parts for parts in combinations if len(parts) > 1 and parts <= alone]
        if obvious and 2 * len(obvious) >= len(combinations):
            return separator
        if expected and not all(_LIST.fullmatch(cell.strip()) for cell in joined):
            fallback = fallback or separator
    return fallback


def split_cell(cell: str, separator: str | None) -> list[str]:
    """The labels in a cell. Unless `separator` is empty, a list in brackets holds several."""
    parts = cell.split(separator) if separator else [cell]
    if separator != "" and _LIST.fullmatch(cell.strip()):
        parts = [re.sub(r"\\(.)", r"\1", "".join(item)) for item in _ITEM.findall(cell)]
    return [label for label in map(spelling, parts) if label]


class Relabelling:
    """`data.label_map`, then `data.positive`. With the latter, `classes` ends in the positive."""

    def __init__(self, label_map: str | None, positive: str | None) -> None:
        pairs = (pair.rpartition("=") for pair in label_map.split("|")) if label_map else ()
        self.new_names = {fold_label(old): spelling(new) for old, _, new in pairs}
        self.classes = (f"not {spelling(positive)}", spelling(positive)) if positive else ()

    def __call__(self, labels: Iterable[str]) -> tuple[str, ...]:
        renamed = (self.new_names.get(fold_label(label), label) for label in labels)
        distinct = {fold_label(label): label for label in renamed}
        if self.classes:
            return (self.classes[fold_label(self.classes[1]) in distinct],)
        return tuple(distinct.values())


def group_by_classes(columns: Mapping[_Key, Iterable[str]]) -> list[list[_Key]]:
    """Columns that share their classes: each has most of its own in common with wider ones."""
    classes = {key: set(map(fold_label, labels)) for key, labels in columns.items()}
    groups: list[tuple[set[str], list[_Key]]] = []
    for key, own in sorted(classes.items(), key=lambda item: -len(item[1])):
        for shared, keys in groups:
            if 2 * len(own & shared) > len(own):
                shared.update(own)
                keys.append(key)
                break
        else:
            groups.append((own, [key]))
    return [keys for _, keys in groups]


def name_classes(spellings: Mapping[str, int]) -> tuple[str, ...]:
    """Each class under its commonest spelling, in natural order: 2 before 10."""
    classes = defaultdict(list)
    for name in spellings:
        classes[fold_label(name)].append(name)
    return tuple(
        max(classes[key], key=lambda name: (spellings[name], name))
        for key in sorted(classes, key=_natural_order)
    )


class ClassLimit:
    """Refuses ids or free text while they are being read, as soon as they must pass the limit.

    What divides several labels is not known yet, so only what precedes any such mark is counted.
    """

    def __init__(
        self, where: str, separator: str | None, spare: float, may_be_regression: bool
    ) -> None:
        """`spare` labels may yet be skipped or merged."""
        self._where, self._separator, self._most = where, separator, MOST_CLASSES + spare
        self._may_be_regression = may_be_regression
        self._found: dict[str, str] = {}

    def add(self, cell: str, rows: int) -> None:
        if self._most == math.inf:
            return
        for label in split_cell(cell, self._separator)[:1]:
            start = label if self._separator is not None else _ANY_SEPARATOR.split(label)[0]
            self._found.setdefault(fold_label(start), label)
        if len(self._found) > self._most:
            if not (self._may_be_regression and are_measurements(self._found.values())):
                raise _too_many(self._where, self._found.values(), f"its first {rows:,} rows")
            self._most = math.inf


def check_classes(labels: Collection[str], rows: int, where: str) -> None:
    """Refuses a column that a classifier cannot learn from."""
    if len(labels) < 2:
        raise UserError(
            f"{where} has only one class, {listing(labels)}. A classifier needs at least two "
            "classes. If the labels are in another column, set --config.data.label=..."
        )
    if len(labels) > MOST_CLASSES or (rows >= 20 and len(labels) > 0.9 * rows):
        raise _too_many(where, labels, f"{rows:,} rows")


def _too_many(where: str, labels: Collection[str], rows: str) -> UserError:
    regression = " If they are quantities to predict, set --config.data.kind=regression."
    return UserError(
        f"{where} has {len(labels):,} different values in {rows} ({listing(labels, 3)}), so it "
        "looks like ids or free text. Labels must repeat, and there can be at most "
        f"{MOST_CLASSES:,}. Set --config.data.label=... to the column that holds them, or "
        "--config.data.label_separator=... if a row has several."
        + (regression if are_numbers(labels) else "")
    )


def _natural_order(key: str) -> tuple[bool, list[str | float], str]:
    if is_number(key):
        return False, [float(key)], key
    parts = re.split(r"(\d+)", key)
    return True, [float(part) if i % 2 else part for i, part in enumerate(parts)], key
