"""What the user is told about the data that was read."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import numpy as np

from flaxcls.data.examples import Examples
from flaxcls.data.labels import count_labels, fold_label
from flaxcls.data.rows import listing, quote
from flaxcls.data.texts import count_characters

_PLACEHOLDERS = ("-", "--", "?", "nan", "null", "n/a", "#n/a")


def count_duplicates(examples: Examples, classes: Sequence[tuple[int, ...]]) -> dict[str, int]:
    """Rows that repeat an earlier text, and texts whose copies disagree about the label."""
    _, texts, copies = np.unique(examples.identities, return_inverse=True, return_counts=True)
    first_labels: dict[int, set[int]] = {}
    conflicting = set()
    for row in np.flatnonzero(copies[texts] > 1).tolist():
        text, labels = int(texts[row]), set(classes[row])
        if first_labels.setdefault(text, labels) != labels:
            conflicting.add(text)
    return {"duplicates": len(texts) - len(copies), "conflicting_duplicates": len(conflicting)}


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


def label_notes(sources: Mapping[str, Examples], labels: Sequence[str]) -> list[str]:
    """Each decision about the labels that the user may want to overrule."""
    names = {fold_label(label): label for label in labels}
    spellings: dict[str, list[str]] = {label: [] for label in labels}
    for spelling in sorted(count_labels(chain(*(read.labels for read in sources.values())))):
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
    train = sources["train"]
    if train.label_separator:
        divided = sum(len(row) > 1 for row in train.labels)
        notes.append(
            f"{train.label_separator!r} divides the labels of {divided:,} rows. If it is part of "
            "their names, set --config.data.label_separator=none."
        )
    return notes
