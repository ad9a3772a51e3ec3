"""What was read, in sentences and tables."""

from collections.abc import Iterator
from typing import Any

from flaxcls.report.blocks import Block, Heading, Table, Text

# Above this share of unknown tokens, the model's vocabulary does not suit the text.
_MOST_UNKNOWN = 0.05
_MOST_LABELS_LISTED = 30
_MOST_LABELS_ACROSS = 8


def describe_data(summary: dict[str, Any]) -> str:
    if "tasks" in summary:
        lines = []
        for name, task in summary["tasks"].items():
            lines += [f"Task {name}:", *(f"  {line}" for line in describe_data(task).splitlines())]
        sizes = (f"{name} {split['rows']:,}" for name, split in summary["splits"].items())
        lines.append(f"All tasks: {'; '.join(sizes)}.")
    else:
        lines = list(_describe_rows(summary))
    if tokens := summary.get("tokens"):
        lines.append(
            f"Tokens: median {tokens['median']:,}, 95th percentile {tokens['p95']:,}, longest "
            f"{tokens['max']:,}; {tokens['truncated']:,} rows truncated to {tokens['max_length']}; "
            f"{tokens['unknown_share']:.1%} unknown."
        )
        if tokens["unknown_share"] > _MOST_UNKNOWN:
            lines.append(
                f"Warning: {tokens['model']} cannot read much of this text. "
                "Choose a model for its language, or leave model.name unset."
            )
    return "\n".join([*lines, *summary["notes"]])


def inspection_blocks(summary: dict[str, Any]) -> list[Block]:
    """`describe_data`, then the labels or values of each task."""
    blocks: list[Block] = [*map(Text, describe_data(summary).splitlines())]
    for name, task in summary.get("tasks", {}).items():
        blocks += [Heading(name), *_label_tables(task)]
    return blocks if "tasks" in summary else [*blocks, *_label_tables(summary)]


def describe_evaluation_data(source: dict[str, Any], truncated: int, seen_in_train: int) -> str:
    return f"{_describe_source(source)} {truncated:,} truncated; {seen_in_train:,} also in train."


def _describe_rows(summary: dict[str, Any]) -> Iterator[str]:
    yield from map(_describe_source, summary["sources"].values())
    roles = (item for item in summary["columns"].items() if item[0] != "aspects")
    columns = ", ".join(f"{role} = {name!r}" for role, name in roles if name)
    yield f"Columns: {columns}. {_describe_labels(summary)}."
    yield f"Splits: {'; '.join(_describe_split(*split) for split in summary['splits'].items())}."
    if summary["duplicates"]:
        yield (
            f"Duplicates: {summary['duplicates']:,} rows repeat an earlier text; "
            f"{summary['conflicting_duplicates']:,} texts have conflicting labels."
        )
    if summary["multi_label_rows"]:
        yield f"{summary['multi_label_rows']:,} rows have several labels."


def _describe_labels(summary: dict[str, Any]) -> str:
    if aspects := summary.get("aspects"):
        return f"{len(aspects):,} aspects: {', '.join(map(repr, aspects))}"
    if values := summary.get("values"):
        return f"Values from {values['min']:g} to {values['max']:g}, median {values['median']:g}"
    return f"{len(summary['labels']):,} labels"


def _label_tables(summary: dict[str, Any]) -> Iterator[Block]:
    splits = summary["splits"]
    if "values" in summary:
        parts = {"all": summary, **splits}
        yield _value_table("rows", {name: part["values"] for name, part in parts.items()})
    if "aspect_values" in summary:
        yield _value_table("aspect", summary["aspect_values"])
    if summary["labels"]:
        yield from _count_table(
            "label", summary["labels"], [*splits], [s["labels"] for s in splits.values()]
        )
    # Aspects that share a few classes share a table.
    by_classes: dict[tuple[str, ...], list[list[Any]]] = {}
    for name, counts in summary.get("aspects", {}).items():
        if len(counts) > _MOST_LABELS_ACROSS:
            yield from _count_table(
                name, counts, [*splits], [s["aspects"][name] for s in splits.values()]
            )
        elif counts:
            by_classes.setdefault(tuple(counts), []).append([name, *counts.values()])
    yield from (Table(["aspect", *classes], rows) for classes, rows in by_classes.items())


def _count_table(
    title: str, counts: dict[str, int], splits: list[str], in_splits: list[dict[str, int]]
) -> Iterator[Block]:
    commonest = sorted(counts, key=lambda label: -counts[label])[:_MOST_LABELS_LISTED]
    rows = [[label, *(part[label] for part in (counts, *in_splits))] for label in commonest]
    yield Table([title, "rows", *splits], rows)
    if rarer := len(counts) - len(commonest):
        yield Text(f"And {rarer:,} rarer labels; --json lists them all.")


def _value_table(title: str, values: dict[str, dict[str, float]]) -> Table:
    rows = [[name, *(f"{value:g}" for value in own.values())] for name, own in values.items()]
    return Table([title, "min", "median", "mean", "max"], rows)


def _describe_source(source: dict[str, Any]) -> str:
    skipped = source["skipped"]
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in skipped.items())
    return (
        f"Read {source['rows_read']:,} rows from {source['name']} ({source['layout']}); "
        f"skipped {sum(skipped.values()):,}{f' ({reasons})' if reasons else ''}."
    )


def _describe_split(name: str, split: dict[str, Any]) -> str:
    if name == "train":
        return f"train {split['rows']:,}"
    origin = "carved from train, " if split["carved"] else ""
    return f"{name} {split['rows']:,} ({origin}{split['seen_in_train']:,} also in train)"
