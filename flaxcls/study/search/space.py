"""The points that a search may try, and the baseline from which it starts."""

import functools

from flaxcls.config.studies import Settings
from flaxcls.data.corpus import Split
from flaxcls.errors import ModelUnavailableError, UserError
from flaxcls.progress import log
from flaxcls.report.comparison import duration
from flaxcls.stages.defaults import choose_model
from flaxcls.study.search.backbones import LADDERS, Rung, flops_per_million
from flaxcls.study.search.knobs import (
    BACKBONE,
    DURATION,
    PLAIN,
    RATE,
    SCALED_KEYS,
    Knob,
    backbone_knob,
    strategy_knobs,
)
from flaxcls.study.search.ledger import Point
from flaxcls.study.search.workshop import Workshop

# Of the time left. A larger encoder gains more than any tuning of a smaller one does.
_SHARE_FOR_A_BACKBONE, _SHARE_FOR_THE_ONLY_FIT = 0.5, 0.75


class Space:
    def __init__(self, workshop: Workshop) -> None:
        self._workshop, self._usual_model = workshop, ""
        self._ladder: dict[str, Rung] = {}
        self.knobs = self._open([RATE, DURATION])
        if not workshop.config.model.name:
            self._usual_model, _ = choose_model(workshop.all_tasks.splits["train"].texts)
            ladder = LADDERS[self._usual_model]
            if "model.keep_layers" not in workshop.fixed:
                self._ladder = {rung.name: rung for rung in ladder}
                self.knobs.append(backbone_knob(ladder))

    @functools.cached_property
    def unlabelled(self) -> Split | None:
        workshop = self._workshop
        return workshop.preparer.supplier(workshop.corpus, workshop.config).read().unlabelled

    def choose_start(self) -> Point:
        """Plain training or, if that takes too long, a smaller encoder, and then fewer steps."""
        budget, names = self._workshop.budget, list(self._ladder)
        for name in reversed(names[1 : names.index(self._usual_model) + 1] if names else ()):
            try:
                if self.takes_at_most({BACKBONE: name}, _SHARE_FOR_A_BACKBONE * budget.left):
                    return {BACKBONE: name}
            except ModelUnavailableError as error:
                log.warning(f"{error} Trying a smaller one.")
        smallest = {BACKBONE: names[0]} if names else {}
        price, points = self.price(smallest), [smallest]
        if DURATION in self.knobs:
            shorter = reversed(list(DURATION.choices)[: DURATION.place(PLAIN)])
            points += [smallest | {DURATION.name: choice} for choice in shorter]
        for point in points:
            if self.price(point) <= _SHARE_FOR_THE_ONLY_FIT * budget.left:
                if point != smallest:
                    log.warning(f"A whole fit takes {duration(price)}, so this one is cut short.")
                return point
        raise UserError(
            f"One fit takes about {duration(price)}, and the budget has "
            f"{duration(max(0, budget.left))} left. Give a larger --budget."
        )

    def widen(self, start: Point) -> None:
        """Adds the knobs that depend on what the baseline's model makes of the data."""
        job = self._workshop.job(self.settings(start))
        self.knobs += self._open(list(strategy_knobs(job, len(self.unlabelled or ()))))

    def settings(self, point: Point) -> Settings:
        knobs = [knob for knob in self.knobs if knob.name in point]
        chosen = {key: v for knob in knobs for key, v in knob.choices[point[knob.name]].items()}
        plain = {key: value for key, value in chosen.items() if key not in SCALED_KEYS}
        usual = self._workshop.job(plain).config
        return plain | {
            key: float(f"{chosen[key] * usual[key]:.2g}") for key in SCALED_KEYS if key in chosen
        }

    def price(self, point: Point) -> float:
        return self._workshop.price(self._workshop.job(self.settings(point)))

    def takes_at_most(self, point: Point, seconds: float) -> bool:
        """An encoder that is plainly too slow is not downloaded to find that out."""
        workshop = self._workshop
        if list(point) == [BACKBONE]:
            flops = self._flops_per_million * self._ladder[point[BACKBONE]].millions
            precision = workshop.config.model.precision or workshop.devices.default_precision
            if workshop.prices.at_least(flops, precision) > seconds:
                return False
        return self.price(point) <= seconds

    @functools.cached_property
    def _flops_per_million(self) -> float:
        return flops_per_million(self._workshop.corpus, self._workshop.config)

    def _open(self, knobs: list[Knob]) -> list[Knob]:
        return [knob for knob in knobs if knob.keys and not knob.keys & self._workshop.fixed]
