"""TensorBoard's event files."""

import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# For the sake of a type hint, tensorboardX would take a second and 200 MB to import PyTorch.
_had_torch = "torch" in sys.modules
sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
try:
    # Not FileWriter, whose thread dies on a full disk and leaves training to hang.
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event
finally:
    if not _had_torch:
        del sys.modules["torch"]


class Board:
    """Hides what earlier attempts logged after the step `start`."""

    def __init__(self, folder: Path, start: int) -> None:
        self._writer = EventsWriter(str(folder / "events"), f".{os.getpid()}")
        self.flush, self.close = self._writer.flush, self._writer.close
        self._write(start + 1, session_log={"status": "START"})

    def record(self, section: str, step: int, values: Mapping[str, float]) -> None:
        tagged = [{"tag": f"{section}/{name}", "simple_value": values[name]} for name in values]
        self._write(step, summary={"value": tagged})

    def _write(self, step: int, **content: Any) -> None:
        self._writer.write_event(Event(wall_time=time.time(), step=step, **content))
