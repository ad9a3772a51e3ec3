"""The training state, and the one pure step that advances it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from flaxcls.data.batches import Batch
from flaxcls.models.weights import Weights
from flaxcls.training.optimizer import Hyperparameters, Optimizer

# (weights, micro-batch, key, the objective's own numbers) -> its part of the step's loss.
# It must be hashable: equal objectives share a compiled step.
Objective: TypeAlias = Callable[[Weights, Batch, PRNGKeyArray, Any], Float[Array, ""]]


class TrainState(NamedTuple):
    """What a step changes."""

    step: Int[Array, ""]
    weights: Weights
    optimizer_state: optax.OptState


class Constants(NamedTuple):
    """What a step only reads."""

    seed: Any
    frozen: Weights
    optimizer_numbers: Hyperparameters
    objective_numbers: Any


class StepMetrics(NamedTuple):
    loss: Float[Array, ""]
    gradient_norm: Float[Array, ""]
    learning_rate: Float[Array, ""]


@functools.partial(jax.jit, static_argnames="optimizer", donate_argnames="weights")
def initial_state(optimizer: Optimizer, numbers: Hyperparameters, weights: Weights) -> TrainState:
    step = jnp.zeros((), jnp.int32)
    return TrainState(step, weights, optimizer.build(numbers, step).init(weights))


def train_step(
    objective: Objective,
    optimizer: Optimizer,
    constants: Constants,
    state: TrainState,
    batch: Batch,
) -> tuple[TrainState, StepMetrics]:
    """One optimiser update from all the micro-batches of `batch`."""
    step_key = jax.random.fold_in(jax.random.key(constants.seed, impl="philox4x32"), state.step)

    def loss_of(weights: Weights, index: Int[Array, ""] | int) -> Float[Array, ""]:
        micro_batch = jax.tree.map(lambda array: array[index], batch)
        key = jax.random.fold_in(step_key, index)
        return objective(constants.frozen | weights, micro_batch, key, constants.objective_numbers)

    loss, gradients = _sum_over(
        len(batch.weights), functools.partial(jax.value_and_grad(loss_of), state.weights)
    )
    numbers = constants.optimizer_numbers
    updates, optimizer_state = optimizer.build(numbers, state.step).update(
        gradients, state.optimizer_state, state.weights
    )
    rate = numbers.learning_rate * optimizer.rate_share(numbers, state.step)
    return (
        TrainState(state.step + 1, optax.apply_updates(state.weights, updates), optimizer_state),
        StepMetrics(loss, optax.tree.norm(gradients), rate),
    )


def _sum_over(count: int, term: Callable[[Any], Any]) -> Any:
    if count == 1:  # spares a pass over the gradients, and a loop that XLA cannot fuse across
        return term(0)
    zeros = optax.tree.zeros_like(jax.eval_shape(term, 0))
    return jax.lax.fori_loop(0, count, lambda i, total: optax.tree.add(total, term(i)), zeros)
