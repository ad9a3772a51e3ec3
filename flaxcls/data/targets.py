"""Finds the outputs that train's label columns call for, and any file's targets for them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from flaxcls.data.columns import Columns
from flaxcls.data.examples import Examples
from flaxcls.data.label_columns import LabelColumn
from flaxcls.data.labels import (
    Relabelling,
    check_classes,
    fold_label,
    group_by_classes,
    name_classes,
    named_separator,
)
from flaxcls.data.outputs import Kind, Output, Targets
from flaxcls.data.rows import listing, quote
from flaxcls.data.values import to_numbers
from flaxcls.errors import UserError

# Below this share of rows, several labels in a row are as likely to be slips as to be the task.
_FEWEST_MULTI_LABEL_ROWS = 0.01


def find_outputs(train: Examples, columns: Columns, options: ConfigDict) -> tuple[Output, ...]:
    """Aspects that share their classes each get all of them."""
    if all(column.numeric for column in train.labels) and (
        options.positive or named_separator(options.label_separator)
    ):
        raise UserError(
            f"--config.data.{'positive' if options.positive else 'label_separator'} has no effect "
            "on a regression. Leave it out or, if the numbers are classes, set "
            "--config.data.kind=single_label."
        )
    counts = [Counter[str]() if column.numeric else column.count() for column in train.labels]
    for group in group_by_classes(dict(enumerate(counts))):
        shared = sum((counts[place] for place in group), Counter[str]())
        counts = [shared if place in group else own for place, own in enumerate(counts)]

    outputs = []
    for name, column, spellings in zip(columns.labels, train.labels, counts, strict=True):
        where = f"The column {name!r} of {train.table.name}"
        if not (rows := int((column.sizes >= 0).sum())):
            raise UserError(f"{where} has no labels. Leave it out of --config.data.aspects.")
        if column.numeric:
            values = _values(train, column)
            if np.nanmin(values) == np.nanmax(values):
                raise UserError(
                    f"{where} has only one value, {np.nanmin(values):g}, so there is nothing to "
                    "learn. If the values are in another column, set --config.data.label=..."
                )
            outputs.append(Output(name, "regression"))
        else:
            labels = name_classes(spellings)
            check_classes(labels, rows, where)
            labels = Relabelling(None, options.positive).classes or labels
            kind = "single_label" if options.positive else _find_kind(train, column, options.kind)
            outputs.append(Output(name, kind, labels, bool(options.positive)))
    return tuple(outputs)


def find_targets(examples: Examples, outputs: Sequence[Output], owner: str) -> tuple[Targets, ...]:
    """Labels are matched by name. `owner` says whose labels they are."""
    return tuple(
        _values(examples, column) if column.numeric else _classes(examples, column, output, owner)
        for output, column in zip(outputs, examples.labels, strict=True)
    )


def _find_kind(train: Examples, column: LabelColumn, given: Kind | None) -> Kind:
    sizes = column.sizes
    several = np.flatnonzero(sizes > 1)
    if given == "multi_label" or not len(several):
        return given or ("multi_label" if (sizes == 0).any() else "single_label")
    if given is None and len(several) >= _FEWEST_MULTI_LABEL_ROWS * (sizes >= 0).sum():
        return "multi_label"
    problem = "training takes one label for each row" if given else "all the others have one"
    raise UserError(
        f"{len(several):,} rows have several labels, and {problem}. The first is "
        f"{train.table.place(train.lines[several[0]])}. Correct them, set "
        "--config.data.kind=multi_label, pick one label to detect with --config.data.positive or, "
        "if those are whole class names, set --config.data.label_separator=none."
    )


def _place(examples: Examples, column: LabelColumn, cell: int) -> str:
    return examples.table.place(examples.lines[np.argmax(column.codes == cell)])


def _values(examples: Examples, column: LabelColumn) -> Targets:
    cells = [labels[0] if labels else "" for labels in column.labels]
    numbers = to_numbers(cells)
    for cell in np.flatnonzero(np.isnan(numbers)).tolist():
        if cells[cell]:
            raise UserError(
                f"{_place(examples, column, cell)}: a regression needs a finite number, such as "
                f"1250.5, with no mark between thousands, and not {quote(cells[cell])}. Correct "
                f"it, or leave such rows out with --config.data.skip_labels={cells[cell]!r}."
            )
    return numbers[column.codes]


def _classes(examples: Examples, column: LabelColumn, output: Output, owner: str) -> Targets:
    places = {fold_label(label): place for place, label in enumerate(output.labels)}
    targets = output.unknown(len(column.labels))
    for cell, labels in enumerate(column.labels):
        if labels is None:
            continue
        if not all(fold_label(label) in places for label in labels):
            name, *others = (label for label in column.count() if fold_label(label) not in places)
            aspect = f" for {output.name!r}" if len(examples.labels) > 1 else ""
            raise UserError(
                f"{_place(examples, column, cell)}: the label {quote(name)} is not among "
                f"{owner}{aspect}: {listing(output.labels)}."
                + (f" Nor are {listing(others, 10)}." if others else "")
                + " Correct it, rename it with --config.data.label_map=OLD=NEW, or leave such rows "
                f"out with --config.data.skip_labels={'|'.join([name, *others[:10]])!r}."
            )
        found = [places[fold_label(label)] for label in labels]
        if output.kind == "multi_label":
            targets[cell] = 0
            targets[cell, found] = 1
        elif len(found) > 1:
            raise UserError(
                f"{_place(examples, column, cell)}: the row has several labels, {listing(labels)}, "
                "but the model gives one to each text, unless it is trained with "
                "data.kind=multi_label."
            )
        elif found:
            targets[cell] = found[0]
    return targets[column.codes]
