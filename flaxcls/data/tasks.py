"""Joins several data sets into one, for a model that learns them all."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import UInt64

from flaxcls.config.options import MAIN_TASK
from flaxcls.data.corpus import Corpus, Split, join_splits
from flaxcls.data.sources import SPLITS
from flaxcls.errors import for_section


def join_tasks(corpora: dict[str, Corpus]) -> Corpus:
    """Each split holds the tasks' rows end to end. A row has targets for its own task alone."""
    outputs = tuple(
        replace(output, name=f"{task}.{output.name}" if corpus.columns.aspects else task, task=task)
        for task, corpus in corpora.items()
        for output in corpus.outputs
    )
    paired = any(corpus.columns.text_pair for corpus in corpora.values())
    present = dict.fromkeys(name for corpus in corpora.values() for name in corpus.splits)
    names = dict.fromkeys(name for name in (*SPLITS, *present) if name in present)
    splits = {name: _join_split(corpora, name, paired) for name in names}

    notes, in_train = [], splits["train"].hashes
    for name, split in list(splits.items())[1:]:
        seen = split.seen_in_train | np.isin(split.hashes, in_train)
        splits[name] = replace(split, seen_in_train=seen)
        if count := seen.sum() - split.seen_in_train.sum():
            notes.append(f"{count:,} rows of {name} are in the train split of another task.")
    summary = {
        "rows": sum(map(len, splits.values())),
        "splits": {
            name: {"rows": len(split), "seen_in_train": int(split.seen_in_train.sum())}
            for name, split in splits.items()
        },
        "notes": notes,
        "tasks": {task: _as_a_task(task, corpus.summary) for task, corpus in corpora.items()},
    }
    return Corpus(splits, outputs, next(iter(corpora.values())).columns, summary, dict(corpora))


def _as_a_task(name: str, summary: dict[str, Any]) -> dict[str, Any]:
    section = "data" if name == MAIN_TASK else f"tasks.{name}"
    notes = [for_section(section, note) for note in summary["notes"]]
    return summary | {"notes": notes}


def _join_split(corpora: Mapping[str, Corpus], name: str, paired: bool) -> Split:
    def widened(owner: str, part: Split) -> Split:
        targets = tuple(
            part.targets[place] if owner == task else output.unknown(len(part))
            for task, corpus in corpora.items()
            for place, output in enumerate(corpus.outputs)
        )
        return replace(part, targets=targets, pairs=part.pairs or [""] * len(part) * paired or None)

    parts = {task: corpus.splits[name] for task, corpus in corpora.items() if name in corpus.splits}
    return join_splits([widened(task, part) for task, part in parts.items()])


def having_seen(corpus: Corpus, seen: UInt64[np.ndarray, " texts"], spared: str = "") -> Corpus:
    """For a model that also learns from these texts, which then count as copies."""
    splits, counts = dict(corpus.splits), dict(corpus.summary["splits"])
    for name, split in corpus.held_out.items():
        if name != spared:
            copies = split.seen_in_train | np.isin(split.hashes, seen)
            splits[name] = replace(split, seen_in_train=copies)
            counts[name] = counts[name] | {"seen_in_train": int(copies.sum())}
    return replace(corpus, splits=splits, summary=corpus.summary | {"splits": counts})
