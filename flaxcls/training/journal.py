"""Where a fit's progress goes: the step log, TensorBoard and the progress bar."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from flaxcls.files import explaining_full_disk
from flaxcls.paths import in_bucket, upload
from flaxcls.progress import log, progress_bar
from flaxcls.training.boards import Board

# Hears each evaluation's view, step and scores. What it raises ends the fit.
Watcher: TypeAlias = Callable[[int, int, Mapping[str, float]], None]


class Journal:
    """Records nothing, as on every host but the leader."""

    def open(self, start: int, total: int) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def step(self, record: dict[str, Any], examples_per_second: float) -> None: ...

    def evaluation(self, view: int, step: int, scores: Mapping[str, float]) -> None: ...

    def note(self, message: str) -> None: ...

    def secure(self) -> None:
        """Makes what has been recorded outlast this machine."""


class FileJournal(Journal):
    """`boards` has a TensorBoard folder for each view. A `quiet` one prints only the bar."""

    def __init__(
        self,
        step_log: Path,
        boards: Sequence[Path],
        quiet: bool = False,
        watcher: Watcher | None = None,
    ) -> None:
        self.step_log = step_log
        self._boards = boards
        self._quiet = quiet
        self._watcher = watcher

    @contextlib.contextmanager
    def open(self, start: int, total: int) -> Iterator[None]:
        """Forgets the steps after `start`, which will be taken again."""
        with explaining_full_disk(self.step_log), contextlib.ExitStack() as stack:
            self._mirrors: dict[Path, Path] = {}
            lines = self._local(self.step_log.parent, stack) / self.step_log.name
            earlier = self.step_log.read_bytes() if start and self.step_log.exists() else b""
            kept = b"".join(earlier.splitlines(keepends=True)[:start])
            self._lines = stack.enter_context(lines.open("ab"))
            if in_bucket(self.step_log):
                self._lines.write(kept)
            else:
                self._lines.truncate(len(kept))
            self._writers = [
                stack.enter_context(contextlib.closing(Board(self._local(board, stack), start)))
                for board in self._boards
            ]
            self._bar = stack.enter_context(
                progress_bar("Training", "step", total=total, initial=start)
            )
            yield

    def step(self, record: dict[str, Any], examples_per_second: float) -> None:
        self._lines.write(json.dumps(record).encode() + b"\n")
        self._lines.flush()
        values = {name: record[name] for name in record if name != "step"}
        for writer in self._writers:
            writer.record("train", record["step"], values)
        status = f"loss {record['loss']:.3f}, {examples_per_second:,.0f} examples/s"
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update()

    def evaluation(self, view: int, step: int, scores: Mapping[str, float]) -> None:
        for writer in self._writers[view : view + 1]:
            writer.record("dev", step, scores)
        listed = ", ".join(f"{name} {value:.4f}" for name, value in scores.items())
        self.note(f"Step {step:,}: dev {listed}")
        if self._watcher:
            self._watcher(view, step, scores)

    def note(self, message: str) -> None:
        (log.debug if self._quiet else log.info)(message)

    def secure(self) -> None:
        self._lines.flush()
        os.fsync(self._lines.fileno())
        for writer in self._writers:
            writer.flush()
        for mirror, folder in self._mirrors.items():
            for file in mirror.iterdir():
                upload(file, folder / file.name)

    def _local(self, folder: Path, stack: contextlib.ExitStack) -> Path:
        """Where to append to the files of `folder`."""
        if not in_bucket(folder):
            folder.mkdir(parents=True, exist_ok=True)
            return folder.absolute()
        mirror = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._mirrors[mirror] = folder
        return mirror
