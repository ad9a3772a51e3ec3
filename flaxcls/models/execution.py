"""How a network is computed, as opposed to what it computes."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array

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
