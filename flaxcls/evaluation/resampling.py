"""A metric of many runs under many reweightings of the examples, all at once.

This is the Bayesian bootstrap (Rubin 1981): no class ever drops out of a resample. scikit-learn
with `sample_weight` gives the same numbers, one call at a time and a thousand times more slowly.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from flaxcls.data.outputs import Output, Targets
from flaxcls.evaluation.decisions import Part, decide, known_parts
from flaxcls.evaluation.metrics import own_metric, rankings, row_losses

RESAMPLES = 1000
_MOST_NUMBERS = 4_000_000  # in any array of one chunk of resamples

LogitsByRun: TypeAlias = Float[np.ndarray, "runs examples columns"]
ExampleWeights: TypeAlias = Float[np.ndarray, "examples resamples"]
Resampled: TypeAlias = Float[np.ndarray, "runs resamples"]
Scorer: TypeAlias = Callable[[ExampleWeights], Resampled]


def resample(
    metric: str,
    outputs: Sequence[Output],
    targets: Sequence[Targets],
    logits: LogitsByRun,
    clusters: Int[np.ndarray, " examples"],
    seed: int,
) -> Resampled:
    """Rows of one cluster share a weight. Equal clusters and seeds get equal weights."""
    rng, scorer = np.random.default_rng(seed), weighted_scorer(metric, outputs, targets, logits)
    distinct, members = np.unique(clusters, return_inverse=True)
    at_once = max(1, _MOST_NUMBERS // max(len(clusters), len(logits) * logits.shape[2]))
    chunks = np.diff([*range(0, RESAMPLES, at_once), RESAMPLES])
    draws = (rng.standard_exponential((count, len(distinct)), np.float32) for count in chunks)
    return np.hstack([scorer(draw.T[members]) for draw in draws]).astype(np.float64)


def weighted_scorer(
    metric: str, outputs: Sequence[Output], targets: Sequence[Targets], logits: LogitsByRun
) -> Scorer:
    """The mean over outputs. They share each row's weight, since their errors go together."""
    scorers = [
        (part.rows if len(part.rows) < logits.shape[1] else slice(None), scorer)
        for part in known_parts(outputs, targets, logits)
        if len(part.rows) and (scorer := _scorer(own_metric(metric, part.output), part))
    ]
    return lambda weights: np.mean([scorer(weights[rows]) for rows, scorer in scorers], axis=0)


def _scorer(metric: str, part: Part) -> Scorer | None:
    """None where the targets leave the metric undefined."""
    if metric == "loss":
        return _mean_scorer(row_losses(part))
    if metric == "auc":
        return _auc_scorer(part)
    answers = decide(part.output, part.logits)
    if part.output.kind == "regression":
        return _regression_scorer(metric, part.targets.astype(float), answers.astype(float))
    if part.output.kind == "single_label":
        return _count_scorer(_FROM_COUNTS[metric], part, answers)
    if metric == "accuracy":
        return _mean_scorer((answers == part.targets).all(axis=2).astype(np.float32))
    return _count_scorer(_FROM_LABEL_COUNTS[metric], part, answers)


def _mean_scorer(values: Float[np.ndarray, "runs examples"]) -> Scorer:
    return lambda weights: values @ weights / weights.sum(0)


def _count_scorer(
    measure: Callable[["_Counts"], Resampled], part: Part, answers: Targets
) -> Scorer:
    targets, (runs, examples, classes) = part.targets, part.logits.shape
    truths: tuple[np.ndarray, ...]
    # Mistakes are few, so only they are counted. Each is a run, an example and a class.
    if part.output.kind == "single_label":
        truths, wrong = (np.arange(examples), targets), np.nonzero(answers != targets)
        mistakes = [(*wrong, targets[wrong[1]]), (*wrong, answers[wrong])]
    else:
        truths = np.nonzero(targets)
        mistakes = [np.nonzero(answers < targets), np.nonzero(answers > targets)]
    by_class = _selector(truths[1], truths[0], (classes, examples))
    missed, mistaken_for = (
        _selector(run * classes + label, example, (runs * classes, examples))
        for run, example, label in mistakes
    )

    def scorer(weights: ExampleWeights) -> Resampled:
        true = (by_class @ weights)[None]
        right = true - (missed @ weights).reshape(runs, classes, -1)
        predicted = right + (mistaken_for @ weights).reshape(runs, classes, -1)
        return measure(_Counts(true, predicted, right))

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
    "micro_f1": lambda c: _ratio(2 * c.right.sum(1), (c.true + c.predicted).sum(1)),
    "weighted_f1": lambda c: _ratio((c.f1 * c.true).sum(1), c.true.sum(1)),
    "mcc": _Counts.mcc,
    "positive_f1": lambda c: c.f1[:, 1],
    "positive_precision": lambda c: _ratio(c.right, c.predicted)[:, 1],
    "positive_recall": lambda c: _ratio(c.right, c.true)[:, 1],
}
# With several labels to a row, scikit-learn also averages over those that never occur.
_FROM_LABEL_COUNTS = _FROM_COUNTS | {"macro_f1": lambda c: c.f1.mean(1)}


