"""A labelled data set, read and divided into train, dev and test."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import accumulate, chain, islice
from typing import Any

import numpy as np
import xxhash
from jaxtyping import Bool, Int, UInt64
from ml_collections import ConfigDict

from flaxcls.data.columns import Columns, find_columns
from flaxcls.data.duplicates import one_of_each
from flaxcls.data.examples import Examples, check_named_labels, read_examples
from flaxcls.data.headers import transpose
from flaxcls.data.labels import fold_label
from flaxcls.data.outputs import Kind, Output, Targets
from flaxcls.data.rows import SAMPLE_ROWS, Table, listing
from flaxcls.data.sources import SPLITS, Source, SplitSet, choose_split, is_split_set
from flaxcls.data.splits import carve, find_clusters, find_strata, take_share
from flaxcls.data.summaries import (
    count_duplicates,
    count_multi_label_rows,
    label_notes,
    measure_lengths,
    overlap_notes,
    shape_notes,
    summarise_targets,
)
from flaxcls.data.tables import open_tables
from flaxcls.data.targets import find_outputs, find_targets
from flaxcls.data.texts import text_hashes
from flaxcls.errors import UserError, in_section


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
    def hashes(self) -> UInt64[np.ndarray, " rows"]:
        return text_hashes(self.texts, self.pairs)

    def take(self, rows: Int[np.ndarray, " taken"]) -> "Split":
        texts, pairs = (
            column and [column[row] for row in rows] for column in (self.texts, self.pairs)
        )
        arrays = (array[rows] for array in (self.lines, self.seen_in_train, self.clusters))
        return Split(texts or [], pairs, tuple(own[rows] for own in self.targets), *arrays)

    @cached_property
    def text_fingerprint(self) -> str:
        digest = xxhash.xxh3_128(f"{len(self)} {self.pairs is None}".encode())
        for text in chain(self.texts, self.pairs or ()):
            digest.update(text.encode() + b"\xff")  # a byte that UTF-8 never uses
        return digest.hexdigest()


def join_splits(parts: Sequence[Split]) -> Split:
    """End to end, sharing no cluster."""
    pairs = list(chain.from_iterable(part.pairs or () for part in parts))
    starts = accumulate((int(part.clusters.max()) + 1 for part in parts), initial=0)
    return Split(
        list(chain.from_iterable(part.texts for part in parts)),
        pairs or None,
        tuple(map(np.concatenate, zip(*(part.targets for part in parts), strict=True))),
        np.concatenate([part.lines for part in parts]),
        np.concatenate([part.seen_in_train for part in parts]),
        np.concatenate([part.clusters + next(starts) for part in parts]),
    )


@dataclass(frozen=True)
class Corpus:
    """Several tasks' splits are their `tasks`' rows end to end, in that order."""

    splits: dict[str, Split]
    outputs: tuple[Output, ...]
    columns: Columns  # of several tasks, the first one's
    summary: dict[str, Any]
    tasks: dict[str, "Corpus"] = field(default_factory=dict)
    rest: Split | None = None  # the rows that `data.train_fraction` leaves out

    @property
    def held_out(self) -> dict[str, Split]:
        return {name: split for name, split in self.splits.items() if name != "train"}

    @cached_property
    def fingerprint(self) -> str:
        # Names only tell outputs apart, so renaming a lone label column changes nothing.
        outputs = self.outputs if self.outputs[1:] else (replace(self.outputs[0], name=""),)
        digest = xxhash.xxh3_128(repr(outputs).encode())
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
    sources, columns, outputs = _read_sources(_find_sources(source, options, notes), options, notes)
    owner = "the labels of train"
    targets = {name: find_targets(read, outputs, owner) for name, read in sources.items()}
    tests = tests or {}
    for name, own in tests.items():
        with in_section(f"tests.{name}"):
            sources[name] = _read_for_scoring(own.test, own, options.kind, outputs, columns)
            targets[name] = find_targets(sources[name], outputs, owner)
            check_named_labels(own, [sources[name]], inherited=options)
    check_named_labels(options, sources.values())
    strata = find_strata(outputs, targets["train"])
    carved = _carve_missing(sources, strata, options, notes)
    identities, rows = sources["train"].identities, carved["train"]
    rest = None
    if options.duplicates != "keep":
        own = [each[rows] for each in targets["train"]]
        kept = one_of_each(identities[rows], own, unanimous=options.duplicates == "agreed")
        notes.append(f"data.duplicates keeps {len(kept):,} of {len(rows):,} training rows.")
        if not len(rows := rows[kept]):
            raise UserError("data.duplicates leaves no row to train on: every text has a conflict.")
        carved["train"] = rows
    if (share := options.train_fraction) < 1:
        kept = take_share(strata[rows], identities[rows], share, options.split_seed)
        notes.append(f"data.train_fraction keeps {len(kept):,} of {len(rows):,} training rows.")
        carved["train"], others = rows[kept], np.delete(rows, kept)
        if len(others):
            rest = _select(sources["train"], (), others, np.zeros(len(others), bool))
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
        split_summaries[name] = {
            "rows": len(rows),
            "carved": origin != name,
            **summarise_targets(outputs, [splits[name].targets], bool(columns.aspects)),
            "seen_in_train": int(seen.sum()),
        }

    kinds = {output.kind for output in outputs}
    notes += shape_notes(columns, outputs, options)
    summary = {
        "rows": sum(map(len, splits.values())),
        "kind": outputs[0].kind if len(kinds) == 1 else "mixed",
        **summarise_targets(outputs, [s.targets for s in splits.values()], bool(columns.aspects)),
        "columns": {role: name for role, name in asdict(columns).items() if name != ()},
        "sources": {name: examples.describe() for name, examples in sources.items()},
        "splits": split_summaries,
        **count_duplicates(sources["train"], outputs, targets["train"]),
        "multi_label_rows": count_multi_label_rows(sources.values()),
        "characters": measure_lengths(sources.values()),
        "notes": notes + overlap_notes(sources) + label_notes(sources, outputs),
    }
    return Corpus(splits, outputs, columns, summary, rest=rest)


def read_evaluation_split(
    source: Source,
    options: ConfigDict,
    outputs: Sequence[Output],
    trained_on: Columns,
    split: str | None = None,
    inherited: ConfigDict | None = None,
) -> tuple[Split, dict[str, Any]]:
    """Rows to score a model on, and an account of them. A folder gives test, or else dev.

    `outputs` are one task's, in the order of `trained_on.labels`. `inherited` is training's `data`.
    """
    kind = (inherited or options).kind
    examples = _read_for_scoring(source, options, kind, outputs, trained_on, split)
    check_named_labels(options, [examples], inherited)
    targets = find_targets(examples, outputs, "the model's labels")
    rows, unseen = np.arange(len(examples)), np.zeros(len(examples), bool)
    return _select(examples, targets, rows, unseen), examples.describe()


def _read_for_scoring(
    source: Source,
    options: ConfigDict,
    kind: Kind | None,
    outputs: Sequence[Output],
    trained_on: Columns,
    split: str | None = None,
) -> Examples:
    def read(name: str, member: Source, labelled: bool = True) -> Examples:
        table = open_tables({name: member}, options, trained_on.names)[name]
        columns = find_columns(table, options, labelled=labelled, trained_on=trained_on)
        return read_examples(table, columns, options, kind, outputs)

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
    return examples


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
) -> tuple[dict[str, Examples], Columns, tuple[Output, ...]]:
    """The splits that have labels. Train alone decides the columns and the classes."""
    tables = open_tables(sources, options)
    table = tables.pop("train")
    columns = find_columns(table, options)
    train = read_examples(table, columns, options, options.kind)
    train.require_rows()
    outputs = find_outputs(train, columns, options)
    separators = [column.separator for column in train.labels]

    read = {"train": train}
    for name, table in tables.items():
        found = find_columns(table, options, labelled=False, trained_on=columns)
        read[name] = read_examples(table, found, options, options.kind, outputs, separators)
        if not read[name]:
            lack = "labelled rows" if any(found.labels) else f"column {listing(columns.labels, 3)}"
            # Only a folder's split with hidden labels, as in GLUE, gives way to carved rows.
            if options[name] or (not any(found.labels) and _has_column_of(outputs, table)):
                raise UserError(
                    f"{table.name} has no {lack}. Its columns are {listing(table.columns)}."
                )
            notes.append(
                f"The supplied {name} split ({table.name}) is set aside: it has no {lack}."
            )
    return {name: examples for name, examples in read.items() if examples}, columns, outputs


def _has_column_of(outputs: Sequence[Output], table: Table) -> bool:
    columns = transpose([cells for _, cells in islice(table.rows(), SAMPLE_ROWS)])
    classes = {fold_label(label) for output in outputs for label in output.labels}
    return any(cells and classes.issuperset(map(fold_label, cells)) for cells in columns)


def _carve_missing(
    sources: Mapping[str, Examples],
    strata: Int[np.ndarray, " rows"],
    options: ConfigDict,
    notes: list[str],
) -> dict[str, Int[np.ndarray, " _rows"]]:
    """The rows of train's source that go to each split."""
    # Test comes first, so that its rows stay the same whatever the size of dev.
    fractions = {name: options[f"{name}_fraction"] for name in ("test", "dev")}
    fractions = {name: share for name, share in fractions.items() if share and name not in sources}
    train = sources["train"]
    if not fractions:
        return {"train": np.arange(len(train))}
    clusters = find_clusters(train.identities, train.groups)
    carved = carve(strata, clusters, fractions, options.split_seed)
    for name, fraction in fractions.items():
        size, wanted = len(carved[name]), fraction * len(train)
        if not size or abs(size - wanted) > max(wanted / 2, 2):
            notes.append(
                f"The {name} split has {size:,} rows instead of {wanted:,.0f}, because copies of a "
                "text and rows of a group stay together, and every class keeps a training row."
            )
    return {name: rows for name, rows in carved.items() if len(rows)}


def _select(
    examples: Examples,
    targets: Sequence[Targets],
    rows: Int[np.ndarray, " rows"],
    seen: Bool[np.ndarray, " rows"],
) -> Split:
    def cells(column: list[str]) -> list[str]:
        return [column[row] for row in rows.tolist()]

    pairs, groups = (column and cells(column) for column in (examples.pairs, examples.groups))
    clusters = find_clusters(examples.identities[rows], groups)
    chosen = tuple(own[rows] for own in targets)
    return Split(cells(examples.texts), pairs, chosen, examples.lines[rows], seen, clusters)
