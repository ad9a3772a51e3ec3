"""A linear model on TF-IDF features: what a fine-tuned encoder has to beat to be worth its cost."""

import warnings
from typing import Any

import numpy as np
from jaxtyping import Bool, Int
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from flaxcls.config.options import POSITIVE_METRICS
from flaxcls.data.corpus import Corpus, Split
from flaxcls.data.texts import count_characters
from flaxcls.evaluation.metrics import deciding_scores, score

# An SVM gives no probabilities, so it has no loss or AUC.
_METRICS = ("accuracy", "macro_f1", "weighted_f1", "mcc")

# Keep the fit to seconds, its n-grams to about 1 GB, and its classes x features matrix to 400 MB.
_MOST_ROWS = 100_000
_MOST_CHARACTERS = 50_000_000
_MOST_COEFFICIENTS = 50_000_000
_ROWS_PER_PREDICTION = 4096  # each has a score for every class
# Words and marks; Chinese and Japanese have no spaces, so there each character is a term.
_TERM = r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S"


def predict_reference(corpus: Corpus) -> dict[str, list[int]]:
    """The linear model's class for each row of each held-out set."""
    if not corpus.held_out:
        return {}
    train = corpus.splits["train"]
    rows = _sample(train)
    model = make_pipeline(
        TfidfVectorizer(
            token_pattern=_TERM,
            ngram_range=(1, 2),
            sublinear_tf=True,
            max_features=_MOST_COEFFICIENTS // len(corpus.labels),
        ),
        LinearSVC(random_state=0),
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model.fit(_documents(train, rows), train.targets[rows])

    def predict(split: Split) -> list[int]:
        chunks = np.array_split(np.arange(len(split)), len(split) // _ROWS_PER_PREDICTION + 1)
        return np.concatenate([model.predict(_documents(split, rows)) for rows in chunks]).tolist()

    return {name: predict(split) for name, split in corpus.held_out.items()}


def score_reference(
    corpus: Corpus, name: str, decisions: list[int], rows: Bool[np.ndarray, " examples"]
) -> dict[str, Any]:
    decided = np.array(decisions)[rows, None] == np.arange(len(corpus.labels))
    return {
        metric: score(metric, corpus.splits[name].targets[rows], decided)
        for metric in _METRICS + POSITIVE_METRICS * corpus.has_positive
    }


def describe_defeat(metrics: dict[str, Any]) -> str | None:
    """A warning, if the linear model beats the run whose metrics.json this is."""
    wanted = metrics["training"]["metric"]
    for split, scores in metrics["tfidf"].items():
        metric = wanted if wanted in scores else "macro_f1"
        ours, theirs = deciding_scores(metrics[split])[metric], scores[metric]
        if theirs > ours:
            return (
                f"A TF-IDF linear model beats this run on {split}: {metric} {theirs:.4f} against "
                f"{ours:.4f}. Try a larger model, more epochs or another rate, or use that model."
            )
    return None


def _sample(train: Split) -> Int[np.ndarray, " rows"]:
    """Random rows up to the limits, and one of each class that they would leave out."""
    rows = np.random.default_rng(0).permutation(len(train))
    kept = count_characters(train.texts, train.pairs)[rows].cumsum() <= _MOST_CHARACTERS
    kept[_MOST_ROWS:] = False
    kept[np.unique(train.targets[rows], return_index=True)[1]] = True
    return rows[kept]


def _documents(split: Split, rows: Int[np.ndarray, " rows"]) -> list[str]:
    if split.pairs is None:
        return [split.texts[row] for row in rows]
    return [f"{split.texts[row]} {split.pairs[row]}" for row in rows]
