"""The encoder under its family's stock head, as a pure function of a flat dict of weights."""

import functools
from dataclasses import dataclass, field
from typing import TypeAlias

from flax import nnx, traverse_util
from jaxtyping import Array, Float

from flaxcls.data.batches import Packed
from flaxcls.models.dense import Dense
from flaxcls.models.dropout import Dropout
from flaxcls.models.encoder import ACTIVATIONS, Encoder
from flaxcls.models.execution import Execution
from flaxcls.models.families import Architecture
from flaxcls.models.weights import Weights

WeightShapes: TypeAlias = dict[str, tuple[int, ...]]


class Head(nnx.Module):
    def __init__(self, spec: Architecture, classes: int, rngs: nnx.Rngs) -> None:
        self.activation = spec.family.head_activation
        self.drops_input = spec.family.drops_head_input
        self.dense = Dense(spec.width, spec.width, dtype="float32", rngs=rngs)
        self.output = Dense(spec.width, classes, dtype="float32", rngs=rngs)

    def __call__(
        self, pooled: Float[Array, "slots hidden"], dropout: Dropout
    ) -> Float[Array, "slots classes"]:
        if self.drops_input:
            pooled = dropout(pooled, dropout.rates.head)
        features = ACTIVATIONS[self.activation](self.dense(pooled))
        return self.output(dropout(features, dropout.rates.head))


class SequenceClassifier(nnx.Module):
    def __init__(self, network: "Network", rngs: nnx.Rngs) -> None:
        self.encoder = Encoder(network.spec, network.execution, rngs)
        self.head = Head(network.spec, network.classes, rngs)

    def __call__(self, inputs: Packed, dropout: Dropout) -> Float[Array, "slots classes"]:
        return self.head(self.encoder.first_tokens(inputs, dropout), dropout)


@dataclass(frozen=True)
class Network:
    """A classifier without its weights. Equal networks share compiled programs."""

    spec: Architecture
    classes: int
    execution: Execution = field(default_factory=Execution)

    def weight_shapes(self) -> WeightShapes:
        _, state = _abstract(self)
        return {".".join(map(str, path)): weight.shape for path, weight in nnx.to_flat_state(state)}

    def bind(self, weights: Weights) -> SequenceClassifier:
        graph, _ = _abstract(self)
        by_path = {
            tuple(int(part) if part.isdecimal() else part for part in name.split(".")): weight
            for name, weight in weights.items()
        }
        return nnx.merge(graph, traverse_util.unflatten_dict(by_path))

    def logits(
        self, weights: Weights, inputs: Packed, dropout: Dropout
    ) -> Float[Array, "slots classes"]:
        """For one shard of one micro-batch."""
        return self.bind(weights)(inputs, dropout)


@functools.cache
def _abstract(network: Network) -> tuple[nnx.GraphDef, nnx.State]:
    return nnx.split(nnx.eval_shape(lambda: SequenceClassifier(network, nnx.Rngs(0))))
