"""What a job learns from besides its training rows, with every held-out text kept out."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt64
from ml_collections import ConfigDict

from flaxcls.config.building import named_sets, reading_options, several_paths
from flaxcls.config.options import REST
from flaxcls.data.corpus import Corpus, Split, join_splits, read_evaluation_split
from flaxcls.data.labels import Relabelling, fold_label
from flaxcls.data.rows import listing, quote
from flaxcls.data.rules import apply_rules, read_rules
from flaxcls.data.sources import choose_split
from flaxcls.data.tables import open_table
from flaxcls.data.unlabelled import Guard, read_further, without_labels
from flaxcls.errors import UnsuitedError, UserError, in_section

Once = Callable[[Hashable, Callable[[], Any]], Any]


ORIGINAL = "original"  # the column in which `flaxcls augment` says what each row copies


class Extra(NamedTuple):
    """Further labelled rows."""

    split: Split
    weight: float = 1
    originals: list[str] | None = None

    def guarded(self, guard: Guard) -> "Extra":
        """Without the rows that are its texts, or copies of them."""
        is_kept = guard.admits(self.split.texts, self.split.pairs)
        rows = np.flatnonzero(is_kept & (guard.admits(self.originals) if self.originals else True))
        originals = self.originals and [self.originals[row] for row in rows]
        return Extra(self.split.take(rows), self.weight, originals)


@dataclasses.dataclass(frozen=True, eq=False)
class Supplies:
    guard: Guard | None = None  # of the held-out texts
    unlabelled: Split | None = None  # none of which is a training text
    labelled: tuple[Extra, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def labelled_hashes(self) -> list[UInt64[np.ndarray, " rows"]]:
        return [extra.split.hashes for extra in self.labelled]


class Supplier:
    """`once` shares the results among jobs."""

    def __init__(self, corpus: Corpus, config: ConfigDict, once: Once) -> None:
        self._corpus, self._config = corpus, config
        self._once = lambda *key, make: once((id(corpus), *key), make)

    def supplies(self) -> Supplies:
        config, data = self._config, self._config.data
        learns_unlabelled = config.self_train.rounds or config.distill.teacher
        if not (learns_unlabelled or data.rules or config.extras or config.augment.method):
            return Supplies()
        key = (data.unlabeled, data.transductive, data.rules, str(config.extras.to_dict()))
        supplies = self._once("supplies", *key, make=self.read)
        if config.self_train.rounds and not supplies.unlabelled:
            raise UnsuitedError(
                "self_train.rounds has nothing to act on: it needs texts in data.unlabeled that "
                "are neither trained on nor held out."
            )
        return supplies

    def texts_to_pretrain_on(self, tasks: Corpus) -> list[str]:
        """In an order of their own, so that the share of them that has labels changes nothing."""
        config = self._config

        def gather() -> list[str]:
            sources = several_paths(config.pretrain.corpus)
            splits = [tasks.splits["train"], *self._unlabelled_parts()]
            splits += [read_further(source) for source in sources]
            guard = Guard(self._guarded(tasks, config.data.transductive))
            return distinct_texts(splits, guard)

        key = (config.data.unlabeled, config.data.transductive, config.pretrain.corpus)
        return self._once("texts", id(tasks), *key, make=gather)

    def read(self) -> Supplies:
        corpus, data, notes = self._corpus, self._config.data, []
        guard, train = Guard(corpus.held_out.values()), corpus.splits["train"]
        unlabelled, labelled = None, []
        if parts := list(self._unlabelled_parts()):
            pool = join_splits(parts)
            admitted = Guard([train, *self._guarded(corpus, data.transductive)]).filter(pool)
            unlabelled = admitted.take(np.sort(np.unique(admitted.hashes, return_index=True)[1]))
            notes.append(_describe("Unlabelled texts", unlabelled, pool))
        for name, options in named_sets(self._config, "extras").items():
            with in_section(f"extras.{name}"):
                source = choose_split(options.test, "train")
                whole, _ = read_evaluation_split(
                    source, options, corpus.outputs, corpus.columns, None, data
                )
            rows = whole.take(np.flatnonzero(~np.isin(whole.hashes, train.hashes)))
            weight = self._config.extras[name].get("weight", 1.0)
            labelled.append(Extra(rows, weight, _originals(source, options, rows)).guarded(guard))
            notes.append(_describe(f"Extra rows of {name}", labelled[-1].split, whole))
        if data.rules:
            rows, unlabelled, note = _label_by_rules(data, corpus, unlabelled)
            labelled.append(Extra(rows))
            notes.append(note)
        return Supplies(
            guard, unlabelled, tuple(own for own in labelled if own.split), tuple(notes)
        )

    def _unlabelled_parts(self) -> Iterator[Split]:
        corpus, data = self._corpus, self._config.data
        for source in several_paths(data.unlabeled):
            if source != REST:
                read = functools.partial(read_further, source, corpus.columns)
                yield self._once("unlabelled", source, make=read)
            elif corpus.rest:
                yield corpus.rest
        for name, split in corpus.held_out.items() if data.transductive else ():
            if name != "dev":
                yield without_labels(split.texts, split.pairs, split.lines)

    def _guarded(self, corpus: Corpus, transductive: bool) -> list[Split]:
        return [own for name, own in corpus.held_out.items() if name == "dev" or not transductive]


def distinct_texts(splits: Sequence[Split], guard: Guard) -> list[str]:
    texts = sorted({text for own in splits for text in (*own.texts, *(own.pairs or ())) if text})
    return [text for text, admitted in zip(texts, guard.admits(texts), strict=True) if admitted]


def _originals(source: Any, options: ConfigDict, rows: Split) -> list[str] | None:
    table = open_table(source, options, [ORIGINAL])
    if ORIGINAL not in table.columns:
        return None
    by_line = {line: cells[table.columns.index(ORIGINAL)] for line, cells in table.rows()}
    return [by_line[line] for line in rows.lines.tolist()]


def _describe(title: str, kept: Split, whole: Split) -> str:
    left_out = f" The other {len(whole) - len(kept):,} repeat a text of the data, or each other."
    return f"{title}: {len(kept):,}." + left_out * (len(kept) < len(whole))


def _label_by_rules(
    data: ConfigDict, corpus: Corpus, pool: Split | None
) -> tuple[Split, Split, str]:
    """The rows that the rules label, the others, and an account."""
    output, *others = corpus.outputs
    if others or not output.labels or not pool:
        raise UnsuitedError("data.rules needs one column of labels, and texts in data.unlabeled.")
    path, relabel = data.rules, Relabelling(data.label_map, data.positive)
    rules = read_rules(path, reading_options(None))
    rules = [rule._replace(label=relabel([rule.label])[0]) for rule in rules]
    votes = apply_rules(rules, pool.texts, pool.pairs)
    places = {fold_label(label): place for place, label in enumerate(output.labels)}
    named = np.zeros((len(pool), output.width), np.float32)
    for label, column in zip(votes.labels, votes.by_label.T, strict=True):
        if fold_label(label) not in places:
            raise UserError(
                f"{path} names {quote(label)}, which is not among the labels: "
                f"{listing(output.labels)}."
            )
        named[:, places[fold_label(label)]] = column
    is_single = output.kind == "single_label"
    is_labelled = named.sum(axis=1) == 1 if is_single else named.any(axis=1)
    targets = named.argmax(axis=1).astype(np.int32) if is_single else named
    rows = dataclasses.replace(pool, targets=(targets,)).take(np.flatnonzero(is_labelled))
    note = f"The rules label {len(rows):,} of those. `flaxcls label` shows each rule's coverage."
    return rows, pool.take(np.flatnonzero(~is_labelled)), note
