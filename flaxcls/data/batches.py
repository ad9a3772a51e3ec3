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
    row_in_group, group = np.divmod(placement.rows, shape.groups)
    flat_row = group * shape.rows + row_in_group
    order = np.argsort(flat_row, kind="stable")
    examples, flat_row, group = placement.examples[order], flat_row[order], group[order]

    lengths = tokens.lengths[examples]
    before = np.cumsum(lengths) - lengths
    starts = flat_row * shape.width + before - before[np.searchsorted(flat_row, flat_row)]
    slots = np.arange(len(examples)) - np.searchsorted(group, group)
    positions = np.arange(lengths.sum()) - np.repeat(before, lengths)
    sources = np.repeat(tokens.offsets[examples], lengths) + positions
    destinations = np.repeat(starts, lengths) + positions

    def per_token(values: np.ndarray, empty: int = 0) -> np.ndarray:
        array = np.full(shape.tokens, empty, np.int32)
        array[destinations] = values
        return array.reshape(shape.micro_batches, shape.shards, shape.rows, shape.width)

    def per_slot(values: np.ndarray, empty: int = 0) -> np.ndarray:
        array = np.full((shape.groups, shape.slots), empty, np.int32)
        array[group, slots] = values
        return array.reshape(shape.micro_batches, shape.shards, shape.slots)

    packed = Packed(
        token_ids=per_token(tokens.ids[sources]),
        type_ids=per_token(tokens.type_ids[sources]),
        positions=per_token(positions),
        segment_ids=per_token(np.repeat(slots, lengths), empty=-1),
        starts=per_slot(starts % (shape.rows * shape.width)),
    )
    return packed, per_slot(examples, empty=-1)


def training_batch(
    tokens: Tokens, targets: Int[np.ndarray, " examples"], placement: Placement
) -> Batch:
    packed, examples = pack(tokens, placement)
    weights = (examples >= 0) / len(placement.examples)
    return Batch(packed, targets[examples], weights.astype(np.float32))
