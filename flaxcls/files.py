"""Writes that leave either the old file or the whole new one, and never touch a user's folder."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xxhash

from flaxcls.errors import UserError

_PARTIAL = ".partial-"
_CLUTTER = (_PARTIAL, ".DS_Store", "Thumbs.db", "desktop.ini")


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded where it can be. `Path.expanduser` raises on a name such as `~draft`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def content_hash(*paths: Path, prefix: str = "") -> str:
    digest = xxhash.xxh3_128(prefix.encode())
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 24):
                digest.update(block)
    return digest.hexdigest()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path, which takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{_PARTIAL}{os.getpid()}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from error


def require_unused(folder: Path, purpose: str) -> None:
    """Refuses a path that holds anything, apart from what a file manager or a cut write left."""
    if folder.is_file():
        raise UserError(f"{folder} is a file. Name a new or empty folder for the {purpose}.")
    if folder.is_dir() and any(not path.name.startswith(_CLUTTER) for path in folder.iterdir()):
        raise UserError(
            f"{folder} holds files that are not a flaxcls {purpose}. Name a new or empty folder."
        )
