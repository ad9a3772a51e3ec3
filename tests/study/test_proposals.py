import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flaxcls.evaluation.ranking import Ranker
from flaxcls.study.search.budget import Budget
from flaxcls.study.search.knobs import DURATION, PLAIN, RATE, Knob
from flaxcls.study.search.ledger import Attempt, Ledger
from flaxcls.study.search.proposals import proposals
from flaxcls.study.search.reserves import LEAST_ROUNDS, Reserves

SWITCHES = [Knob(name, {PLAIN: {}, "on": {name: 1}}) for name in ("helps", "hurts")]
KNOBS = [RATE, DURATION, *SWITCHES]


def error_at(point):
    """Least at 2.8 times the rate and twice the duration, with one of the switches on."""
    rate, duration = (k.place(point.get(k.name, PLAIN)) - k.place(PLAIN) for k in KNOBS[:2])
    return (rate - 3) ** 2 + (duration - 2) ** 2 - ("helps" in point) + ("hurts" in point)


def test_the_rate_and_duration_come_first_and_the_optimum_is_found():
    ledger = Ledger(attempts=[Attempt(0, None, {}, {}, log_error=error_at({}), seconds=1)])
    for number in range(1, 30):
        tried = [attempt.point for attempt in ledger.attempts]
        point = next(each for each in proposals(KNOBS, ledger, 0) if each not in tried)
        ledger.attempts.append(Attempt(number, 0, point, {}, log_error=error_at(point), seconds=1))
    assert [list(attempt.point) for attempt in ledger.attempts[1:3]] == [["rate"]] * 2
    assert ledger.ranking[0].point == {"rate": "x2.8", "duration": "x2", "helps": "on"}
    first, again = (list(itertools.islice(proposals(KNOBS, ledger, 0), 12)) for _ in range(2))
    assert first == again


@given(st.floats(1, 500), st.floats(0.1, 4), st.sampled_from([0, 1.1]))
def test_a_trial_leaves_the_time_to_confirm_and_refit_it(baseline, dearer, refit):
    reserves = Reserves(Budget(3600), baseline, closing=20, refit=refit)
    trial = reserves.for_a_trial(dearer * baseline)
    winner = max(trial, dearer * baseline)
    confirming = 0 if reserves.is_tight else LEAST_ROUNDS * 0.8 * (baseline + winner)
    assert trial <= 0 or trial + confirming + refit * winner + 20 <= 3600 + 1e-6


@pytest.mark.parametrize(
    ("share", "score", "rows", "is_stopped"),
    [
        (0.5, 0.5, 1000, True),
        (0.5, 0.77, 1000, False),  # a slow start
        (0.5, 0.6, 20, False),  # noise
        (0.25, 0.1, 1000, False),
        (0.9, 0.1, 1000, False),
    ],
)
def test_only_a_trial_that_is_clearly_behind_at_midway_is_stopped(share, score, rows, is_stopped):
    leader = [(0.25, 0.7), (0.5, 0.8), (1, 0.99)]
    assert Ranker("accuracy").is_far_behind([(share, score)], leader, rows) == is_stopped


def test_twice_the_time_must_buy_a_hundredth_of_the_error():
    quick = Attempt(0, None, {}, {}, log_error=0, seconds=10)
    slow = [Attempt(1, 0, {}, {}, log_error=math.log(e), seconds=20) for e in (0.995, 0.98)]
    assert Ledger(attempts=[quick, *slow]).ranking == [slow[1], quick, slow[0]]