def _auc_scorer(part: Part) -> Scorer | None:
    def rank_selectors(
        values: np.ndarray, positive: Bool[np.ndarray, " examples"]
    ) -> list[sparse.csr_array]:
        # Only a value's place among the positives' matters: below, tied with or between them.
        levels = np.unique(values[positive])
        ranks = np.searchsorted(levels, values) + np.searchsorted(levels, values, "right")
        shape = (2 * len(levels) + 1, len(values))
        return [_selector(ranks[side], side.nonzero()[0], shape) for side in (positive, ~positive)]

    def area(selectors: list[sparse.csr_array], weights: ExampleWeights) -> np.ndarray:
        positives, negatives = (selector @ weights for selector in selectors)
        beaten = np.cumsum(negatives, axis=0) - negatives / 2
        return (positives * beaten).sum(0) / (positives.sum(0) * negatives.sum(0))

    by_label = [[rank_selectors(run, truth) for run in runs] for truth, runs in rankings(part)]
    if not by_label:
        return None
    return lambda weights: np.mean(
        [[area(selectors, weights) for selectors in label] for label in by_label], axis=0
    )


def _regression_scorer(
    metric: str, truth: Float[np.ndarray, " examples"], answers: Float[np.ndarray, "runs examples"]
) -> Scorer | None:
    if metric == "mae":
        return _mean_scorer(np.abs(answers - truth))
    if not np.ptp(truth):
        return None
    if metric == "spearman":
        return _spearman_scorer(truth, answers)
    # Measured from one example, so that moments do not cancel and a constant is exactly 0.
    x, y, errors = truth[None] - truth[0], answers - answers[:, :1], answers - truth

    def scorer(weights: ExampleWeights) -> Resampled:
        shares = weights / weights.sum(0, dtype=float)

        def covariance(a: np.ndarray, b: np.ndarray) -> Resampled:
            return (a * b) @ shares - (a @ shares) * (b @ shares)

        if metric == "r2":
            return 1 - errors**2 @ shares / covariance(x, x)
        return _ratio(covariance(x, y), np.sqrt(covariance(x, x) * covariance(y, y)))

    return scorer


def _spearman_scorer(
    truth: Float[np.ndarray, " examples"], answers: Float[np.ndarray, "runs examples"]
) -> Scorer:
    """Ranks follow the weights, as they would if a row were repeated that often."""

    def ranker(values: np.ndarray) -> Callable[[ExampleWeights], ExampleWeights]:
        levels, places = np.unique(values, return_inverse=True)
        by_level = _selector(places, np.arange(len(values)), (len(levels), len(values)))

        def standard_ranks(shares: ExampleWeights) -> ExampleWeights:
            tied = by_level @ shares
            below = np.cumsum(tied, axis=0)
            ranks = below - tied / 2 - below[-1] / 2
            return _ratio(ranks, np.sqrt((tied * ranks**2).sum(0)))[places]

        return standard_ranks

    rank_truth, *rank_runs = map(ranker, (truth, *answers))

    def scorer(weights: ExampleWeights) -> Resampled:
        shares = weights / weights.sum(0, dtype=float)
        weighted = shares * rank_truth(shares)
        return np.array([(weighted * rank(shares)).sum(0) for rank in rank_runs])

    return scorer


def _selector(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.inf)
