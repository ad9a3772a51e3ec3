"""What the user is told about the data that was read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from flaxcls.data.columns import Columns
from flaxcls.data.examples import Examples
from flaxcls.data.label_columns import LabelColumn
from flaxcls.data.labels import fold_label
from flaxcls.data.outputs import Output, Targets
from flaxcls.data.rows import listing, quote
from flaxcls.data.texts import count_characters

_PLACEHOLDERS = ("-", "--", "?", "nan", "null", "n/a", "#n/a")


def summarise_targets(
    outputs: Sequence[Output], splits: Sequence[Sequence[Targets]], as_aspects: bool
) -> dict[str, Any]:
    """The rows of each label, and a regression's range, over these splits together."""
    labels, values = {}, {}
    for output, parts in zip(outputs, zip(*splits, strict=True), strict=True):
        counts = np.zeros(len(output.labels), int)
        for part in parts:
            if output.kind == "single_label":
                counts += np.bincount(part[output.known(part)], minlength=output.width)
            elif output.kind == "multi_label":
                counts += (part > 0).sum(0)
        labels[output.name] = dict(zip(output.labels, counts.tolist(), strict=True))
        if output.kind == "regression":
            values[output.name] = _summarise_values(np.concatenate(parts))
    if as_aspects:
        return {"labels": {}, "aspects": labels} | ({"aspect_values": values} if values else {})
    name = outputs[0].name
    return {"labels": labels[name]} | ({"values": values[name]} if values else {})


def count_duplicates(
    examples: Examples, outputs: Sequence[Output], targets: Sequence[Targets]
) -> dict[str, int]:
    """Rows that repeat an earlier text, and texts whose copies disagree about a label."""
    _, texts, copies = np.unique(examples.identities, return_inverse=True, return_counts=True)
    conflicting = set()
    for output, own in zip(outputs, targets, strict=True):
        rows = np.flatnonzero((copies[texts] > 1) & output.known(own))
        _, first, text = np.unique(texts[rows], return_index=True, return_inverse=True)
        differs = (own[rows] != own[rows[first[text]]]).any(axis=tuple(range(1, own.ndim)))
        conflicting.update(texts[rows[differs]].tolist())
    return {"duplicates": len(texts) - len(copies), "conflicting_duplicates": len(conflicting)}


def count_multi_label_rows(sources: Iterable[Examples]) -> int:
    several = (np.any([column.sizes > 1 for column in read.labels], axis=0) for read in sources)
    return sum(int(rows.sum()) for rows in several)


def measure_lengths(sources: Iterable[Examples]) -> dict[str, int]:
    lengths = [count_characters(examples.texts, examples.pairs) for examples in sources]
    median, p95, longest = np.percentile(np.hstack(lengths), [50, 95, 100]).round().tolist()
    return {"median": int(median), "p95": int(p95), "max": int(longest)}


def overlap_notes(sources: Mapping[str, Examples]) -> list[str]:
    """Leaks between supplied files, other than copies of training texts."""
    notes, dev = [], sources.get("dev")
    trained_groups = set(map(fold_label, set(sources["train"].groups or ()))) - {""}
    for name, examples in list(sources.items())[1:]:
        if count := sum(fold_label(group) in trained_groups for group in examples.groups or ()):
            notes.append(f"Warning: {count:,} rows of {name} are in a group that train has too.")
        if dev and name != "dev" and (count := np.isin(examples.identities, dev.identities).sum()):
            notes.append(f"{count:,} rows of {name} are also in dev, which chooses the weights.")
    return notes


def shape_notes(columns: Columns, outputs: Sequence[Output], options: ConfigDict) -> list[str]:
    """What was found about the shape of the task, where no option gave it."""
    notes = []
    if columns.aspects and options.aspects is None:
        notes.append(
            f"{len(columns.aspects)} columns share their classes, so each is read as an aspect. "
            "Choose others with --config.data.aspects=..., or one with --config.data.label=..."
        )
    found = {
        "multi_label": "Rows have several labels in {}, so any number of labels may apply. If a "
        "blank cell means that none does, set --config.data.kind=multi_label.",
        "regression": "The numbers in {} have many different fractions, so they are read as a "
        "regression. If they are classes, set --config.data.kind=single_label.",
    }
    for kind, note in found.items() if options.kind is None else ():
        if names := [output.name for output in outputs if output.kind == kind]:
            notes.append(note.format(listing(names)))
    return notes


def label_notes(sources: Mapping[str, Examples], outputs: Sequence[Output]) -> list[str]:
    """Each decision about the labels that the user may want to overrule."""
    notes = (
        note
        for place, output in enumerate(outputs)
        if output.labels
        for note in _column_notes([read.labels[place] for read in sources.values()], output.labels)
    )
    return list(dict.fromkeys(notes))


def _column_notes(columns: Sequence[LabelColumn], labels: Sequence[str]) -> list[str]:
    """`columns` are one output's in each file, starting with train."""
    names = {fold_label(label): label for label in labels}
    spellings: dict[str, list[str]] = {label: [] for label in labels}
    for spelling in sorted({spelling for column in columns for spelling in column.count()}):
        if spelling not in spellings:
            spellings[names[fold_label(spelling)]].append(spelling)
    notes = [
        f"Rows labelled {listing(others)} count as {quote(label)}."
        for label, others in spellings.items()
        if others
    ]
    notes += [
        f"{quote(label)} is read as a class. If it marks rows that have no label, leave them out "
        f"with --config.data.skip_labels={label!r}."
        for key, label in names.items()
        if key in _PLACEHOLDERS
    ]
    train = columns[0]
    if train.separator:
        notes.append(
            f"{train.separator!r} divides the labels of {(train.sizes > 1).sum():,} rows. If it is "
            "part of their names, set --config.data.label_separator=none."
        )
    return notes


def _summarise_values(values: Targets) -> dict[str, float]:
    """Rounded to the digits that float32 holds. Empty if no value is known."""
    known = values[~np.isnan(values)].astype(float)
    if not len(known):
        return {}
    found = {
        "min": known.min(),
        "median": np.median(known),
        "mean": known.mean(),
        "max": known.max(),
    }
    return {name: float(f"{value:.7g}") for name, value in found.items()}
