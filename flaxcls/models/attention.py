"""Multi-head attention that keeps every token within its own segment."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from flaxcls.models.dense import Dense
from flaxcls.models.dropout import Dropout


class Attention(nnx.Module):
    def __init__(self, width: int, heads: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.heads = heads
        self.query = Dense(width, width, dtype=dtype, rngs=rngs)
        self.key = Dense(width, width, dtype=dtype, rngs=rngs)
        self.value = Dense(width, width, dtype=dtype, rngs=rngs)
        self.output = Dense(width, width, dtype=dtype, rngs=rngs)

    def __call__(
        self,
        readers: Float[Array, "rows*queries hidden"],
        context: Float[Array, "rows*keys hidden"],
        visible: Bool[Array, "rows queries keys"],
        dropout: Dropout,
    ) -> Float[Array, "rows*queries hidden"]:
        head_width = readers.shape[-1] // self.heads

        def by_head(states: Array) -> Float[Array, "rows heads tokens head_width"]:
            return states.reshape(len(visible), -1, self.heads, head_width).swapaxes(1, 2)

        queries = by_head(self.query(readers) * head_width**-0.5)
        keys, values = by_head(self.key(context)), by_head(self.value(context))
        scores = jnp.einsum("rhqd,rhkd->rhqk", queries, keys, preferred_element_type=jnp.float32)
        # Finite, so that a query with nothing to see gives numbers and not NaN.
        scores += jnp.where(visible, 0, -1e30)[:, None]
        # The softmax divides last, where there are `head_width` numbers a query and not `keys`.
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores).max(-1, keepdims=True))
        kept = dropout(weights.astype(values.dtype), dropout.rates.attention)
        mixed = jnp.einsum("rhqk,rhkd->rhqd", kept, values) / weights.sum(-1, keepdims=True)
        return self.output(mixed.astype(values.dtype).swapaxes(1, 2).reshape(readers.shape))
