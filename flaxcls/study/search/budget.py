"""The time that a search may take, over all the commands that work on it."""

import contextlib
import datetime
import re
import threading
from collections.abc import Iterator
from time import monotonic

import pandas as pd

from flaxcls import interruption
from flaxcls.errors import StopRequested, UserError

_SHORTEST, _LONGEST = pd.Timedelta(seconds=1), pd.Timedelta(days=30)


class OutOfTimeError(Exception):
    """A fit has met its deadline, and saved itself."""


def parse_budget(given: str | datetime.timedelta) -> float:
    """In seconds. A bare number could be meant as any unit."""
    text = re.sub(r"d\b(?<![a-z]d)", "D", str(given).lower())  # as pandas spells its units
    with contextlib.suppress(ValueError, OverflowError):
        length = pd.Timedelta(text)
        if not re.fullmatch(r"[\d.]+", text) and _SHORTEST <= length <= _LONGEST:
            return length.total_seconds()
    raise UserError(
        f"The budget is {given!r}. Give a time such as 90s, 30m or 1.5h, of up to {_LONGEST.days} "
        "days."
    )


class Budget:
    def __init__(self, total: float) -> None:
        self.total = total
        self.spent_earlier = 0.0
        self._started = monotonic()

    @property
    def spent(self) -> float:
        return self.spent_earlier + monotonic() - self._started

    @property
    def left(self) -> float:
        return self.total - self.spent


@contextlib.contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """Stops any fit in the block as a signal would, with its state saved."""
    alarm = threading.Timer(min(seconds, threading.TIMEOUT_MAX), interruption.request)
    try:
        with interruption.deferred():
            alarm.start()
            try:
                yield
            finally:
                alarm.cancel()
                alarm.join()
                interruption.withdraw()  # or it would stop whatever comes next
    except StopRequested as stop:
        if stop.signal_number == interruption.REQUEST:
            raise OutOfTimeError from None
        raise
