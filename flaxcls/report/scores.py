"""Tables of one model's scores."""

from typing import Any

import numpy as np

from flaxcls.config.options import POSITIVE_METRICS
from flaxcls.evaluation.metrics import WITHOUT_COPIES, deciding_scores
from flaxcls.report.blocks import Block, Cell, Table, Text

_HEADLINE = ("accuracy", "macro_f1", "weighted_f1", "mcc", "auc", "loss")
_MEASURES = ("precision", "recall", "f1")
_WIDEST_CONFUSION_MATRIX = 20
_MOST_CLASSES_LISTED = 100


def run_summary(metrics: dict[str, Any]) -> list[Block]:
    scored: dict[str, dict[str, Any]] = {}
    for split, reference in metrics["tfidf"].items():
        scored |= _with_and_without_copies(split, metrics[split])
        rows = deciding_scores(metrics[split])["rows"]
        scored[f"{split}, TF-IDF model"] = {"rows": rows, **reference}
    speed, training = metrics["speed"], metrics["training"]
    account = Text(
        f"Kept step {training['kept_step']:,} of {training['steps']:,}. "
        f"{speed['train_examples_per_second']:,.1f} examples/s on {speed['devices']}, batches "
        f"{speed['token_fill']:.0%} full, {speed['compile_seconds']:.0f} s of compilation."
    )
    return [_headline(scored), account] if scored else [account]


def evaluation_summary(scores: dict[str, Any]) -> list[Block]:
    averages = {
        f"{average} average": {name: scores[f"{average}_{name}"] for name in _MEASURES}
        | {"support": scores["rows"]}
        for average in ("macro", "weighted")
    }
    rows = [[name, *values.values()] for name, values in averages.items()]
    classes = class_table(scores["per_class"])
    return [
        _headline(_with_and_without_copies("all", scores)),
        Table(classes.header, [*classes.rows, *rows]),
        confusion_table(**scores["confusion_matrix"]),
    ]


def class_table(
    per_class: dict[str, dict[str, Any]], baseline: dict[str, dict[str, Any]] | None = None
) -> Table:
    header, rows = ["label", *_MEASURES, "rows"], []
    commonest = sorted(per_class, key=lambda label: -per_class[label]["support"])
    listed = set(commonest[:_MOST_CLASSES_LISTED])
    for label in filter(listed.__contains__, per_class):
        rows.append([label, *per_class[label].values()])
        if baseline:
            rows[-1].append(f"{per_class[label]['f1'] - baseline[label]['f1']:+.4f}")
    if len(listed) < len(per_class):
        header[0] = f"label (the {len(listed)} commonest of {len(per_class):,})"
    return Table(header + ["f1 lift"] * bool(baseline), rows)


def confusion_table(labels: list[str], counts: list[list[int]]) -> Table:
    """The matrix or, where it would be too wide to read, its largest cells of mistakes."""
    if len(labels) > _WIDEST_CONFUSION_MATRIX:
        mistakes = np.array(counts)
        np.fill_diagonal(mistakes, 0)
        cells = sorted(zip(*mistakes.nonzero(), strict=True), key=lambda cell: -mistakes[cell])
        rows = [[labels[i], labels[j], counts[i][j]] for i, j in cells[:_WIDEST_CONFUSION_MATRIX]]
        return Table(["true label", "most often mistaken for", "rows"], rows, words=2)
    return Table(
        ["true \\ predicted", *map(str, range(1, len(labels) + 1))],
        [
            [f"{number} {label}", *(_count(count, sum(row)) for count in row)]
            for number, (label, row) in enumerate(zip(labels, counts, strict=True), 1)
        ],
    )


def _count(count: int, total: int) -> Cell:
    return Cell(f"{count:,}", "" if count else "faint", count / max(1, total))


def _with_and_without_copies(name: str, scores: dict[str, Any]) -> dict[str, dict[str, Any]]:
    if WITHOUT_COPIES not in scores:
        return {name: scores}
    return {name: scores, f"{name}, not in train": scores[WITHOUT_COPIES]}


def _headline(scored: dict[str, dict[str, Any]]) -> Table:
    names: tuple[str, ...] = _HEADLINE
    if POSITIVE_METRICS[0] in next(iter(scored.values())):
        names = (*POSITIVE_METRICS, "accuracy", "auc", "loss")
    return Table(
        ["", "rows", *(name.removeprefix("positive_") for name in names)],
        [[name, scores["rows"], *map(scores.get, names)] for name, scores in scored.items()],
    )
