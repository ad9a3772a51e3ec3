"""Where a fit's progress goes: the step log, TensorBoard and the progress bar."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from flaxcls.progress import log, progress_bar


class Journal:
    """`boards` has a TensorBoard folder for each view. A `quiet` one prints only the bar."""

    def __init__(self, step_log: Path, boards: Sequence[Path], quiet: bool = False) -> None:
        self.step_log = step_log
        self._boards = boards
        self._quiet = quiet

    @contextlib.contextmanager
    def open(self, start: int, total: int) -> Iterator[None]:
        """Forgets the steps after `start`, which will be taken again."""
        from tensorboardX import FileWriter

        with contextlib.ExitStack() as stack:
            self.step_log.parent.mkdir(parents=True, exist_ok=True)
            self._lines = stack.enter_context(self.step_log.open("a+b", buffering=0))
            kept = self.step_log.read_bytes().splitlines(keepends=True)
            self._lines.truncate(sum(map(len, kept[:start])))
            self._writers = [
                stack.enter_context(contextlib.closing(FileWriter(str(board), flush_secs=10)))
                for board in self._boards
            ]
            for writer in self._writers:
                writer.add_event(_restart(), start + 1)
            self._bar = stack.enter_context(
                progress_bar("Training", "step", total=total, initial=start)
            )
            yield

    def step(self, record: dict[str, Any], examples_per_second: float) -> None:
        self._lines.write(json.dumps(record).encode() + b"\n")
        summary = _summary("train", {name: record[name] for name in record if name != "step"})
        for writer in self._writers:
            writer.add_summary(summary, record["step"])
        status = f"loss {record['loss']:.3f}, {examples_per_second:,.0f} examples/s"
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update()

    def evaluation(self, view: int, step: int, scores: Mapping[str, float]) -> None:
        self._writers[view].add_summary(_summary("dev", scores), step)
        listed = ", ".join(f"{name} {value:.4f}" for name, value in scores.items())
        self.note(f"Step {step:,}: dev {listed}")

    def note(self, message: str) -> None:
        (log.debug if self._quiet else log.info)(message)


def _summary(section: str, values: Mapping[str, float]) -> Any:
    from tensorboardX.proto.summary_pb2 import Summary

    return Summary(
        value=[{"tag": f"{section}/{name}", "simple_value": values[name]} for name in values]
    )


def _restart() -> Any:
    """The event after which TensorBoard hides what earlier attempts logged from its step on."""
    from tensorboardX.proto.event_pb2 import Event

    return Event(session_log={"status": "START"})
