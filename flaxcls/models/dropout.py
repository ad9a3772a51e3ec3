"""Dropout that spends one random byte on an element, where the usual kind spends four."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from flaxcls.models.families import DropoutRates


class Dropout:
    """The masks of one forward pass. `Dropout()` drops nothing.

    Rates are rounded to a multiple of 1/256, and values are rescaled by the rounded rate.
    """

    def __init__(self, key: PRNGKeyArray | None = None, rates: DropoutRates | None = None) -> None:
        self._key = key
        self._sites = 0
        self.rates = rates or DropoutRates()

    def __call__(
        self, values: Float[Array, "*shape"], rate: Float[Array, ""] | None
    ) -> Float[Array, "*shape"]:
        if rate is None or self._key is None:
            return values
        self._sites += 1
        *leading, last = values.shape
        words = jax.random.bits(
            jax.random.fold_in(self._key, self._sites), (*leading, math.ceil(last / 4))
        )
        # Or XLA draws each word again for each of its bytes, and all again in the backward pass.
        words = jax.lax.optimization_barrier(words)
        noise = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(*leading, -1)[..., :last]
        threshold = jnp.clip(jnp.round(rate * 256), 1, 255)
        # Scaled in float32, since bfloat16 would round the factor and bias every value.
        scaled = (values * (256 / (256 - threshold))).astype(values.dtype)
        return jnp.where(noise >= threshold.astype(jnp.uint8), scaled, 0)
