"""A bidirectional LSTM over packed rows, whose state starts afresh in every segment."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from flaxcls.models.dense import Dense, weight
from flaxcls.models.execution import product
from flaxcls.models.kernels import Segments


class BiLstm(nn.Module):
    """With `torch.nn.LSTM`'s equations and order of gates."""

    width: int  # of each direction

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "rows*tokens features"], segments: Segments
    ) -> Float[Array, "rows*tokens 2*width"]:
        both = [_Lstm(self.width, way == "backward", name=way) for way in ("forward", "backward")]
        return jnp.concatenate([lstm(inputs, segments) for lstm in both], axis=-1)


class _Lstm(nn.Module):
    width: int
    reverse: bool

    @nn.compact
    def __call__(self, inputs: Array, segments: Segments) -> Array:
        rows, tokens = segments.shape
        driven = Dense(4 * self.width, name="input")(inputs).reshape(rows, tokens, -1)
        kernel = weight(self, "kernel", self.width, 4 * self.width)

        def step(carried: tuple, current: tuple) -> tuple[tuple, Array]:
            (*state, previous), (drive, segment) = carried, current
            hidden, cell = (jnp.where((segment == previous)[:, None], each, 0) for each in state)
            gates = drive + product("rh,hg->rg", hidden, kernel)
            take, keep, proposal, show = jnp.split(gates, 4, axis=-1)
            cell = nn.sigmoid(keep) * cell + nn.sigmoid(take) * jnp.tanh(proposal)
            hidden = nn.sigmoid(show) * jnp.tanh(cell)
            return (hidden, cell, segment), hidden

        zeros = jnp.zeros((rows, self.width))
        by_token = (driven.swapaxes(0, 1), segments.T)
        _, states = jax.lax.scan(
            step, (zeros, zeros, segments[:, 0]), by_token, reverse=self.reverse
        )
        return states.swapaxes(0, 1).reshape(rows * tokens, self.width)
