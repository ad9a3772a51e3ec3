"""Dropout that spends one random byte on an element, where the usual kind spends four."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from flaxcls.models.families import DropoutRates


class Mask(NamedTuple):
    """Rates are rounded to a multiple of 1/256, and values are rescaled by the rounded rate."""

    words: UInt32[Array, "*leading quarter"]
    threshold: Float[Array, ""]

    def __call__(self, values: Float[Array, "*leading last"]) -> Float[Array, "*leading last"]:
        *leading, last = values.shape
        noise = jax.lax.bitcast_convert_type(self.words, jnp.uint8).reshape(*leading, -1)
        # Scaled in float32, since bfloat16 would round the factor and bias every value.
        scaled = (values * (256 / (256 - self.threshold))).astype(values.dtype)
        return jnp.where(noise[..., :last] >= self.threshold.astype(jnp.uint8), scaled, 0)


class Dropout:
    """The masks of one forward pass. `Dropout()` drops nothing."""

    def __init__(self, key: PRNGKeyArray | None = None, rates: DropoutRates | None = None) -> None:
        self._key = key
        self._sites = 0
        self.rates = rates or DropoutRates()

    def __call__(
        self, values: Float[Array, "*shape"], rate: Float[Array, ""] | None
    ) -> Float[Array, "*shape"]:
        mask = self.mask(values.shape, rate)
        return mask(values) if mask else values

    def mask(self, shape: tuple[int, ...], rate: Float[Array, ""] | None) -> Mask | None:
        if rate is None or self._key is None:
            return None
        self._sites += 1
        key = jax.random.fold_in(self._key, self._sites)
        words = jax.random.bits(key, (*shape[:-1], math.ceil(shape[-1] / 4)))
        # Or XLA draws each word again for each of its bytes, and all again in the backward pass.
        return Mask(jax.lax.optimization_barrier(words), jnp.clip(jnp.round(rate * 256), 1, 255))
