"""A study's verdicts in tables and sentences, from what results.json holds."""

import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

from flaxcls.evaluation.outcomes import SKIPPED
from flaxcls.evaluation.verdicts import CONFIDENCE, LOWER_IS_BETTER, POWER
from flaxcls.report.blocks import Block, Cell, Heading, Table, Text

_DOUBLINGS = {"with_twice_the_seeds": "more seeds", "with_twice_the_rows": "more labelled rows"}
_UNSTABLE = 4  # times the usual spread over seeds
_LONGEST_HEADER = 48  # characters of arms' names, beyond which they get numbers
_REFERENCE = Cell("TF-IDF model", "faint")


class Column(NamedTuple):
    """Every arm on one held-out set of one data set."""

    title: str
    data: dict[str, Any]
    scores: dict[str, Any]

    @property
    def metric(self) -> str:
        return self.data["metric"]

    def show(self, value: float | None, sign: str = "") -> str:
        return show_score(self.metric, value, sign)


def show_score(metric: str, value: float | None, sign: str = "") -> str:
    digits = 3 if scale(metric) == 1 else 1
    return "-" if value is None else f"{value * scale(metric):{sign}.{digits}f}"


def scale(metric: str) -> int:
    """Scores are shown in points, and a loss or an error as it is."""
    return 1 if metric in LOWER_IS_BETTER else 100


def columns_of(results: dict[str, Any], dev: bool) -> list[Column]:
    """With `dev`, the sets that chose the winners. Without, the others, where there are any."""
    return [
        Column(f"{name} {split}" if len(results["data"]) > 1 else split, data, scores)
        for name, data in results["data"].items()
        for split, scores in data["sets"].items()
        if (split == "dev") == dev or (not dev and len(data["sets"]) == 1)
    ]


def study_summary(results: dict[str, Any]) -> list[Block]:
    columns, blocks = columns_of(results, dev=False), list[Block]()
    for column in columns:
        blocks += verdict_section(column)
    if len(columns) > 1:
        blocks += [Heading("Lifts side by side"), _overview(columns)]
    return [*blocks, Text(_legend(results), "faint"), *_failures(results)]


def winner_sentences(results: dict[str, Any]) -> list[Block]:
    blocks: list[Block] = []
    for name, data in results["data"].items():
        where = f" on {name}" * (len(results["data"]) > 1)
        if winner := data["winner"]:
            is_baseline = winner["name"] == data["arms"][0]["name"]
            title = _arm_title(winner["name"], is_baseline)
            blocks.append(Text(f"Winner{where}: {title}, since {winner['reason']}.", "lead"))
            if is_baseline and "dev" in data["sets"]:
                blocks += _near_miss(Column("dev", data, data["sets"]["dev"]))
        else:
            blocks.append(Text(f"No winner{where}: the baseline failed.", "warning"))
    return blocks


def _near_miss(dev: Column) -> list[Block]:
    """The arm that leads on dev without a verdict, since more evidence might make it win."""
    sign = -1 if dev.metric in LOWER_IS_BETTER else 1
    undecided = [arm for arm in dev.scores["arms"] if arm["verdict"] == "inconclusive"]
    leader = max(undecided, key=lambda arm: sign * arm["delta"], default=None)
    if leader is None or sign * leader["delta"] <= 0:
        return []
    low, high = (dev.show(end, "+") for end in leader["interval"])
    lift = f"{dev.show(leader['delta'], '+')} ({low} to {high})"
    return [
        Text(f"Closest on dev: {leader['name']}, at {lift}. More seeds or dev rows would tell.")
    ]


def verdict_section(column: Column) -> list[Block]:
    scores = column.scores
    title = f"{column.metric} on {column.title} ({scores['rows']:,} rows)"
    blocks: list[Block] = [Heading(title), _verdict_table(column)]
    if any(arm["per_output"] for arm in scores["arms"]):
        blocks += _output_table(column)
    elif column.metric.startswith("positive"):
        blocks.append(_positive_table(column))
    return [*blocks, *map(Text, _remarks(column))]


def sensitivity_table(column: Column) -> Table:
    rows = [
        [arm["name"], *map(column.show, arm["detectable"].values())]
        for arm in column.scores["arms"]
        if arm["detectable"]
    ]
    return Table(
        [column.title, "could detect", "with twice the seeds", "with twice the rows"], rows
    )


