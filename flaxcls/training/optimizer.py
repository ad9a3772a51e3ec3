"""AdamW with a rate for each depth, and the moving average of the weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from flaxcls.models.weights import Weights, depth_of, is_matrix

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
    ema_decay: Any = None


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
        steps = [
            optax.clip_by_global_norm(numbers.clip_norm),
            optax.scale_by_adam(),
            optax.add_decayed_weights(numbers.weight_decay, _by_name(is_matrix)),
            optax.multi_transform(
                {group: optax.scale(-peak * share) for group, peak in peaks.items()},
                _by_name(lambda name: str(depth_of(name))),
            ),
        ]
        if numbers.ema_decay is not None:
            steps.append(track_average(numbers.ema_decay, step))
        return optax.chain(*steps)


class AverageState(NamedTuple):
    average: Weights


def track_average(decay: Float[Array, ""], step: Int[Array, ""]) -> optax.GradientTransformation:
    """Keeps an exponential average of the updated weights; last in a chain, and changes nothing.

    The decay is capped at (1 + step) / (10 + step), so the average spans about the last tenth of
    the steps so far and a short run is not dominated by its untrained start.
    """

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, AverageState]:
        kept = jnp.minimum(decay, (1 + step) / (10 + step))
        updated = optax.apply_updates(params, updates)
        return updates, AverageState(optax.incremental_update(updated, state.average, 1 - kept))

    return optax.GradientTransformation(
        lambda params: AverageState(jax.tree.map(jnp.copy, params)), update
    )


def _by_name(rule: Callable[[str], Any]) -> Callable[[Any], dict[str, Any]]:
    return lambda weights: {name: rule(name) for name in weights}
