"""A job on other rows of its own data: one fold held out, or dev trained on too."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Int

from flaxcls.config.building import build_config
from flaxcls.data.corpus import Split, join_splits
from flaxcls.data.splits import deal_folds, find_strata
from flaxcls.data.tokens import Tokens, concatenate
from flaxcls.data.unlabelled import Guard
from flaxcls.errors import UserError
from flaxcls.evaluation.decisions import task_rows
from flaxcls.stages.jobs import Job

FOLD = "fold"
_ONE_FIT = {"train.folds": 0, "train.refit": False}


def fold_of_each_row(job: Job, count: int) -> Int[np.ndarray, " rows"]:
    train = job.corpus.splits["train"]
    strata = find_strata(job.corpus.outputs, train.targets)
    folds = deal_folds(strata, train.clusters, count, job.config.data.split_seed)
    if len(np.unique(folds)) < count:
        raise UserError(f"train has too few distinct texts or groups for {count} folds.")
    return folds


def without_fold(job: Job, is_held: np.ndarray) -> Job:
    """It still stops early on dev, so the rows of `FOLD` decide nothing."""
    split, tokens = job.corpus.splits["train"], job.tokens["train"]
    rows = {"train": np.flatnonzero(~is_held), FOLD: np.flatnonzero(is_held)}
    parts = {name: (split.take(own), tokens.take(own)) for name, own in rows.items()}
    if "dev" in job.tokens:
        parts["dev"] = job.corpus.splits["dev"], job.tokens["dev"]
    if extras := job.supplies.labelled:
        guard = Guard([parts[FOLD][0]])
        labelled = tuple(own for extra in extras if (own := extra.guarded(guard)).split)
        job = replace(job, supplies=replace(job.supplies, labelled=labelled))
    return _on(job, parts, {})


def with_dev(job: Job, share_of_epochs: float) -> Job:
    split = join_splits([job.corpus.splits[name] for name in ("train", "dev")])
    tokens = concatenate([job.tokens[name] for name in ("train", "dev")])
    by_task = task_rows(job.corpus.outputs, split.targets).values()
    rows = np.concatenate(list(map(np.flatnonzero, by_task)))
    unwatched = {"train.patience": 0, "train.eval_every": None}
    whole = _on(job, {"train": (split.take(rows), tokens.take(rows))}, unwatched)
    return replace(whole, length=share_of_epochs)


def without_tests(job: Job) -> Job:
    """With the same fit, and nothing to score but dev."""
    parts = {name: (job.corpus.splits[name], job.tokens[name]) for name in ("train", "dev")}
    return _on(job, parts, {key: job.config[key] for key in _ONE_FIT})


def before_refit(job: Job) -> Job:
    return replace(job, config=build_config(job.config, _ONE_FIT))


def _on(job: Job, parts: dict[str, tuple[Split, Tokens]], changes: dict[str, Any]) -> Job:
    return replace(
        job,
        config=build_config(job.config, _ONE_FIT, changes),
        corpus=replace(job.corpus, splits={name: split for name, (split, _) in parts.items()}),
        tokens={name: tokens for name, (_, tokens) in parts.items()},
        whole=job,
    )
