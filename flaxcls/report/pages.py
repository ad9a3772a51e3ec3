"""Writes a report as report.html, which needs no other file, and as report.md."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2

from flaxcls.files import write_text
from flaxcls.report.blocks import Block, Code, Heading, Table, Text, printable

# An underscore within a word is no markup, and settings are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def write_pages(folder: Path, blocks: Sequence[Block]) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("flaxcls.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["kind"] = lambda block: type(block).__name__
    write_text(folder / "report.html", templates.get_template("page.html").render(blocks=blocks))
    write_text(folder / "report.md", "\n\n".join(_markdown(blocks)) + "\n")


def _markdown(blocks: Sequence[Block]) -> Iterator[str]:
    """Without figures and details."""
    parts = [block for block in blocks if isinstance(block, Heading | Text | Code | Table)]
    for block, following in zip(parts, [*parts[1:], None], strict=True):
        match block:
            case Heading(text, level):
                if not isinstance(following, Heading) or following.level > level:
                    yield f"{'#' * level} {_escape(text)}"
            case Text(text):
                yield _escape(text)
            case Code(text):
                yield "\n".join(f"    {line}" for line in text.splitlines())
            case Table(header, _, words):
                rule = [":--" if column < words else "--:" for column in range(len(header))]
                body = ([_escape(cell.text) for cell in row] for row in block.cells)
                rows = [list(map(_escape, header)), rule, *body]
                yield "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