def _verdict_table(column: Column) -> Table:
    arms, facts, show = column.scores["arms"], column.data["arms"], column.show
    with_copies = bool(column.scores["train_copies"])
    with_ece = any("decision.calibrate" in about["settings"] for about in facts)
    rows = []
    for arm, about in zip(arms, facts, strict=True):
        is_baseline, spread, interval = arm is arms[0], arm["spread"], arm["interval"]
        rows.append(
            [
                _arm_title(arm["name"], is_baseline),
                show(arm["mean"]) + ("" if spread is None else f" ±{show(spread)}"),
                *[show(arm["mean_with_train_copies"])] * with_copies,
                "" if is_baseline else _lift(column, arm),
                f"{show(interval[0], '+')} to {show(interval[1], '+')}" if interval else "",
                _verdict(arm, about, arms[0]["name"]),
                *["" if arm["ece"] is None else f"{100 * arm['ece']:.1f}"] * with_ece,
                _cost(about["train_seconds"], None if is_baseline else facts[0]["train_seconds"]),
            ]
        )
    header = ["arm", "score", *["all rows"] * with_copies, "lift", "interval", "verdict"]
    header += [*["ece"] * with_ece, "time"]
    if (reference := column.scores["tfidf"].get(column.metric)) is not None:
        rows.append([_REFERENCE, Cell(show(reference), "faint"), *[""] * (len(header) - 2)])
    return Table(header, rows)


def _output_table(column: Column) -> list[Block]:
    """A row for each aspect or task, and a column for each arm."""
    base, reference = column.scores["arms"][0], column.scores["tfidf"]
    arms = [arm for arm in column.scores["arms"] if arm["per_output"]]
    # Arms that share their rows have the same outputs, whatever they call them.
    tables = [
        dict(
            zip(
                (base if arm["paired"] else arm)["per_output"],
                arm["per_output"].values(),
                strict=True,
            )
        )
        for arm in arms
    ]

    def cells(means: list[float | None]) -> Iterator[str]:
        for arm, mean in zip(arms, means, strict=True):
            if arms[0] is base and arm is not base and mean is not None and means[0] is not None:
                yield f"{column.show(mean)} ({column.show(mean - means[0], '+')})"
            else:
                yield column.show(mean)

    rows = []
    for name, own in {name: own for table in tables for name, own in table.items()}.items():
        title = f"{name} ({own['metric']})" if column.metric == "score" else name
        means = [table.get(name, {}).get("mean") for table in tables]
        linear = reference.get("outputs", {}).get(name, {}).get(own["metric"])
        rows.append([title, *cells(means), Cell(column.show(linear), "faint")])
    linear = Cell(column.show(reference.get(column.metric)), "faint")
    rows.append(["mean", *cells([arm["mean"] for arm in arms]), linear])

    names = [arm["name"] for arm in arms]
    if sum(map(len, names)) <= _LONGEST_HEADER:
        return [Table(["output", *names, "TF-IDF"], rows)]
    numbers = [f"arm {number}" for number in range(1, len(names) + 1)]
    key = "; ".join(map(": ".join, zip(numbers, names, strict=True)))
    return [Table(["output", *numbers, "TF-IDF"], rows), Text(f"{key}.", "faint")]


def _positive_table(column: Column) -> Table:
    measures, arms = ("precision", "recall", "f1"), column.scores["arms"]
    positives = {arm["name"]: list(arm["per_class"].items())[-1] for arm in arms if arm["scores"]}
    label, base = positives.get(arms[0]["name"], ("positive class", None))

    def cell(scores: dict[str, float], name: str) -> str:
        has_lift = base and base[name] and scores is not base
        return column.show(scores[name]) + (
            f" ({scores[name] / base[name] - 1:+.1%})" if has_lift else ""
        )

    rows: list[list[Any]] = [
        [arm, *(cell(scores, measure) for measure in measures)]
        for arm, (name, scores) in positives.items()
        if base is None or name == label
    ]
    reference = (column.scores["tfidf"][f"positive_{name}"] for name in measures)
    rows.append([_REFERENCE, *(Cell(column.show(value), "faint") for value in reference)])
    return Table([label, *measures], rows)


