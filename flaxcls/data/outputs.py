"""What a model predicts: one output for each label column, aspect or task."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from jaxtyping import Bool, Float

Kind: TypeAlias = Literal["single_label", "multi_label", "regression"]

# One output's truth for each row. Where a row has none, it holds -1 or NaN.
#   single_label: int32 [rows], places in `labels`
#   multi_label:  float32 [rows, labels], 0 or 1
#   regression:   float32 [rows]
Targets: TypeAlias = np.ndarray
# Every output's columns, side by side. A regression's one column is the value itself.
Logits: TypeAlias = Float[np.ndarray, "*runs rows columns"]


@dataclass(frozen=True)
class Output:
    name: str  # its column's or, among several tasks, `TASK` or `TASK.ASPECT`
    kind: Kind
    labels: tuple[str, ...] = ()  # none for a regression
    has_positive: bool = False  # the second of two labels
    task: str = ""

    @property
    def width(self) -> int:
        return len(self.labels) or 1

    def known(self, targets: Targets) -> Bool[np.ndarray, " rows"]:
        if self.kind == "single_label":
            return targets >= 0
        return ~np.isnan(targets if targets.ndim == 1 else targets[:, 0])

    def unknown(self, rows: int) -> Targets:
        if self.kind == "single_label":
            return np.full(rows, -1, np.int32)
        return np.full((rows, self.width) if self.labels else rows, np.nan, np.float32)


def comparable(outputs: Sequence[Output]) -> tuple[Output, ...]:
    """Equal for models that answer one question. A lone label column's name does not matter."""
    return tuple(outputs) if outputs[1:] else (replace(outputs[0], name=""),)


def columns_of(outputs: Sequence[Output]) -> list[slice]:
    ends = list(itertools.accumulate(output.width for output in outputs))
    return [slice(end - output.width, end) for output, end in zip(outputs, ends, strict=True)]


def by_output(outputs: Sequence[Output], logits: Logits) -> Iterator[tuple[Output, Logits]]:
    for output, columns in zip(outputs, columns_of(outputs), strict=True):
        yield output, logits[..., columns]


def in_columns(
    outputs: Sequence[Output], targets: Sequence[Targets]
) -> Float[np.ndarray, "rows columns"]:
    """Targets laid out as logits are: classes one-hot, and NaN where the truth is unknown."""

    def widen(output: Output, own: Targets) -> np.ndarray:
        if output.kind != "single_label":
            return own.reshape(len(own), output.width)
        return np.where(own[:, None] < 0, np.nan, own[:, None] == np.arange(output.width))

    return np.concatenate(list(map(widen, outputs, targets)), axis=1, dtype=np.float32)
