"""Notes and progress bars, on stderr. Raise the level of the `flaxcls` logger to silence both."""

import logging
import sys
from typing import Any

from tqdm import tqdm


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


log = logging.getLogger("flaxcls")
log.addHandler(_AboveTheBar())
log.propagate = False
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)


def progress_bar(description: str, unit: str, **options: Any) -> tqdm:
    return tqdm(
        desc=description,
        unit=unit,
        leave=False,
        dynamic_ncols=True,
        mininterval=0.2 if sys.stderr.isatty() else 30,  # a log file needs few updates
        disable=not log.isEnabledFor(logging.INFO),
        **options,
    )
