"""A search's winner, what mattered and what was tried, from what its results.json holds."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from flaxcls.config.studies import describe_settings
from flaxcls.report.blocks import Block, Cell, Code, Heading, Table, Text
from flaxcls.report.comparison import duration, show_score

_LAST_TOUCHES = {
    "train.ema": "an average of the weights",
    "decision.thresholds": "tuned thresholds",
    "train.refit": "a refit with dev",
}


def describe_change(point: Mapping[str, str], before: Mapping[str, str] | None) -> str:
    """Of a trial's choices from those of an earlier one, which the baseline lacks."""
    names = [
        name for name in {**(before or {}), **point} if point.get(name) != (before or {}).get(name)
    ]
    changes = [f"{name} {point.get(name, 'as usual')}" for name in names]
    return ", ".join(["baseline"] * (before is None) + changes)


def search_summary(results: dict[str, Any]) -> list[Block]:
    from flaxcls.report.scores import run_summary  # loads scikit-learn

    trials, winner = results["trials"], results["winner"]
    return [
        *_what_mattered(results),
        *_confirmation(results),
        Heading("The winner's scores"),
        *run_summary(winner["metrics"]),
        Text(""),
        Text(_conclusion(results), "lead"),
        Text(f"Settings: {describe_settings(winner['settings']) or 'the defaults'}."),
        Text(
            f"Trials: {len(trials)}, in {duration(results['seconds'])} of "
            f"{duration(results['budget'])}. Dev chose the winner, so only its other scores are "
            "unbiased.",
            "faint",
        ),
    ]


def search_document(results: dict[str, Any]) -> list[Block]:
    winner, (*sections, _, conclusion, settings, cost) = results["winner"], search_summary(results)
    return [
        Heading("Search", 1),
        *(conclusion, settings, cost),
        *sections,
        Text(f"{winner['run']}/report.html has its classes and mistakes. In the search's folder:"),
        Code(f"flaxcls export . DIR\nflaxcls train DATA --config={winner['recipe']} --workdir=RUN"),
        Heading("Every trial"),
        _trial_table(results, results["trials"]),
    ]


def _conclusion(results: dict[str, Any]) -> str:
    winner, confirmation = results["winner"], results["confirmation"]
    touches = [words for key, words in _LAST_TOUCHES.items() if winner["settings"].get(key)]
    also = f", with {' and '.join(touches)}" * bool(touches)
    if winner["trial"]:
        unconfirmed = " There was no time to confirm it." * (not confirmation["rounds"])
        return f"Winner: trial {winner['trial']}{also}.{unconfirmed}"
    reason = "No trial beat it" if results["trials"][1:] else "There was no time for another trial"
    return f"Winner: the baseline{also}. {reason}."


def _what_mattered(results: dict[str, Any]) -> Iterator[Block]:
    trials = results["trials"]
    line = [trials[results["winner"]["trial"]]]
    while line[0]["parent"] is not None:
        line.insert(0, trials[line[0]["parent"]])
    if line[1:]:
        yield Heading("What mattered")
        yield _trial_table(results, line)
    if others := [_change(trials, trial) for trial in trials if trial not in line]:
        singles = list(dict.fromkeys(change for change in others if ", " not in change))
        yield from [Text(f"Tried, and not kept: {'; '.join(singles)}.")] * bool(singles)


def _confirmation(results: dict[str, Any]) -> Iterator[Block]:
    account, metric = results["confirmation"], results["metric"]
    baseline, *leaders = account["trials"]
    if not leaders:
        return
    rounds, where = account["rounds"], " and folds of train" * (account["on"] == "folds")
    yield Heading(
        f"On fresh seeds{where}: {rounds} round{'s' * (rounds > 1)}" if rounds else "On dev"
    )
    rows: list[list[Any]] = [["baseline", show_score(metric, baseline["mean"]), "", "", ""]]
    for own in leaders:
        lift = show_score(metric, own["mean"] - baseline["mean"], "+")
        chance = Cell("failed", "worse") if own["failed"] else f"{own['chance']:.0%}"
        error = _relative_error(own, baseline)
        rows.append(
            [f"trial {own['number']}", show_score(metric, own["mean"]), lift, error, chance]
        )
    yield Table(["", metric, "lift", "error", "ahead in resamples"], rows)


def _trial_table(results: dict[str, Any], listed: list[dict[str, Any]]) -> Table:
    trials, metric, rows = results["trials"], results["metric"], []
    for trial in listed:
        parent = None if trial["parent"] is None else trials[trial["parent"]]
        outcome: list[Any] = ["-", Cell(trial["failure"] or trial["state"], "faint"), ""]
        if trial["state"] == "finished":
            error = _relative_error(trial, parent) if parent else ""
            outcome = [show_score(metric, trial["score"]), error, duration(trial["seconds"])]
        origin = f" (from {parent['number']})" if parent else ""
        rows.append([f"{trial['number']}{origin}", _change(trials, trial), *outcome])
    return Table(["trial", "change", f"dev {metric}", "error", "one fit"], rows, words=2)


def _change(trials: list[dict[str, Any]], trial: dict[str, Any]) -> str:
    before = None if trial["parent"] is None else trials[trial["parent"]]["point"]
    return describe_change(trial["point"], before)


def _relative_error(own: dict[str, Any], other: dict[str, Any]) -> str:
    return f"{math.expm1(own['log_error'] - other['log_error']):+.1%}"
