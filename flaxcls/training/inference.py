"""Runs a network over many examples."""

import jax
import numpy as np
from jaxtyping import Array, Float

from flaxcls.data.batches import Packed, pack
from flaxcls.data.packing import plan_prediction
from flaxcls.data.tokens import Tokens
from flaxcls.models.classifier import Network
from flaxcls.models.weights import Weights
from flaxcls.training.sharding import Devices

# A CPU is fastest when the activations stay in its cache; an accelerator needs more to do.
_CPU_TOKENS = 1024
_ACCELERATOR_TOKENS = 8192


def predict_step(
    network: Network, weights: Weights, inputs: Packed
) -> Float[Array, "shards slots classes"]:
    return network.logits(weights, jax.tree.map(lambda array: array[0], inputs))


def compute_logits(
    network: Network, weights: Weights, tokens: Tokens, devices: Devices
) -> Float[np.ndarray, "examples classes"]:
    """One row for each example, in the order given."""
    weights = devices.replicate(weights)
    budget = _CPU_TOKENS if devices.platform == "cpu" else _ACCELERATOR_TOKENS
    step = devices.jit(predict_step, static_argnames="network")
    launched = []
    for placement in plan_prediction(tokens.lengths, devices.count, budget):
        inputs, examples = pack(tokens, placement)
        launched.append((examples[0], step(network, weights, devices.split(inputs))))
        if len(launched) > 2:  # bounds the batches that wait on the device
            launched[-3][1].block_until_ready()
    logits = np.empty((len(tokens), network.classes), np.float32)
    for examples, outputs in launched:
        logits[examples[examples >= 0]] = np.asarray(outputs)[examples >= 0]
    return logits
