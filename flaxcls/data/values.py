"""Reads the numbers that a regression predicts."""

import math
import re
from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Float32

_FEWEST_FRACTIONS = 10  # half stars, with five, are still classes
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_LARGEST = float(np.finfo(np.float32).max)


def to_number(cell: str) -> float:
    """With a decimal point or comma. NaN for anything else, and beyond the range of float32."""
    value = float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan
    return value if abs(value) <= _LARGEST else math.nan


def to_numbers(cells: Sequence[str]) -> Float32[np.ndarray, " cells"]:
    """`1,250` is NaN too, unless another cell shows that the comma does not mark thousands."""
    numbers = np.fromiter(map(to_number, cells), np.float32, len(cells))
    commas = [i for i, cell in enumerate(cells) if "," in cell and not np.isnan(numbers[i])]
    if all(_THOUSANDS.fullmatch(cells[i]) for i in commas):
        numbers[commas] = np.nan
    return numbers


def are_numbers(cells: Collection[str]) -> bool:
    """Apart from a few, such as `n/a`, which are better refused by line than taken for classes."""
    return 0 < 0.9 * len(cells) <= sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def are_measurements(cells: Collection[str]) -> bool:
    """Whether these are numbers with too many different fractions to be the names of classes."""
    fractions = {number for number in map(to_number, cells) if number % 1 > 0}
    return len(fractions) >= _FEWEST_FRACTIONS and are_numbers(cells)
