"""A linear model on TF-IDF features: what a fine-tuned encoder has to beat to be worth its cost."""

import warnings
from typing import Any

import numpy as np
from jaxtyping import Bool
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from flaxcls.config.options import POSITIVE_METRICS
from flaxcls.data.corpus import Corpus, Split
from flaxcls.evaluation.metrics import deciding_scores, score

# An SVM gives no probabilities, so it has no loss or AUC.
_METRICS = ("accuracy", "macro_f1", "weighted_f1", "mcc")

# Keep the fit to seconds, and its classes x features matrix to 400 MB.
_MOST_ROWS = 100_000
_MOST_COEFFICIENTS = 50_000_000
# Words and marks; Chinese and Japanese have no spaces, so there each character is a term.
_TERM = r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S"


def predict_reference(corpus: Corpus) -> dict[str, list[int]]:
    """The linear model's class for each row of each held-out set."""
    if not corpus.held_out:
        return {}
    train = corpus.splits["train"]
    rows = np.random.default_rng(0).permutation(len(train))[:_MOST_ROWS]
    documents = _documents(train)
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
        model.fit([documents[row] for row in rows], train.targets[rows])

    held_out = corpus.held_out.items()
    return {name: model.predict(_documents(split)).tolist() for name, split in held_out}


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


def _documents(split: Split) -> list[str]:
    if split.pairs is None:
        return split.texts
    return [f"{text} {pair}" for text, pair in zip(split.texts, split.pairs, strict=True)]
