"""Trains the leaders and the baseline again, under seeds and on rows that have chosen nothing."""

import contextlib
import statistics
from typing import Any, NamedTuple

import numpy as np

from flaxcls.errors import UserError
from flaxcls.evaluation.ranking import Contest, Ranker
from flaxcls.progress import log
from flaxcls.stages.jobs import Job
from flaxcls.stages.resplitting import FOLD, fold_of_each_row, without_fold
from flaxcls.study.running import CRASHES
from flaxcls.study.search.budget import OutOfTimeError
from flaxcls.study.search.ledger import Attempt, Ledger
from flaxcls.study.search.reserves import LEAST_ROUNDS, MOST_FINALISTS, MOST_ROUNDS, Reserves
from flaxcls.study.search.workshop import Workshop


class Confirmation(NamedTuple):
    winner: Attempt
    account: dict[str, Any]  # as results.json holds it


def confirm(workshop: Workshop, ledger: Ledger, ranker: Ranker, reserves: Reserves) -> Confirmation:
    """Without time for a round, the trials' own answers on dev must do."""
    baseline, ranking = ledger.attempts[0], ledger.ranking
    leaders = ranking[: ranking.index(baseline)][:MOST_FINALISTS]
    seconds = reserves.for_confirming(max(each.seconds for each in (baseline, *leaders)))
    rounds = _Rounds(workshop, [baseline, *leaders])
    while leaders[1:] and sum(map(rounds.price, range(LEAST_ROUNDS))) > max(0, seconds):
        leaders.pop()
        rounds = _Rounds(workshop, [baseline, *leaders])

    played: list[list[Job]] = []
    unstable: set[int] = set()
    with contextlib.suppress(OutOfTimeError):
        for number in range(MOST_ROUNDS if leaders else 0):
            price = rounds.price(number)
            if price > max(0, reserves.for_confirming(leaders[0].seconds)):
                break
            if price:
                trials = ", ".join(str(own.number) for own in leaders)
                log.info(f"Round {number + 1} of confirming the baseline against: {trials}")
            failed = rounds.play(number, reserves)
            unstable |= failed
            played += [] if failed else [rounds.jobs(number)]
    split = rounds.split if played else "dev"
    on_dev = [[workshop.job(each.settings) for each in rounds.players]]
    contests = [
        Contest(
            jobs[0].corpus, split, np.stack([workshop.store.trial(j).logits[split] for j in jobs])
        )
        for jobs in played or on_dev
    ]
    standings = ranker.standings(contests)
    eligible = [n for n, own in enumerate(standings) if own.beats_first and n not in unstable]
    winner = min(eligible, key=lambda place: standings[place].log_error, default=0)
    account = {
        "on": "folds" if split == FOLD else "dev",
        "rounds": len(played),
        "trials": [
            {
                "number": player.number,
                "scores": own.scores,
                "mean": statistics.fmean(own.scores),
                "log_error": own.log_error,
                "chance": own.chance if place else None,
                "failed": place in unstable,
            }
            for place, (player, own) in enumerate(zip(rounds.players, standings, strict=True))
        ],
    }
    return Confirmation(rounds.players[winner], account)


class _Rounds:
    """Each has a new seed. If dev is just a sample of train, each also holds out another fold."""

    def __init__(self, workshop: Workshop, players: list[Attempt]) -> None:
        self._workshop, self.players = workshop, players
        self._folds: np.ndarray | None = None
        jobs = [workshop.job(player.settings) for player in players]
        if all(map(_can_hold_out_a_fold, jobs)):
            with contextlib.suppress(UserError):  # there are too few groups
                self._folds = fold_of_each_row(jobs[0], MOST_ROUNDS)
        self.split = "dev" if self._folds is None else FOLD
        self._made: dict[int, list[Job]] = {}

    def jobs(self, number: int) -> list[Job]:
        if number not in self._made:
            seed = {"seed": self._workshop.config.seed + 1 + number}
            jobs = [self._workshop.job(player.settings | seed) for player in self.players]
            if self._folds is not None:
                jobs = [without_fold(job, self._folds == number) for job in jobs]
            self._made[number] = jobs
        return self._made[number]

    def price(self, number: int) -> float:
        return sum(self._workshop.price(job) for job in self.jobs(number))

    def play(self, number: int, reserves: Reserves) -> set[int]:
        """The places of the players that fail."""
        failed = set()
        for place, job in enumerate(self.jobs(number)):
            try:
                self._workshop.complete([job], reserves.until_closing)
            except CRASHES:
                failed.add(place)
        return failed


def _can_hold_out_a_fold(job: Job) -> bool:
    """A supplied dev set may be unlike train. An earlier stage would have seen the fold."""
    is_carved = job.corpus.summary["splits"]["dev"].get("carved")
    has_seen_all = job.reader or job.parents or job.teacher or job.config.data.keywords
    return bool(is_carved and not (has_seen_all or job.config.train.folds or job.corpus.tasks))
