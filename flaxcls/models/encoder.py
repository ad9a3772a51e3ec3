"""The BERT encoder (Devlin et al. 2019, arXiv 1810.04805) over one shard of packed rows."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from flaxcls.data.batches import Packed
from flaxcls.models.attention import Attention, Context
from flaxcls.models.dense import Dense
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


def _norm(width: int, spec: Architecture, dtype: DTypeLike, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(
        width, epsilon=spec.norm_epsilon, use_fast_variance=False, dtype=dtype, rngs=rngs
    )


class Embeddings(nnx.Module):
    def __init__(self, spec: Architecture, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        width = spec.embedding_width
        self.first_position = spec.first_position
        self.words = nnx.Embed(spec.vocabulary, width, rngs=rngs)
        self.positions = nnx.Embed(spec.position_count, width, rngs=rngs)
        self.types = nnx.Embed(spec.type_count, width, rngs=rngs) if spec.type_count else None
        self.norm = _norm(width, spec, dtype, rngs)
        self.projection = (
            Dense(width, spec.width, dtype=dtype, rngs=rngs) if width != spec.width else None
        )

    def __call__(self, inputs: Packed, dropout: Dropout) -> Float[Array, "tokens hidden"]:
        states = self.words(inputs.token_ids.ravel())
        if self.types is not None:
            states += self.types(inputs.type_ids.ravel())
        states += self.positions(inputs.positions.ravel() + self.first_position)
        states = dropout(self.norm(states), dropout.rates.hidden)
        return states if self.projection is None else self.projection(states)


class Layer(nnx.Module):
    def __init__(self, spec: Architecture, execution: Execution, rngs: nnx.Rngs) -> None:
        dtype = execution.precision
        self.activation = spec.activation
        self.drops_attention_output = spec.family.drops_attention_output
        self.remat = execution.remat
        self.attention = Attention(spec.width, spec.heads, execution, rngs)
        self.attention_norm = _norm(spec.width, spec, dtype, rngs)
        self.expand = Dense(spec.width, spec.inner_width, dtype=dtype, rngs=rngs)
        self.contract = Dense(spec.inner_width, spec.width, dtype=dtype, rngs=rngs)
        self.output_norm = _norm(spec.width, spec, dtype, rngs)

    def __call__(
        self,
        states: Float[Array, "rows*tokens hidden"],
        segments: Segments,
        dropout: Dropout,
        context: Context | None = None,
    ) -> Float[Array, "rows*tokens hidden"]:
        def compute(states: Array, context: Context | None) -> Array:
            attended = self.attention(states, segments, dropout, context)
            if self.drops_attention_output:
                attended = dropout(attended, dropout.rates.hidden)
            states = self.attention_norm(states + attended)
            fed = self.contract(ACTIVATIONS[self.activation](self.expand(states)))
            return self.output_norm(states + dropout(fed, dropout.rates.hidden))

        return (jax.checkpoint(compute) if self.remat else compute)(states, context)


class Encoder(nnx.Module):
    def __init__(self, spec: Architecture, execution: Execution, rngs: nnx.Rngs) -> None:
        self.embeddings = Embeddings(spec, execution.precision, rngs)
        self.layers = nnx.List([Layer(spec, execution, rngs) for _ in range(spec.layers)])

    def __call__(
        self, inputs: Packed, dropout: Dropout, depth: int | None = None
    ) -> Float[Array, "tokens hidden"]:
        """Every token's state after the first `depth` layers, rows flattened."""
        states = self.embeddings(inputs, dropout)
        for layer in list(self.layers)[:depth]:
            states = layer(states, inputs.segment_ids, dropout)
        return states

    def first_tokens(self, inputs: Packed, dropout: Dropout) -> Float[Array, "slots hidden"]:
        """Each segment's final `[CLS]` state. The last layer is computed for no other token."""
        states = self(inputs, dropout, depth=len(self.layers) - 1)
        as_one_row = Context(states, inputs.segment_ids.reshape(1, -1))
        slots = jnp.arange(len(inputs.starts))[None]
        return self.layers[-1](states[inputs.starts], slots, dropout, as_one_row)
