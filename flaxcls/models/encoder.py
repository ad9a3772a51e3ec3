"""The BERT encoder (Devlin et al. 2019, arXiv 1810.04805) over one shard of packed rows."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from flaxcls.data.batches import Packed
from flaxcls.models.attention import Attention, Context
from flaxcls.models.dense import Dense, weight
from flaxcls.models.dropout import Dropout
from flaxcls.models.execution import Execution
from flaxcls.models.families import Architecture
from flaxcls.models.kernels import Segments


def _gelu(values: Array) -> Array:
    # jax.nn.gelu goes through erfc, which costs more and keeps more for the backward pass.
    exact = values.astype(jnp.float32)
    return (0.5 * exact * (1 + jax.lax.erf(exact * 2**-0.5))).astype(values.dtype)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": _gelu,
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}


def _norm(spec: Architecture, execution: Execution, name: str) -> nn.LayerNorm:
    return nn.LayerNorm(spec.norm_epsilon, execution.precision, use_fast_variance=False, name=name)


class Table(nn.Module):
    rows: int
    width: int

    @nn.compact
    def __call__(self, ids: Int[Array, "rows width"]) -> Float[Array, "tokens hidden"]:
        return jnp.take(weight(self, "embedding", self.rows, self.width), ids.ravel(), axis=0)


class Embeddings(nn.Module):
    spec: Architecture
    execution: Execution

    @nn.compact
    def __call__(self, inputs: Packed, dropout: Dropout) -> Float[Array, "tokens hidden"]:
        spec, width = self.spec, self.spec.embedding_width
        states = Table(spec.vocabulary, width, name="words")(inputs.token_ids)
        if spec.type_count:
            states += Table(spec.type_count, width, name="types")(inputs.type_ids)
        positions = inputs.positions + spec.first_position
        states += Table(spec.position_count, width, name="positions")(positions)
        states = dropout(_norm(spec, self.execution, "norm")(states), dropout.rates.hidden)
        if width == spec.width:
            return states
        return Dense(spec.width, self.execution.precision, name="projection")(states)


class Layer(nn.Module):
    spec: Architecture
    execution: Execution

    @nn.compact
    def __call__(
        self,
        states: Float[Array, "rows*tokens hidden"],
        segments: Segments,
        dropout: Dropout,
        context: Context | None = None,
    ) -> Float[Array, "rows*tokens hidden"]:
        spec, execution = self.spec, self.execution

        def compute(_: nn.Module, states: Array, context: Context | None) -> Array:
            attention = Attention(spec.heads, execution, name="attention")
            attended = attention(states, segments, dropout, context)
            if spec.family.drops_attention_output:
                attended = dropout(attended, dropout.rates.hidden)
            states = _norm(spec, execution, "attention_norm")(states + attended)
            inner = Dense(spec.inner_width, execution.precision, name="expand")(states)
            inner = ACTIVATIONS[spec.activation](inner)
            fed = Dense(spec.width, execution.precision, name="contract")(inner)
            fed = dropout(fed, dropout.rates.hidden)
            return _norm(spec, execution, "output_norm")(states + fed)

        return (nn.remat(compute) if execution.remat else compute)(self, states, context)


class Encoder(nn.Module):
    spec: Architecture
    execution: Execution

    def setup(self) -> None:
        self.embeddings = Embeddings(self.spec, self.execution)
        self.layers = [Layer(self.spec, self.execution) for _ in range(self.spec.layers)]

    def __call__(
        self, inputs: Packed, dropout: Dropout, depth: int | None = None
    ) -> Float[Array, "tokens hidden"]:
        """Every token's state after the first `depth` layers, rows flattened."""
        states = self.embeddings(inputs, dropout)
        for layer in self.layers[:depth]:
            states = layer(states, inputs.segment_ids, dropout)
        return states

    def first_tokens(self, inputs: Packed, dropout: Dropout) -> Float[Array, "slots hidden"]:
        """Each segment's final `[CLS]` state. The last layer is computed for no other token."""
        states = self(inputs, dropout, depth=len(self.layers) - 1)
        as_one_row = Context(states, inputs.segment_ids.reshape(1, -1))
        slots = jnp.arange(len(inputs.starts))[None]
        return self.layers[-1](states[inputs.starts], slots, dropout, as_one_row)
