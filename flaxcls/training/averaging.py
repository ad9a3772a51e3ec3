"""Moving averages of the weights.

They are a program apart from the step, so a fit takes the very same steps with or without them.
"""

from typing import NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int

from flaxcls.models.weights import Weights
from flaxcls.training.sharding import Layout


class Average(NamedTuple):
    decay: Float[ArrayLike, ""]
    weights: Weights


def update_averages(
    layout: Layout, averages: list[Average], weights: Weights, steps_taken: Int[Array, ""]
) -> list[Average]:
    """Folds in the weights after a step.

    The decay is capped so that an average spans about the last tenth of the steps so far, and a
    short run is not dominated by its untrained start.
    """
    cap = steps_taken / (9 + steps_taken)
    averages = [
        Average(decay, optax.incremental_update(weights, old, 1 - jnp.minimum(decay, cap)))
        for decay, old in averages
    ]
    return layout.constrain(averages)
