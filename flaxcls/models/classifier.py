"""An encoder under a head, as a pure function of a flat dict of weights."""

import functools
from dataclasses import dataclass, field, replace

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from flaxcls.data.batches import Packed
from flaxcls.models.binding import WeightShapes, bind, empty_inputs, shapes_of
from flaxcls.models.design import Design
from flaxcls.models.dropout import Dropout
from flaxcls.models.encoder import Encoder
from flaxcls.models.execution import Execution
from flaxcls.models.families import Architecture
from flaxcls.models.heads import Head
from flaxcls.models.pooling import COMBINATIONS, pool
from flaxcls.models.weights import Weights


class SequenceClassifier(nn.Module):
    network: "Network"

    def setup(self) -> None:
        network = self.network
        self.encoder = Encoder(network.spec, network.execution, network.design.task_embeddings)
        self.head = Head(network.spec, network.design, network.widths)

    def __call__(self, inputs: Packed, dropout: Dropout) -> Float[Array, "slots columns"]:
        design = self.network.design
        if inputs.features is None:
            features, top = self.read(inputs, dropout if design.drops_in_encoder else Dropout())
        else:
            features, top = inputs.features.reshape(-1, inputs.features.shape[-1]), None
            features = features[inputs.starts] if design.pools_early else features
        return self.head(features, top, inputs, dropout)

    def read(
        self, inputs: Packed, dropout: Dropout
    ) -> tuple[Float[Array, "slots_or_tokens features"], Float[Array, "slots hidden"]]:
        """All that takes no weight of the head's, and the top layer's `[CLS]` for a pooler."""
        design = self.network.design
        first_only = design.pools_early and set(design.pooling) <= {"cls", "pooler"}
        states = self.encoder(inputs, dropout, design.layers, inputs.starts if first_only else None)
        states = [layer.astype(jnp.float32) for layer in states]
        top = states[-1] if first_only else states[-1][inputs.starts]
        features = COMBINATIONS[design.layer_combine](states)
        if design.pools_early and not first_only:
            features = pool(features, inputs, design)
        return features, top


@dataclass(frozen=True)
class Network:
    """A classifier without its weights. Equal networks share compiled programs."""

    spec: Architecture  # cut above the highest layer that is read
    widths: tuple[int, ...]  # of each output
    design: Design
    execution: Execution = field(default_factory=Execution)

    def weight_shapes(self) -> WeightShapes:
        return _weight_shapes(replace(self, execution=Execution()))

    def bind(self, weights: Weights) -> SequenceClassifier:
        return bind(SequenceClassifier(self), weights)

    def logits(
        self, weights: Weights, inputs: Packed, dropout: Dropout
    ) -> Float[Array, "slots columns"]:
        """For one shard of one micro-batch."""
        return self.bind(weights)(inputs, dropout)


def stock_network(spec: Architecture, classes: int) -> Network:
    """The family's own classifier, which has a place for every weight of a checkpoint."""
    return Network(
        spec, (classes,), Design((spec.layers,), pooling=tuple(spec.pooling.split("+")), top_k=1)
    )


@functools.cache
def _weight_shapes(network: Network) -> WeightShapes:
    return shapes_of(SequenceClassifier(network), lambda: (empty_inputs(), Dropout()))
