"""The one batch format: segments packed end to end into rows of a fixed shape."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, Int

from flaxcls.data.tokens import Tokens

# Built as NumPy arrays, read as JAX arrays.
HostOrDevice: TypeAlias = Any


class Shape(NamedTuple):
    """The sizes of a batch. `rows` and `slots` count within one shard of one micro-batch."""

    micro_batches: int
    shards: int
    rows: int
    width: int
    slots: int

    @property
    def groups(self) -> int:
        return self.micro_batches * self.shards

    @property
    def tokens(self) -> int:
        return self.groups * self.rows * self.width


class Placement(NamedTuple):
    """Which examples form a batch, and the row that each goes in.

    Rows are numbered across the whole batch and dealt to its groups in turn.
    """

    examples: Int[np.ndarray, " examples"]
    rows: Int[np.ndarray, " examples"]
    shape: Shape

    def within(self, shards: range) -> "Placement":
        """The part of the batch that lies in these shards, which may hold no example."""
        if len(shards) == self.shape.shards:
            return self
        turn, shard = np.divmod(self.rows, self.shape.shards)
        own = (shards.start <= shard) & (shard < shards.stop)
        rows = turn * len(shards) + shard - shards.start
        return Placement(self.examples[own], rows[own], self.shape._replace(shards=len(shards)))


class Packed(NamedTuple):
    """What a model reads. A segment's slot is its number within its shard."""

    token_ids: Int[HostOrDevice, "*groups rows width"]
    type_ids: Int[HostOrDevice, "*groups rows width"]
    positions: Int[HostOrDevice, "*groups rows width"]  # from 0 in each segment
    segment_ids: Int[HostOrDevice, "*groups rows width"]  # the slot; -1 for padding
    starts: Int[HostOrDevice, "*groups slots"]  # each segment's first token, rows flattened


class Batch(NamedTuple):
    """One optimiser step's examples; every array leads with [micro-batch, shard]."""

    inputs: Packed
    targets: Int[HostOrDevice, "*groups slots"]
    # Each example's share of the whole step's loss, 0 in an empty slot. Losses then simply add
    # up, however the step is split over micro-batches and devices.
    weights: Float[HostOrDevice, "*groups slots"]


def pack(tokens: Tokens, placement: Placement) -> tuple[Packed, Int[np.ndarray, "*groups slots"]]:
    """The packed arrays, and the example in each slot (-1 where there is none)."""
    shape = placement.shape
    examples, flat_row, group, slots = _arrange(placement)
    lengths = tokens.lengths[examples]
    before = np.cumsum(lengths) - lengths
    starts = flat_row * shape.width + before - before[np.searchsorted(flat_row, flat_row)]
    positions = np.arange(lengths.sum()) - np.repeat(before, lengths)
    sources = np.repeat(tokens.offsets[examples], lengths) + positions
    destinations = np.repeat(starts, lengths) + positions

    def per_token(values: np.ndarray, empty: int = 0) -> np.ndarray:
        array = np.full(shape.tokens, empty, np.int32)
        array[destinations] = values
        return array.reshape(shape.micro_batches, shape.shards, shape.rows, shape.width)

    packed = Packed(
        token_ids=per_token(tokens.ids[sources]),
        type_ids=per_token(tokens.type_ids[sources]),
        positions=per_token(positions),
        segment_ids=per_token(np.repeat(slots, lengths), empty=-1),
        starts=_per_slot(shape, group, slots, starts % (shape.rows * shape.width), empty=0),
    )
    return packed, _per_slot(shape, group, slots, examples, empty=-1)


def examples_by_slot(placement: Placement) -> Int[np.ndarray, "*groups slots"]:
    """What `pack` returns second, without reading a token."""
    examples, _, group, slots = _arrange(placement)
    return _per_slot(placement.shape, group, slots, examples, empty=-1)


def training_batch(
    tokens: Tokens, targets: Int[np.ndarray, " examples"], placement: Placement, shards: range
) -> Batch:
    """One host's `shards` of a step's batch."""
    packed, examples = pack(tokens, placement.within(shards))
    weights = (examples >= 0) / len(placement.examples)
    return Batch(packed, targets[examples], weights.astype(np.float32))


def _arrange(placement: Placement) -> tuple[np.ndarray, ...]:
    """The examples in the order that they lie in, with each one's flat row, group and slot."""
    row_in_group, group = np.divmod(placement.rows, placement.shape.groups)
    flat_row = group * placement.shape.rows + row_in_group
    order = np.argsort(flat_row, kind="stable")
    group = group[order]
    slots = np.arange(len(order)) - np.searchsorted(group, group)
    return placement.examples[order], flat_row[order], group, slots


def _per_slot(
    shape: Shape, group: np.ndarray, slots: np.ndarray, values: np.ndarray, empty: int
) -> Int[np.ndarray, "*groups slots"]:
    array = np.full((shape.groups, shape.slots), empty, np.int32)
    array[group, slots] = values
    return array.reshape(shape.micro_batches, shape.shards, shape.slots)
