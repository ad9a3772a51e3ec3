"""Every decision on what is split over devices, made from shapes alone.

There is one mesh axis. A batch is split along it, one shard to a device. Each device holds either
the whole state (data parallel) or a slice of every matrix (fully sharded).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, PRNGKeyArray

from flaxcls.data.batches import SHARD_AXIS as AXIS
from flaxcls.models.weights import Weights

Tree = TypeVar("Tree")

_WHOLE, _BY_SHARD = PartitionSpec(), PartitionSpec(None, AXIS)


@dataclass(frozen=True)
class Layout:
    """The mesh may be abstract, so that steps can be lowered for hardware that is not there."""

    mesh: Mesh | AbstractMesh
    fully_sharded: bool = False
    generator: str = "threefry2x32"  # of random bits

    @property
    def batch_sharding(self) -> NamedSharding:
        return NamedSharding(self.mesh, _BY_SHARD)

    @property
    def whole(self) -> NamedSharding:
        return NamedSharding(self.mesh, _WHOLE)

    def sharding(self, shape: tuple[int, ...]) -> NamedSharding:
        """Of a weight, and so also of its gradient, its optimiser state and its averages."""
        axis = self._split_axis(shape)
        spec = _WHOLE if axis is None else PartitionSpec(*[None] * axis, AXIS)
        return NamedSharding(self.mesh, spec)

    def constrain(self, state: Tree) -> Tree:
        shardings = jax.tree.map(lambda array: self.sharding(array.shape), state)
        return jax.lax.with_sharding_constraint(state, shardings)

    def sum_gradients(
        self,
        of_shard: Callable[[Weights, Any], tuple[Float[Array, ""], Weights]],
        frozen: Weights,
        trained: Weights,
        batch: Any,
    ) -> tuple[Float[Array, ""], Weights]:
        """Adds up what `of_shard` gives for each shard: a loss, and the gradients of `trained`."""

        def on_device(weights: Weights, shard: Any) -> tuple[Array, Weights]:
            loss, gradients = of_shard(weights, shard)
            return jax.lax.psum(loss, AXIS), jax.tree.map(self._reduce, gradients)

        return self._run(on_device, frozen | trained, batch, (_WHOLE, self._specs(trained)))

    def map_shards(
        self, of_shard: Callable[[Weights, Any], Array], weights: Weights, batch: Any
    ) -> Float[Array, "shards ..."]:
        """What `of_shard` gives for each shard of `batch`."""
        return self._run(lambda *own: of_shard(*own)[None], weights, batch, PartitionSpec(AXIS))

    def _run(self, function: Callable[..., Any], weights: Weights, batch: Any, outputs: Any) -> Any:
        """Calls `function` on each device, with whole weights and that device's shard.

        The collectives are written out, so none depends on a partitioner's guess, and fused
        kernels, which cannot be partitioned, see plain local arrays.
        """

        def on_device(parts: Weights, own: Any) -> Any:
            whole = {name: self._gather(parts[name], weights[name].shape) for name in weights}
            return function(whole, jax.tree.map(lambda array: array[:, 0], own))

        inputs = (self._specs(weights), _BY_SHARD)
        return jax.shard_map(
            on_device, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
        )(weights, batch)

    def _specs(self, weights: Weights) -> dict[str, PartitionSpec]:
        return {name: self.sharding(weight.shape).spec for name, weight in weights.items()}

    def _gather(self, part: Array, shape: tuple[int, ...]) -> Array:
        axis = self._split_axis(shape)
        return part if axis is None else jax.lax.all_gather(part, AXIS, axis=axis, tiled=True)

    def _reduce(self, gradient: Array) -> Array:
        if self.mesh.size == 1:  # XLA would copy it
            return gradient
        if (axis := self._split_axis(gradient.shape)) is None:
            return jax.lax.psum(gradient, AXIS)
        return jax.lax.psum_scatter(gradient, AXIS, scatter_dimension=axis, tiled=True)

    def _split_axis(self, shape: tuple[int, ...]) -> int | None:
        """The first that divides evenly. Biases and norms are too small to be worth it."""
        if not self.fully_sharded or len(shape) < 2:
            return None
        return next((axis for axis, size in enumerate(shape) if size % self.mesh.size == 0), None)


def own_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """Within `of_shard`, a key that no other shard has."""
    return jax.random.split(key, jax.lax.axis_size(AXIS))[jax.lax.axis_index(AXIS)]
