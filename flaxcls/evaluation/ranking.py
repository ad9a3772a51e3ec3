"""Ranks recipes on few rows, where a metric alone is too coarse to steer by."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from flaxcls.data.corpus import Corpus
from flaxcls.data.outputs import Logits
from flaxcls.evaluation.decisions import known_parts
from flaxcls.evaluation.metrics import deciding_rows, score, suits
from flaxcls.evaluation.resampling import LogitsByRun, Resampled, resample
from flaxcls.evaluation.tuning import tune
from flaxcls.evaluation.verdicts import LOWER_IS_BETTER

Curve: TypeAlias = Sequence[tuple[float, float]]  # the metric, by the share of the steps taken

# A choice must be made, and a wrong one between near equals costs little, so this is no verdict.
CHANCE_TO_WIN = 0.8
_CALIBRATING = ConfigDict({"thresholds": False, "precision": None, "calibrate": True})
_STOPPABLE = (0.3, 0.75)  # earlier, a regularised fit lags; later, little is saved
_LAG, _STANDARD_ERRORS = 0.5, 2


class Judgement(NamedTuple):
    score: float
    log_error: float


class Contest(NamedTuple):
    """Several runs on one held-out set."""

    corpus: Corpus
    split: str
    logits: LogitsByRun


class Standing(NamedTuple):
    scores: list[float]  # in each contest
    log_error: float
    chance: float  # the share of resamples in which it is ahead of the first run
    beats_first: bool


@dataclass(frozen=True)
class Ranker:
    """A run's error is the metric's shortfall, or its geometric mean with the calibrated loss.

    Every row moves the loss, and only a changed answer moves the metric. Calibration keeps the loss
    from punishing a long fit for mere confidence.
    """

    metric: str
    with_loss: bool = False

    def judge(self, corpus: Corpus, split: str, logits: Logits) -> Judgement:
        held, outputs = corpus.splits[split], corpus.outputs
        rows = deciding_rows(held.seen_in_train)
        scores = {
            name: score(name, outputs, held.targets, own[0], rows) or 0.0
            for name, own in self._measures(Contest(corpus, split, logits[None])).items()
        }
        errors = [_log_error(name, value, rows.sum()) for name, value in scores.items()]
        return Judgement(scores[self.metric], float(np.mean(errors)))

    def standings(self, contests: Sequence[Contest]) -> list[Standing]:
        """Of each run, over contests that all have the same runs in the same order."""
        judged = [
            [self.judge(own.corpus, own.split, run) for run in own.logits] for own in contests
        ]
        scores, errors = np.array(judged).T
        draws = np.mean(list(map(self._resampled, contests)), axis=0)
        chances, shortfalls = (draws < draws[0]).mean(axis=1), _error(self.metric, scores.mean(1))
        beats = (chances >= CHANCE_TO_WIN) & (shortfalls <= shortfalls[0])
        columns = (scores, errors.mean(axis=1), chances, beats)
        return [Standing(*own) for own in zip(*(each.tolist() for each in columns), strict=True)]

    def is_far_behind(self, curve: Curve, leader: Curve, rows: int) -> bool:
        """Than the leader was when no further on, by more than a slow start and noise explain."""
        share = curve[-1][0]
        reached = [_error(self.metric, value) for when, value in leader if when <= share]
        if not reached or not _STOPPABLE[0] <= share <= _STOPPABLE[1]:
            return False
        ours, theirs = min(_error(self.metric, value) for _, value in curve), min(reached)
        scale = theirs if self.metric in LOWER_IS_BETTER else math.sqrt(theirs + 1 / rows)
        return ours > theirs * (1 + _LAG * (1 - share)) + _STANDARD_ERRORS * scale / math.sqrt(rows)

    def _measures(self, contest: Contest) -> dict[str, LogitsByRun]:
        corpus, split, logits = contest
        if not self.with_loss or self.metric == "loss" or not suits("loss", corpus.outputs):
            return {self.metric: logits}
        held = corpus.splits[split]
        rows = deciding_rows(held.seen_in_train)
        parts = (known_parts(corpus.outputs, held.targets, run, rows) for run in logits)
        calibrated = [tune(own, _CALIBRATING)(run) for own, run in zip(parts, logits, strict=True)]
        return {self.metric: logits, "loss": np.stack(calibrated)}

    def _resampled(self, contest: Contest) -> Resampled:
        """Contests on the same rows get the same weights, so that those rows count once."""
        held, outputs = contest.corpus.splits[contest.split], contest.corpus.outputs
        rows, seed = deciding_rows(held.seen_in_train), int(held.text_fingerprint, 16)
        targets, errors = [each[rows] for each in held.targets], []
        for name, logits in self._measures(contest).items():
            draws = resample(name, outputs, targets, logits[:, rows], held.clusters[rows], seed)
            errors.append(_log_error(name, draws, rows.sum()))
        return np.mean(errors, axis=0)


def _error(metric: str, value: Float[np.ndarray, "*runs"] | float) -> Float[np.ndarray, "*runs"]:
    return np.maximum(0, value if metric in LOWER_IS_BETTER else 1 - value)


def _log_error(
    metric: str, value: Float[np.ndarray, "*runs"] | float, rows: int
) -> Float[np.ndarray, "*runs"]:
    """One more wrong row keeps a perfect score finite."""
    return np.log(_error(metric, value) + (1e-30 if metric in LOWER_IS_BETTER else 1 / rows))
