"""Linear models on TF-IDF features: what a fine-tuned encoder has to beat to be worth its cost."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Bool, Int
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from flaxcls.config.options import POSITIVE_METRICS, REGRESSION_METRICS
from flaxcls.data.corpus import Corpus, Split
from flaxcls.data.outputs import Kind, Logits, Output, Targets
from flaxcls.data.texts import count_characters
from flaxcls.evaluation.decisions import known_parts, task_rows
from flaxcls.evaluation.metrics import deciding_scores, mean_scores, merit, score_part, suits

# For each known row of an output: its class's place, a list of its labels' places, or its value.
Answers: TypeAlias = list[Any]
# For one held-out set. Several outputs' answers are under their names.
Reference: TypeAlias = Answers | dict[str, Answers]

# An SVM gives no probabilities, so it has no loss or AUC.
_METRICS: dict[Kind, tuple[str, ...]] = {
    "single_label": ("accuracy", "macro_f1", "weighted_f1", "mcc", *POSITIVE_METRICS),
    "multi_label": ("accuracy", "macro_f1", "micro_f1", "weighted_f1"),
    "regression": (*REGRESSION_METRICS, "loss"),
}

# Keep the fit to seconds, its n-grams to about 1 GB, and its classes x features matrix to 400 MB.
_MOST_ROWS = 100_000
_MOST_CHARACTERS = 50_000_000
_MOST_COEFFICIENTS = 50_000_000
_MOST_CHARACTERS_OVER_FITS = 1_000_000_000  # many labels or aspects each need their own pass
_ROWS_PER_PREDICTION = 4096  # each has a score for every class
# Words and marks; Chinese and Japanese have no spaces, so there each character is a term.
_TERM = r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S"


def predict_reference(corpus: Corpus) -> dict[str, Reference]:
    """The linear models' answers on each held-out set, as JSON can hold them."""
    if not corpus.held_out:
        return {}
    answers: dict[str, Any] = {name: {} for name in corpus.held_out}
    for task, rows in task_rows(corpus.outputs, corpus.splits["train"].targets).items():
        predict = _fit_task(corpus, task, rows)
        for name, split in corpus.held_out.items():
            answers[name] |= predict(split)
    if len(corpus.outputs) == 1:
        return {name: each[corpus.outputs[0].name] for name, each in answers.items()}
    return answers


def score_reference(
    corpus: Corpus, name: str, reference: Reference, rows: Bool[np.ndarray, " rows"]
) -> dict[str, Any]:
    outputs, own = corpus.outputs, {}
    for output, targets in zip(outputs, corpus.splits[name].targets, strict=True):
        answers = reference[output.name] if isinstance(reference, dict) else reference
        logits = _as_logits(output, output.known(targets), answers)
        (part,) = known_parts([output], [targets], logits, rows)
        names = (metric for metric in _METRICS[output.kind] if suits(metric, [output]))
        own[output.name] = {metric: score_part(metric, part) for metric in names}
    if len(outputs) == 1:
        return own[outputs[0].name]
    return mean_scores(outputs, list(own.values())) | {"outputs": own}


def describe_defeat(metrics: dict[str, Any]) -> str | None:
    """A warning, if the linear model beats the run whose metrics.json this is."""
    wanted = (metrics["training"]["metric"], "score", "macro_f1", "pearson")
    for split, scores in metrics["tfidf"].items():
        metric = next(name for name in wanted if name in scores)
        ours, theirs = deciding_scores(metrics[split])[metric], scores[metric]
        if theirs is not None and merit(metric, theirs) > merit(metric, ours):
            return (
                f"A TF-IDF linear model beats this run on {split}: {metric} {theirs:.4f} against "
                f"{ours:.4f}. Try a larger model, more epochs or another rate, or use that model."
            )
    return None


