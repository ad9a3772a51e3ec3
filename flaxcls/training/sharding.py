"""Where arrays live: the state is replicated, and a batch is split along its shard axis."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from flaxcls.errors import UserError
from flaxcls.training import compilation, cpu

Tree = TypeVar("Tree")


class Devices:
    def __init__(self, devices: Sequence[jax.Device] | None = None) -> None:
        cpu.run_on_calling_thread()
        compilation.keep_programs_on_disk()
        devices = devices or jax.local_devices()
        self.count = len(devices)
        self.platform: str = devices[0].platform
        mesh = Mesh(devices, ("data",))
        self._everywhere = NamedSharding(mesh, PartitionSpec())
        self._by_shard = NamedSharding(mesh, PartitionSpec(None, "data"))

    def __str__(self) -> str:
        return f"{self.count} {self.platform.upper()} device{'s' * (self.count > 1)}"

    def replicate(self, tree: Tree) -> Tree:
        return jax.device_put(tree, self._everywhere)

    def split(self, batch: Tree) -> Tree:
        return jax.device_put(batch, self._by_shard)

    def jit(self, function: Callable[..., Any], **options: Any) -> jax.stages.Wrapped:
        """`jax.jit`, tuned for these devices. Equal calls share their compiled programs."""
        return compilation.jit(function, self.platform, **options)

    def training(self) -> contextlib.AbstractContextManager[None]:
        """The context in which to take many steps."""
        return cpu.keeping_freed_memory() if self.platform == "cpu" else contextlib.nullcontext()

    def require(self, platform: str | None) -> None:
        """JAX falls back to the CPU when an accelerator is busy or its plugin is missing."""
        if platform not in (None, self.platform):
            raise UserError(
                f"train.platform is {platform}, but JAX found only {self}. Check that JAX is "
                f"installed for the {platform.upper()} and that no other process holds it."
            )
