"""A linear layer whose gradients are laid out as the matrix kernels want them."""

import jax
from flax import nnx
from jaxtyping import Array, Float

from flaxcls.models.execution import product


class Dense(nnx.Linear):
    """`nnx.Linear`, less the transposed copy of the output's gradient that autodiff makes."""

    def __call__(  # type: ignore[override]
        self, inputs: Float[Array, "tokens inputs"]
    ) -> Float[Array, "tokens outputs"]:
        assert self.bias is not None
        operands = (inputs, self.kernel[...], self.bias[...])
        return _affine(*(operand.astype(self.dtype) for operand in operands))


@jax.custom_vjp
def _affine(inputs: Array, kernel: Array, bias: Array) -> Array:
    return product("ti,io->to", inputs, kernel) + bias


def _forward(inputs: Array, kernel: Array, bias: Array) -> tuple[Array, tuple[Array, Array]]:
    return _affine(inputs, kernel, bias), (inputs, kernel)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array, Array]:
    inputs, kernel = saved
    return (
        product("to,io->ti", gradient, kernel),
        product("ti,to->io", inputs, gradient),
        gradient.sum(0),
    )


_affine.defvjp(_forward, _backward)
