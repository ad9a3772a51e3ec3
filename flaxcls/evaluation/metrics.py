"""Classification metrics, from scikit-learn.

Averages run over the classes that occur among the true or the predicted labels.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import log_softmax, softmax
from sklearn import metrics

from flaxcls.config.options import POSITIVE_METRICS

Targets: TypeAlias = Int[np.ndarray, " examples"]
Logits: TypeAlias = Float[np.ndarray, "examples classes"]

WITHOUT_COPIES = "without_train_copies"


def _loss(targets: Targets, logits: Logits) -> float:
    return -log_softmax(logits, axis=1)[np.arange(len(targets)), targets].mean()


def _auc(targets: Targets, logits: Logits) -> float | None:
    """One class against the rest, averaged; undefined where only one class occurs."""
    present, probabilities = np.unique(targets), softmax(logits, axis=1)
    if len(present) < 2:
        return None
    areas = [metrics.roc_auc_score(targets == label, probabilities[:, label]) for label in present]
    return float(np.mean(areas))


def _of_decisions(metric: Callable[..., float], **options: Any) -> Callable[..., float]:
    return lambda targets, logits: metric(targets, logits.argmax(axis=1), **options)


_METRICS: dict[str, Callable[[Targets, Logits], float | None]] = {
    "accuracy": _of_decisions(metrics.accuracy_score),
    **{
        f"{prefix}_{name}": _of_decisions(metric, average=average, zero_division=0)
        for prefix, average in (
            ("macro", "macro"),
            ("weighted", "weighted"),
            ("positive", "binary"),
        )
        for name, metric in (
            ("precision", metrics.precision_score),
            ("recall", metrics.recall_score),
            ("f1", metrics.f1_score),
        )
    },
    "mcc": _of_decisions(metrics.matthews_corrcoef),
    "auc": _auc,
    "loss": _loss,
}


def score(metric: str, targets: Targets, logits: Logits) -> float | None:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about absent classes
        value = _METRICS[metric](targets, logits.astype(np.float64))
    return None if value is None else float(value)


def merit(metric: str, value: float) -> float:
    """The value, signed so that more is better."""
    return -value if metric == "loss" else value


def deciding_rows(seen_in_train: Bool[np.ndarray, " examples"]) -> Bool[np.ndarray, " examples"]:
    """The rows that choices rest on: copies of training texts would reward memorising."""
    return seen_in_train if seen_in_train.all() else ~seen_in_train


def deciding_scores(scores: dict[str, Any]) -> dict[str, Any]:
    """The part of a result of `score_split` that covers the `deciding_rows`."""
    return scores.get(WITHOUT_COPIES, scores)


def score_split(
    targets: Targets,
    logits: Logits,
    labels: Sequence[str],
    seen_in_train: Bool[np.ndarray, " examples"],
    has_positive: bool,
) -> dict[str, Any]:
    """One split's object in metrics.json."""
    names = [name for name in _METRICS if has_positive or name not in POSITIVE_METRICS]

    def overall(rows: np.ndarray) -> dict[str, Any]:
        values = {name: score(name, targets[rows], logits[rows]) for name in names}
        return {"rows": int(rows.sum()), **values}

    scores = overall(np.ones(len(targets), bool)) | {"seen_in_train": int(seen_in_train.sum())}
    if not (deciding := deciding_rows(seen_in_train)).all():
        scores[WITHOUT_COPIES] = overall(deciding)

    scores["per_class"] = score_classes(targets, [logits], labels)
    scores["confusion_matrix"] = confusion_matrix(targets, logits, labels)
    return scores


def score_classes(
    targets: Targets, runs: Sequence[Logits], labels: Sequence[str]
) -> dict[str, dict[str, float]]:
    """Each class's precision, recall and F1, as a mean over `runs`, and its rows."""
    options = {"labels": np.arange(len(labels)), "zero_division": 0, "average": None}
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        by_run = [
            metrics.precision_recall_fscore_support(targets, logits.argmax(axis=1), **options)
            for logits in runs
        ]
    return {
        label: {"precision": precision, "recall": recall, "f1": f1, "support": int(count)}
        for label, (precision, recall, f1, count) in zip(
            labels, np.mean(by_run, axis=0).T.tolist(), strict=True
        )
    }


def confusion_matrix(targets: Targets, logits: Logits, labels: Sequence[str]) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        counts = metrics.confusion_matrix(targets, logits.argmax(1), labels=np.arange(len(labels)))
    return {"labels": list(labels), "counts": counts.tolist()}
