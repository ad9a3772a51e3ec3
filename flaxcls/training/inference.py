"""Runs a network over many examples."""

import collections
import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import Array, Float

from flaxcls import interruption
from flaxcls.data.batches import Packed, Placement, examples_by_slot, pack
from flaxcls.data.packing import plan_prediction
from flaxcls.data.tokens import Tokens
from flaxcls.models.classifier import Network
from flaxcls.models.dropout import Dropout
from flaxcls.models.families import DropoutRates
from flaxcls.models.weights import Weights
from flaxcls.training.devices import Devices
from flaxcls.training.sharding import Layout

NOISE_SEED = "noise.seed"
_BATCHES_IN_FLIGHT = 2

# (network, whole weights, one shard) -> what is wanted of it
Reading: TypeAlias = Callable[[Any, Weights, Any], Array]


def read_logits(
    network: Network, weights: Weights, inputs: Packed
) -> Float[Array, "slots columns"]:
    return network.logits(weights, inputs, Dropout())


def read_noisy_logits(
    network: Network, weights: Weights, inputs: Packed
) -> Float[Array, "slots columns"]:
    """Under the usual dropout, seeded by the weight `NOISE_SEED`."""
    key = jax.random.key(weights[NOISE_SEED])
    return network.logits(weights, inputs, Dropout(key, DropoutRates(0.1, 0.1, 0.1, 0.1)))


def predict_step(
    reading: Reading, network: Network, layout: Layout, weights: Weights, inputs: Packed
) -> Float[Array, "shards ..."]:
    def of_shard(whole: Weights, shard: Packed) -> Array:
        return reading(network, whole, jax.tree.map(lambda array: array[0], shard))

    return layout.map_shards(of_shard, weights, inputs)


def compute_logits(
    network: Network,
    weights: Weights,
    tokens: Tokens,
    devices: Devices,
    interruptible: bool = False,
    reading: Reading = read_logits,
) -> Float[np.ndarray, "texts columns"]:
    """One row for each text, in the order given, on every host."""
    logits = np.empty((len(tokens), sum(network.widths)), np.float32)
    batches = each_batch(reading, network, weights, tokens, devices, interruptible)
    for placement, outputs in batches:
        examples = examples_by_slot(placement)[0]
        logits[examples[examples >= 0]] = outputs[examples >= 0]
    return logits.reshape(-1, tokens.per_text * logits.shape[1])


def each_batch(
    reading: Reading,
    network: Hashable,
    weights: Weights,
    tokens: Tokens,
    devices: Devices,
    interruptible: bool = False,
    build: Callable[[Placement], Any] | None = None,
) -> Iterator[tuple[Placement, Float[np.ndarray, "shards ..."]]]:
    """`build` makes this host's share of a batch, where that is more than the packed tokens."""
    build = build or (lambda placement: pack(tokens, placement.within(devices.own_shards))[0])
    if devices.hosts.count > 1:
        devices.hosts.require_same(tokens.fingerprint, "the texts to predict")
    hardware, step = devices.hardware, devices.jit(predict_step, static_argnums=(0, 1, 2))
    sizes = (hardware.prediction_tokens, hardware.width_multiple, tokens.segment_length)
    in_flight: collections.deque[tuple[Placement, jax.Array]] = collections.deque()

    def collect(all_but: int) -> Iterator[tuple[Placement, np.ndarray]]:
        while len(in_flight) > all_but:
            placement, outputs = in_flight.popleft()
            yield placement, np.asarray(devices.fetch(outputs))

    is_long = tokens.lengths.sum() > 4 * hardware.prediction_tokens
    reusing = devices.reusing_memory() if is_long else contextlib.nullcontext()
    with devices.explaining_exhaustion(), reusing:
        weights = devices.place(weights)
        for placement in plan_prediction(tokens.lengths, devices.count, *sizes):
            if interruptible and devices.hosts.count == 1:  # hosts stop only where they confer
                interruption.check()
            inputs = devices.split(build(placement))
            in_flight.append((placement, step(reading, network, devices.layout, weights, inputs)))
            yield from collect(all_but=_BATCHES_IN_FLIGHT)
        yield from collect(all_but=0)
