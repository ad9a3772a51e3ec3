"""Runs a search from its data to its report."""

import dataclasses
import datetime
import os
from collections.abc import Callable, Mapping
from typing import Any

from flaxcls.claims import claiming
from flaxcls.config.building import ConfigSource
from flaxcls.data.tables import Source
from flaxcls.evaluation.ranking import Ranker
from flaxcls.evaluation.reference import describe_defeat
from flaxcls.files import read_json, write_json
from flaxcls.progress import log
from flaxcls.report.data import describe_data
from flaxcls.report.pages import write_pages
from flaxcls.report.search import search_document
from flaxcls.study.search.budget import Budget, parse_budget
from flaxcls.study.search.confirming import confirm
from flaxcls.study.search.exploring import Explorer
from flaxcls.study.search.finishing import finish, refit_length
from flaxcls.study.search.knobs import has_rare_classes
from flaxcls.study.search.ledger import Ledger, SearchFolder
from flaxcls.study.search.reserves import Reserves
from flaxcls.study.search.space import Space
from flaxcls.study.search.workshop import Workshop
from flaxcls.training.hosts import together


@together()
def search(
    data: Source | None = None,
    *,
    workdir: str | os.PathLike[str],
    budget: str | datetime.timedelta,
    config: ConfigSource = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Finds the best classifier that it can within `budget`, such as "30m".

    It returns what results.json holds, and `flaxcls.load(workdir)` is the winner. Whatever `config`
    or `overrides` sets stays fixed. Repeating the call resumes it, and a larger budget extends it.
    """
    time, folder = Budget(parse_budget(budget)), SearchFolder(workdir)
    folder.check_is_ours()
    workshop = Workshop(data, config, overrides, folder, time)
    space, earlier = Space(workshop), folder.read_ledger()
    folder.store.refresh()
    # First, since another language's encoders would make no sense of the stored trials.
    identity: dict[str, Any] = {"training texts": workshop.corpus.splits["train"].text_fingerprint}
    folder.require_same(earlier, identity)
    start = space.choose_start() if earlier.start is None else earlier.start
    baseline = workshop.whole_job(space.settings(start))
    folder.check_spares([config], [baseline])
    log.info(describe_data(baseline.summary))
    space.widen(start)
    identity |= {
        "labels, settings or flaxcls version": folder.store.key(baseline),
        "settings to search": [knob.name for knob in space.knobs],
        "unlabelled texts": space.unlabelled.text_fingerprint if space.unlabelled else None,
    }
    with claiming(folder.path) as claim:
        ledger = folder.read_ledger()  # a command that has just ended may have added to it
        folder.require_same(ledger, identity)
        folder.store.refresh()
        if results := _earlier_results(workshop):
            log.info(f"{folder.path} has had this budget. A larger one would extend it.")
            return results
        ledger.start, ledger.identity, time.spent_earlier = start, identity, ledger.seconds

        def save() -> None:
            claim.check()
            ledger.seconds = time.spent
            folder.write_ledger(ledger)

        save()
        try:
            results = _run(workshop, space, ledger, save)
        finally:
            save()
        write_pages(folder.path, search_document(results))
        write_json(folder.results, results)
    if defeat := describe_defeat(results["winner"]["metrics"]):
        log.warning(defeat)
    return read_json(folder.results)


def _earlier_results(workshop: Workshop) -> dict[str, Any] | None:
    folder = workshop.folder
    if not folder.results.exists():
        return None
    results = read_json(folder.results)
    is_current = folder.winner.holds(workshop.whole_job(results["winner"]["settings"]))
    return results if is_current and workshop.budget.total <= results["budget"] else None


def _run(
    workshop: Workshop, space: Space, ledger: Ledger, save: Callable[[], None]
) -> dict[str, Any]:
    assert ledger.start is not None
    settings, folder, budget = space.settings(ledger.start), workshop.folder, workshop.budget
    baseline = workshop.whole_job(settings)
    workshop.store.reference(baseline.corpus)  # now, so that its time is known
    # Log loss is the steadier guide, but it punishes what favours rare classes.
    ranker = Ranker(baseline.config.train.metric, with_loss=not has_rare_classes(baseline))
    explorer = Explorer(workshop, space, ledger, ranker, save)
    explorer.train_baseline(ledger.start)
    reserves = Reserves(
        budget,
        baseline=ledger.attempts[0].seconds,
        closing=workshop.prices.of_closing(baseline),
        refit=refit_length(workshop, settings),
    )
    explorer.explore(reserves)
    winner, confirmation = confirm(workshop, ledger, ranker, reserves)
    save()
    settings = finish(workshop, winner.settings, ranker.metric, reserves)
    return {
        "metric": ranker.metric,
        "winner": {
            "trial": winner.number,
            "settings": settings,
            "run": folder.winner.path.name,
            "recipe": folder.recipe.name,
            "metrics": read_json(folder.winner.metrics),
        },
        "confirmation": confirmation,
        "trials": list(map(dataclasses.asdict, ledger.attempts)),
        "budget": budget.total,
        "seconds": budget.spent,
    }
