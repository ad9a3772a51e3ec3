"""A path to bytes, and bytes to lines."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import chardet

from flaxcls.errors import UserError, did_you_mean
from flaxcls.paths import children, in_bucket, user_path

_ENCODINGS = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be",
    "gb18030", "big5", "cp932", "cp1252",
)  # fmt: skip


@dataclass(frozen=True)
class File:
    """A file's bytes, uncompressed. They are kept so that a pipe can be read twice."""

    name: str
    suffix: str
    content: bytes


@dataclass(frozen=True)
class TextFile(File):
    encoding: str

    @property
    def encoding_name(self) -> str:
        """ASCII is detected as its superset, which is not worth alarming anyone with."""
        return "ascii" if self.encoding == "cp1252" and self.content.isascii() else self.encoding

    def stream(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.content), self.encoding)

    def lines(self) -> Iterator[str]:
        """Each line, ending in a line feed whatever the file ends it with."""
        for line in self.stream():
            # Files that were joined end to end have a byte order mark at each seam.
            yield line.removeprefix("\ufeff")

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(self.lines(), 1):
            if line.strip():
                yield number, line.removesuffix("\n")


def existing_path(source: str | os.PathLike[str]) -> Path:
    """The path of something that exists on this machine or in a bucket."""
    name = os.fspath(source)
    if re.match(r"[a-zA-Z][\w+.-]+://", name) and not in_bucket(name):
        raise UserError(
            f"{name} is a URL. Download the file and pass its path, or name a Hub data set as "
            "hf:owner/name."
        )
    if not name:
        raise UserError("The path of the data is empty.")
    try:
        path = user_path(name)
        if path.exists():
            return path
        neighbours = [str(other) for other in children(path.parent)]
    except UserError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise unreadable(name, error) from None
    hint = did_you_mean(str(path), neighbours)
    if not hint and re.fullmatch(r"\w[\w-]*/[\w-]+", name):
        hint = f" For the Hub data set, write hf:{name}."
    raise UserError(f"There is no file or folder {name}.{hint}")


def unreadable(name: object, error: Exception) -> UserError:
    return UserError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}.")


def read_file(path: Path) -> File:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None
    if content.startswith(b"\x1f\x8b"):
        try:
            content = gzip.decompress(content)
        except (EOFError, OSError, zlib.error) as error:
            raise UserError(f"{path} is a gzip file, cut short or damaged: {error}.") from None
    if not content:
        raise UserError(f"{path} is empty.")
    return File(str(path), Path(path.name.lower().removesuffix(".gz")).suffix, content)


def decode(file: File, encoding: str | None) -> TextFile:
    """The file as text in `encoding`, or in the detected one. Every byte must be valid."""
    detected = encoding or chardet.detect(
        file.content,
        max_bytes=len(file.content),
        prefer_superset=True,
        no_match_encoding=None,
        include_encodings=_ENCODINGS,
    )["encoding"]  # fmt: skip
    if detected is None:
        raise UserError(
            f"{file.name} is not text in a known encoding, an .xlsx workbook or Parquet. If it "
            "is text, name its encoding, as in --config.data.encoding=utf-8, to read it or to see "
            "which line is damaged."
        )
    try:
        text = TextFile(file.name, file.suffix, file.content, codecs.lookup(detected).name)
        stream = text.stream()
        while block := stream.read(1 << 16):
            block.encode()  # some decoders let half of a surrogate pair through
    except UnicodeError:
        line = _first_invalid_line(file.content, detected)
        raise UserError(
            f"{file.name}, line {line}: the bytes are not valid {detected}. Name the file's "
            "encoding with --config.data.encoding=..."
        ) from None
    except (LookupError, ValueError):
        raise UserError(
            f"--config.data.encoding={detected} is not a text encoding. Usual ones are utf-8, "
            "gb18030, big5, utf-16 and cp1252."
        ) from None
    return text


def _first_invalid_line(content: bytes, encoding: str) -> int:
    try:
        content.decode(encoding)
    except UnicodeError as error:
        return content.count(b"\n", 0, getattr(error, "start", 0)) + 1
    return 1
