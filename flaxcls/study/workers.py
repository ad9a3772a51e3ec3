"""Divides a study's fits among machines, and runs one machine's on its devices side by side."""

import collections
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import NamedTuple, TypeVar

from flaxcls import interruption
from flaxcls.errors import StopRequested
from flaxcls.training.devices import Devices
from flaxcls.training.hosts import Hosts

Item = TypeVar("Item")


class Shard(NamedTuple):
    """Every `total`th fit of a study, whatever is done already, so that shards never overlap."""

    number: int = 0
    total: int = 1

    def among(self, hosts: Hosts) -> "Shard":
        """This host's part of the shard."""
        return Shard(self.number + hosts.index * self.total, self.total * hosts.count)


def side_by_side(
    work: Callable[[Item, Devices], None], items: Sequence[Item], groups: Sequence[Devices]
) -> None:
    """Does each item on the next group that is free. If one fails, the others save and stop.

    Threads suffice, since JAX releases the interpreter while a device computes, and a TPU's chips
    belong to one process.
    """
    waiting = collections.deque(items)

    def drain(devices: Devices) -> None:
        while True:
            interruption.check()
            try:
                item = waiting.popleft()
            except IndexError:
                return
            work(item, devices)

    with interruption.deferred():
        if min(len(groups), len(items)) <= 1:
            drain(groups[0])  # only the main thread's heap keeps a CPU's workspace
            return
        with ThreadPoolExecutor(len(groups)) as pool:
            workers = [pool.submit(drain, devices) for devices in groups]
            if wait(workers, return_when=FIRST_EXCEPTION).not_done:
                interruption.request()
        errors = [error for worker in workers if (error := worker.exception())]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, StopRequested))
