"""Reductions over layers, over each segment's tokens, and over each example's segments."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from flaxcls.data.batches import Packed
from flaxcls.models.dense import Dense
from flaxcls.models.design import Design
from flaxcls.models.execution import product

SCORER_WIDTH = 128

COMBINATIONS: dict[str, Callable[[Sequence[Array]], Array]] = {
    "concat": lambda layers: jnp.concatenate(layers, axis=-1),
    "mean": lambda layers: jnp.stack(layers).mean(0),
    "max": lambda layers: jnp.stack(layers).max(0),
}


def pool(
    states: Float[Array, "tokens features"], inputs: Packed, design: Design
) -> Float[Array, "slots pooled"]:
    """The kinds of `design.pooling` that have no weights, side by side."""
    segments, slots = inputs.segment_ids.ravel(), len(inputs.starts)
    kinds = {
        "cls": lambda: states[inputs.starts],
        "mean": lambda: mean(states, segments, slots),
        "max": lambda: largest(states, segments, slots),
        "topk": lambda: largest(states, segments, slots, design.top_k),
    }
    parts = [kinds[kind]() for kind in design.pooling if kind in kinds]
    return jnp.concatenate([jnp.zeros((slots, 0)), *parts], axis=-1)


def mean(
    values: Float[Array, "items features"], groups: Int[Array, " items"], count: int
) -> Float[Array, "count features"]:
    """Within each group. An item of group -1 is in none, and an empty group gives zeros."""
    members = (jnp.arange(count)[:, None] == groups).astype(values.dtype)
    return product("gi,if->gf", members, values) / jnp.maximum(1, members.sum(1, keepdims=True))


def largest(
    values: Float[Array, "items features"], groups: Int[Array, " items"], count: int, k: int = 1
) -> Float[Array, "count k*features"]:
    """Each feature's largest value in each group, then its second; 0 where there are fewer."""
    items, left, found = jnp.arange(len(values))[:, None], jax.lax.stop_gradient(values), []
    for _ in range(k):
        is_top = (left == jax.ops.segment_max(left, groups, count)[groups]) & (left > -jnp.inf)
        # Of equal values, one at a time.
        first = jax.ops.segment_min(jnp.where(is_top, items, len(values)), groups, count)
        found.append(jnp.take_along_axis(values, first, axis=0, mode="fill", fill_value=0))
        left = jnp.where(items == first[groups], -jnp.inf, left)
    return jnp.concatenate(found, axis=-1)


class AttentionPooling(nn.Module):
    """A mean for each query, weighted by softmax(query · tanh(W item)) (Lin et al. 2017)."""

    queries: int = 1

    @nn.compact
    def __call__(
        self, values: Float[Array, "items features"], groups: Int[Array, " items"], count: int
    ) -> Float[Array, "count queries features"]:
        keys = jnp.tanh(Dense(SCORER_WIDTH, name="keys")(values))
        scores = Dense(self.queries, has_bias=False, name="queries")(keys)
        tops = jax.ops.segment_max(jax.lax.stop_gradient(scores), groups, count)[groups]
        weights = jnp.exp(jnp.where(groups[:, None] >= 0, scores - tops, 0))
        weights = (jnp.arange(count)[:, None] == groups)[:, None] * weights.T
        totals = jnp.maximum(0.5, weights.sum(-1, keepdims=True))  # at least 1, unless empty
        return product("gqi,if->gqf", weights, values) / totals
