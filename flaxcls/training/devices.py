"""The devices that one run spans, and moving arrays to and from them."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh
from ml_collections import ConfigDict

from flaxcls.errors import OutOfMemoryError, UserError
from flaxcls.training import compilation, cpu
from flaxcls.training.hardware import HARDWARE, default_precision
from flaxcls.training.hosts import Hosts, start_jax
from flaxcls.training.sharding import AXIS, Layout

Tree = TypeVar("Tree")


class Devices:
    """Every device of every host, unless some of this host's are named."""

    def __init__(self, local: Sequence[jax.Device] = (), fully_sharded: bool = False) -> None:
        start_jax()
        # In the hosts' order, so that each host's shards of a batch lie together.
        devices = local or sorted(jax.devices(), key=lambda device: device.process_index)
        own = [n for n, device in enumerate(devices) if device in jax.local_devices()]
        self.count = len(devices)
        self.hosts = Hosts() if local else Hosts.everyone()
        self.own_shards = range(own[0], own[-1] + 1)
        self.platform: str = devices[0].platform
        self.layout = Layout(
            Mesh(devices, (AXIS,), (AxisType.Auto,)), fully_sharded and self.count > 1
        )
        if (self.platform, self.count) == ("cpu", 1):
            # Much faster there, but JAX 0.10 cannot compile it for several devices.
            self.layout = dataclasses.replace(self.layout, generator="philox4x32")
        self.hardware = HARDWARE.get(self.platform, HARDWARE["cpu"])
        self.default_precision = default_precision(devices[own[0]])

    @classmethod
    def first(cls) -> "Devices":
        """Of this host's."""
        start_jax()
        return cls(jax.local_devices()[:1])

    @classmethod
    def for_run(cls, config: ConfigDict) -> "Devices":
        if config.train.devices is None:
            return cls(fully_sharded=config.train.sharding == "fsdp")
        if Hosts.everyone().count > 1:
            raise UserError("A run on several hosts spans all devices. Leave out train.devices.")
        return cls.for_study(config)[0]

    @classmethod
    def for_study(cls, config: ConfigDict) -> list["Devices"]:
        """This host's devices, in as many groups as can each take a run."""
        start_jax()
        local, fully_sharded = jax.local_devices(), config.train.sharding == "fsdp"
        size = config.train.devices or (len(local) if fully_sharded else 1)
        if size > len(local):
            raise UserError(f"train.devices is {size}, but JAX found only {cls(local)}.")
        starts = range(0, len(local) - size + 1, size)
        return [cls(local[start : start + size], fully_sharded) for start in starts]

    def __str__(self) -> str:
        hosts = f" of {self.hosts.count} hosts" * (self.hosts.count > 1)
        sharded = ", fully sharded" * self.layout.fully_sharded
        return (
            f"{self.count} {self.platform.upper()} device{'s' * (self.count > 1)}{hosts}{sharded}"
        )

    def require(self, platform: str | None) -> None:
        """JAX falls back to the CPU when an accelerator is busy or its plugin is missing."""
        if platform not in (None, self.platform):
            raise UserError(
                f"train.platform is {platform}, but JAX found only {self}. Check that JAX is "
                f"installed for the {platform.upper()} and that no other process holds it."
            )

    def place(self, state: Tree) -> Tree:
        """From NumPy arrays that every host has. Each device receives only its own part."""

        def one(array: Any) -> jax.Array:
            if isinstance(array, jax.Array):
                return array
            array = np.asarray(array)
            sharding = self.layout.sharding(array.shape)
            return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

        return jax.tree.map(one, state)

    def split(self, own_share: Tree) -> Tree:
        """The whole batch, from each host's `own_shards` of it."""
        if self.count == 1:  # a program takes NumPy arrays faster than `device_put` does
            return own_share
        if self.hosts.count == 1:
            return jax.device_put(own_share, self.layout.batch_sharding)
        return jax.make_array_from_process_local_data(self.layout.batch_sharding, own_share)

    def fetch(self, tree: Tree) -> Tree:
        """Whole NumPy arrays, on every host. On a CPU they may share the device's memory."""
        if self.hosts.count == 1:
            return jax.device_get(tree)

        def one(array: jax.Array) -> np.ndarray:  # so that no device holds the whole state
            return np.asarray(self.jit(_same, out_shardings=self.layout.whole)(array))

        return jax.tree.map(one, tree)

    def jit(self, function: Callable[..., Any], **options: Any) -> jax.stages.Wrapped:
        """`jax.jit`, tuned for these devices. Equal calls share their compiled programs."""
        return compilation.jit(function, self.platform, **options)

    def reusing_memory(self) -> contextlib.AbstractContextManager[None]:
        """The context in which to run a program many times."""
        return cpu.keeping_freed_memory() if self.platform == "cpu" else contextlib.nullcontext()

    @contextlib.contextmanager
    def explaining_exhaustion(self, remedies: Sequence[str] = ()) -> Iterator[None]:
        try:
            yield
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if "RESOURCE_EXHAUSTED" not in str(error) or isinstance(error, UserError):
                raise
            reason = str(error).partition("RESOURCE_EXHAUSTED")[2].strip(": ").partition("\n")[0]
            advice = ", ".join([*remedies, "a smaller model, or a device with more memory free"])
            raise OutOfMemoryError(
                f"Memory ran out on {self} ({reason[:200].rstrip('.')}). Try {advice}."
            ) from error


def _same(array: jax.Array) -> jax.Array:
    return array
