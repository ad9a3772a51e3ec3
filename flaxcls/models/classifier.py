"""The encoder under its family's stock head, as a pure function of a flat dict of weights."""

import functools
import re
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import jax
import numpy as np
from flax import linen as nn
from flax import traverse_util
from jaxtyping import Array, Float

from flaxcls.data.batches import Packed
from flaxcls.models.dense import Dense
from flaxcls.models.dropout import Dropout
from flaxcls.models.encoder import ACTIVATIONS, Encoder
from flaxcls.models.execution import Execution
from flaxcls.models.families import Architecture
from flaxcls.models.weights import Weights

WeightShapes: TypeAlias = dict[str, tuple[int, ...]]


class Head(nn.Module):
    spec: Architecture
    classes: int

    @nn.compact
    def __call__(
        self, pooled: Float[Array, "slots hidden"], dropout: Dropout
    ) -> Float[Array, "slots classes"]:
        family = self.spec.family
        if family.drops_head_input:
            pooled = dropout(pooled, dropout.rates.head)
        features = ACTIVATIONS[family.head_activation](Dense(self.spec.width, name="dense")(pooled))
        return Dense(self.classes, name="output")(dropout(features, dropout.rates.head))


class SequenceClassifier(nn.Module):
    network: "Network"

    def setup(self) -> None:
        self.encoder = Encoder(self.network.spec, self.network.execution)
        self.head = Head(self.network.spec, self.network.classes)

    def __call__(self, inputs: Packed, dropout: Dropout) -> Float[Array, "slots classes"]:
        return self.head(self.encoder.first_tokens(inputs, dropout), dropout)


@dataclass(frozen=True)
class Network:
    """A classifier without its weights. Equal networks share compiled programs."""

    spec: Architecture
    classes: int
    execution: Execution = field(default_factory=Execution)

    def weight_shapes(self) -> WeightShapes:
        return _weight_shapes(replace(self, execution=Execution()))

    def bind(self, weights: Weights) -> SequenceClassifier:
        # Linen calls the first of a list `layers_0`, and we `layers.0`.
        named = {re.sub(r"\.(?=\d)", "_", name): weight for name, weight in weights.items()}
        return SequenceClassifier(self).bind({"params": traverse_util.unflatten_dict(named, ".")})

    def logits(
        self, weights: Weights, inputs: Packed, dropout: Dropout
    ) -> Float[Array, "slots classes"]:
        """For one shard of one micro-batch."""
        return self.bind(weights)(inputs, dropout)


@functools.cache
def _weight_shapes(network: Network) -> WeightShapes:
    tokens = np.zeros((1, 8), np.int32)
    inputs = Packed(tokens, tokens, tokens, tokens, tokens[0])
    variables = jax.eval_shape(
        lambda: SequenceClassifier(network).init(jax.random.key(0), inputs, Dropout())
    )
    flat = traverse_util.flatten_dict(variables["params"], sep=".")
    return {re.sub(r"_(?=\d)", ".", name): array.shape for name, array in flat.items()}
