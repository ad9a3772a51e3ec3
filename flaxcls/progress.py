"""Notes and progress bars, on stderr. Raise the level of the `flaxcls` logger to silence both."""

import logging
import sys
from typing import Any

from tqdm import tqdm


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if sys.stderr.isatty():
            tqdm.write(self.format(record), file=sys.stderr)
        else:
            print(self.format(record), file=sys.stderr)


class _Lines:
    def write(self, bar: str) -> None:
        if bar.strip():
            print(bar.strip(), file=sys.stderr)


log = logging.getLogger("flaxcls")
log.addHandler(_AboveTheBar())
log.propagate = False
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)


def progress_bar(description: str, unit: str, **options: Any) -> tqdm:
    if not sys.stderr.isatty():  # a log file gets a line every half minute
        options |= {"mininterval": 30, "maxinterval": 30, "delay": 30, "file": _Lines()}
    return tqdm(
        desc=description,
        unit=unit,
        leave=False,
        dynamic_ncols=True,
        disable=not log.isEnabledFor(logging.INFO),
        **options,
    )
