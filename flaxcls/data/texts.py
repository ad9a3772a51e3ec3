"""What counts as a cell's text, and as a copy of a text."""

from collections.abc import Sequence

import numpy as np
import xxhash
from jaxtyping import UInt64


def cell_text(cell: str) -> str:
    """Without the padding and the line ends that depend on how the file was saved."""
    return cell.strip().replace("\r\n", "\n")


def text_hashes(texts: Sequence[str], pairs: Sequence[str] | None) -> UInt64[np.ndarray, " rows"]:
    """A hash that is equal for copies of a text or pair, whatever their case and spacing."""
    rows = zip(texts) if pairs is None else zip(texts, pairs, strict=True)
    folded = (" ".join("".join(text.casefold().split()) for text in row) for row in rows)
    hashes = (xxhash.xxh3_64_intdigest(text.encode()) for text in folded)
    return np.fromiter(hashes, np.uint64, len(texts))
