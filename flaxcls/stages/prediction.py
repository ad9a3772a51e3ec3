"""Labels a file or a frame, a few thousand rows at a time and in their order."""

import collections
import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from flaxcls.config.building import reading_options
from flaxcls.data.columns import find_columns
from flaxcls.data.sources import Dataset
from flaxcls.data.tables import Source, open_table
from flaxcls.data.texts import cell_text, check_size
from flaxcls.errors import UserError
from flaxcls.paths import is_same, user_path
from flaxcls.progress import log, progress_bar
from flaxcls.report.writers import Rows, open_writer
from flaxcls.stages.classifier import Classifier
from flaxcls.stages.run_folder import RunFolder
from flaxcls.training.hosts import Hosts, together

if TYPE_CHECKING:
    import pandas as pd

_ROWS_AT_ONCE = 4096
_OUR_COLUMNS = ("prediction", "confidence")


@together()
def predict(
    run: str | os.PathLike[str],
    data: Source,
    output: str | os.PathLike[str] | TextIO | None = None,
    probabilities: bool = False,
    overrides: Mapping[str, Any] | None = None,
) -> "pd.DataFrame | None":
    """The columns of `data`, then `prediction`, `confidence` and, if asked, every probability.

    Streams to `output`, a file (.csv, .tsv, .jsonl, .xlsx) or a text stream. Without one, returns
    a frame.
    """
    classifier = Classifier(run)
    options = reading_options(overrides)
    for key in ("skip_labels", "label_map", "label_separator"):
        if options[key] is not None:
            raise UserError(f"data.{key} has no effect here, since predicting reads no labels.")
    table = open_table(data, options, dataclasses.astuple(classifier.columns))
    found = find_columns(table, options, labelled=False, trained_on=classifier.columns)
    inputs = [table.columns.index(name) for name in (found.text, found.text_pair) if name]
    for number, cells in table.rows():  # before any row is predicted or written
        check_size(sum(len(cell_text(cells[index])) for index in inputs), table.place, number)
    columns = prediction_columns(table.columns, classifier.labels, probabilities)
    read = " and ".join(repr(table.columns[index]) for index in inputs)
    log.info(f"Labelling the column {read} of {table.name} ({table.layout}).")

    def chunks() -> Iterator[Rows]:
        rows = (cells for _, cells in table.rows())
        with progress_bar("Predicting", "row", delay=2) as bar:
            while chunk := list(itertools.islice(rows, _ROWS_AT_ONCE)):
                texts = ([cell_text(row[index]) for row in chunk] for index in inputs)
                logits = classifier.logits(*texts)
                added = prediction_cells(logits, classifier.labels, probabilities)
                yield [[*row, *cells] for row, cells in zip(chunk, added, strict=True)]
                bar.update(len(chunk))

    if output is None:
        return _as_frame(data, columns, list(itertools.chain(*chunks())), len(table.columns))
    if not Hosts.everyone().leads:
        collections.deque(chunks(), maxlen=0)  # its devices take part, and the leader writes
        return None
    if isinstance(output, str | os.PathLike):
        _refuse_overwriting(user_path(output), data, classifier.folder)
    with open_writer(output, columns) as write:
        for chunk in chunks():
            write(chunk)
    return None


def prediction_columns(
    given: Sequence[str], labels: Sequence[str], probabilities: bool
) -> list[str]:
    """`given`, then our columns, numbered where the user already has one of that name."""
    columns = list(given)
    taken = {name.casefold() for name in given}
    for name in (*_OUR_COLUMNS, *(f"p_{label}" for label in labels if probabilities)):
        names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        columns.append(next(name for name in names if name.casefold() not in taken))
        taken.add(columns[-1].casefold())
    return columns


def prediction_cells(
    logits: Float[np.ndarray, "examples classes"], labels: Sequence[str], probabilities: bool
) -> Rows:
    shares = softmax(logits.astype(np.float64), axis=1).round(6).tolist()
    return [
        [labels[best], row[best], *(row if probabilities else ())]
        for best, row in zip(logits.argmax(axis=1), shares, strict=True)
    ]


def _as_frame(data: Source, columns: list[str], rows: Rows, given: int) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame(rows, columns=columns)
    if isinstance(data, Dataset):
        data = data.to_pandas()  # type: ignore[attr-defined]
    if isinstance(data, pd.DataFrame):  # keeps the user's index and types
        return data.assign(**{name: frame[name].to_numpy() for name in columns[given:]})
    return frame


def _refuse_overwriting(output: Path, data: Source, run: RunFolder) -> None:
    """Only earlier predictions are replaced."""
    if not output.is_file() or not output.stat().st_size:
        return
    if isinstance(data, str | os.PathLike) and is_same(output, user_path(data)):
        raise UserError(f"The output {output} is the input. Name another file.")
    if is_same(output.resolve().parent, run.predictions):
        raise UserError(f"The output {output} is part of the run. Name another file.")
    columns: list[str] = []
    with contextlib.suppress(UserError):
        columns = open_table(str(output), reading_options(None), _OUR_COLUMNS).columns
    if not all(any(column.lower().startswith(name) for column in columns) for name in _OUR_COLUMNS):
        raise UserError(f"{output} exists, and does not hold predictions. Name another file.")
