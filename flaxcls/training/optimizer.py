"""AdamW with a rate for each depth."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from flaxcls.models.weights import depth_of, is_matrix

# The share of the peak rate, given the share of the steps after the warm-up that have passed.
SCHEDULES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + jnp.cos(jnp.pi * progress)) / 2,
    "constant": jnp.ones_like,
}


class Hyperparameters(NamedTuple):
    """The optimiser's numbers. They are traced, so changing one compiles nothing."""

    learning_rate: Any
    head_learning_rate: Any
    layer_decay: Any
    weight_decay: Any
    clip_norm: Any  # infinite for no clipping
    warmup_steps: Any
    total_steps: Any


@dataclass(frozen=True)
class Optimizer:
    """The choices that shape the optimiser's program."""

    layers: int
    schedule: str

    def rate_share(self, numbers: Hyperparameters, step: Int[Array, ""]) -> Float[Array, ""]:
        """The share of the peak rates at `step`. As in `transformers`, a warm-up starts from 0."""
        warmup = numbers.warmup_steps
        progress = (step - warmup) / jnp.maximum(1, numbers.total_steps - warmup)
        return jnp.where(
            step < warmup, step / jnp.maximum(1, warmup), SCHEDULES[self.schedule](progress)
        )

    def build(self, numbers: Hyperparameters, step: Int[Array, ""]) -> optax.GradientTransformation:
        share = self.rate_share(numbers, step)
        # Sun et al. 2019, with the embeddings one step below the first layer.
        peaks = {
            str(depth): numbers.learning_rate * numbers.layer_decay ** (self.layers - depth)
            for depth in range(self.layers + 1)
        }
        peaks[str(None)] = numbers.head_learning_rate
        return optax.chain(
            _clip(numbers.clip_norm),
            optax.scale_by_adam(),
            optax.add_decayed_weights(numbers.weight_decay, _by_name(is_matrix)),
            optax.multi_transform(
                {group: optax.scale(-peak * share) for group, peak in peaks.items()},
                _by_name(lambda name: str(depth_of(name, self.layers))),
            ),
        )


def _clip(most: Float[Array, ""]) -> optax.GradientTransformation:
    """optax's own divides every gradient, which XLA does in a pass of its own."""
    return optax.stateless(
        lambda tree, _: optax.tree.scale(jnp.minimum(1, most / optax.tree.norm(tree)), tree)
    )


def _by_name(rule: Callable[[str], Any]) -> Callable[[Any], dict[str, Any]]:
    return lambda weights: {name: rule(name) for name in weights}
