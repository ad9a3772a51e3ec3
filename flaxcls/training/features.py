"""A frozen encoder's outputs, computed once for all epochs, seeds and arms (BERT-Feat).

They take the place of token ids in the same packed batches: a vector for each segment if pooling
has no weights, and otherwise for each token.
"""

import dataclasses
import threading
import weakref

import numpy as np
from jaxtyping import Array, Float, Int

from flaxcls.data.batches import Packed, pack
from flaxcls.data.mapping import ArrayWriter
from flaxcls.data.tokens import UNCHUNKED, Tokens
from flaxcls.models.classifier import Network
from flaxcls.models.design import Design
from flaxcls.models.dropout import Dropout
from flaxcls.models.weights import Weights
from flaxcls.training.devices import Devices
from flaxcls.training.inference import each_batch

_MOST_BYTES = 16 << 30  # on disk, for one split; beyond it they are computed at every step
_KINDS_KEPT = 2  # for each split
_made: weakref.WeakKeyDictionary[Tokens, dict[tuple, Tokens]] = weakref.WeakKeyDictionary()
_making = threading.Lock()


def can_precompute(network: Network, tokens: Tokens) -> bool:
    design = network.design
    vectors = _vectors_of_each(tokens, design)
    layers = len(design.layers) if design.layer_combine == "concat" else 1
    parts = len(design.pooling) + design.top_k if design.pools_early else 1
    size = 4 * int(vectors.sum()) * network.spec.width * layers * parts
    return not design.drops_in_encoder and "pooler" not in design.pooling and size <= _MOST_BYTES


def precomputed(
    network: Network, weights: Weights, checkpoint: str, tokens: Tokens, devices: Devices
) -> Tokens:
    """`checkpoint` identifies `weights`."""
    design = network.design
    pooling = design.pooling if design.pools_early else ("attention",)
    reader = Design(design.layers, design.layer_combine, pooling, design.top_k * design.pools_early)
    network = dataclasses.replace(network, widths=(), design=reader)
    with _making:
        kinds = _made.setdefault(tokens, {})
        if (network, checkpoint) not in kinds:
            for old in list(kinds)[: 1 - _KINDS_KEPT]:
                del kinds[old]
            encoder = {name: weights[name] for name in weights if name.startswith("encoder.")}
            kinds[network, checkpoint] = _compute(network, encoder, tokens, devices)
        return kinds[network, checkpoint]


def _vectors_of_each(tokens: Tokens, design: Design) -> Int[np.ndarray, " examples"]:
    return -(-tokens.lengths // tokens.segment_length) if design.pools_early else tokens.lengths


def _read(network: Network, weights: Weights, inputs: Packed) -> Float[Array, "items features"]:
    return network.bind(weights).read(inputs, Dropout())[0]


def _compute(network: Network, weights: Weights, tokens: Tokens, devices: Devices) -> Tokens:
    by_segment = network.design.pools_early
    lengths = _vectors_of_each(tokens, network.design)
    segment_length = (
        1 if by_segment and tokens.segment_length < UNCHUNKED else tokens.segment_length
    )
    count = int(lengths.sum())
    # Packing each item's own number shows where in a batch it went.
    numbered = dataclasses.replace(
        tokens,
        ids=np.arange(count),
        type_ids=np.zeros(count, np.int8),
        offsets=np.cumsum(lengths) - lengths,
        lengths=lengths,
        segment_length=segment_length,
    )
    rows, written = np.empty(count, np.int32), 0
    with ArrayWriter(np.float32) as table:
        for placement, features in each_batch(_read, network, weights, tokens, devices, False):
            packed, _ = pack(numbered, placement)
            items, present = packed.token_ids[0], packed.segment_ids[0] >= 0
            filled = packed.owners[0] >= 0 if by_segment else present.reshape(len(features), -1)
            rows[items[present]] = np.arange(written, written := written + present.sum())
            table.append(features[filled].ravel())
        return dataclasses.replace(numbered, ids=rows, features=table.array().reshape(count, -1))
