"""Divides a study's fits among machines, and runs one machine's on its devices side by side."""

import collections
from collections.abc import Callable, Sequence
from threading import Thread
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

    errors: list[BaseException] = []

    def drain_or_stop_all(devices: Devices) -> None:
        try:
            drain(devices)
        except BaseException as error:
            errors.append(error)
            interruption.request()

    with interruption.deferred():
        if min(len(groups), len(items)) <= 1:
            drain(groups[0])  # only the main thread's heap keeps a CPU's workspace
            return
        # Daemons, so that a second Ctrl-C need not wait for them.
        workers = [Thread(target=drain_or_stop_all, args=[each], daemon=True) for each in groups]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        if errors:
            raise min(errors, key=lambda error: isinstance(error, StopRequested))
