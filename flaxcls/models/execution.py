"""How a network is computed, as opposed to what it computes."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from flaxcls.models.kernels import Kernel


@dataclass(frozen=True)
class Execution:
    precision: str = "float32"  # of activations and matrix products
    remat: bool = False  # keep only each layer's input for the backward pass
    kernel: Kernel | None = None  # fused attention, for where there is no attention dropout


def product(subscripts: str, left: Array, right: Array, result: type | None = None) -> Array:
    """An einsum in its operands' type. Unasked, accelerators round float32 ones to fewer bits."""
    precision = jax.lax.Precision.HIGHEST if left.dtype == jnp.float32 else None
    return jnp.einsum(subscripts, left, right, precision=precision, preferred_element_type=result)


@jax.custom_vjp
@jax.jit
def stored(array: Array) -> Array:
    """Has a CPU compute `array`, and its gradient, once and into memory.

    Left alone, XLA repeats cheap work within each loop that reads it, and such loops often cannot
    be vectorised. An accelerator's memory is the slow part, so there this does nothing.
    """
    return jax.lax.platform_dependent(array, cpu=jax.lax.optimization_barrier, default=jnp.asarray)


stored.defvjp(lambda array: (stored(array), None), lambda _, gradient: (stored(gradient),))


@jax.jit
def sum_of_outer_products(
    left: Float[Array, "*batch tokens a"], right: Float[Array, "*batch tokens b"]
) -> Float[Array, "*batch a b"]:
    """Copies `left` on a CPU, whose fastest kernels cannot read that operand transposed."""
    return product("...at,...tb->...ab", stored(left.mT), right)
