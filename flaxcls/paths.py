"""Paths on this machine or in a bucket. A bucket has no folders, renames or appends."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flaxcls.errors import UserError

if TYPE_CHECKING:
    from typing_extensions import TypeIs

BUCKET_PREFIXES = ("gs://",)


def in_bucket(path: str | os.PathLike[str]) -> bool:
    return str(path).startswith(BUCKET_PREFIXES)


def is_path(value: Any) -> "TypeIs[str | os.PathLike[str]]":
    return isinstance(value, str | os.PathLike) or hasattr(value, "fs")


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded where it can be. `Path.expanduser` raises on a name such as `~draft`.

    A bucket's path has the methods of a `Path`, but nothing else can open it.
    """
    if not isinstance(path, str | os.PathLike):
        return path
    if in_bucket(path):
        return _bucket_path(str(path))
    # Or a checkpoint meant for a bucket would go to a local folder named `gs:` or `s3:`.
    if "://" in str(path) or str(path).startswith(tuple(p[:-1] for p in BUCKET_PREFIXES)):
        raise UserError(
            f"{path} is neither a local path nor in a gs:// bucket. In Python, give a bucket's "
            "path as a string."
        )
    return Path(os.path.expanduser(path))  # noqa: PTH111


def is_same(one: Path, other: Path) -> bool:
    if in_bucket(one) or in_bucket(other):
        return str(one) == str(other)
    return one.exists() and other.exists() and one.samefile(other)


def children(folder: Path) -> list[Path]:
    """In order of name; none if there is no such folder."""
    try:
        return sorted(folder.iterdir(), key=str)
    except (FileNotFoundError, NotADirectoryError):
        return []


def remove(path: Path) -> None:
    """A file, or a folder with all that it holds, if it is there."""
    with contextlib.suppress(FileNotFoundError):  # another worker may be removing it too
        if in_bucket(path):
            _files(path).rm(_name(path), recursive=True)
        elif path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


def upload(local: Path, path: Path) -> None:
    """One file to a bucket, where it appears whole or not at all."""
    _files(path).put_file(str(local), _name(path))


@contextlib.contextmanager
def local_copy(path: Path) -> Iterator[Path]:
    """The file or folder itself or, if it is in a bucket, a download of it."""
    if not in_bucket(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, path.name)
        _files(path).get(_name(path), str(copy), recursive=True)
        yield copy


def _bucket_path(name: str) -> Any:
    from upath import UPath

    if set(name) & set("*?["):  # fsspec would read and delete whatever else matches
        raise UserError(f"{name} holds *, ? or [, and a bucket's path may not.")
    try:
        # Other machines write there too, so no listing may be remembered.
        path = UPath(name.rstrip("/"), use_listings_cache=False)
        path.exists()
    except Exception as error:  # credentials, permissions and the network raise their own kinds
        raise UserError(f"{name} cannot be reached: {error}") from error
    return path


def _files(path: Any) -> Any:
    return path.fs


def _name(path: Any) -> str:
    return path.path


def cache_folder() -> Path:
    """For what only saves time, and is safe to delete."""
    import platformdirs

    return Path(os.environ.get("FLAXCLS_CACHE_DIR") or platformdirs.user_cache_dir("flaxcls"))
