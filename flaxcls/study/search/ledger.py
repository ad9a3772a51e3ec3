"""A search's folder, and its account of what has been tried. docs/search.md describes the files."""

import dataclasses
import math
import os
from typing import Any, Literal, TypeAlias

from flaxcls.config.studies import Settings
from flaxcls.errors import UserError
from flaxcls.files import read_json
from flaxcls.stages.run_folder import SEARCH_MARKER, WINNER, RunFolder
from flaxcls.study.folder import WorkFolder

Point: TypeAlias = dict[str, str]  # the choice for each knob that is not as in plain training

# Twice the time must buy this much less log error, or noise would make every later trial dear.
_WORTH_OF_TWICE_THE_TIME = 0.01


@dataclasses.dataclass
class Attempt:
    """One fit on train, judged on dev."""

    number: int
    parent: int | None  # the leader that it was meant to beat
    point: Point
    settings: Settings
    state: Literal["finished", "stopped early", "failed"] = "finished"
    failure: str | None = None
    score: float | None = None
    log_error: float = 0  # of one that has finished; see `Ranker`
    seconds: float = 0  # of one fit like it, once compiled and pre-trained
    curve: list[tuple[float, float]] = dataclasses.field(default_factory=list)  # by share of steps

    @property
    def rank(self) -> float:
        return self.log_error + _WORTH_OF_TWICE_THE_TIME * math.log2(self.seconds)


@dataclasses.dataclass
class Ledger:
    start: Point | None = None  # the baseline's
    identity: dict[str, Any] | None = None
    attempts: list[Attempt] = dataclasses.field(default_factory=list)
    seconds: float = 0

    @property
    def ranking(self) -> list[Attempt]:
        """Of those that have finished, the best first."""
        finished = (attempt for attempt in self.attempts if attempt.state == "finished")
        return sorted(finished, key=lambda attempt: attempt.rank)


class SearchFolder(WorkFolder):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, SEARCH_MARKER)
        self.winner = RunFolder(self.path / WINNER)
        self.recipe = self.path / "recipe.py"

    def read_ledger(self) -> Ledger:
        if not self._marker.exists():
            return Ledger()
        stored = read_json(self._marker)["ledger"]
        return Ledger(**stored | {"attempts": [Attempt(**own) for own in stored["attempts"]]})

    def write_ledger(self, ledger: Ledger) -> None:
        self._mark({"ledger": dataclasses.asdict(ledger)})

    def require_same(self, ledger: Ledger, identity: dict[str, Any]) -> None:
        """Trials on other data or under other settings cannot be ranked together."""
        known = ledger.identity or identity
        if differing := [name for name, value in identity.items() if known[name] != value]:
            raise UserError(
                f"{self.path} holds a search with other {' and '.join(differing)}. "
                "Name a new work folder, or delete that one."
            )
