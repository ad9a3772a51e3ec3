"""A linear layer whose gradients are laid out as the matrix kernels want them."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from flaxcls.models.execution import product, sum_of_outer_products


def weight(module: nn.Module, name: str, *shape: int) -> Array:
    """`module.param` without its check of the shape, which is slow, and forbids a cut table."""
    if module.is_initializing() and not module.has_variable("params", name):
        return module.param(name, nn.initializers.zeros, shape)
    return module.get_variable("params", name)


class Dense(nn.Module):
    """`nn.Dense`, less the transposed copy of the output's gradient that autodiff makes."""

    width: int
    dtype: str = "float32"
    has_bias: bool = True

    @nn.compact
    def __call__(self, inputs: Float[Array, "tokens inputs"]) -> Float[Array, "tokens width"]:
        kernel = weight(self, "kernel", inputs.shape[-1], self.width)
        bias = weight(self, "bias", self.width) if self.has_bias else jnp.zeros(self.width)
        return _affine(*(operand.astype(self.dtype) for operand in (inputs, kernel, bias)))


@jax.custom_vjp
def _affine(inputs: Array, kernel: Array, bias: Array) -> Array:
    return product("ti,io->to", inputs, kernel) + bias


def _forward(inputs: Array, kernel: Array, bias: Array) -> tuple[Array, tuple[Array, Array]]:
    return _affine(inputs, kernel, bias), (inputs, kernel)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array, Array]:
    inputs, kernel = saved
    return (
        product("to,io->ti", gradient, kernel),
        sum_of_outer_products(inputs, gradient),
        gradient.sum(0),
    )


_affine.defvjp(_forward, _backward)
