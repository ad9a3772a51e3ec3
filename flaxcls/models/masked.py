"""An encoder under a masked-LM head, which is computed for the picked tokens alone."""

from dataclasses import dataclass, field, replace

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, PRNGKeyArray
from optax import softmax_cross_entropy_with_integer_labels as cross_entropy

from flaxcls.data.masking import MaskedBatch
from flaxcls.models.binding import WeightShapes, bind, empty_inputs, shapes_of
from flaxcls.models.dense import Dense
from flaxcls.models.dropout import Dropout
from flaxcls.models.encoder import ACTIVATIONS, Encoder, norm
from flaxcls.models.execution import Execution, product, stored
from flaxcls.models.families import Architecture
from flaxcls.models.weights import WORD_TABLE, Weights

WORD_BIAS, LABEL_TABLE = "head.words.bias", "head.labels.embedding"
# Label vectors start at zero, and at the encoder's rate they would barely leave it.
_LABEL_GAIN = 10
# Picks attend to a whole shard as one row, which pays only up to this many tokens.
_MOST_TOKENS_AS_ONE_ROW = 4096

Outputs = tuple[Float[Array, "picks vocabulary"], Float[Array, "slots 2"] | None]


class _Head(nn.Module):
    network: "MaskedNetwork"

    @nn.compact
    def __call__(self, picked: Array, firsts: Array) -> tuple[Array, Array | None]:
        spec, precision = self.network.spec, self.network.execution.precision
        dense = Dense(spec.embedding_width, precision, not spec.family.is_modern, name="transform")
        vectors = norm(spec, precision, "transform_norm")(
            ACTIVATIONS[spec.activation](dense(picked))
        )
        if not self.network.next_sentence:
            return vectors, None
        return vectors, Dense(2, name="next")(jnp.tanh(Dense(spec.width, name="dense")(firsts)))


class _Model(nn.Module):
    network: "MaskedNetwork"

    @nn.compact
    def __call__(self, batch: MaskedBatch, dropout: Dropout) -> tuple[Array, Array | None]:
        network, inputs = self.network, batch.inputs
        picks = jnp.concatenate(
            [batch.picks, inputs.starts[: None if network.next_sentence else 0]]
        )
        encoder, top = (
            Encoder(network.spec, network.execution, name="encoder"),
            [network.spec.layers],
        )
        if inputs.token_ids.size <= _MOST_TOKENS_AS_ONE_ROW:
            (states,) = encoder(inputs, dropout, top, picks)
        else:
            states = encoder(inputs, dropout, top)[0][picks]
        return _Head(network, name="head")(*jnp.split(states, [len(batch.picks)]))


@dataclass(frozen=True)
class MaskedNetwork:
    """Its output layer is the word table. With `conditions`, it is Conditional BERT."""

    spec: Architecture
    next_sentence: bool = False
    conditions: int = 0
    execution: Execution = field(default_factory=Execution)

    def module(self) -> nn.Module:
        return _Model(self)

    def weight_shapes(self) -> WeightShapes:
        def arguments() -> tuple:
            return MaskedBatch(empty_inputs(), jnp.ones(1, int), *[None] * 5), Dropout()

        plain = replace(self, execution=Execution())
        return shapes_of(plain.module(), arguments) | {WORD_BIAS: (self.spec.vocabulary,)}

    def logits(self, weights: Weights, batch: MaskedBatch, dropout: Dropout) -> Outputs:
        inputs = batch.inputs
        if batch.conditions is not None:
            vectors = _LABEL_GAIN * product("sc,cw->sw", batch.conditions, weights[LABEL_TABLE])
            inputs = inputs._replace(nudge=vectors[inputs.segment_ids.ravel()])
        vectors, follows = bind(_Model(self), weights)(batch._replace(inputs=inputs), dropout)
        table = weights[WORD_TABLE].astype(vectors.dtype)
        # A product, because a CPU is slow to sum the gradient of a broadcast over such wide rows.
        biases = product("p,v->pv", stored(jnp.ones(len(vectors))), weights[WORD_BIAS])
        return product("pw,vw->pv", vectors, table, jnp.float32) + biases, follows

    def losses(
        self,
        weights: Weights,
        batch: MaskedBatch,
        dropout: Dropout,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Float[Array, " picks"], Float[Array, " slots"] | None]:
        """Of each pick, and of each passage's next sentence."""
        words, follows = self.logits(weights, batch, dropout)
        of_passages = None if follows is None else cross_entropy(follows, batch.is_foreign)
        return cross_entropy(words, batch.targets), of_passages
