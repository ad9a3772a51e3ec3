"""The encoder under its family's stock head, as a pure function of a flat dict of weights."""

import functools
from dataclasses import dataclass
from typing import TypeAlias

import jax
import jax.numpy as jnp
from flax import nnx, traverse_util
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from flaxcls.data.batches import Packed
from flaxcls.models.dropout import Dropout
from flaxcls.models.encoder import ACTIVATIONS, Encoder
from flaxcls.models.families import Architecture, DropoutRates
from flaxcls.models.weights import Weights

WeightShapes: TypeAlias = dict[str, tuple[int, ...]]


class Head(nnx.Module):
    def __init__(self, spec: Architecture, classes: int, rngs: nnx.Rngs) -> None:
        self.activation = spec.family.head_activation
        self.drops_input = spec.family.drops_head_input
        self.dense = nnx.Linear(spec.width, spec.width, rngs=rngs)
        self.output = nnx.Linear(spec.width, classes, rngs=rngs)

    def __call__(
        self, pooled: Float[Array, "slots hidden"], dropout: Dropout
    ) -> Float[Array, "slots classes"]:
        if self.drops_input:
            pooled = dropout(pooled, dropout.rates.head)
        features = ACTIVATIONS[self.activation](self.dense(pooled))
        return self.output(dropout(features, dropout.rates.head))


class SequenceClassifier(nnx.Module):
    def __init__(self, spec: Architecture, classes: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.encoder = Encoder(spec, dtype, rngs)
        self.head = Head(spec, classes, rngs)

    def __call__(self, inputs: Packed, dropout: Dropout) -> Float[Array, "slots classes"]:
        return self.head(self.encoder.first_tokens(inputs, dropout), dropout)


@dataclass(frozen=True)
class Network:
    """A classifier without its weights. Equal networks share compiled programs."""

    spec: Architecture
    classes: int
    precision: str = "float32"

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
        self,
        weights: Weights,
        inputs: Packed,
        key: PRNGKeyArray | None = None,
        rates: DropoutRates | None = None,
    ) -> Float[Array, "shards slots classes"]:
        """For one micro-batch. Shards never read each other, so devices exchange nothing."""

        def one_shard(shard: Packed, shard_key: PRNGKeyArray | None) -> Array:
            return self.bind(weights)(shard, Dropout(shard_key, rates))

        keys = None if key is None else jax.random.split(key, len(inputs.starts))
        return jax.vmap(one_shard)(inputs, keys)


@functools.cache
def _abstract(network: Network) -> tuple[nnx.GraphDef, nnx.State]:
    dtype = jnp.dtype(network.precision)
    return nnx.split(
        nnx.eval_shape(
            lambda: SequenceClassifier(network.spec, network.classes, dtype, nnx.Rngs(0))
        )
    )
