"""Holds SIGTERM and Ctrl-C back until the work in progress has been saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

from flaxcls.errors import StopRequested

REQUEST = -1  # stands for a signal's number, when another thread or host has failed
_received: list[int] = []  # shared by all threads


def pending() -> int:
    """The signal that is being held back, or 0."""
    return _received[0] if _received else 0


def check() -> None:
    if number := pending():
        raise StopRequested(number)


def request() -> None:
    """Makes the other threads save and stop, as a signal would."""
    _received.append(REQUEST)


def withdraw() -> None:
    _received[:] = [number for number in _received if number != REQUEST]


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Within the block a signal only sets `pending`; afterwards it meets its usual handler.

    A second Ctrl-C does not wait.
    """
    usual: dict[int, Any] = {}
    _received.clear()  # and not at the end, since threads may outlast a second Ctrl-C

    def hold(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in _received:
            raise KeyboardInterrupt
        _received.append(number)

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                usual[number] = signal.signal(number, hold)
    failed = False
    try:
        yield
    except Exception:
        failed = True  # if saving has failed, that is what the user must hear
        raise
    finally:
        for each, handler in usual.items():
            signal.signal(each, handler)
        held = [each for each in _received if each in usual]
        if held and not failed:
            signal.raise_signal(held[0])
