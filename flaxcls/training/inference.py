"""Runs a network over many examples."""

import collections

import jax
import numpy as np
from jaxtyping import Array, Float

from flaxcls import interruption
from flaxcls.data.batches import Packed, Placement, examples_by_slot, pack
from flaxcls.data.packing import plan_prediction
from flaxcls.data.tokens import Tokens
from flaxcls.models.classifier import Network
from flaxcls.models.dropout import Dropout
from flaxcls.models.weights import Weights
from flaxcls.training.devices import Devices
from flaxcls.training.sharding import Layout

_BATCHES_IN_FLIGHT = 2


def predict_step(
    network: Network, layout: Layout, weights: Weights, inputs: Packed
) -> Float[Array, "shards slots classes"]:
    def of_shard(whole: Weights, shard: Packed) -> Array:
        return network.logits(whole, jax.tree.map(lambda array: array[0], shard), Dropout())

    return layout.map_shards(of_shard, weights, inputs)


def compute_logits(
    network: Network,
    weights: Weights,
    tokens: Tokens,
    devices: Devices,
    interruptible: bool = False,
) -> Float[np.ndarray, "examples classes"]:
    """One row for each example, in the order given, on every host."""
    if devices.hosts.count > 1:
        devices.hosts.require_same(tokens.fingerprint, "the texts to predict")
    hardware = devices.hardware
    step = devices.jit(predict_step, static_argnums=(0, 1))
    logits = np.empty((len(tokens), network.classes), np.float32)
    in_flight: collections.deque[tuple[Placement, jax.Array]] = collections.deque()

    def collect(all_but: int) -> None:
        while len(in_flight) > all_but:
            placement, outputs = in_flight.popleft()
            examples = examples_by_slot(placement)[0]
            logits[examples[examples >= 0]] = devices.fetch(outputs)[examples >= 0]

    batches = plan_prediction(
        tokens.lengths, devices.count, hardware.prediction_tokens, hardware.width_multiple
    )
    with devices.explaining_exhaustion():
        weights = devices.place(weights)
        for placement in batches:
            if interruptible and devices.hosts.count == 1:  # hosts stop only where they confer
                interruption.check()
            inputs = devices.split(pack(tokens, placement.within(devices.own_shards))[0])
            in_flight.append((placement, step(network, devices.layout, weights, inputs)))
            collect(all_but=_BATCHES_IN_FLIGHT)
        collect(all_but=0)
    return logits
