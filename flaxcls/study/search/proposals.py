"""What to try next. It follows from the attempts so far alone, so a search resumes anywhere.

A short budget buys a dozen fits, too few for a sampler to learn from. So the leader first changes
one knob at a time, in the knobs' order. Optuna's TPE (Bergstra et al. 2011) then combines changes.
"""

from collections.abc import Callable, Iterator, Sequence

import optuna
from optuna.trial import TrialState

from flaxcls.study.search.knobs import BACKBONE, PLAIN, Knob
from flaxcls.study.search.ledger import Attempt, Ledger, Point

_SAMPLES = 40  # that may all be refused before the search gives up


def proposals(knobs: Sequence[Knob], ledger: Ledger, seed: int) -> Iterator[Point]:
    """The most promising first. Some may have been tried, or cost too much."""
    leader = ledger.ranking[0].point
    alike = [
        own.point for own in ledger.attempts if own.point.get(BACKBONE) == leader.get(BACKBONE)
    ]
    for knob in knobs:
        tried = {point.get(knob.name, PLAIN) for point in alike}
        yield from (p for p in _moves(knob, leader) if p.get(knob.name, PLAIN) not in tried)
    for knob in knobs:  # a regulariser may call for more steps, or a higher rate
        yield from _moves(knob, leader) if knob.stride > 1 else ()
    own = [knob for knob in knobs if knob.name != BACKBONE]
    yield from _sampled(
        own, [each for each in ledger.attempts if each.point in alike], leader, seed
    )


def all_bets(knobs: Sequence[Knob], start: Point, is_affordable: Callable[[Point], bool]) -> Point:
    """As many of the changes that usually help as one fit has time for, those in training last."""
    for knob in sorted(knobs, key=lambda knob: knob.stride > 1):
        if knob.name not in start and knob.bet != PLAIN:
            bolder = start | {knob.name: knob.bet}
            start = bolder if is_affordable(bolder) else start
    return start


def _moves(knob: Knob, leader: Point) -> Iterator[Point]:
    choices, place = list(knob.choices), knob.place(leader.get(knob.name, PLAIN))
    if knob.name == BACKBONE:  # what suited a smaller one says little of a larger
        yield from ({BACKBONE: larger} for larger in choices[place + 1 : place + 2])
        return
    for moved in (place + knob.stride, place - knob.stride):
        if 0 <= moved < len(choices):
            yield _changed(leader, {knob.name: choices[moved]})


def _sampled(
    knobs: Sequence[Knob], attempts: Sequence[Attempt], leader: Point, seed: int
) -> Iterator[Point]:
    """Within two moves of the leader on each knob, since trials far below it teach little."""
    reach = {}
    for knob in knobs:
        place, span = knob.place(leader.get(knob.name, PLAIN)), 2 * knob.stride
        ends = max(0, place - span), min(len(knob.choices) - 1, place + span)
        reach[knob.name] = optuna.distributions.IntDistribution(*ends)
    study = _quiet_study(optuna.samplers.TPESampler(n_startup_trials=0, seed=seed + len(attempts)))
    for attempt in attempts:
        places = {knob.name: knob.place(attempt.point.get(knob.name, PLAIN)) for knob in knobs}
        if all(reach[name].low <= place <= reach[name].high for name, place in places.items()):
            is_finished = attempt.state == "finished"
            known = optuna.trial.create_trial(
                state=TrialState.COMPLETE if is_finished else TrialState.PRUNED,
                value=attempt.rank if is_finished else None,
                params=places,
                distributions=dict(reach),
            )
            study.add_trial(known)
    for _ in range(_SAMPLES):
        trial = study.ask(dict(reach))
        yield _changed(leader, {k.name: list(k.choices)[trial.params[k.name]] for k in knobs})
        study.tell(trial, state=TrialState.PRUNED)  # it was refused, so look elsewhere


def _quiet_study(sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    usual = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(sampler=sampler)
    finally:
        optuna.logging.set_verbosity(usual)


def _changed(point: Point, changes: Point) -> Point:
    return {name: choice for name, choice in (point | changes).items() if choice != PLAIN}
