"""A metric of many runs under many reweightings of the examples, all at once.

This is the Bayesian bootstrap (Rubin 1981): no class ever drops out of a resample. scikit-learn
with `sample_weight` gives the same numbers, one call at a time and a thousand times more slowly.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.special import log_softmax, softmax

from flaxcls.evaluation.metrics import Targets

RESAMPLES = 1000
_MOST_NUMBERS = 4_000_000  # in any array of one chunk of resamples

LogitsByRun: TypeAlias = Float[np.ndarray, "runs examples classes"]
ExampleWeights: TypeAlias = Float[np.ndarray, "examples resamples"]
Resampled: TypeAlias = Float[np.ndarray, "runs resamples"]


def resample(
    metric: str,
    targets: Targets,
    logits: LogitsByRun,
    clusters: Int[np.ndarray, " examples"],
    seed: int,
) -> Resampled:
    """Rows of one cluster share a weight. Equal clusters and seeds get equal weights."""
    rng, scorer = np.random.default_rng(seed), weighted_scorer(metric, targets, logits)
    distinct, members = np.unique(clusters, return_inverse=True)
    at_once = max(1, _MOST_NUMBERS // max(len(targets), len(logits) * logits.shape[2]))
    chunks = np.diff([*range(0, RESAMPLES, at_once), RESAMPLES])
    draws = (rng.standard_exponential((count, len(distinct)), np.float32) for count in chunks)
    return np.hstack([scorer(draw.T[members]) for draw in draws]).astype(np.float64)


def weighted_scorer(
    metric: str, targets: Targets, logits: LogitsByRun
) -> Callable[[ExampleWeights], Resampled]:
    if metric == "loss":
        losses = -log_softmax(logits, axis=2)[:, np.arange(len(targets)), targets]
        return lambda weights: losses @ weights / weights.sum(0)
    if metric == "auc":
        return _auc_scorer(targets, softmax(logits.astype(np.float64), axis=2))

    runs, examples, classes = logits.shape
    decisions = logits.argmax(axis=2)
    run, example = np.nonzero(decisions != targets)  # mistakes are few, so only they are counted
    by_class = _selector(targets, np.arange(examples), (classes, examples))
    missed, mistaken_for = (
        _selector(run * classes + labels, example, (runs * classes, examples))
        for labels in (targets[example], decisions[run, example])
    )

    def scorer(weights: ExampleWeights) -> Resampled:
        true = (by_class @ weights)[None]
        right = true - (missed @ weights).reshape(runs, classes, -1)
        predicted = right + (mistaken_for @ weights).reshape(runs, classes, -1)
        return _FROM_COUNTS[metric](_Counts(true, predicted, right))

    return scorer


class _Counts(NamedTuple):
    true: Float[np.ndarray, "1 classes resamples"]
    predicted: Float[np.ndarray, "runs classes resamples"]
    right: Float[np.ndarray, "runs classes resamples"]

    @property
    def f1(self) -> Float[np.ndarray, "runs classes resamples"]:
        return _ratio(2 * self.right, self.true + self.predicted)

    def mcc(self) -> Resampled:
        true, predicted, right = (counts.astype(np.float64) / self.true.sum(1) for counts in self)
        variances = (1 - (true**2).sum(1)) * (1 - (predicted**2).sum(1))
        covariance = right.sum(1) - (true * predicted).sum(1)
        return _ratio(covariance, np.sqrt(np.where(variances > 1e-6, variances, 0)))


_FROM_COUNTS: dict[str, Callable[[_Counts], Resampled]] = {
    "accuracy": lambda c: c.right.sum(1) / c.true.sum(1),
    "macro_f1": lambda c: c.f1.sum(1) / (c.true + c.predicted > 0).sum(1),
    "weighted_f1": lambda c: (c.f1 * c.true).sum(1) / c.true.sum(1),
    "mcc": _Counts.mcc,
    "positive_f1": lambda c: c.f1[:, 1],
    "positive_precision": lambda c: _ratio(c.right, c.predicted)[:, 1],
    "positive_recall": lambda c: _ratio(c.right, c.true)[:, 1],
}


def _auc_scorer(
    targets: Targets, probabilities: Float[np.ndarray, "runs examples classes"]
) -> Callable[[ExampleWeights], Resampled]:
    def rank_selectors(values: np.ndarray, positive: np.ndarray) -> list[sparse.csr_array]:
        # Only a value's place among the positives' matters: below, tied with or between them.
        levels = np.unique(values[positive])
        ranks = np.searchsorted(levels, values) + np.searchsorted(levels, values, "right")
        shape = (2 * len(levels) + 1, len(values))
        return [_selector(ranks[side], side.nonzero()[0], shape) for side in (positive, ~positive)]

    def area(selectors: list[sparse.csr_array], weights: ExampleWeights) -> np.ndarray:
        positives, negatives = (selector @ weights for selector in selectors)
        beaten = np.cumsum(negatives, axis=0) - negatives / 2
        return (positives * beaten).sum(0) / (positives.sum(0) * negatives.sum(0))

    by_run = [
        [rank_selectors(run[:, label], targets == label) for label in np.unique(targets)]
        for run in probabilities
    ]
    return lambda weights: np.array(
        [np.mean([area(selectors, weights) for selectors in run], axis=0) for run in by_run]
    )


def _selector(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.inf)
