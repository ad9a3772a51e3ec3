"""What was read, in sentences."""

from typing import Any

# Above this share of unknown tokens, the model's vocabulary does not suit the text.
_MOST_UNKNOWN = 0.05


def describe_data(summary: dict[str, Any]) -> str:
    columns = ", ".join(f"{role} = {name!r}" for role, name in summary["columns"].items() if name)
    splits = "; ".join(_describe_split(*split) for split in summary["splits"].items())
    lines = [
        *map(_describe_source, summary["sources"].values()),
        f"Columns: {columns}. {len(summary['labels']):,} labels.",
        f"Splits: {splits}.",
    ]
    if summary["duplicates"]:
        lines.append(
            f"Duplicates: {summary['duplicates']:,} rows repeat an earlier text; "
            f"{summary['conflicting_duplicates']:,} texts have conflicting labels."
        )
    if summary["multi_label_rows"]:
        lines.append(f"{summary['multi_label_rows']:,} rows have several labels.")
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


def describe_evaluation_data(source: dict[str, Any], truncated: int, seen_in_train: int) -> str:
    return f"{_describe_source(source)} {truncated:,} truncated; {seen_in_train:,} also in train."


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
