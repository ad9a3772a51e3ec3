"""Arrays that are built piece by piece, and live on disk once they are large."""

import mmap
import os
import tempfile
from collections.abc import Iterator
from typing import IO, Self

import numpy as np
from jaxtyping import Shaped

_MOST_BYTES_IN_MEMORY = 4 << 20
_ITEMS_PER_PIECE = 1 << 20


class ArrayWriter:
    """A large array is mapped from a file with no name, which goes when the array does.

    The file is filled by plain writes, since a full disk kills a process that writes to a mapping.
    """

    def __init__(self, dtype: type[np.generic]) -> None:
        self._dtype = dtype
        self._pending = bytearray()
        self._file: IO[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def append(self, piece: Shaped[np.ndarray, " items"]) -> None:
        self._pending += piece.astype(self._dtype, copy=False).tobytes()
        if len(self._pending) > _MOST_BYTES_IN_MEMORY:
            self._flush()

    def array(self) -> Shaped[np.ndarray, " items"]:
        """All the pieces, read-only. Not an `np.memmap`, which is slower to index."""
        if not self._file:
            return np.frombuffer(bytes(self._pending), self._dtype)
        self._flush()
        mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, self._dtype)

    def _flush(self) -> None:
        folder = _folder()
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
            while self._pending:
                del self._pending[: self._file.write(self._pending)]
        except OSError as error:
            raise OSError(
                error.errno,
                f"The tokens cannot be kept in {folder}: {error.strerror}. Set TMPDIR to a folder "
                "on a disk with room.",
            ) from None


def pieces(array: Shaped[np.ndarray, " items"]) -> Iterator[Shaped[np.ndarray, " _items"]]:
    """Views small enough to compute on, however large the array is."""
    for start in range(0, len(array), _ITEMS_PER_PIECE):
        yield array[start : start + _ITEMS_PER_PIECE]


def _folder() -> str:
    # /tmp is often held in memory, and /var/tmp is not.
    on_disk = "/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()
    return os.environ.get("TMPDIR") or on_disk
