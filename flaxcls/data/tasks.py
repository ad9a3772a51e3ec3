"""Joins several data sets into one, for a model that learns them all."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate, chain

import numpy as np

from flaxcls.data.corpus import Corpus, Split
from flaxcls.data.sources import SPLITS
from flaxcls.data.texts import text_hashes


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

    notes, in_train = [], text_hashes(splits["train"].texts, splits["train"].pairs)
    for name, split in list(splits.items())[1:]:
        seen = split.seen_in_train | np.isin(text_hashes(split.texts, split.pairs), in_train)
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
        "tasks": {task: corpus.summary for task, corpus in corpora.items()},
    }
    return Corpus(splits, outputs, next(iter(corpora.values())).columns, summary, dict(corpora))


def _join_split(corpora: Mapping[str, Corpus], name: str, paired: bool) -> Split:
    parts = {task: corpus.splits[name] for task, corpus in corpora.items() if name in corpus.splits}
    targets = tuple(
        np.concatenate(
            [
                part.targets[place] if owner == task else output.unknown(len(part))
                for owner, part in parts.items()
            ]
        )
        for task, corpus in corpora.items()
        for place, output in enumerate(corpus.outputs)
    )
    splits = parts.values()
    pairs = chain.from_iterable(part.pairs or [""] * len(part) for part in splits)
    starts = accumulate((int(part.clusters.max()) + 1 for part in splits), initial=0)
    return Split(
        list(chain.from_iterable(part.texts for part in splits)),
        list(pairs) if paired else None,
        targets,
        np.concatenate([part.lines for part in splits]),
        np.concatenate([part.seen_in_train for part in splits]),
        np.concatenate([part.clusters + next(starts) for part in splits]),
    )
