"""Results in the terminal, on stdout."""

import sys
from collections.abc import Iterable
from typing import Any

import rich.table
import rich.text
from rich import box
from rich.console import Console
from rich.segment import Segments

from flaxcls.config.building import shipped_configs
from flaxcls.config.options import DOCUMENTED
from flaxcls.report.blocks import Block, Heading, Table, Text, printable
from flaxcls.report.comparison import duration, study_summary, winner_sentences
from flaxcls.report.data import inspection_blocks
from flaxcls.report.search import search_summary
from flaxcls.report.settings import settings_page
from flaxcls.report.stages import describe_pretraining, describe_rules

_ANY_WIDTH = 10_000
_STYLES = {"better": "green", "worse": "red", "warning": "red", "faint": "dim", "lead": "bold"}


def print_inspection(summary: dict[str, Any]) -> None:
    _print(inspection_blocks(summary))


def print_run(metrics: dict[str, Any]) -> None:
    from flaxcls.report.scores import run_summary  # loads scikit-learn

    _print(run_summary(metrics))


def print_evaluation(scores: dict[str, Any]) -> None:
    from flaxcls.report.scores import evaluation_summary

    _print(evaluation_summary(scores))


def print_study(results: dict[str, Any]) -> None:
    _print([*study_summary(results), Text(""), *winner_sentences(results)])


def print_search(results: dict[str, Any]) -> None:
    _print(search_summary(results))


def print_pretraining(facts: dict[str, Any]) -> None:
    _print([describe_pretraining(facts)])


def print_rules(account: dict[str, Any]) -> None:
    _print(describe_rules(account))


def print_forecast(forecast: dict[str, Any]) -> None:
    stages = forecast["stages"]
    everyone = {arm for stage in stages for arm in stage["arms"]}

    def users(arms: list[str]) -> str:
        if len(arms) == 1:
            return arms[0]
        return "shared by " + ("all arms" if len(arms) == len(everyone) else " | ".join(arms))

    rows = [
        [
            stage["data"],
            stage["stage"],
            "each of those" if stage["stage"] == "predict" else users(stage["arms"]),
            f"{stage['to_do']} of {stage['count']} to do" if stage["to_do"] else "done",
            duration(stage["seconds"]) if stage["seconds"] else "",
        ]
        for stage in stages
    ]
    fits = sum(stage["to_do"] for stage in stages if stage["stage"] == "fit")
    total = f"Fits to train: {fits}. Expected time: {duration(forecast['seconds'])} and start-up."
    _print([Table(["data", "stage", "for", "state", "time"], rows, words=4), Text(total, "lead")])


def print_options(markdown: bool) -> None:
    if markdown:
        print(settings_page(), end="")
        return
    for option in DOCUMENTED:
        default = "" if option.default is None else f" = {option.default}"
        print(f"{option.key}{default}\n    {option.description}")
    print(f"\n--config takes a file, or: {', '.join(shipped_configs('recipe'))}.")
    print(f"--study takes a file, or: {', '.join(shipped_configs('study'))}.")


def _print(blocks: Iterable[Block]) -> None:
    console = Console(width=None if sys.stdout.isatty() else _ANY_WIDTH)
    for block in blocks:
        match block:
            case Heading(text):
                console.print(_plain(""), _plain(text, "lead"), sep="\n")
            case Text(text, tone):
                console.print(_plain(text, tone))
            case Table():
                _print_table(console, block)


def _print_table(console: Console, block: Table) -> None:
    table, room = _rich_table(block), console.options.update_width(_ANY_WIDTH)
    console.print()
    if block.words > 1 or console.measure(table, options=room).maximum <= console.width:
        console.print(table)
    else:  # each name gets a line of its own, where wrapping would chop up names and numbers
        numbers = _rich_table(Table(block.header[1:], [row[1:] for row in block.rows], words=0))
        header, rule, *lines = console.render_lines(numbers, room, pad=False, new_lines=True)
        console.print(Segments([*header, *rule]), crop=False)
        for (name, *_), line in zip(block.cells, lines, strict=True):
            console.print(_plain(name.text, name.tone))
            console.print(Segments(line), crop=False)
    console.print()


def _rich_table(block: Table) -> rich.table.Table:
    table = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    table.pad_edge = False
    for index, name in enumerate(block.header):
        side: Any = "left" if index < block.words else "right"
        table.add_column(_plain(name), justify=side, overflow="fold")
    for row in block.cells:
        table.add_row(*(_plain(cell.text, cell.tone) for cell in row))
    return table


def _plain(text: str, tone: str = "") -> rich.text.Text:
    """Labels and names are the user's text, so nothing in them is markup."""
    return rich.text.Text(printable(text), _STYLES.get(tone, ""))
