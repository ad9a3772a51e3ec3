"""A labelled data set, read and divided into train, dev and test."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple, dataclass, field
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
import xxhash
from jaxtyping import Bool, Int, Int32
from ml_collections import ConfigDict

from flaxcls.data.columns import Columns, find_columns
from flaxcls.data.examples import Examples, check_named_labels, read_examples
from flaxcls.data.headers import transpose
from flaxcls.data.labels import Relabelling, check_classes, count_labels, fold_label, name_classes
from flaxcls.data.outputs import Output, Targets
from flaxcls.data.rows import SAMPLE_ROWS, Table, listing
from flaxcls.data.sources import SPLITS, Source, SplitSet, choose_split, is_split_set
from flaxcls.data.splits import carve, find_clusters, take_share
from flaxcls.data.summaries import count_duplicates, label_notes, measure_lengths, overlap_notes
from flaxcls.data.tables import open_tables
from flaxcls.errors import UserError


@dataclass(frozen=True)
class Split:
    """`seen_in_train` marks texts that the train split has too, up to case and white space."""

    texts: list[str]
    pairs: list[str] | None
    targets: tuple[Targets, ...]  # for each output
    lines: Int[np.ndarray, " rows"]
    seen_in_train: Bool[np.ndarray, " rows"]
    clusters: Int[np.ndarray, " rows"]  # equal for copies of a text and for rows of one group

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def text_fingerprint(self) -> str:
        digest = xxhash.xxh3_128(f"{len(self)} {self.pairs is None}".encode())
        for text in chain(self.texts, self.pairs or ()):
            digest.update(text.encode() + b"\xff")  # a byte that UTF-8 never uses
        return digest.hexdigest()


@dataclass(frozen=True)
class Corpus:
    """Several tasks' splits are their `tasks`' rows end to end, in that order."""

    splits: dict[str, Split]
    outputs: tuple[Output, ...]
    columns: Columns  # of several tasks, the first one's
    summary: dict[str, Any]
    tasks: dict[str, "Corpus"] = field(default_factory=dict)

    @property
    def held_out(self) -> dict[str, Split]:
        return {name: split for name, split in self.splits.items() if name != "train"}

    @cached_property
    def fingerprint(self) -> str:
        digest = xxhash.xxh3_128(repr(self.outputs).encode())
        for name, split in self.splits.items():
            digest.update(f"{name} {split.text_fingerprint}".encode())
            for targets in split.targets:
                digest.update(targets.tobytes())
        return digest.hexdigest()


def read_corpus(
    source: Source | None, options: ConfigDict, tests: Mapping[str, ConfigDict] | None = None
) -> Corpus:
    """Reads `source`, or `data.train`, and carves whichever of dev and test it lacks.

    `tests` are further sets to score, each the `test` of its own options.
    """
    notes: list[str] = []
    sources, columns, labels = _read_sources(_find_sources(source, options, notes), options, notes)
    classes = {name: read.classes(labels, "the labels of train") for name, read in sources.items()}
    tests = tests or {}
    for name, own in tests.items():
        with _naming_the_options_of(name):
            sources[name] = _read_for_scoring(own.test, own, labels, columns)
            classes[name] = sources[name].classes(labels, "the labels of train")
            check_named_labels(own, [sources[name]], inherited=options)
    check_named_labels(options, sources.values())
    targets = {name: _first_classes(rows) for name, rows in classes.items()}
    carved = _carve_missing(sources, targets["train"], options, notes)
    identities, rows = sources["train"].identities, carved["train"]
    if (share := options.train_fraction) < 1:
        kept = take_share(targets["train"][rows], identities[rows], share, options.split_seed)
        notes.append(f"data.train_fraction keeps {len(kept):,} of {len(rows):,} training rows.")
        carved["train"] = rows[kept]
    in_train = identities[carved["train"]]

    splits = {}
    split_summaries: dict[str, dict[str, Any]] = {}
    for name in (*SPLITS, *tests):
        origin = "train" if name in carved else name
        if origin not in sources:
            continue
        examples = sources[origin]
        rows = carved.get(name, np.arange(len(examples)))
        seen = np.zeros(len(rows), bool)
        if origin != "train":
            seen = np.isin(examples.identities, in_train)
        splits[name] = _select(examples, targets[origin], rows, seen)
        counts = count_labels(classes[origin][row] for row in rows.tolist())
        split_summaries[name] = {
            "rows": len(rows),
            "carved": origin != name,
            "labels": {label: counts[place] for place, label in enumerate(labels)},
            "seen_in_train": int(seen.sum()),
        }

    multi_label_rows = sum(len(row) > 1 for row in chain(*classes.values()))
    summary = {
        "rows": sum(map(len, splits.values())),
        "labels": {x: sum(s["labels"][x] for s in split_summaries.values()) for x in labels},
        "columns": asdict(columns),
        "sources": {name: examples.describe() for name, examples in sources.items()},
        "splits": split_summaries,
        **count_duplicates(sources["train"], classes["train"]),
        "multi_label_rows": multi_label_rows,
        "characters": measure_lengths(sources.values()),
        "notes": notes + overlap_notes(sources) + label_notes(sources, labels),
    }
    output = Output(columns.label or "", "single_label", labels, bool(options.positive))
    return Corpus(splits, (output,), columns, summary)


def read_evaluation_split(
    source: Source,
    options: ConfigDict,
    labels: Sequence[str],
    trained_on: Columns,
    split: str | None = None,
    inherited: ConfigDict | None = None,
) -> tuple[Split, dict[str, Any]]:
    """Rows to score a model on, and an account of them. A folder gives test, or else dev."""
    examples = _read_for_scoring(source, options, labels, trained_on, split)
    check_named_labels(options, [examples], inherited)
    targets = _first_classes(examples.classes(labels, "the model's labels"))
    rows, unseen = np.arange(len(examples)), np.zeros(len(examples), bool)
    return _select(examples, targets, rows, unseen), examples.describe()


def _read_for_scoring(
    source: Source,
    options: ConfigDict,
    labels: Sequence[str],
    trained_on: Columns,
    split: str | None = None,
) -> Examples:
    def read(name: str, member: Source, labelled: bool = True) -> Examples:
        table = open_tables({name: member}, options, astuple(trained_on))[name]
        columns = find_columns(table, options, labelled=labelled, trained_on=trained_on)
        return read_examples(table, columns, options, labels)

    if not is_split_set(source):
        if split is not None:
            raise UserError(f"A single file or frame has no {split} split to choose.")
        examples = read("", source)
    else:
        split_set = SplitSet(source)
        if split is not None or "dev" not in split_set:
            examples = read(split or "test", split_set[split or "test"])
        else:
            test = "test" in split_set and read("test", split_set["test"], labelled=False)
            examples = test or read("dev", split_set["dev"])
    examples.require_rows()
    for line, names in zip(examples.lines, examples.labels, strict=True):
        if len(names) > 1:
            raise UserError(
                f"{examples.table.place(line)}: the row has several labels, {listing(names)}, but "
                "the model gives one to each text."
            )
    return examples


@contextmanager
def _naming_the_options_of(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(str(error).replace("--config.data.", f"--config.tests.{name}.")) from error


def _find_sources(source: Source | None, options: ConfigDict, notes: list[str]) -> dict[str, Any]:
    source = options.train if source is None else source
    if source is None:
        raise UserError("Name the data: a file, a folder or hf:owner/name, or --config.data.train.")
    given = {name: choose_split(options[name], name) for name in SPLITS[1:] if options[name]}
    if not is_split_set(source):
        return {"train": source, **given}
    split_set = SplitSet(source)
    wanted = [name for name in SPLITS if name == "train" or name in given or name in split_set]
    if len(wanted) < len(SPLITS) and split_set.overlooked():
        notes.append(
            "Not read, because only train, dev and test name splits: "
            f"{listing(split_set.overlooked())}."
        )
    return {name: given[name] if name in given else split_set[name] for name in wanted}


def _read_sources(
    sources: Mapping[str, Source], options: ConfigDict, notes: list[str]
) -> tuple[dict[str, Examples], Columns, tuple[str, ...]]:
    """The splits that have labels. Train alone decides the columns and the classes."""
    tables = open_tables(sources, options)
    table = tables.pop("train")
    columns = find_columns(table, options)
    train = read_examples(table, columns, options)
    train.require_rows()
    labels = name_classes(count_labels(train.labels))
    check_classes(labels, len(train), f"The column {columns.label!r} of {table.name}")
    labels = Relabelling(None, options.positive).classes or labels

    read = {"train": train}
    for name, table in tables.items():
        found = find_columns(table, options, labelled=False, trained_on=columns)
        read[name] = read_examples(table, found, options, labels, train.label_separator)
        if not read[name]:
            lack = "labelled rows" if found.label else f"column {columns.label!r}"
            # Only a folder's split with hidden labels, as in GLUE, gives way to carved rows.
            if options[name] or (not found.label and _has_column_of(labels, table)):
                raise UserError(
                    f"{table.name} has no {lack}. Its columns are {listing(table.columns)}."
                )
            notes.append(
                f"The supplied {name} split ({table.name}) is set aside: it has no {lack}."
            )
    return {name: examples for name, examples in read.items() if examples}, columns, labels


def _has_column_of(labels: Sequence[str], table: Table) -> bool:
    columns = transpose([cells for _, cells in islice(table.rows(), SAMPLE_ROWS)])
    classes = set(map(fold_label, labels))
    return any(cells and classes.issuperset(map(fold_label, cells)) for cells in columns)


def _carve_missing(
    sources: Mapping[str, Examples],
    targets: Int32[np.ndarray, " rows"],
    options: ConfigDict,
    notes: list[str],
) -> dict[str, Int[np.ndarray, " _rows"]]:
    """The rows of train's source that go to each split."""
    # Test comes first, so that its rows stay the same whatever the size of dev.
    fractions = {name: options[f"{name}_fraction"] for name in ("test", "dev")}
    fractions = {name: share for name, share in fractions.items() if share and name not in sources}
    train = sources["train"]
    if not fractions:
        if train.groups is not None:
            raise UserError("--config.data.group has no effect, as no split is carved from train.")
        return {"train": np.arange(len(train))}
    clusters = find_clusters(train.identities, train.groups)
    carved = carve(targets, clusters, fractions, options.split_seed)
    for name, fraction in fractions.items():
        size, wanted = len(carved[name]), fraction * len(train)
        if not size or abs(size - wanted) > max(wanted / 2, 2):
            notes.append(
                f"The {name} split has {size:,} rows instead of {wanted:,.0f}, because copies of a "
                "text and rows of a group stay together, and every class keeps a training row."
            )
    return {name: rows for name, rows in carved.items() if len(rows)}


def _first_classes(classes: Sequence[tuple[int, ...]]) -> Int32[np.ndarray, " rows"]:
    return np.array([row[0] for row in classes], np.int32)


def _select(
    examples: Examples,
    targets: Int32[np.ndarray, " source_rows"],
    rows: Int[np.ndarray, " rows"],
    seen: Bool[np.ndarray, " rows"],
) -> Split:
    def cells(column: list[str]) -> list[str]:
        return [column[row] for row in rows.tolist()]

    pairs, groups = (column and cells(column) for column in (examples.pairs, examples.groups))
    clusters = find_clusters(examples.identities[rows], groups)
    return Split(
        cells(examples.texts), pairs, (targets[rows],), examples.lines[rows], seen, clusters
    )
