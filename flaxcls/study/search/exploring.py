"""Tries recipes on dev, for as long as enough time is left to confirm and finish the best."""

import contextlib
import itertools
import statistics
from collections.abc import Callable, Mapping

from flaxcls.config.combinations import data_stages_on
from flaxcls.config.studies import Settings
from flaxcls.errors import UserError
from flaxcls.evaluation.ranking import Ranker
from flaxcls.progress import log
from flaxcls.report.comparison import duration
from flaxcls.report.search import describe_change
from flaxcls.stages.jobs import Job
from flaxcls.study.running import CRASHES, describe_crash
from flaxcls.study.search.budget import OutOfTimeError
from flaxcls.study.search.ledger import Attempt, Ledger, Point
from flaxcls.study.search.proposals import all_bets, proposals
from flaxcls.study.search.reserves import MOST_FINALISTS, Reserves
from flaxcls.study.search.space import Space
from flaxcls.study.search.workshop import Workshop
from flaxcls.training.journal import Watcher

MOST_ATTEMPTS = 200  # more would only fit dev's noise
_AVERAGED = {"train.ema": 0.999}


class _FarBehind(BaseException):
    """No failure, so a signal that the fit was holding back is still delivered."""


class Explorer:
    """`save` is called after each attempt."""

    def __init__(
        self,
        workshop: Workshop,
        space: Space,
        ledger: Ledger,
        ranker: Ranker,
        save: Callable[[], None],
    ) -> None:
        self._workshop, self._space, self._ledger, self._ranker = workshop, space, ledger, ranker
        self._save = save
        self._passed_over: list[Point] = []

    def train_baseline(self, start: Point) -> None:
        """Its failure is the search's."""
        if self._ledger.attempts:
            return
        attempt, budget = self._begin(start, None), self._workshop.budget
        try:
            self._judge(attempt, budget.left, self._noting(attempt, None))
        except OutOfTimeError:
            raise UserError(
                "The budget ran out before the first model was trained. Repeat the command with a "
                "larger --budget, and it will go on from there."
            ) from None
        self._record(attempt)

    def explore(self, reserves: Reserves) -> None:
        attempts = self._ledger.attempts
        while len(attempts) < MOST_ATTEMPTS and (point := self._next(reserves)) is not None:
            leader = self._ledger.ranking[0]
            attempt = self._begin(point, leader)
            try:
                self._judge(attempt, reserves.until_closing, self._noting(attempt, leader))
            except OutOfTimeError:
                return
            except _FarBehind:
                attempt.state = "stopped early"
            except CRASHES as error:
                attempt.state, attempt.failure = "failed", describe_crash(error)
            self._record(attempt)

    def _next(self, reserves: Reserves) -> Point | None:
        ledger, space, seed = self._ledger, self._space, self._workshop.config.seed
        leader = ledger.ranking[0]
        if (allowance := reserves.for_a_trial(leader.seconds)) < leader.seconds:
            return None  # a shorter fit seldom wins, so the time is better spent on this one

        def is_affordable(point: Point) -> bool:
            with contextlib.suppress(UserError):  # the data or the recipe rules it out
                return space.takes_at_most(point, allowance)
            self._passed_over.append(point)
            return False

        baseline, tried = ledger.attempts[0], [attempt.point for attempt in ledger.attempts]
        is_first_of_few = reserves.is_tight and len(tried) == 1
        bets = [all_bets(space.knobs, baseline.point, is_affordable)] if is_first_of_few else []
        points = itertools.chain(bets, proposals(space.knobs, ledger, seed))
        new = (point for point in points if point not in tried and point not in self._passed_over)
        return next((p for p in new if is_affordable(p) and self._is_another_model(p)), None)

    def _is_another_model(self, point: Point) -> bool:
        """Two points can mean the same, as when the family's own pooling is the one asked for."""
        workshop, points = self._workshop, [point, *(own.point for own in self._ledger.attempts)]
        key, *known = (workshop.store.key(workshop.job(self._space.settings(p))) for p in points)
        return key not in known

    def _begin(self, point: Point, leader: Attempt | None) -> Attempt:
        number, budget = len(self._ledger.attempts), self._workshop.budget
        parent, before = (leader.number, leader.point) if leader else (None, None)
        change = describe_change(point, before)
        log.info(f"[{duration(budget.spent)} of {duration(budget.total)}] Trial {number}: {change}")
        return Attempt(number, parent, point, self._space.settings(point))

    def _judge(self, attempt: Attempt, seconds: float, watcher: Watcher) -> None:
        """An average of the weights comes almost free, and a second opinion steadies the rank."""
        workshop, store = self._workshop, self._workshop.store
        views: list[Settings] = [attempt.settings]
        is_free = not workshop.config.train.refit  # or each would have its own
        if is_free and workshop.suits(attempt.settings | _AVERAGED):
            views.append(attempt.settings | _AVERAGED)
        jobs = list(map(workshop.job, views))
        models = workshop.complete(jobs, seconds, watcher)
        judged = [
            self._ranker.judge(job.corpus, "dev", store.trial(job).logits["dev"]) for job in jobs
        ]
        errors = [own.log_error for own in judged]
        best = errors.index(min(errors)) if attempt.number else 0  # the baseline stays plain
        attempt.settings, attempt.score = views[best], judged[best].score
        attempt.log_error, attempt.seconds = (
            statistics.fmean(errors),
            workshop.prices.of_fit(jobs[:1]),
        )
        ahead = sum(other.rank <= attempt.rank for other in self._ledger.ranking)
        if models and ahead < MOST_FINALISTS and not store.weights(jobs[best]).has_final:
            models[jobs[best]].save(store.weights(jobs[best]))

    def _noting(self, attempt: Attempt, leader: Attempt | None) -> Watcher:
        """Notes the attempt's curve, and ends it if that falls far behind the leader's."""
        job = self._workshop.job(attempt.settings)
        rows = len(job.corpus.splits["dev"])

        def watch(view: int, step: int, scores: Mapping[str, float]) -> None:
            if view == 0 and _has_known_length(job):
                attempt.curve.append((step / job.steps, scores[self._ranker.metric]))
                if leader and self._ranker.is_far_behind(attempt.curve, leader.curve, rows):
                    raise _FarBehind

        return watch

    def _record(self, attempt: Attempt) -> None:
        ledger, workshop = self._ledger, self._workshop
        ledger.attempts.append(attempt)
        self._save()
        if attempt.state == "finished":
            leads = ", which leads" * (attempt is ledger.ranking[0] and attempt.number > 0)
            log.info(f"  dev {self._ranker.metric} {attempt.score:.4f}{leads}")
        else:
            log.info(f"  {attempt.failure or 'Stopped early, far behind the leader.'}")
        contenders = [ledger.attempts[0], *ledger.ranking[:MOST_FINALISTS]]
        jobs = [workshop.job(each.settings) for each in contenders]
        workshop.store.keep_only_weights_of(lambda: jobs)


def _has_known_length(job: Job) -> bool:
    """Folds and the stages that change the training rows make a fit of other steps."""
    return not (job.config.train.folds or job.supplies.labelled or data_stages_on(job.config))
