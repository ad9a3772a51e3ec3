"""Whether an arm differs from the baseline by more than seeds and the sample of examples explain.

Seeds and examples are crossed random effects (Sellam et al. 2022, arXiv 2106.16163), and arms are
paired on both. docs/statistics.md gives the reasoning and the measured error rates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import stdtrit

CONFIDENCE = 0.95
POWER = 0.8
LOWER_IS_BETTER = ("loss", "mae")
# An arm whose scores vary this many times as much as is usual would drown all others' verdicts.
_VARIANCE_OF_AN_OUTLIER = 100


class ArmScores(NamedTuple):
    """Arms that were scored on the same examples must have had the same resamples."""

    observed: Float[np.ndarray, " seeds"]
    resampled: Float[np.ndarray, "seeds resamples"]


@dataclass(frozen=True)
class Noise:
    """The parts of the variance of one seed's difference between two arms."""

    seed: float  # more seeds average it away
    sample: float  # more examples do
    interaction: float  # either does
    seeds: int
    degrees: float  # of freedom, in `seed + interaction`

    @property
    def standard_error(self) -> float:
        return ((self.seed + self.interaction) / self.seeds + self.sample) ** 0.5

    def margin(self, probability: float) -> float:
        """The standard error times a quantile of t, with Satterthwaite's degrees of freedom."""
        over_seeds = (self.seed + self.interaction) / self.seeds
        growth = (1 + self.sample / over_seeds) ** 2 if over_seeds else np.inf
        return float(stdtrit(self.degrees * growth, probability)) * self.standard_error

    def with_twice_the_seeds(self) -> "Noise":
        growth = (2 * self.seeds - 1) / (self.seeds - 1)
        return replace(self, seeds=2 * self.seeds, degrees=self.degrees * growth)

    def with_twice_the_examples(self) -> "Noise":
        return replace(self, sample=self.sample / 2, interaction=self.interaction / 2)


@dataclass(frozen=True)
class Comparison:
    delta: float
    noise: Noise
    quantile: float  # of the interval's upper end, corrected for the number of arms

    @property
    def interval(self) -> tuple[float, float]:
        margin = self.noise.margin(self.quantile)
        return self.delta - margin, self.delta + margin

    def verdict(self, more_is_better: bool = True) -> str:
        low, high = self.interval
        if low <= 0 <= high:
            return "inconclusive"
        return "better" if (low > 0) == more_is_better else "worse"

    def detectable(self, noise: Noise | None = None) -> float:
        """The true difference that gets a verdict with probability `POWER`."""
        # Less sample noise leaves fewer degrees of freedom, but more data never hurts.
        cases = {self.noise, noise or self.noise}
        return min(case.margin(self.quantile) + case.margin(POWER) for case in cases)


def compare(arms: Sequence[ArmScores]) -> list[Comparison]:
    """Each arm after the first against the first. All have the same two or more seeds."""
    observed = np.array([arm.observed for arm in arms])
    count, seeds = observed.shape
    steady = _steady_arms(arms)
    pooled, pooled_degrees = _pooled_variance(observed[steady])
    quantile = 1 - (1 - CONFIDENCE) / 2 / max(1, count - 1)  # Bonferroni

    comparisons = []
    for index in range(1, count):
        differences = observed[index] - observed[0]
        resampled = arms[index].resampled - arms[0].resampled
        interaction = _interaction(resampled)
        over_seeds = max(differences.var(ddof=1), pooled, interaction)
        noise = Noise(
            seed=over_seeds - interaction,
            # The bootstrap sees the interaction too, and it must count once.
            sample=max(0, resampled.mean(axis=0).var() - interaction / seeds),
            interaction=interaction,
            seeds=seeds,
            degrees=pooled_degrees if steady[0] and steady[index] else seeds - 1,
        )
        comparisons.append(Comparison(float(differences.mean()), noise, quantile))
    return comparisons


def _interaction(resampled: Float[np.ndarray, "seeds resamples"]) -> float:
    """The variance over seeds that comes from their getting different examples right."""
    return float((resampled - resampled.mean(axis=1, keepdims=True)).var(axis=0, ddof=1).mean())


def _steady_arms(arms: Sequence[ArmScores]) -> Bool[np.ndarray, " arms"]:
    variances = np.array(
        [max(arm.observed.var(ddof=1), _interaction(arm.resampled)) for arm in arms]
    )
    usual = np.median(variances)
    return (variances <= _VARIANCE_OF_AN_OUTLIER * usual) | (usual == 0)


def _pooled_variance(observed: Float[np.ndarray, "arms seeds"]) -> tuple[float, int]:
    """Of a difference between two arms under one seed, and its degrees of freedom."""
    arms, seeds = observed.shape
    residuals = observed - observed.mean(axis=0)
    residuals -= residuals.mean(axis=1, keepdims=True)
    degrees = max(1, arms - 1) * (seeds - 1)
    return 2 * float((residuals**2).sum()) / degrees, degrees
