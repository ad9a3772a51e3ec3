"""Decides which columns hold the text, its pair, the labels and the group."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from ml_collections import ConfigDict

from flaxcls.data import clues
from flaxcls.data.headers import transpose
from flaxcls.data.labels import group_by_classes
from flaxcls.data.rows import SAMPLE_ROWS, Table, listing, quote
from flaxcls.data.values import are_measurements, are_numbers
from flaxcls.errors import UserError, did_you_mean

_MOST_SHARED_CLASSES = 12


@dataclass(frozen=True)
class Columns:
    text: str
    text_pair: str | None = None
    label: str | None = None
    group: str | None = None
    aspects: tuple[str, ...] = ()  # in place of `label`; one that a further file lacks is ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "aspects", tuple(self.aspects))  # JSON gives a list

    @property
    def labels(self) -> tuple[str, ...]:
        """The column of each output."""
        return self.aspects or (self.label or "",)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.text, self.text_pair, *self.labels, self.group)))


def find_columns(
    table: Table, options: ConfigDict, *, labelled: bool = True, trained_on: Columns | None = None
) -> Columns:
    """Options come first, then the columns a model was trained on, then whatever is obvious.

    With `labelled=False`, `label` is None unless the table plainly has one.
    """
    finder = _Finder(table, numeric=options.kind == "regression")
    has_aspects = bool(trained_on.aspects) if trained_on else options.aspects is not None
    if has_aspects and options.label is not None:
        raise UserError(
            "--config.data.label cannot be used with data.aspects, where each aspect has its own "
            "column."
        )
    single = options.text_pair is not None and options.text_pair.lower() == "none"
    text = finder.given("text", options.text)
    pair = None if single else finder.given("text_pair", options.text_pair)
    label = finder.given("label", options.label, required=labelled)
    group = finder.given("group", options.group, required=labelled and trained_on is None)
    aspects: Sequence[str | None] = ()
    listed = clues.split_names(options.aspects)

    if trained_on is not None:
        if (pair and not trained_on.text_pair) or (single and trained_on.text_pair):
            kind = "pairs of texts" if trained_on.text_pair else "single texts"
            raise UserError(f"The model reads {kind}, so leave out --config.data.text_pair.")
        single = trained_on.text_pair is None
        if finder.has_layout_of(trained_on):
            text = text or finder.named(trained_on.text)
            pair = pair or finder.named(trained_on.text_pair)
            label = label or finder.named(trained_on.label)
            aspects = [finder.named(name) for name in trained_on.aspects]
    if not any(aspects) and (trained_on is None or len(listed) == len(trained_on.aspects)):
        aspects = [finder.given("aspects", name, required=trained_on is None) for name in listed]

    if not single and not (text and pair):
        text, pair = finder.named_pair(text, pair)
    seek_label = options.label is None and not has_aspects
    if seek_label:
        label = label or finder.by_name(clues.LABEL_NAMES, "label" if labelled else None)
    if trained_on is not None and trained_on.text_pair and not (text and pair):
        text, pair = finder.pair_by_content(trained_on, text, pair)
    text = text or finder.by_name(clues.TEXT_NAMES, "text")
    text = text or finder.text_by_content(needs_words=trained_on is not None and table.has_header)
    if seek_label and label is None and (labelled or not table.has_header):
        aspects = finder.aspects_by_content() if labelled and trained_on is None else ()
        label = None if aspects else finder.label_by_content(required=labelled)
    if has_aspects and not any(aspects):
        if trained_on is None:
            aspects = finder.all_aspects()
        elif labelled:
            raise UserError(
                f"{table.name} has no column for any of the aspects {listing(trained_on.aspects)}. "
                f"Its columns are {listing(table.columns)}."
            )
    if any(aspects) and options.positive:
        raise UserError(
            f"--config.data.positive needs one label column, and {table.name} is read as the "
            f"aspects {listing(filter(None, aspects))}. Name one with --config.data.label=..., "
            "in place of data.aspects."
        )
    return Columns(
        text, pair, label, group, tuple(x or "" for x in aspects) if any(aspects) else ()
    )


class _Finder:
    """Hands out a table's columns, each to one role."""

    def __init__(self, table: Table, numeric: bool) -> None:
        self.table, self.numeric = table, numeric
        sample = [cells for _, cells in islice(table.rows(), SAMPLE_ROWS)]
        self.cells = dict(zip(table.columns, transpose(sample), strict=True))
        self.free = list(table.columns)

    def given(self, role: str, value: str | None, required: bool = True) -> str | None:
        """The column that an option names, by name or by number."""
        if value is None:
            return None
        columns = self.table.columns
        matches = [name for name in columns if name == value.strip()]
        matches = matches or self._called([clues.fold_name(value)], columns)
        matches = matches or [name for n, name in enumerate(columns, 1) if str(n) == value]
        if not matches:
            if not required:
                return None
            problem = f"has no column {value!r}." + did_you_mean(value, columns)
            raise self._error(problem, role)
        if not required and not self.table.has_header and matches[0] in self._texts():
            return None  # the number belongs to a file with more columns
        if role == "group":  # rows may be grouped by a column that is also read, such as a premise
            if matches[0] in self.free and not clues.holds_words(self.cells[matches[0]]):
                self.free.remove(matches[0])
            return matches[0]
        if matches[0] not in self.free:
            raise self._error(f"cannot use the column {matches[0]!r} twice.", role)
        return self._take(matches[0])

    def has_layout_of(self, trained_on: Columns) -> bool:
        """Names can be trusted. Numbers can only while each points at the same kind of cell."""
        if not trained_on.text.isdecimal():
            return self.table.has_header
        texts = {name for name in (trained_on.text, trained_on.text_pair) if name}
        others = set(self.free) - {*self._texts()}
        return texts <= set(self._texts()) and others.issuperset(trained_on.labels)

    def named(self, name: str | None) -> str | None:
        if name in self.free:
            return self._take(name)
        matches = self._called([clues.fold_name(name)], self.free) if name else []
        return self._take(matches[0]) if len(matches) == 1 else None

    def named_pair(self, text: str | None, pair: str | None) -> tuple[str | None, str | None]:
        for names in clues.PAIR_NAMES:
            firsts, seconds = (
                self._called([name], [chosen] if chosen else self.free)
                for name, chosen in zip(names, (text, pair), strict=True)
            )
            if len(firsts) == len(seconds) == 1:
                return self._take(firsts[0]), self._take(seconds[0])
        return text, pair

    def by_name(self, tiers: Iterable[Sequence[str]], needed_as: str | None) -> str | None:
        for names in tiers:
            matches = self._called(names, self.free)
            if len(matches) > 1 and needed_as:
                raise self._error(f"could have its {needed_as} in {listing(matches)}.", needed_as)
            if matches:
                return self._take(matches[0]) if len(matches) == 1 else None
        return None

    def pair_by_content(
        self, trained_on: Columns, text: str | None, pair: str | None
    ) -> tuple[str, str]:
        """Without a header, two columns of text are the pair, in the order they had in training."""
        texts = self._texts()
        if self.table.has_header or len(texts) != [text, pair].count(None):
            problem = "must have two columns of text, because the model reads pairs."
            raise self._error(problem, "text", "text_pair")
        trained = [trained_on.text, trained_on.text_pair or ""]
        if all(map(str.isdecimal, trained)) and int(trained[0]) > int(trained[1]):
            texts.reverse()
        return text or self._take(texts[0]), pair or self._take(texts[-1])

    def text_by_content(self, needs_words: bool) -> str:
        candidates = self._texts() or ([] if needs_words else self._possible())
        if len(candidates) != 1:
            roles = ("text", "text_pair") if len(self._texts()) > 1 else ("text",)
            raise self._error("has no column that is obviously the text.", *roles)
        return self._take(candidates[0])

    def all_aspects(self) -> list[str]:
        found = {name for group in self._class_groups() for name in group}
        found = set(self._numbers()) if self.numeric else found.union(self._numbers())
        if not found:
            raise self._error("has no columns that obviously hold classes.", "aspects")
        return [name for name in self.free if name in found]

    def aspects_by_content(self) -> list[str]:
        """The columns that share one small set of classes, if most columns of classes do."""
        groups = self._class_groups() if len(self._categories()) > 1 else []
        largest = max(groups, key=len, default=[])
        classes = {cell for name in largest for cell in self.cells[name]}
        if len(largest) < 2 or 2 * len(largest) <= sum(map(len, groups)):
            return []
        return [x for x in self.free if x in largest and len(classes) <= _MOST_SHARED_CLASSES]

    def label_by_content(self, required: bool) -> str | None:
        possible = self._possible()
        candidates = self._numbers() if self.numeric else self._categories() or self._numbers()
        if not candidates and required and len(self.table.columns) == 2:
            candidates = possible
        if len(candidates) == 1:
            return self._take(candidates[0])
        if not required:
            return None
        if len(self.table.columns) > 1:
            raise self._error("has no column that is obviously the label.", "label")
        raise UserError(
            f"{self.table.name} has no label column: it reads as one column of texts, such as "
            f"{self._example(self.table.columns[0])}. If each line holds a label too, say what "
            "divides them, as in --config.data.separator=_!_, or describe the line, as in "
            r"--config.data.pattern='(?P<label>\S+) (?P<text>.+)'."
        )

    def _categories(self) -> list[str]:
        return [name for name in self._possible() if clues.holds_categories(self.cells[name])]

    def _numbers(self) -> list[str]:
        suits = are_numbers if self.numeric else are_measurements
        return [name for name in self._possible() if suits(self.cells[name])]

    def _class_groups(self) -> list[list[str]]:
        """A rare aspect may show one class, or none so far, so it counts by what it shares."""
        blank = {name: self.table.columns.index(name) for name in self.free if not self.cells[name]}
        for _, cells in self.table.rows() if blank else ():
            for name, index in blank.items():
                if cells[index].strip() and len(self.cells[name]) < SAMPLE_ROWS:
                    self.cells[name].append(cells[index].strip())
        varied = {name for name in self._categories() if len(set(self.cells[name])) > 1}
        # Row numbers would otherwise include every set of numbered classes.
        few = [x for x in self._possible() if len(set(self.cells[x])) <= _MOST_SHARED_CLASSES]
        groups = group_by_classes(
            {x: set(self.cells[x]) for x in self.free if x in {*varied, *few}}
        )
        return [group for group in groups if varied.intersection(group)]

    def _possible(self) -> list[str]:
        ids = self._called(clues.ID_NAMES, self.free)
        return [name for name in self.free if self.cells[name] and name not in ids]

    def _texts(self) -> list[str]:
        if len(self.table.columns) == 1:
            return self.free
        wordy = [name for name in self._possible() if clues.holds_words(self.cells[name])]
        # Class names can be phrases too, but they repeat and are short.
        varied = [
            name
            for name in wordy
            if not clues.holds_categories(self.cells[name]) or max(map(len, self.cells[name])) > 40
        ]
        return varied or wordy

    @staticmethod
    def _called(names: Sequence[str], columns: Iterable[str]) -> list[str]:
        return [column for column in columns if clues.fold_name(column) in names]

    def _take(self, name: str) -> str:
        self.free = [other for other in self.free if other != name]
        return name

    def _example(self, name: str) -> str:
        return quote(next(iter(self.cells[name]), ""))

    def _error(self, problem: str, *roles: str) -> UserError:
        table = self.table
        flags = " and, for a pair, ".join(f"--config.data.{role}=..." for role in roles)
        if roles == ("label",):
            flags += " or, for several label columns, --config.data.aspects=..."
        if table.has_header:
            columns = listing(table.columns)
        else:
            columns = ", ".join(f"{name} ({self._example(name)})" for name in table.columns[:30])
            flags += (
                " If the columns are wrongly divided, set --config.data.separator=...; if the "
                "first row names them, --config.data.header=true."
            )
        return UserError(f"{table.name} {problem} Its columns are {columns}. Set {flags}")
