"""The encoder over one shard of packed rows, and the layers of BERT (Devlin et al. 2019)."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from flaxcls.data.batches import Packed
from flaxcls.data.tokens import TYPES_PER_TASK
from flaxcls.models.attention import Attention, Context, Places
from flaxcls.models.dense import Dense, weight
from flaxcls.models.dropout import Dropout
from flaxcls.models.execution import Execution
from flaxcls.models.families import Architecture
from flaxcls.models.recurrent_layers import RecurrentLayer, Words


@jax.checkpoint  # cheaper to compute again than to keep three more arrays for the backward pass
def _gelu(values: Array) -> Array:
    # jax.nn.gelu goes through erfc, which costs more.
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


def norm(spec: Architecture, dtype: str, name: str | None = None) -> nn.LayerNorm:
    has_bias = not spec.family.is_modern
    return nn.LayerNorm(
        spec.norm_epsilon, dtype, use_bias=has_bias, use_fast_variance=False, name=name
    )


class Table(nn.Module):
    rows: int
    width: int

    @nn.compact
    def __call__(self, ids: Int[Array, "rows width"]) -> Float[Array, "tokens hidden"]:
        return jnp.take(weight(self, "embedding", self.rows, self.width), ids.ravel(), axis=0)


class Embeddings(nn.Module):
    spec: Architecture
    execution: Execution
    tasks: int = 0  # that have an embedding

    @nn.compact
    def __call__(self, inputs: Packed, dropout: Dropout) -> Float[Array, "tokens hidden"]:
        spec, width = self.spec, self.spec.embedding_width
        words = (
            Words(spec, name="words")
            if spec.recurrence
            else Table(spec.vocabulary, width, name="words")
        )
        tasks = Table(self.tasks, width, name="tasks")
        types = Table(spec.type_count, width, name="types")

        def look_up(token_ids: Array, type_ids: Array) -> Array:
            states = words(token_ids)
            if self.tasks:
                task_ids, type_ids = jnp.divmod(type_ids, TYPES_PER_TASK)
                states += tasks(task_ids)
            return states + types(type_ids) if spec.type_count else states

        states = look_up(inputs.token_ids, inputs.type_ids)
        if blend := inputs.blend:
            others = look_up(blend.token_ids, blend.type_ids)
            states += blend.shares.reshape(-1, 1) * (others - states)
        if inputs.nudge is not None:
            states += inputs.nudge
        if spec.recurrence:
            return dropout(states, dropout.rates.embedding)
        if not spec.family.is_modern:
            positions = inputs.positions + spec.first_position
            states += Table(spec.position_count, width, name="positions")(positions)
        states = norm(spec, self.execution.precision, "norm")(states)
        states = dropout(states, dropout.rates.embedding)
        if width == spec.width:
            return states
        return Dense(spec.width, self.execution.precision, name="projection")(states)


class Layer(nn.Module):
    spec: Architecture
    execution: Execution
    number: int = 0

    @nn.compact
    def __call__(
        self,
        states: Float[Array, "rows*tokens hidden"],
        places: Places,
        dropout: Dropout,
        context: Context | None = None,
    ) -> Float[Array, "rows*tokens hidden"]:
        def compute(layer: Layer, states: Array, context: Context | None) -> Array:
            recipe = layer._modern if self.spec.family.is_modern else layer._classic
            return recipe(states, places, dropout, context)

        return (nn.remat(compute) if self.execution.remat else compute)(self, states, context)

    @nn.nowrap
    def _classic(
        self, states: Array, places: Places, dropout: Dropout, context: Context | None
    ) -> Array:
        spec, dtype = self.spec, self.execution.precision
        attention = Attention(spec.heads, self.execution, name="attention")
        attended = attention(states, places, dropout, context)
        if spec.family.drops_attention_output:
            attended = dropout(attended, dropout.rates.hidden)
        states = norm(spec, dtype, "attention_norm")(states + attended)
        inner = ACTIVATIONS[spec.activation](Dense(spec.inner_width, dtype, name="expand")(states))
        fed = dropout(Dense(spec.width, dtype, name="contract")(inner), dropout.rates.hidden)
        return norm(spec, dtype, "output_norm")(states + fed)

    @nn.nowrap
    def _modern(
        self, states: Array, places: Places, dropout: Dropout, context: Context | None
    ) -> Array:
        """ModernBERT's (Warner et al. 2024, arXiv 2412.13663)."""
        spec, dtype = self.spec, self.execution.precision
        before: Callable = norm(spec, dtype, "attention_norm") if self.number else jnp.asarray
        attention = Attention(
            spec.heads, self.execution, spec.reaches[self.number], name="attention"
        )
        context = context and context._replace(states=before(context.states))
        attended = attention(before(states), places, dropout, context)
        # No norm bounds this sum, and it grows too large for bfloat16 to add to.
        states = states.astype(jnp.float32) + dropout(attended, dropout.rates.attention)
        expand = Dense(2 * spec.inner_width, dtype, False, name="expand")
        inner, gate = jnp.split(expand(norm(spec, dtype, "output_norm")(states)), 2, axis=-1)
        inner = dropout(ACTIVATIONS[spec.activation](inner) * gate, dropout.rates.hidden)
        return states + Dense(spec.width, dtype, False, name="contract")(inner)


class Encoder(nn.Module):
    spec: Architecture
    execution: Execution
    tasks: int = 0

    @nn.compact
    def __call__(
        self,
        inputs: Packed,
        dropout: Dropout,
        layers: Sequence[int],
        picks: Int[Array, " picks"] | None = None,
    ) -> list[Float[Array, "tokens hidden"]]:
        """The states after each of `layers`, counted from 1, with rows flattened.

        With `picks`, those tokens' alone. The top layer then computes no other.
        """
        spec, places = self.spec, Places(inputs.segment_ids, inputs.positions)
        states = Embeddings(spec, self.execution, self.tasks, name="embeddings")(inputs, dropout)
        read = []
        for depth in range(1, spec.layers + 1):
            kind: Any = RecurrentLayer if spec.recurrence else Layer
            layer = kind(spec, self.execution, depth - 1, name=f"layers_{depth - 1}")
            if picks is not None and depth == spec.layers and kind is Layer:
                as_one_row = Context(states, Places(*(array.reshape(1, -1) for array in places)))
                picked = Places(*(array[:, picks] for array in as_one_row.places))
                read.append(layer(states[picks], picked, dropout, as_one_row))
            else:
                states = layer(states, places, dropout)
                if depth in layers:
                    read.append(states if picks is None else states[picks])
        if spec.family.is_modern:
            return list(map(norm(spec, "float32", "final_norm"), read))
        return read
