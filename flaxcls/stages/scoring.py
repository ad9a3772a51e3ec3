"""Finishes a run's folder with its predictions, report and metrics."""

from typing import Any

import numpy as np
from jaxtyping import Float

from flaxcls.data.corpus import Split
from flaxcls.evaluation.metrics import score_split
from flaxcls.evaluation.outcomes import Arm, Outcome, Trial
from flaxcls.evaluation.results import tabulate
from flaxcls.files import write_json
from flaxcls.report.documents import run_document
from flaxcls.report.pages import write_pages
from flaxcls.report.writers import open_writer
from flaxcls.stages.prediction import prediction_cells, prediction_columns
from flaxcls.stages.preparation import Job
from flaxcls.stages.run_folder import RunFolder


def write_scores(folder: RunFolder, job: Job, trial: Trial, reference: dict[str, Any]) -> None:
    corpus, metrics = job.corpus, {}
    for name, split in corpus.held_out.items():
        logits = trial.logits[name]
        metrics[name] = score_split(
            split.targets, logits, corpus.labels, split.seen_in_train, corpus.has_positive
        )
        _write_predictions(folder, name, split, logits, corpus.labels)

    arm = Arm(job.backbone.public_name, {}, job.config, corpus, [trial])
    outcome = Outcome("data", job.summary, reference, [arm])
    results = tabulate([outcome])
    sets = results["data"]["data"]["sets"]
    metrics |= {"tfidf": {name: sets[name]["tfidf"] for name in corpus.held_out}, **trial.facts}
    write_json(folder.results, results)
    write_pages(folder.path, run_document(outcome, metrics))
    write_json(folder.metrics, metrics)


def describe_rows(split: Split, labels: tuple[str, ...]) -> dict[str, list[Any]]:
    """The first columns of a file of held-out predictions."""
    return {
        "line": split.lines.tolist(),
        "text": split.texts,
        **({"text_pair": split.pairs} if split.pairs else {}),
        "label": [labels[target] for target in split.targets],
        "seen_in_train": split.seen_in_train.tolist(),
    }


def _write_predictions(
    folder: RunFolder,
    name: str,
    split: Split,
    logits: Float[np.ndarray, "examples classes"],
    labels: tuple[str, ...],
) -> None:
    known = describe_rows(split, labels)
    columns = prediction_columns(list(known), labels, probabilities=True)
    predicted = prediction_cells(logits, labels, probabilities=True)
    with open_writer(folder.predictions / f"{name}.csv", columns) as write:
        write([[*row, *cells] for *row, cells in zip(*known.values(), predicted, strict=True)])
