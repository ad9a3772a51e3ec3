"""Results as terminal tables, on stdout."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from flaxcls.config.options import OPTIONS
from flaxcls.evaluation.metrics import WITHOUT_COPIES, deciding_scores
from flaxcls.report.data import describe_data

_HEADLINE = ("accuracy", "macro_f1", "weighted_f1", "mcc", "auc", "loss")
_MOST_LABELS_LISTED = 30
_WIDEST_CONFUSION_MATRIX = 20


def print_inspection(summary: dict[str, Any]) -> None:
    print(describe_data(summary))
    splits = summary["splits"]
    commonest = sorted(summary["labels"].items(), key=lambda item: -item[1])
    _print_table(
        ["label", "rows", *splits],
        (
            [label, count, *(split["labels"].get(label, 0) for split in splits.values())]
            for label, count in commonest[:_MOST_LABELS_LISTED]
        ),
    )
    if len(commonest) > _MOST_LABELS_LISTED:
        print(f"And {len(commonest) - _MOST_LABELS_LISTED:,} rarer labels; --json lists them all.")


def print_run(metrics: dict[str, Any]) -> None:
    scored: dict[str, dict[str, Any]] = {}
    for split in ("dev", "test"):
        if split in metrics:
            scored |= _with_and_without_copies(split, metrics[split])
            rows = deciding_scores(metrics[split])["rows"]
            scored[f"{split}, TF-IDF model"] = {"rows": rows, **metrics["tfidf"][split]}
    if scored:
        _print_headline(scored)
    speed, training = metrics["speed"], metrics["training"]
    print(
        f"Kept step {training['kept_step']:,} of {training['steps']:,}. "
        f"{speed['train_examples_per_second']:,.1f} examples/s on {speed['devices']}, batches "
        f"{speed['token_fill']:.0%} full, {speed['compile_seconds']:.0f} s of compilation."
    )


def print_evaluation(scores: dict[str, Any]) -> None:
    _print_headline(_with_and_without_copies("all", scores))
    measures = ("precision", "recall", "f1")
    rows = [[label, *values.values()] for label, values in scores["per_class"].items()]
    for average in ("macro", "weighted"):
        averages = (scores[f"{average}_{measure}"] for measure in measures)
        rows.append([f"{average} average", *averages, scores["rows"]])
    _print_table(["label", *measures, "rows"], rows)

    labels, counts = scores["confusion_matrix"]["labels"], scores["confusion_matrix"]["counts"]
    if len(labels) > _WIDEST_CONFUSION_MATRIX:
        print("The confusion matrix is too wide to show; --json has it.")
        return
    _print_table(
        ["true \\ predicted", *map(str, range(1, len(labels) + 1))],
        ([f"{index + 1} {label}", *counts[index]] for index, label in enumerate(labels)),
    )


def print_ablation(results: dict[str, Any]) -> None:
    arms, metric, split = results["arms"], results["metric"], results["split"]
    print(f"{metric} over {len(results['seeds'])} seeds; the spread is their standard deviation.")
    rows = [
        [
            arm["name"] + " (baseline)" * (arm is arms[0]),
            arm["dev_mean"],
            arm["mean"],
            arm["spread"],
            "" if arm is arms[0] or arm["delta"] is None else f"{arm['delta']:+.4f}",
        ]
        for arm in arms
    ]
    if reference := results["tfidf"]:
        rows.append(["TF-IDF model", reference.get("dev"), reference[split], "", ""])
    _print_table(["arm", "dev", split, "spread", "difference"], rows)
    for arm in arms:
        if arm["failure"]:
            print(f"{arm['name']}: {arm['failure']}")


def print_options() -> None:
    for option in OPTIONS.values():
        default = "" if option.default is None else f" = {option.default}"
        choices = f" One of {', '.join(option.choices)}." if option.choices else ""
        print(f"{option.key}{default}\n    {option.meaning}{choices}")


def _with_and_without_copies(name: str, scores: dict[str, Any]) -> dict[str, dict[str, Any]]:
    if WITHOUT_COPIES not in scores:
        return {name: scores}
    return {name: scores, f"{name}, not in train": scores[WITHOUT_COPIES]}


def _print_headline(scored: dict[str, dict[str, Any]]) -> None:
    _print_table(
        ["", "rows", *_HEADLINE],
        ([name, scores["rows"], *map(scores.get, _HEADLINE)] for name, scores in scored.items()),
    )


def _print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        table.add_column(name, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    # Labels are the user's text, so nothing in them is markup; a pipe has no width to wrap to.
    width = None if sys.stdout.isatty() else 1000
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else "".join(c if c.isprintable() else " " for c in value)
