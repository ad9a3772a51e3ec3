"""Puts segments into rows, and plans the batches for a pass of predictions."""

import bisect
import heapq
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from flaxcls.data.batches import Placement, Shape

# Prediction draws on a fixed set of shapes, so that no new input compiles a new program for long.
_NARROWEST = 64
_TOKENS_PER_SLOT = 8
# Below this many tokens, a width saves less time than its compilation takes.
_TOKENS_WORTH_A_WIDTH = 50_000


def assign_rows(
    lengths: Int[np.ndarray, " segments"], width: int, most_per_row: int | None = None
) -> Int[np.ndarray, " segments"]:
    """Each segment's row, by best fit. Lengths in falling order pack tightest."""
    open_rows: dict[int, list[tuple[int, int]]] = {}  # by room, each a heap of (row, segments)
    rooms: list[int] = []  # its keys, in rising order
    rows, listed = [], lengths.tolist()
    shortest = min(listed)
    row_count = row = room = segments = 0
    previous = None
    for length in listed:
        # The best row for a segment stays the best for its equals, until it is full.
        if length != previous or length > room or segments == most_per_row:
            if segments and room >= shortest and segments != most_per_row:
                if room not in open_rows:
                    bisect.insort(rooms, room)
                heapq.heappush(open_rows.setdefault(room, []), (row, segments))
            best = bisect.bisect_left(rooms, length)
            if best < len(rooms):
                room = rooms[best]
                row, segments = heapq.heappop(open_rows[room])
                if not open_rows[room]:
                    del open_rows[room], rooms[best]
            else:
                room, row, segments = width, row_count, 0
                row_count += 1
        rows.append(row)
        room, segments, previous = room - length, segments + 1, length
    return np.array(rows)


def plan_prediction(
    lengths: Int[np.ndarray, " examples"],
    shards: int,
    tokens_per_shard: int,
    width_multiple: int = 8,
) -> Iterator[Placement]:
    """Batches that hold every example exactly once."""
    for width, examples in _split_by_width(lengths, max(_NARROWEST, width_multiple)):
        most_per_row = width // _TOKENS_PER_SLOT
        rows = assign_rows(lengths[examples], width, most_per_row)
        full = max(1, tokens_per_shard // width)
        rows_per_shard = 1 if rows.max() < shards else full
        shape = Shape(1, shards, rows_per_shard, width, rows_per_shard * most_per_row)
        batch, rows = np.divmod(rows, shards * rows_per_shard)
        order = np.argsort(batch, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(batch[order])) + 1):
            yield Placement(examples[members], rows[members], shape)


def _split_by_width(lengths: np.ndarray, narrowest: int) -> Iterator[tuple[int, np.ndarray]]:
    """Examples, longest first, under the power-of-two width of the rows they will share."""
    widths = 2 ** np.ceil(np.log2(np.maximum(lengths, narrowest))).astype(int)
    wider = None
    for width in np.unique(widths)[::-1]:
        if wider and lengths[widths <= width].sum() < _TOKENS_WORTH_A_WIDTH:
            widths[widths <= width] = wider
            break
        wider = width
    longest_first = np.argsort(-lengths, kind="stable")
    for width in np.unique(widths):
        yield int(width), longest_first[widths[longest_first] == width]
