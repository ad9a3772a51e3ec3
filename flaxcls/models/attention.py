"""Multi-head attention that keeps every token within its own segment."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int

from flaxcls.models.dense import Dense
from flaxcls.models.dropout import Dropout, Mask
from flaxcls.models.execution import Execution, product, stored, sum_of_outer_products
from flaxcls.models.families import Reach
from flaxcls.models.kernels import Heads, Segments

_SCORES, _MIXTURE = "rhqd,rhkd->rhqk", "rhqk,rhkd->rhqd"
_WINDOWS_WORTH_BLOCKS = 4  # a block sees three


class Places(NamedTuple):
    segments: Segments
    positions: Int[Array, "rows tokens"]


class Context(NamedTuple):
    """The tokens that are attended to, where those are not the attending ones."""

    states: Float[Array, "rows*tokens hidden"]
    places: Places


class Attention(nn.Module):
    heads: int
    execution: Execution
    reach: Reach | None = None  # in a modern layer

    @nn.compact
    def __call__(
        self,
        states: Float[Array, "rows*tokens hidden"],
        places: Places,
        dropout: Dropout,
        context: Context | None = None,
    ) -> Float[Array, "rows*tokens hidden"]:
        head_width, kernel = states.shape[-1] // self.heads, self.execution.kernel

        def dense(name: str) -> Dense:
            return Dense(states.shape[-1], self.execution.precision, not self.reach, name=name)

        def by_head(flat: Array) -> Heads:
            return flat.reshape(len(places.segments), -1, self.heads, head_width).swapaxes(1, 2)

        seen, window = context or Context(states, places), self.reach and self.reach.window
        queries = by_head(dense("query")(states) * head_width**-0.5)
        keys, values = by_head(dense("key")(seen.states)), by_head(dense("value")(seen.states))
        if self.reach:
            queries = _rotate(queries, places.positions, self.reach.rotary_base)
            keys = _rotate(keys, seen.places.positions, self.reach.rotary_base)
        if context is None and window and queries.shape[2] > _WINDOWS_WORTH_BLOCKS * window:
            mixed = _attend_in_blocks(queries, keys, values, places, dropout, window)
        elif context is None and kernel and not window and dropout.rates.attention is None:
            mixed = kernel(queries, keys, values, places.segments)
        else:
            mixed = attend(queries, keys, values, visibility(places, seen.places, window), dropout)
        return dense("output")(mixed.swapaxes(1, 2).reshape(states.shape))


def visibility(
    queries: Places, keys: Places, window: int | None = None
) -> Bool[Array, "rows queries keys"]:
    visible = queries.segments[:, :, None] == keys.segments[:, None, :]
    if window:
        visible &= jnp.abs(queries.positions[:, :, None] - keys.positions[:, None, :]) <= window
    return visible


def attend(
    queries: Heads,
    keys: Heads,
    values: Heads,
    visible: Bool[Array, "rows queries keys"],
    dropout: Dropout,
) -> Heads:
    """The plain path, which runs anywhere. Its softmax is in float32."""
    mask = dropout.mask((*queries.shape[:-1], keys.shape[2]), dropout.rates.attention)
    return _attend(queries, keys, values, visible, mask)


def _attend_in_blocks(
    queries: Heads, keys: Heads, values: Heads, places: Places, dropout: Dropout, window: int
) -> Heads:
    """Each block of `window` queries sees only itself and its neighbours, in linear time."""
    rows, heads, tokens, head_width = queries.shape
    blocks = -(-tokens // window)

    def in_blocks(array: Array, neighbours: int, empty: int = 0) -> Array:
        """[rows, tokens, ...] to [rows*blocks, the block and its neighbours, ...]."""
        ends = (neighbours * window, (blocks + neighbours) * window - tokens)
        padded = jnp.pad(array, [(0, 0), ends, *[(0, 0)] * (array.ndim - 2)], constant_values=empty)
        padded = padded.reshape(rows, -1, window, *array.shape[2:])
        views = [padded[:, shift : shift + blocks] for shift in range(2 * neighbours + 1)]
        return jnp.concatenate(views, axis=2).reshape(rows * blocks, -1, *array.shape[2:])

    own, near = (Places(*(in_blocks(array, count, -1) for array in places)) for count in (0, 1))
    queries, keys, values = (
        in_blocks(array.swapaxes(1, 2), count).swapaxes(1, 2)
        for array, count in ((queries, 0), (keys, 1), (values, 1))
    )
    mixed = attend(queries, keys, values, visibility(own, near, window), dropout)
    return mixed.swapaxes(1, 2).reshape(rows, -1, heads, head_width)[:, :tokens].swapaxes(1, 2)


def _rotate(vectors: Heads, positions: Int[Array, "rows tokens"], base: float) -> Heads:
    """Rotary position embedding (Su et al. 2021), pairing each half's dimensions."""
    half = vectors.shape[-1] // 2
    angles = positions[:, None, :, None] * (1 / base ** (np.arange(half, dtype=np.float32) / half))
    cos, sin, first, second = jnp.cos(angles), jnp.sin(angles), *jnp.split(vectors, 2, axis=-1)
    turned = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return turned.astype(vectors.dtype)


@jax.custom_vjp
def _attend(queries: Heads, keys: Heads, values: Heads, visible: Array, mask: Mask | None) -> Heads:
    return _forward(queries, keys, values, visible, mask)[0]


def _forward(
    queries: Heads, keys: Heads, values: Heads, visible: Array, mask: Mask | None
) -> tuple[Heads, tuple]:
    # Finite, so that a query with nothing to see gives numbers and not NaN.
    bias = jnp.where(visible, 0, -1e30)[:, None]
    scores = stored(product(_SCORES, queries, keys, jnp.float32))
    highest = stored((scores + bias).max(-1))[..., None]
    weights = stored(jnp.exp(stored(scores) + bias - highest))
    # The softmax divides last, where there are `head_width` numbers a query and not `keys`.
    totals = stored(weights.sum(-1))[..., None]
    kept = (mask(weights) if mask else weights).astype(values.dtype)
    mixed = (product(_MIXTURE, kept, values) / totals).astype(values.dtype)
    return mixed, (queries, keys, values, mask, weights, totals, mixed)


def _backward(saved: tuple, gradient: Heads) -> tuple[Heads, Heads, Heads, None, None]:
    """As in FlashAttention (Dao et al. 2022), the softmax's row sums come from the output."""
    queries, keys, values, mask, weights, totals, mixed = saved
    drop, dtype, weights = mask or jnp.asarray, values.dtype, stored(weights)
    gradient = stored((gradient / totals).astype(dtype))
    mean = stored((gradient.astype(jnp.float32) * mixed).sum(-1))[..., None]
    of_weights = stored(product(_SCORES, gradient, values))
    of_scores = (weights * (drop(of_weights) - mean)).astype(dtype)
    return (
        product(_MIXTURE, of_scores, keys),
        sum_of_outer_products(queries, of_scores).mT,
        sum_of_outer_products(gradient, drop(weights).astype(dtype)).mT,
        None,
        None,
    )


_attend.defvjp(_forward, _backward)
