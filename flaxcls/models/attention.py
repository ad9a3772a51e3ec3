"""Multi-head attention that keeps every token within its own segment."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from flaxcls.models.dense import Dense
from flaxcls.models.dropout import Dropout
from flaxcls.models.execution import Execution, product
from flaxcls.models.kernels import Heads, Segments

_SCORES = "rhqd,rhkd->rhqk"


class Context(NamedTuple):
    """The tokens that are attended to, where those are not the attending ones."""

    states: Float[Array, "rows*tokens hidden"]
    segments: Segments


class Attention(nn.Module):
    heads: int
    execution: Execution

    @nn.compact
    def __call__(
        self,
        states: Float[Array, "rows*tokens hidden"],
        segments: Segments,
        dropout: Dropout,
        context: Context | None = None,
    ) -> Float[Array, "rows*tokens hidden"]:
        head_width = states.shape[-1] // self.heads

        def dense(name: str) -> Dense:
            return Dense(states.shape[-1], self.execution.precision, name=name)

        def by_head(flat: Array) -> Heads:
            return flat.reshape(len(segments), -1, self.heads, head_width).swapaxes(1, 2)

        seen = context or Context(states, segments)
        queries = by_head(dense("query")(states) * head_width**-0.5)
        keys, values = by_head(dense("key")(seen.states)), by_head(dense("value")(seen.states))
        if self.execution.kernel and context is None and dropout.rates.attention is None:
            mixed = self.execution.kernel(queries, keys, values, segments)
        else:
            mixed = attend(queries, keys, values, segments, seen.segments, dropout)
        return dense("output")(mixed.swapaxes(1, 2).reshape(states.shape))


def attend(
    queries: Heads,
    keys: Heads,
    values: Heads,
    query_segments: Segments,
    key_segments: Segments,
    dropout: Dropout,
) -> Heads:
    """The plain path, which runs anywhere. Its softmax is in float32."""
    visible = query_segments[:, :, None] == key_segments[:, None, :]
    scores = _scores(queries, keys)
    # Finite, so that a query with nothing to see gives numbers and not NaN.
    scores += jnp.where(visible, 0, -1e30)[:, None]
    # The softmax divides last, where there are `head_width` numbers a query and not `keys`.
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores).max(-1, keepdims=True))
    kept = dropout(weights.astype(values.dtype), dropout.rates.attention)
    mixed = product("rhqk,rhkd->rhqd", kept, values) / weights.sum(-1, keepdims=True)
    return mixed.astype(values.dtype)


@jax.custom_jvp
def _scores(queries: Heads, keys: Heads) -> Float[Array, "rows heads queries keys"]:
    return product(_SCORES, queries, keys, jnp.float32)


@_scores.defjvp
def _scores_tangent(operands: tuple[Heads, Heads], changes: tuple[Heads, Heads]) -> tuple:
    """In the operands' type. Autodiff would make the backward products float32 too."""
    _, change = jax.jvp(functools.partial(product, _SCORES), operands, changes)
    return _scores(*operands), change.astype(jnp.float32)
