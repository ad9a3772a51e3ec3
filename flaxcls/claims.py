"""Keeps two commands from writing one folder, with nothing that a killed one could strand.

The system's file lock refuses the second command, and ends with the process. A bucket has no such
lock, so a token covers it: the newer command goes on, and the older stops before its next write.
"""

import contextlib
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock

from flaxcls.errors import BusyError
from flaxcls.files import CLAIM, write_text
from flaxcls.paths import children, in_bucket, remove


@dataclass(frozen=True)
class Claim:
    folder: Path
    part: str
    token: str

    @property
    def file(self) -> Path:
        return self.folder / f"{CLAIM}{self.part}"

    def is_held(self) -> bool:
        # Listing first makes a network file system look again.
        is_there = self.file.name in (path.name for path in children(self.folder))
        return is_there and self.file.read_bytes().decode() == self.token

    def check(self) -> None:
        if not self.is_held():
            raise BusyError(
                f"Another command has taken over {self.folder}, so this one has stopped."
            )


@contextlib.contextmanager
def claiming(folder: Path, part: str = "") -> Iterator[Claim]:
    """Commands that claim different parts may share the folder."""
    claim = Claim(folder, part, secrets.token_hex(8))
    with contextlib.ExitStack() as stack:
        try:
            if not in_bucket(folder):
                lock = filelock.FileLock(f"{claim.file}.lock", timeout=0, fallback_to_soft=False)
                stack.enter_context(lock)
        except filelock.Timeout:
            raise BusyError(
                f"Another command is working in {folder}. Wait for it, or name another work folder."
            ) from None
        except OSError:
            pass  # some cluster file systems have no locks; any other fault shows in the next line
        write_text(claim.file, claim.token)
        try:
            yield claim
        finally:
            if claim.is_held():
                remove(claim.file)