def _overview(columns: list[Column]) -> Table:
    def cell(column: Column, index: int) -> Cell:
        arm = column.scores["arms"][index]
        if index == 0:
            return Cell(column.show(arm["mean"]))
        decided = arm["verdict"] if arm["verdict"] in ("better", "worse") else ""
        return Cell(f"{_lift(column, arm)} {decided}".strip(), decided)

    return Table(
        ["arm", *(column.title for column in columns)],
        [
            [_arm_title(arm["name"], index == 0), *(cell(column, index) for column in columns)]
            for index, arm in enumerate(columns[0].data["arms"])
        ],
    )


def _remarks(column: Column) -> Iterator[str]:
    arms = column.scores["arms"]
    if undecided := [arm["detectable"] for arm in arms if arm["verdict"] == "inconclusive"]:
        typical = {key: statistics.median(arm[key] for arm in undecided) for key in undecided[0]}
        best = _DOUBLINGS[min(_DOUBLINGS, key=typical.__getitem__)]
        seeds, rows = (column.show(typical[key]) for key in _DOUBLINGS)
        yield (
            f"Inconclusive does not mean no effect. A true difference of about "
            f"{column.show(typical['now'])} would get a verdict {POWER:.0%} of the time: {seeds} "
            f"with twice the seeds, {rows} with twice the {column.title} rows. So "
            + (f"{best} would help most." if seeds != rows else "either would help as much.")
        )
        spreads = {arm["name"]: arm["spread"] for arm in arms if arm["spread"]}
        for name, spread in spreads.items():
            if spread > _UNSTABLE * statistics.median(spreads.values()):
                yield f"{name} is unstable, which can widen every interval. Compare without it."
    for arm in arms:
        if arm["same_as"]:
            yield f"{arm['name']} changes nothing: its outputs are those of {arm['same_as']}."
    if unpaired := [arm["name"] for arm in arms if arm["delta"] is not None and not arm["paired"]]:
        yield f"Scored on other rows or labels than the baseline: {'; '.join(unpaired)}."
    if seers := [arm["name"] for arm in column.data["arms"] if arm["transductive"]]:
        yield f"Transductive, so trained on the test texts without labels: {'; '.join(seers)}."
    if copies := column.scores["train_copies"]:
        yield f'Rows that repeat a training text ({copies:,}) count only under "all rows".'
    if column.scores is column.data["sets"].get("dev") and len(column.data["sets"]) == 1:
        yield "Dev also chose each run's weights, so these scores are optimistic."


def _legend(results: dict[str, Any]) -> str:
    seeds = max(len(arm["seeds"]) for data in results["data"].values() for arm in data["arms"])
    if seeds < 2:
        return (
            "One seed gets no verdict, since it says nothing of seed noise. Use --seeds=3 or more."
        )
    return (
        f"Score: mean ± standard deviation over {seeds} seeds. A table's intervals hold together "
        f"with {CONFIDENCE:.0%} confidence, over seeds and rows. Time: training one run."
    )


def _failures(results: dict[str, Any]) -> list[Block]:
    several = len(results["data"]) > 1
    return [
        Text(
            f"{arm['name']}{f' on {name}' * several}: {arm['failure']}",
            "faint" if arm["failure"].startswith(SKIPPED) else "warning",
        )
        for name, data in results["data"].items()
        for arm in data["arms"]
        if arm["failure"]
    ]


def _arm_title(name: str, is_baseline: bool) -> str:
    return f"{name} (baseline)" if is_baseline and not name.startswith("baseline") else name


def _lift(column: Column, arm: dict[str, Any]) -> str:
    relative = "" if arm["relative"] is None else f" ({arm['relative']:+.1%})"
    return column.show(arm["delta"], "+") + relative


def _verdict(arm: dict[str, Any], about: dict[str, Any], baseline: str) -> Cell:
    if (about["failure"] or "").startswith(SKIPPED):
        return Cell("skipped", "faint")
    if about["failure"]:
        return Cell("diverged" if "diverged" in about["failure"] else "failed", "worse")
    if arm["same_as"] == baseline:
        return Cell("no change", "faint")
    verdict = arm["verdict"] or ""
    return Cell(verdict, "faint" if verdict == "inconclusive" else verdict)


def _cost(seconds: float | None, baseline: float | None) -> str:
    if seconds is None:
        return ""
    return duration(seconds) + (f" ({seconds / baseline:.1f}x)" if baseline else "")


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.{int(seconds < 10)}f} s"
    minutes = f"{round(seconds / 60, int(seconds < 600)):g} min"
    return minutes if seconds < 7200 else f"{seconds / 3600:.1f} h"
