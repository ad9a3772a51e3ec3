"""How a search's time is divided among trying recipes, confirming the leaders and finishing."""

from dataclasses import dataclass

from flaxcls.study.search.budget import Budget

MOST_FINALISTS = 3
LEAST_ROUNDS, MOST_ROUNDS = 2, 5
_SHARE_OF_A_ROUND = 1 - 1 / MOST_ROUNDS  # of a fit on all of train, if it holds a fold out
# In fits of the baseline. With fewer, one bold recipe gains more than confirming or refitting does.
_FITS_TO_CONFIRM, _FITS_TO_REFIT = 16, 6
_LEAST_SHARE_TO_CONFIRM = 0.25


@dataclass(frozen=True)
class Reserves:
    """In seconds, but for `refit`, which is a multiple of a fit."""

    budget: Budget
    baseline: float
    closing: float
    refit: float  # 0 if there will be none

    @property
    def is_tight(self) -> bool:
        return self.budget.total < _FITS_TO_CONFIRM * self.baseline

    @property
    def until_closing(self) -> float:
        return self.budget.left - self.closing

    def for_a_trial(self, leader: float) -> float:
        """The most that one may take, if there is to be time for whichever then leads."""
        rounds = 0 if self.is_tight else LEAST_ROUNDS * _SHARE_OF_A_ROUND
        refit = self.refit * (self.budget.total >= _FITS_TO_REFIT * self.baseline)
        free = self.until_closing - rounds * self.baseline
        kept = _LEAST_SHARE_TO_CONFIRM * self.budget.total * (not self.is_tight)
        afterwards = rounds + refit
        return min(free - afterwards * leader, free / (1 + afterwards), self.until_closing - kept)

    def for_confirming(self, dearest: float) -> float:
        return self.until_closing - self.refit * dearest
