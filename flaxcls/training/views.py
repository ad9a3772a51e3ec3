"""The ways to take a model from one fit. None of them affects the steps, or another view."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Evaluation(NamedTuple):
    """Dev scores for the log, and their merit: the first value decides, the rest break ties."""

    scores: dict[str, float]
    merit: list[float]


@dataclass(frozen=True)
class View:
    """Which weights to watch (`ema` is 0 for the raw ones), how to judge them, when to give up."""

    ema: float
    judge: Callable[[Any], Evaluation]
    patience: int


@dataclass
class History:
    """What one view has seen so far."""

    steps: int = 0
    finished: bool = False
    best_step: int = 0
    best_merit: list[float] = field(default_factory=list)
    evaluations_since_best: int = 0
    dev_curve: list[dict[str, float]] = field(default_factory=list)
    speed: dict[str, float] = field(default_factory=dict)

    def record(self, step: int, evaluation: Evaluation, warming_up: bool) -> None:
        self.dev_curve.append({"step": step, **evaluation.scores})
        if evaluation.merit > self.best_merit:
            self.best_step, self.best_merit, self.evaluations_since_best = step, evaluation.merit, 0
        elif not warming_up:  # a slow start is not a plateau
            self.evaluations_since_best += 1
