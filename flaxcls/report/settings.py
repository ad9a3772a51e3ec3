"""The manual's page of settings."""

import itertools

from flaxcls.config.options import DOCUMENTED
from flaxcls.config.rules import Option

_OPENING = """# Settings

`flaxcls options --markdown` writes this page. [Training](training.md#settings) shows their use.
"""
_HEADER = "| Key | Default | Meaning |\n|---|---|---|\n"


def settings_page() -> str:
    sections = itertools.groupby(DOCUMENTED, lambda option: option.key.partition(".")[0])
    tables = (f"\n## {name}\n\n{_HEADER}{''.join(map(_row, own))}" for name, own in sections)
    return _OPENING + "".join(tables)


def _row(option: Option) -> str:
    default = "" if option.default is None else f"`{option.default}`"
    cells = (f"`{option.key}`", default, option.description.replace("|", "\\|"))
    return f"| {' | '.join(cells)} |\n"
