"""Puts segments into rows, and plans the batches for a pass of predictions."""

import bisect
import heapq
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from flaxcls.data.batches import Placement, Shape
from flaxcls.data.tokens import UNCHUNKED

# Prediction draws on a fixed set of shapes, so that no new input compiles a new program for long.
_NARROWEST = 64  # or half of it, for a lone text
_FEW_ROWS = (1, 4)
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


def cut_into_chunks(
    lengths: Int[np.ndarray, " examples"], segment_length: int
) -> tuple[Int[np.ndarray, " segments"], Int[np.ndarray, " segments"]]:
    """For each segment, its example's place in `lengths` and its number within that example."""
    counts = -(-lengths // segment_length)
    owners = np.repeat(np.arange(len(lengths)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def assign_chunks(
    lengths: Int[np.ndarray, " examples"], segment_length: int, width: int, groups: int
) -> Int[np.ndarray, " segments"]:
    """Each segment's row, with an example's segments in one group: the emptiest at the time."""
    loads, group_of = np.zeros(groups), np.empty(len(lengths), int)
    for example, length in enumerate(lengths.tolist()):
        group_of[example] = loads.argmin()
        loads[group_of[example]] += length
    owners, chunks = cut_into_chunks(lengths, segment_length)
    sizes = np.minimum(lengths[owners] - chunks * segment_length, segment_length)
    rows, longest_first = np.empty(len(sizes), int), np.argsort(-sizes, kind="stable")
    for group in np.unique(group_of):
        own = longest_first[group_of[owners[longest_first]] == group]
        rows[own] = assign_rows(sizes[own], width) * groups + group
    return rows


def plan_prediction(
    lengths: Int[np.ndarray, " examples"],
    shards: int,
    tokens_per_shard: int,
    width_multiple: int = 8,
    segment_length: int = UNCHUNKED,
) -> Iterator[Placement]:
    """Batches that hold every example exactly once."""
    short, long = (
        np.flatnonzero(lengths <= segment_length),
        np.flatnonzero(lengths > segment_length),
    )
    narrowest = _NARROWEST if len(lengths) > 1 else _NARROWEST // 2
    for width, places in _split_by_width(lengths[short], max(narrowest, width_multiple)):
        examples, most_per_row = short[places], width // _TOKENS_PER_SLOT
        rows = assign_rows(lengths[examples], width, most_per_row)
        full = max(1, tokens_per_shard // width)
        rows_per_shard = min([full, *(few for few in _FEW_ROWS if rows.max() < few * shards)])
        shape = Shape(1, shards, rows_per_shard, width, rows_per_shard * most_per_row)
        batch, rows = np.divmod(rows, shards * rows_per_shard)
        for members in _members_of_each(batch):
            yield Placement(examples[members], rows[members], shape, np.zeros_like(members))

    # A document takes a row for each chunk, and a shard takes documents as a row takes segments.
    width = -(-segment_length // width_multiple) * width_multiple
    counts = -(-lengths[long] // segment_length)
    heights = _power_of_two(np.maximum(counts, tokens_per_shard // width))
    for height in np.unique(heights).tolist():
        places = np.flatnonzero(heights == height)
        places = places[np.argsort(-counts[places], kind="stable")]
        batch, shard = np.divmod(assign_rows(counts[places], height), shards)
        for members in _members_of_each(batch):
            members = members[np.argsort(shard[members], kind="stable")]
            examples = long[places[members]]
            owners, chunks = cut_into_chunks(lengths[examples], segment_length)
            own_shard = shard[members][owners]
            turns = np.arange(len(owners)) - np.searchsorted(own_shard, own_shard)
            shape = Shape(1, shards, height, width, height)
            yield Placement(examples[owners], turns * shards + own_shard, shape, chunks)


def _members_of_each(batch: Int[np.ndarray, " items"]) -> list[np.ndarray]:
    order = np.argsort(batch, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(batch[order])) + 1)


def _power_of_two(least: np.ndarray) -> np.ndarray:
    return 2 ** np.ceil(np.log2(least)).astype(int)


def _split_by_width(lengths: np.ndarray, narrowest: int) -> Iterator[tuple[int, np.ndarray]]:
    """Examples, longest first, under the power-of-two width of the rows they will share."""
    widths = _power_of_two(np.maximum(lengths, narrowest))
    wider = None
    for width in np.unique(widths)[::-1]:
        if wider and lengths[widths <= width].sum() < _TOKENS_WORTH_A_WIDTH:
            widths[widths <= width] = wider
            break
        wider = width
    longest_first = np.argsort(-lengths, kind="stable")
    for width in np.unique(widths):
        yield int(width), longest_first[widths[longest_first] == width]