def _fit_task(
    corpus: Corpus, task: str, among: Bool[np.ndarray, " rows"]
) -> Callable[[Split], dict[str, Answers]]:
    """One vectoriser, and a model for each of the task's outputs."""
    train = corpus.splits["train"]
    outputs = {place: out for place, out in enumerate(corpus.outputs) if out.task == task}
    columns = sum(output.width for output in outputs.values())
    many_fits = len(outputs) > 1 or any(out.kind == "multi_label" for out in outputs.values())
    rows = _sample(train, among, columns if many_fits else 1)
    vectoriser = TfidfVectorizer(
        token_pattern=_TERM,
        ngram_range=(1, 2),
        sublinear_tf=True,
        max_features=_MOST_COEFFICIENTS // columns,
    )
    features = vectoriser.fit_transform(_documents(train, rows))
    # Many fits stop at liblinear's own tolerance, which is looser than scikit-learn's.
    tolerance = 0.1 if many_fits else 1e-4
    models = {}
    for place, output in outputs.items():
        targets = train.targets[place][rows]
        known = output.known(targets)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            models[place] = _fit(output, features[known], targets[known], tolerance)

    def predict(split: Split) -> dict[str, Answers]:
        answers: dict[str, Answers] = {output.name: [] for output in outputs.values()}
        own = np.flatnonzero(task_rows(corpus.outputs, split.targets)[task])
        for start in range(0, len(own), _ROWS_PER_PREDICTION):
            chunk = own[start : start + _ROWS_PER_PREDICTION]
            features = vectoriser.transform(_documents(split, chunk))
            for place, output in outputs.items():
                if (known := output.known(split.targets[place][chunk])).any():
                    answers[output.name] += models[place](features[known])
        return answers

    return predict


def _fit(
    output: Output, features: sparse.csr_matrix, targets: Targets, tolerance: float
) -> Callable[[sparse.csr_matrix], Answers]:
    def fit(truth: np.ndarray) -> Callable[[sparse.csr_matrix], np.ndarray]:
        if not np.ptp(truth):  # an SVM refuses a single class
            return lambda new: np.full(new.shape[0], truth[0])
        model = LinearSVC(random_state=0, tol=tolerance) if output.labels else Ridge()
        return model.fit(features, truth).predict

    if output.kind != "multi_label":
        predict = fit(targets)
        return lambda new: predict(new).tolist()
    by_label = list(map(fit, targets.T))
    return lambda new: [
        np.flatnonzero(row).tolist() for row in np.transpose([each(new) for each in by_label])
    ]


def _as_logits(output: Output, known: Bool[np.ndarray, " rows"], answers: Answers) -> Logits:
    logits = np.zeros((len(known), output.width), np.float32)
    if output.labels:
        for row, places in zip(np.flatnonzero(known), answers, strict=True):
            logits[row, places] = 1
    else:
        logits[known, 0] = answers
    return logits


def _sample(
    train: Split, among: Bool[np.ndarray, " rows"] | None = None, fits: int = 1
) -> Int[np.ndarray, " _rows"]:
    """Random rows up to the limits, and one of each class that they would leave out."""
    rows = np.random.default_rng(0).permutation(len(train))
    rows = rows if among is None else rows[among[rows]]
    most = min(_MOST_CHARACTERS, _MOST_CHARACTERS_OVER_FITS // fits)
    kept = count_characters(train.texts, train.pairs)[rows].cumsum() <= most
    kept[_MOST_ROWS:] = False
    for targets in train.targets:
        if targets.ndim == 2:
            kept[(targets == 1)[rows].argmax(axis=0)] = True
        else:  # a regression's only classes are known and unknown
            classes = np.isnan(targets) if targets.dtype.kind == "f" else targets
            kept[np.unique(classes[rows], return_index=True)[1]] = True
    return rows[kept]


def _documents(split: Split, rows: Int[np.ndarray, " rows"]) -> Sequence[str]:
    if split.pairs is None:
        return [split.texts[row] for row in rows]
    return [f"{split.texts[row]} {split.pairs[row]}" for row in rows]
